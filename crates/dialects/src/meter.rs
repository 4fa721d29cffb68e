//! From what a reply says it used to what it cost.

use checkrein_core::Name;
use checkrein_core::metering::{Charge, Ending, Tier, Tokens};

use crate::json::{Json, Lenient};
use crate::{Dialect, Feature, Model, chat, messages, responses, sse};

pub(crate) const REGIONAL_TENTHS: u64 = 11;

/// What a reply has said so far, in the same terms for every dialect.
#[derive(Default)]
pub(crate) struct Report {
    /// All writes to the cache are under `cache_write`.
    pub tokens: Option<Tokens>,
    /// How many of those were for the longer lifetime, if the reply tells.
    pub long_writes: Option<u64>,
    /// Tokens of further steps that the totals leave out.
    pub beside: Tokens,
    pub tier: Option<Tier>,
    pub is_regional: Option<bool>,
    pub web_searches: Option<u64>,
    pub file_searches: Option<u64>,
    pub reply_id: Option<Name>,
    /// `tokens` will not grow any more. A running count is no bill.
    pub is_final: bool,
    /// A count has come since the output began, which the closing event makes final.
    pub has_count: bool,
    /// How many choices have said that they are complete.
    pub finished: u64,
    /// The stream has sent its closing event.
    pub has_ended: bool,
    pub has_failed: bool,
}

/// The prices for one call, and what to assume where its reply is silent.
pub struct Bill<'m> {
    pub(crate) model: &'m Model,
    pub(crate) reserved: u64,
    pub(crate) tier: Tier,
    pub(crate) is_regional: bool,
    pub(crate) writes_long: bool,
    pub(crate) reserves: Vec<(Feature, u64)>,
}

impl<'m> Bill<'m> {
    pub fn new(model: &'m Model, reserved: u64) -> Self {
        Self {
            model,
            reserved,
            tier: Tier::Standard,
            is_regional: false,
            writes_long: false,
            reserves: Vec::new(),
        }
    }

    /// The cost of a stored Responses reply, once it is complete.
    pub fn for_lookup(self, reply: &[u8]) -> Option<Charge> {
        let mut meter = Meter::new(Dialect::Responses, self, 1, false);
        meter.whole(reply);
        if let Ending::Billed(charge) = meter.ending() { Some(charge) } else { None }
    }

    /// The fees for a kind of search, if both their number and their price are known.
    fn fees(&self, feature: Feature, report: &Report) -> Option<u64> {
        let (count, price) = match feature {
            Feature::WebSearch => (report.web_searches?, self.model.price.web_search),
            Feature::FileSearch => (report.file_searches?, self.model.price.file_search),
            _ => return None,
        };
        if count == 0 { Some(0) } else { Some(count.saturating_mul(price?)) }
    }

    /// The reserves of the features whose cost the reply does not show.
    fn unmetered(&self, report: &Report) -> u64 {
        let is_metered =
            |feature: Feature| feature.costs_only_tokens() || self.fees(feature, report).is_some();
        let unmetered = self.reserves.iter().filter(|(feature, _)| !is_metered(*feature));
        unmetered.fold(0, |sum, (_, micros)| sum.saturating_add(*micros))
    }

    fn charge(&self, report: &Report) -> Option<Charge> {
        let mut tokens = report.tokens.filter(|_| report.is_final)?;
        let assumed = if self.writes_long { tokens.cache_write } else { 0 };
        tokens.cache_write_long = report.long_writes.unwrap_or(assumed).min(tokens.cache_write);
        tokens.cache_write -= tokens.cache_write_long;

        let cost = |tokens: Tokens| {
            let rates = self.model.price.rates_for(report.tier.unwrap_or(self.tier), tokens.all_input());
            let is_regional = report.is_regional.unwrap_or(self.is_regional);
            if is_regional { rates.in_tenths(REGIONAL_TENTHS) } else { rates }.cost(tokens)
        };
        let fees = [Feature::WebSearch, Feature::FileSearch]
            .into_iter()
            .filter_map(|search| self.fees(search, report));
        let metered = fees.fold(cost(tokens) + cost(report.beside), u64::saturating_add);
        let micros = metered.saturating_add(self.unmetered(report)).min(self.reserved).max(metered);
        Some(Charge { micros, tokens: Some(tokens.plus(report.beside)) })
    }
}

/// Reads a reply, whole or event by event, and keeps only what bears on its cost.
pub struct Meter<'m> {
    dialect: Dialect,
    bill: Bill<'m>,
    choices: u64,
    /// We asked for the stream's usage, and the client did not.
    hides_usage: bool,
    report: Report,
    /// Whether anything came before an error.
    has_begun: bool,
}

impl<'m> Meter<'m> {
    pub(crate) fn new(dialect: Dialect, bill: Bill<'m>, choices: u64, hides_usage: bool) -> Self {
        Self { dialect, bill, choices, hides_usage, report: Report::default(), has_begun: false }
    }

    pub fn whole(&mut self, body: &[u8]) {
        let Ok(reply) = serde_json::from_slice::<Json<'_>>(body) else { return };
        match self.dialect {
            Dialect::Chat => chat::read_reply(&reply, &mut self.report),
            Dialect::Responses => responses::read_reply(&reply, &mut self.report),
            Dialect::Messages => messages::read_reply(&reply, &mut self.report),
        }
        self.report.has_failed = reply.at("error").is_set();
        self.has_begun = ["choices", "output", "content", "id"].iter().any(|key| reply.at(key).is_set());
    }

    /// Reads one event of a stream. False if the client is not to see it.
    pub fn event(&mut self, event: &[u8]) -> bool {
        let (data, report) = (sse::data(event), &mut self.report);
        if data.trim_ascii() == b"[DONE]" {
            report.has_ended = true;
            report.is_final |= self.dialect == Dialect::Chat && !report.has_failed;
            return true;
        }
        let Ok(data) = serde_json::from_slice::<Json<'_>>(&data) else { return true };
        let is_error = data.at("error").is_set() || data.word("type") == Some("error");
        report.has_failed |= is_error;
        self.has_begun |= data.at("choices").is_set() || !is_error && data.word("type") != Some("ping");
        match self.dialect {
            Dialect::Chat => {
                return !(chat::read_chunk(&data, self.choices, report) && self.hides_usage && !is_error);
            }
            Dialect::Responses => responses::read_event(&data, report),
            Dialect::Messages => messages::read_event(&data, report),
        }
        true
    }

    /// Whether the stream has sent its closing event.
    pub fn has_ended(&self) -> bool {
        self.report.has_ended
    }

    /// Whether a client can tell from the stream so far how it came out.
    pub fn is_conclusive(&self) -> bool {
        self.report.has_ended
            || self.report.has_failed
            || self.dialect == Dialect::Chat && self.report.is_final
    }

    /// What the call comes to if nothing more arrives.
    pub fn ending(&self) -> Ending {
        match self.bill.charge(&self.report) {
            Some(charge) => Ending::Billed(charge),
            None if self.report.has_failed && !self.has_begun => Ending::Free,
            None => {
                // A lookup knows nothing of the request, so it is only for a reply that shows its whole cost.
                let counted = Report { web_searches: Some(1), file_searches: Some(1), ..Report::default() };
                Ending::Lost {
                    reply_id: self.report.reply_id.clone().filter(|_| self.bill.unmetered(&counted) == 0),
                }
            }
        }
    }
}
