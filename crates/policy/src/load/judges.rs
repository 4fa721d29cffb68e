//! `judges`.

use std::collections::BTreeMap;
use std::time::Duration;

use checkrein_core::Name;
use checkrein_core::action::{Confidence, Layer, Thresholds};
use checkrein_core::metering::{Price, Rates, Schedule};
use checkrein_dialects::{ImageRule, Model, Protocol, Vendor};

use super::{price, provider};
use crate::judges::{Judge, Judges};
use crate::provider::Provider;
use crate::source::{Fields, Mistake, Node, Report};

const KEYS: [&str; 8] = ["type", "provider", "url", "key", "headers", "model", "price", "timeout"];
const LONGEST_TIMEOUT: Duration = Duration::from_mins(2);
const USUAL_OUTPUT: u64 = 1024;
/// Microdollars for a million tokens in and out: Jev's list price, and a dear one for a model that has none.
const JEV: [u64; 2] = [42_000, 0];
const UNKNOWN: [u64; 2] = [5_000_000, 25_000_000];

struct Seat {
    key: &'static str,
    layer: Layer,
    types: &'static [(&'static str, Protocol)],
    own_keys: &'static [&'static str],
    timeout: Duration,
}

const SEATS: [Seat; 2] = [
    Seat {
        key: "small",
        layer: Layer::SmallJudge,
        types: &[
            ("typesafe", Protocol::TypeSafe),
            ("decisions", Protocol::Decisions),
            ("openai", Protocol::Logprobs),
        ],
        own_keys: &["allow_at", "escalate_at"],
        timeout: Duration::from_secs(3),
    },
    Seat {
        key: "large",
        layer: Layer::LargeJudge,
        types: &[("openai", Protocol::Chat), ("anthropic", Protocol::Messages)],
        own_keys: &["output_tokens"],
        timeout: Duration::from_secs(20),
    },
];

/// A judge with an address of its own becomes one more of the `providers`, whose models no agent can call.
pub(super) fn load(
    root: &Fields,
    providers: &mut Vec<Provider>,
    models: &BTreeMap<Name, (usize, Model)>,
    report: &mut Report,
) -> Judges {
    let (section, mut judges) = (root.section("judges", &["small", "large"], report), Judges::default());
    for seat in &SEATS {
        let Some(node) = section.get(seat.key) else { continue };
        let fields = node.fields(&[&KEYS[..], seat.own_keys].concat(), report);
        if seat.layer == Layer::SmallJudge {
            let usual = Thresholds::default();
            judges.thresholds = Thresholds {
                allow_at: fields.read("allow_at", report, confidence).unwrap_or(usual.allow_at),
                escalate_at: fields.read("escalate_at", report, confidence).unwrap_or(usual.escalate_at),
            };
        }
        judges.bench.extend(judge(seat, &fields, providers, models, report));
    }
    judges
}

fn confidence(node: &Node) -> Result<Confidence, Mistake> {
    let text = node.words()?;
    let number = match text.strip_suffix('%') {
        Some(percent) => percent.trim().parse::<f64>().map(|percent| percent / 100.0),
        None => text.parse(),
    };
    number
        .ok()
        .and_then(|number| number.try_into().ok())
        .ok_or_else(|| node.mistake("expected a confidence from 0 to 1, such as `0.7`"))
}

fn flat([input, output]: [u64; 2]) -> Price {
    let rates = Rates { input, output, cache_read: input, cache_write: input, cache_write_long: input };
    Price { standard: Schedule { rates, long_context: None }, ..Price::default() }
}

/// Its protocol, and its provider's place.
fn seated(
    seat: &Seat,
    fields: &Fields,
    providers: &mut Vec<Provider>,
    report: &mut Report,
) -> Option<(Protocol, usize)> {
    let written =
        |node: &Node| node.keyword("judge type", seat.types, |(word, _)| word).map(|(_, protocol)| protocol);
    let Some(named) = fields.get("provider") else {
        let protocol = fields.require("type", report, written)?;
        let host = if protocol == Protocol::TypeSafe {
            "api.typesafe.ai".into()
        } else {
            provider::host_of(protocol.dialect().vendor())
        };
        providers.push(provider::of_judge(
            format!("{}-judge", seat.key).into(),
            protocol.dialect().vendor(),
            &host,
            fields,
            report,
        ));
        return Some((protocol, providers.len() - 1));
    };
    for own in ["url", "key", "headers"].into_iter().filter_map(|key| fields.get(key)) {
        report.error(own.mistake("this comes from the `provider`"));
    }
    let place = report.keep(provider::find(named, providers))?;
    let vendor = providers[place].vendor;
    let usual = seat.types.iter().find(|(word, _)| *word == vendor.as_str()).map(|(_, protocol)| *protocol);
    let protocol = fields
        .read("type", report, written)
        .or(usual)
        .filter(|protocol| protocol.dialect().vendor() == vendor);
    let unfit =
        || named.mistake(format!("a provider of the type `{}` cannot serve this judge", vendor.as_str()));
    Some((report.keep(protocol.ok_or_else(unfit))?, place))
}

fn judge(
    seat: &Seat,
    fields: &Fields,
    providers: &mut Vec<Provider>,
    models: &BTreeMap<Name, (usize, Model)>,
    report: &mut Report,
) -> Option<Judge> {
    let (protocol, place) = seated(seat, fields, providers, report)?;
    let (node, provider) = (report.keep(fields.need("model"))?, &mut providers[place]);
    let name = report.keep(node.words())?;
    let own = models.get(name).filter(|(owner, _)| *owner == place).map(|(_, model)| model);
    let known = own.or_else(|| provider.list?.find(name)).map(|model| model.price.clone());
    provider.list.take_if(|_| fields.get("provider").is_none());
    let price = fields.get("price").map(|node| price::load(node, report)).or(known).unwrap_or_else(|| {
        if protocol == Protocol::TypeSafe && name.starts_with("jev-") {
            return flat(JEV);
        }
        let help = "give the judge a `price`, which for a server of your own may be `{ input: 0 USD, output: 0 USD }`";
        report.warn(node.mistake("this model has no known price, so it is booked at 5 and 25 USD a million tokens").help(help));
        flat(UNKNOWN)
    });
    let output_tokens =
        fields.read("output_tokens", report, |node| node.count(64..=32_000)).unwrap_or(USUAL_OUTPUT);
    let images = ImageRule::for_unknown(if protocol == Protocol::Messages {
        Vendor::Anthropic
    } else {
        Vendor::OpenAi
    });
    Some(Judge {
        layer: seat.layer,
        protocol,
        model_name: name.into(),
        timeout: fields
            .read("timeout", report, |node| node.duration(LONGEST_TIMEOUT))
            .unwrap_or(seat.timeout),
        output_tokens,
        model: Model {
            name: name.into(),
            price,
            context_window: None,
            output_tokens,
            images,
            always_searches: false,
        },
        provider: place,
    })
}
