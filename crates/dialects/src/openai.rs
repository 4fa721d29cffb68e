//! What Chat Completions and Responses have in common.

use checkrein_core::metering::{Tier, Tokens};

use crate::json::{Json, Lenient};
use crate::measure::CacheWrite;
use crate::meter::Report;
use crate::request::Demand;
use crate::{Rejection, Request};

fn tier(word: &str) -> Option<Tier> {
    match word {
        "default" | "standard" | "on_demand" => Some(Tier::Standard),
        "flex" => Some(Tier::Flex),
        "priority" | "fast" => Some(Tier::Priority),
        "ultrafast" => Some(Tier::Ultrafast),
        _ => None,
    }
}

pub(crate) fn read_settings(request: &Request<'_>, demand: &mut Demand) -> Result<(), Rejection> {
    let field = "service_tier";
    if let Some(word) = request.word(field)?.filter(|word| *word != "auto") {
        demand.tier =
            Some((tier(word).ok_or_else(|| Rejection::unpriced_tier(field, word))?, field, word.into()));
    }
    // Newer models write to the cache, and bill for it, unasked.
    demand.measure.cache = demand.measure.cache.max(CacheWrite::Short);
    demand.measure.cache_control(request.object("prompt_cache_options")?);
    Ok(())
}

/// Reads a reply's tier, and its usage if it has one. Each detail is a part of its total.
pub(crate) fn read_usage(
    reply: &Json<'_>,
    [input, details, output]: [&str; 3],
    report: &mut Report,
) -> Option<()> {
    report.tier = reply.word("service_tier").and_then(tier).or(report.tier);
    let usage = reply.at("usage");
    let (input, details, output) = (usage.at(input).whole()?, usage.at(details), usage.at(output).whole()?);
    let cache_read = details.count("cached_tokens").min(input);
    let cache_write = details.count("cache_write_tokens");
    report.tokens = Some(Tokens {
        input: (input - cache_read).saturating_sub(cache_write),
        cache_read,
        cache_write,
        cache_write_long: 0,
        // Some compatible servers count reasoning only in the total.
        output: output.max(usage.count("total_tokens").saturating_sub(input)),
    });
    let lifetimes = details.at("cache_write_tokens_details");
    report.long_writes = lifetimes.is_set().then(|| lifetimes.count("ttl_12h_tokens"));
    Some(())
}
