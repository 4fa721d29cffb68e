//! From what a request may use to the most that it can cost.

use bytes::Bytes;
use checkrein_core::metering::{Ceiling, OutputLimit, Rates, Tier, Tokens};
use serde_json::Value;

use crate::json::with_members;
use crate::measure::CacheWrite;
use crate::meter::REGIONAL_TENTHS;
use crate::request::Demand;
use crate::{Bill, Dialect, Feature, Meter, Model, Rejection, Tariff};

/// A shorter answer is not worth its input.
const LEAST_OUTPUT: u64 = 256;
const LEAST_THINKING: u64 = 1024;

pub struct Quote {
    pub ceiling: Ceiling,
    pub output: OutputLimit,
    dialect: Dialect,
    demand: Demand,
    reserves: Vec<(Feature, u64)>,
}

fn reserve_for((feature, cause): &(Feature, String), tariff: &Tariff) -> Result<(Feature, u64), Rejection> {
    let micros = tariff.reserves.get(feature).ok_or_else(|| {
        let hint = match feature {
            Feature::ImageSize => " Or send the image inline, or with `detail: high`.",
            Feature::StoredHistory => " Or send the whole history, with `encrypted_content` in its reasoning items.",
            _ => "",
        };
        let message = format!(
            "`{cause}` is refused, because its cost is unbounded. The policy key `providers.{}.reserves.{feature}` \
             allows it.{hint}",
            tariff.provider
        );
        Rejection { code: "unbounded", message, param: None }
    });
    Ok((*feature, *micros?))
}

/// The dearest rates at which the request could be served.
fn worst_rates(demand: &Demand, input: u64, model: &Model, tariff: &Tariff) -> Result<Rates, Rejection> {
    let other = match &demand.tier {
        Some((tier, field, word)) => {
            Some(model.price.schedule(*tier).ok_or_else(|| Rejection::unpriced_tier(field, word))?)
        }
        None => model.price.schedule(Tier::Priority).filter(|_| !tariff.is_standard_by_default),
    };
    // Whatever was asked for, the provider may fall back on its standard tier.
    let standard = model.price.standard.rates_up_to(input);
    let mut rates = other.map_or(standard, |other| standard.dearer(other.rates_up_to(input)));
    let writes = [(CacheWrite::Short, rates.cache_write), (CacheWrite::Long, rates.cache_write_long)];
    let allowed =
        writes.into_iter().filter(|(write, _)| *write <= demand.measure.cache).map(|(_, rate)| rate);
    rates.input = allowed.fold(rates.input.max(rates.cache_read), u64::max);
    let is_regional = demand.is_regional.unwrap_or(!tariff.is_standard_by_default);
    Ok(if is_regional { rates.in_tenths(REGIONAL_TENTHS) } else { rates })
}

impl Quote {
    pub(crate) fn new(
        dialect: Dialect,
        demand: Demand,
        model: &Model,
        tariff: &Tariff,
    ) -> Result<Self, Rejection> {
        let reserves: Vec<_> =
            demand.measure.features.iter().map(|used| reserve_for(used, tariff)).collect::<Result<_, _>>()?;
        let input = demand.measure.input_tokens().min(model.context_window.unwrap_or(u64::MAX));
        let rates = worst_rates(&demand, input, model, tariff)?;
        let certain =
            Tokens { input, output: demand.extra_output.saturating_mul(demand.choices), ..Tokens::default() };
        let extra = reserves.iter().fold(0u64, |sum, (_, micros)| sum.saturating_add(*micros));
        let output = OutputLimit {
            wanted: demand.limit.unwrap_or(model.output_tokens),
            least: LEAST_OUTPUT + if demand.thinking.is_some() { LEAST_THINKING } else { 0 },
            is_added: demand.limit.is_none(),
        };
        Ok(Self {
            ceiling: Ceiling::new(rates, certain, demand.choices, extra),
            output,
            dialect,
            demand,
            reserves,
        })
    }

    /// Whether `limit` is other than what the client asked for.
    pub fn changes_limit(&self, limit: u64) -> bool {
        self.demand.limit != Some(limit)
    }

    /// The request's `body`, made to keep within `limit` and to report its usage.
    pub fn body(&self, body: Bytes, limit: u64) -> serde_json::Result<Bytes> {
        let (demand, mut changes) = (&self.demand, Vec::new());
        if self.changes_limit(limit) || demand.is_limit_misplaced {
            // The other fields go, since some servers refuse a request that has two.
            let values = std::iter::once(Some(limit.into())).chain(std::iter::repeat(None));
            changes.extend(demand.limit_fields.iter().copied().zip(values));
        }
        if let Some(thinking) = demand.thinking.as_ref().filter(|_| self.changes_limit(limit)) {
            changes.push(("thinking", Some(self.thinking_within(thinking, limit))));
        }
        changes.extend(demand.stream_options.clone().map(|options| ("stream_options", Some(options))));
        if changes.is_empty() { Ok(body) } else { with_members(&body, &changes).map(Bytes::from) }
    }

    /// The budget keeps its share of the limit or half of it, as far as the provider's least budget allows.
    fn thinking_within(&self, thinking: &Value, limit: u64) -> Value {
        let (mut thinking, wanted) = (thinking.clone(), self.output.wanted.max(1));
        let budget = thinking["budget_tokens"].as_u64().unwrap_or(0);
        let share = (budget.saturating_mul(limit) / wanted).max(budget.min(limit / 2));
        let share = share.min(limit.saturating_sub(LEAST_OUTPUT));
        thinking["budget_tokens"] = share.max(LEAST_THINKING).into();
        thinking
    }

    /// For the reply to a request that `reserved` this much.
    pub fn meter<'m>(&self, model: &'m Model, reserved: u64) -> Meter<'m> {
        let bill = Bill {
            tier: self.demand.tier.as_ref().map_or(Tier::Standard, |(tier, ..)| *tier),
            is_regional: self.demand.is_regional == Some(true),
            writes_long: self.demand.measure.cache == CacheWrite::Long,
            reserves: self.reserves.clone(),
            ..Bill::new(model, reserved)
        };
        Meter::new(self.dialect, bill, self.demand.choices, self.demand.stream_options.is_some())
    }
}
