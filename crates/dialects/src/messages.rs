//! Anthropic's Messages.

use checkrein_core::metering::{Tier, Tokens};
use serde_json::Value;

use crate::Feature::{CodeExecution, Compaction, Fallbacks, Mcp, StoredHistory};
use crate::json::{Json, Lenient};
use crate::measure::Measure;
use crate::meter::Report;
use crate::request::Demand;
use crate::request::Part::{self, Content, Setting, Tools, Unbounded};
use crate::{Rejection, Request};

const LIMIT: &str = "max_tokens";
const PARTS: &[(&str, Part)] = &[
    ("messages", Content),
    ("system", Content),
    ("tools", Tools),
    ("model", Setting),
    ("stream", Setting),
    (LIMIT, Setting),
    ("speed", Setting),
    ("mcp_servers", Unbounded(Mcp)),
    ("container", Unbounded(CodeExecution)),
    ("fallbacks", Unbounded(Fallbacks)),
    ("thread", Unbounded(StoredHistory)),
    ("resumption", Unbounded(StoredHistory)),
    ("compaction", Unbounded(Compaction)),
];

pub(crate) fn demand(request: &Request<'_>, mut measure: Measure) -> Result<Demand, Rejection> {
    request.check_messages()?;
    request.measure(PARTS, &mut measure)?;
    measure.cache_control(request.object("cache_control")?);
    measure.schema(request.object("output_config")?.at("format"));
    measure.schema(request.object("output_format")?);
    // Edits that only clear old turns call no model.
    let edits = request.object("context_management")?.at("edits").items();
    if !edits.iter().all(|edit| edit.word("type").is_some_and(|kind| kind.starts_with("clear_"))) {
        measure.note(Compaction, "context_management");
    }

    let unpriced = |field, word| Err(Rejection::unpriced_tier(field, word));
    if let Some(word) =
        request.word("service_tier")?.filter(|word| !matches!(*word, "auto" | "standard_only"))
    {
        return unpriced("service_tier", word);
    }
    let (tier, speed) = match request.word("speed")?.unwrap_or("standard") {
        speed @ "standard" => (Tier::Standard, speed),
        speed @ "fast" => (Tier::Priority, speed),
        speed => return unpriced("speed", speed),
    };
    let is_regional = match request.word("inference_geo")? {
        Some(region) if !matches!(region, "global" | "us") => return unpriced("inference_geo", region),
        region => region.map(|region| region == "us"),
    };
    let thinking = request.object("thinking")?;
    Ok(Demand {
        tier: Some((tier, "speed", speed.into())),
        is_regional,
        thinking: thinking.at("budget_tokens").is_set().then(|| Value::from(thinking)),
        ..Demand::new(measure, LIMIT, request.whole(LIMIT)?)
    })
}

/// Overwrites what `usage` has and keeps the rest, because a stream's counts are cumulative. Its parts are disjoint.
fn merged(usage: &Json<'_>, before: Tokens) -> Tokens {
    let count = |key, before| usage.at(key).whole().unwrap_or(before);
    Tokens {
        input: count("input_tokens", before.input),
        cache_read: count("cache_read_input_tokens", before.cache_read),
        cache_write: count("cache_creation_input_tokens", before.cache_write),
        cache_write_long: 0,
        output: count("output_tokens", before.output),
    }
}

fn long_writes(usage: &Json<'_>) -> Option<u64> {
    usage.at("cache_creation").at("ephemeral_1h_input_tokens").whole()
}

/// True if it has a count of output, and one of input has come by now.
fn read_usage(usage: &Json<'_>, report: &mut Report) -> bool {
    if report.tokens.is_none() && usage.at("input_tokens").whole().is_none() {
        return false;
    }
    report.tokens = Some(merged(usage, report.tokens.unwrap_or_default()));
    report.long_writes = long_writes(usage).or(report.long_writes);
    let tier_of = |speed| if speed == "fast" { Tier::Priority } else { Tier::Standard };
    report.tier = usage.word("speed").map(tier_of).or(report.tier);
    report.is_regional = usage.word("inference_geo").map(|region| region == "us").or(report.is_regional);
    let searches = usage.at("server_tool_use").at("web_search_requests").whole();
    report.web_searches = searches.or(report.web_searches).or(Some(0));
    if let Json::Array(steps) = usage.at("iterations") {
        let compactions = steps.iter().filter(|step| step.word("type") == Some("compaction"));
        report.beside = compactions.fold(Tokens::default(), |sum, step| {
            let tokens = merged(step, Tokens::default());
            let long = long_writes(step).unwrap_or(0).min(tokens.cache_write);
            sum.plus(Tokens { cache_write: tokens.cache_write - long, cache_write_long: long, ..tokens })
        });
    }
    usage.at("output_tokens").whole().is_some()
}

pub(crate) fn read_reply(reply: &Json<'_>, report: &mut Report) {
    report.is_final = read_usage(reply.at("usage"), report);
}

pub(crate) fn read_event(event: &Json<'_>, report: &mut Report) {
    match event.word("type") {
        Some("message_start") => drop(read_usage(event.at("message").at("usage"), report)),
        // Only the last delta has a reason, but some compatible servers give none.
        Some("message_delta") => {
            report.has_count = read_usage(event.at("usage"), report);
            report.is_final = report.has_count && event.at("delta").at("stop_reason").is_set();
        }
        Some("message_stop") => {
            report.has_ended = true;
            report.is_final = report.has_count;
        }
        _ => {}
    }
}
