//! A model's `price`.

use checkrein_core::json::MAX_SAFE_INTEGER;
use checkrein_core::metering::{Price, Rates, Schedule, Tier};

use crate::source::{Fields, Node, Report};

const RATE_KEYS: [&str; 5] = ["input", "output", "cache_read", "cache_write", "cache_write_long"];
const TIERS: [(&str, Tier); 4] = [
    ("flex", Tier::Flex),
    ("priority", Tier::Priority),
    ("fast", Tier::Priority),
    ("ultrafast", Tier::Ultrafast),
];
/// A tenth of a cent a million tokens. Anything cheaper, unless it is free, is the price of one token.
const LEAST_RATE: u64 = 1000;

fn with_rates(node: &Node, more: &[&str], report: &mut Report) -> Fields {
    node.fields(&[&RATE_KEYS[..], more].concat(), report)
}

pub(super) fn load(node: &Node, report: &mut Report) -> Price {
    let fields = with_rates(node, &["long_context", "tiers", "web_search", "file_search"], report);
    let mut price = Price {
        standard: schedule(&fields, report),
        web_search: fields.read("web_search", report, Node::microdollars),
        file_search: fields.read("file_search", report, Node::microdollars),
        ..Price::default()
    };
    for (key, node) in fields.named("tiers", report) {
        let Some((_, tier)) = report.keep(key.keyword("tier", &TIERS, |(name, _)| name)) else { continue };
        if price.tiers.insert(tier, schedule(&with_rates(node, &["long_context"], report), report)).is_some()
        {
            report.error(key.mistake("this tier has a price already"));
        }
    }
    price
}

fn schedule(fields: &Fields, report: &mut Report) -> Schedule {
    let long_context = fields.get("long_context").and_then(|node| {
        let fields = with_rates(node, &["above"], report);
        let rates = rates(&fields, report);
        Some((fields.require("above", report, |node| node.count(1..=MAX_SAFE_INTEGER))?, rates))
    });
    Schedule { rates: rates(fields, report), long_context }
}

/// A cache rate that is left out errs on the dear side.
fn rates(fields: &Fields, report: &mut Report) -> Rates {
    let rate = |node: &Node| match node.microdollars()? {
        1..LEAST_RATE => {
            Err(node.mistake("this is almost nothing").help("a rate is the price of a million tokens"))
        }
        rate => Ok(rate),
    };
    let [input, output] = ["input", "output"].map(|key| fields.require(key, report, rate).unwrap_or(0));
    Rates {
        input,
        output,
        cache_read: fields.read("cache_read", report, rate).unwrap_or(input),
        cache_write: fields
            .read("cache_write", report, rate)
            .unwrap_or(input.saturating_add(input.div_ceil(4))),
        cache_write_long: fields.read("cache_write_long", report, rate).unwrap_or(input.saturating_mul(2)),
    }
}
