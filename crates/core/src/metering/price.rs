//! What tokens cost. A rate is microdollars a million tokens, so a rate times a count is in picodollars.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::json::MAX_SAFE_INTEGER;
use crate::text_form::keywords;

const PICOS_PER_MICRO: u128 = 1_000_000;

/// Counts that do not overlap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Tokens {
    /// Input that the cache had no part in.
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    /// Written to the cache for its longer lifetime.
    pub cache_write_long: u64,
    /// Reasoning included.
    pub output: u64,
}

impl Tokens {
    fn counts(self) -> [u64; 5] {
        [self.input, self.cache_read, self.cache_write, self.cache_write_long, self.output]
    }

    pub fn all_input(self) -> u64 {
        self.counts()[..4].iter().fold(0, |sum, count| sum.saturating_add(*count))
    }

    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        let [input, cache_read, cache_write, cache_write_long, output] =
            std::array::from_fn(|kind| self.counts()[kind].saturating_add(other.counts()[kind]));
        Self { input, cache_read, cache_write, cache_write_long, output }
    }
}

/// One rate for each kind of [`Tokens`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Rates {
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub cache_write_long: u64,
    pub output: u64,
}

impl Rates {
    fn all(self) -> [u64; 5] {
        [self.input, self.cache_read, self.cache_write, self.cache_write_long, self.output]
    }

    fn each(rate: impl FnMut(usize) -> u64) -> Self {
        let [input, cache_read, cache_write, cache_write_long, output] = std::array::from_fn(rate);
        Self { input, cache_read, cache_write, cache_write_long, output }
    }

    /// Each rate times `tenths / 10`, rounded up.
    #[must_use]
    pub fn in_tenths(self, tenths: u64) -> Self {
        Self::each(|kind| self.all()[kind].saturating_mul(tenths).div_ceil(10))
    }

    /// The dearer of the two for each kind of token.
    #[must_use]
    pub fn dearer(self, other: Self) -> Self {
        Self::each(|kind| self.all()[kind].max(other.all()[kind]))
    }

    pub fn cost(self, tokens: Tokens) -> u64 {
        let parts = self.all().into_iter().zip(tokens.counts()).map(|(rate, count)| picos(rate, count));
        micros(parts.fold(0, u128::saturating_add))
    }
}

fn picos(rate: u64, count: u64) -> u128 {
    u128::from(rate) * u128::from(count)
}

/// Rounds up, since one token can cost far less than a microdollar. The result is safe in JSON.
fn micros(picos: u128) -> u64 {
    u64::try_from(picos.div_ceil(PICOS_PER_MICRO)).unwrap_or(u64::MAX).min(MAX_SAFE_INTEGER)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Schedule {
    pub rates: Rates,
    /// Beyond this many input tokens, the whole request costs these rates.
    pub long_context: Option<(u64, Rates)>,
}

impl Schedule {
    pub fn rates_for(&self, input: u64) -> Rates {
        self.long_context.filter(|(above, _)| input > *above).map_or(self.rates, |(_, rates)| rates)
    }

    /// The most that a request with up to this much input can be charged.
    pub fn rates_up_to(&self, input: u64) -> Rates {
        self.rates.dearer(self.rates_for(input))
    }
}

keywords! {
    Tier {
        Standard = "standard",
        Flex = "flex",
        Priority = "priority",
        Ultrafast = "ultrafast",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Price {
    pub standard: Schedule,
    #[serde(default)]
    pub tiers: BTreeMap<Tier, Schedule>,
    /// Microdollars for one search.
    pub web_search: Option<u64>,
    pub file_search: Option<u64>,
}

impl Price {
    pub fn schedule(&self, tier: Tier) -> Option<&Schedule> {
        if tier == Tier::Standard { Some(&self.standard) } else { self.tiers.get(&tier) }
    }

    /// The rates for a call that has been served. It is too late to refuse a tier that has no price, so such a
    /// tier costs its usual multiple of the standard one.
    pub fn rates_for(&self, tier: Tier, input: u64) -> Rates {
        let usual_tenths = match tier {
            Tier::Standard | Tier::Flex => 10,
            Tier::Priority => 20,
            Tier::Ultrafast => 60,
        };
        match self.schedule(tier) {
            Some(schedule) => schedule.rates_for(input),
            None => self.standard.rates_for(input).in_tenths(usual_tenths),
        }
    }
}

/// The most that a request can cost, for any output limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ceiling {
    fixed: u128,
    per_token: u128,
}

impl Ceiling {
    /// `certain` may be billed whatever the limit is, and the limit itself once for each of the `choices`.
    pub fn new(rates: Rates, certain: Tokens, choices: u64, extra_micros: u64) -> Self {
        let fixed = u128::from(rates.cost(certain).saturating_add(extra_micros)) * PICOS_PER_MICRO;
        Self { fixed, per_token: picos(rates.output, choices) }
    }

    pub fn at(self, limit: u64) -> u64 {
        micros(self.fixed.saturating_add(self.per_token.saturating_mul(limit.into())))
    }

    /// The highest limit that `budget` covers. `None` if it does not even cover the input.
    pub fn affordable(self, budget: u64) -> Option<u64> {
        let spare = (u128::from(budget) * PICOS_PER_MICRO).checked_sub(self.fixed)?;
        Some(spare.checked_div(self.per_token).and_then(|limit| limit.try_into().ok()).unwrap_or(u64::MAX))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const DOLLAR: u64 = 1_000_000;

    #[test]
    fn each_kind_of_token_has_its_rate_and_the_total_is_rounded_up_once() {
        let rates = Rates { input: DOLLAR, cache_read: DOLLAR / 10, output: 5 * DOLLAR, ..Rates::default() };
        assert_eq!(rates.cost(Tokens { input: 6000, output: 1000, ..Tokens::default() }), 11_000);
        assert_eq!(rates.cost(Tokens { cache_read: 1, ..Tokens::default() }), 1);
        assert_eq!(rates.cost(Tokens { cache_read: 11, input: 1, ..Tokens::default() }), 3);
    }

    #[test]
    fn absurd_counts_saturate() {
        let most = Tokens { input: u64::MAX, output: u64::MAX, cache_read: u64::MAX, ..Tokens::default() };
        assert_eq!(Rates::each(|_| u64::MAX).cost(most.plus(most)), MAX_SAFE_INTEGER);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_affordable_limit_is_the_highest_that_fits_and_covers_its_bill(
            rates in [1..200 * DOLLAR, 1..200 * DOLLAR], input in 0..20_000u64, choices in 1..9u64,
            budget in 0..10 * DOLLAR,
        ) {
            let rates = Rates { input: rates[0], output: rates[1], ..Rates::default() };
            let certain = Tokens { input, ..Tokens::default() };
            let ceiling = Ceiling::new(rates, certain, choices, 0);
            let Some(limit) = ceiling.affordable(budget) else {
                prop_assert!(ceiling.at(0) > budget);
                return Ok(());
            };
            prop_assert!(ceiling.at(limit) <= budget && budget < ceiling.at(limit + 1));
            let bill = rates.cost(Tokens { output: limit * choices, ..certain });
            prop_assert!(bill <= ceiling.at(limit));
        }
    }
}
