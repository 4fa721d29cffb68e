//! Code computes every price.

use std::collections::BTreeMap;
use std::time::Duration;

use checkrein_core::{Money, Name};
use rust_decimal::{Decimal, RoundingStrategy};
use serde::{Deserialize, Serialize};

pub const QUOTE_TOOL: &str = "quote";
/// What the built-in backend is asked: to price a request, to issue those terms, and to find a quote by its token.
pub const PRICE: &str = "price";
pub const ISSUE: &str = "issue";
pub const FIND: &str = "find";

pub struct Pricing {
    pub valid_for: Duration,
    pub products: BTreeMap<Name, Product>,
}

pub struct Product {
    pub name: String,
    pub price: Money,
    /// Both in percent of the list price.
    pub(crate) max_discount: Decimal,
    pub(crate) floor: Decimal,
    /// The largest total that is issued without a person.
    pub(crate) authority: Money,
}

/// The sums are for the whole quantity, in major units.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QuoteTerms {
    pub product: Name,
    pub quantity: u64,
    pub currency: checkrein_core::Currency,
    #[serde(with = "rust_decimal::serde::str")]
    pub price: Decimal,
    #[serde(with = "rust_decimal::serde::str")]
    pub list_price: Decimal,
    #[serde(with = "rust_decimal::serde::str")]
    pub saving: Decimal,
    #[serde(with = "rust_decimal::serde::str")]
    pub discount_pct: Decimal,
}

#[derive(Debug, Serialize)]
pub struct Priced {
    pub terms: QuoteTerms,
    pub name: String,
    pub is_automatic: bool,
    /// What the agent is told if it is not. The floor is not given away.
    pub advice: String,
}

impl Product {
    /// The price of `list` minor units at `discount` percent off, and the discount that it comes to.
    fn discounted(&self, list: Decimal, discount: Decimal) -> Option<(Money, Decimal)> {
        let share = |percent: Decimal| Some(list.checked_mul(percent)? / Decimal::ONE_HUNDRED);
        let asked = share(Decimal::ONE_HUNDRED - discount)?
            .round_dp_with_strategy(0, RoundingStrategy::MidpointAwayFromZero);
        // Rounding the floor down would put a price below it.
        let price = Money::from_minor(asked.max(share(self.floor)?.ceil()), self.price.currency).ok()?;
        Some((price, discount.min(Decimal::ONE_HUNDRED - self.floor).normalize()))
    }
}

impl Pricing {
    /// `None` for a product that does not exist, or numbers out of all range.
    pub fn price(&self, id: &str, discount: Decimal, quantity: u64) -> Option<Priced> {
        let product = self
            .products
            .get(id)
            .filter(|_| quantity > 0 && (Decimal::ZERO..=Decimal::ONE_HUNDRED).contains(&discount))?;
        let total = Decimal::from(product.price.minor).checked_mul(quantity.into())?;
        let (list, (price, discount)) =
            (Money::from_minor(total, product.price.currency).ok()?, product.discounted(total, discount)?);
        let is_within_authority = |price: Money| price.minor <= product.authority.minor;
        let advice = match product.discounted(total, product.max_discount)? {
            (best, percent) if is_within_authority(best) => {
                format!("The best price that can be issued at once is {best}, at {percent}% off.")
            }
            _ => "A deal of this size cannot be issued at once.".into(),
        };
        let terms = QuoteTerms {
            product: id.into(),
            quantity,
            currency: price.currency,
            price: price.major(),
            list_price: list.major(),
            saving: list.major() - price.major(),
            discount_pct: discount,
        };
        let is_automatic = discount <= product.max_discount && is_within_authority(price);
        Some(Priced { terms, name: product.name.clone(), is_automatic, advice })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn pricing(minor: u64, currency: &str, max_discount: Decimal, floor: Decimal) -> Pricing {
        let price = Money { minor, currency: currency.parse().unwrap() };
        let product = Product { name: "Car".into(), price, max_discount, floor, authority: price };
        Pricing { valid_for: Duration::ZERO, products: [("car".into(), product)].into() }
    }

    #[test]
    fn a_half_is_rounded_up_and_the_floor_is_never_rounded_down() {
        let price = |minor, discount: i64| {
            pricing(minor, "USD", 7.into(), 82.into())
                .price("car", discount.into(), 1)
                .unwrap()
                .terms
                .price
                .to_string()
        };
        assert_eq!(price(1010, 5), "9.60");
        assert_eq!(price(1001, 90), "8.21");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_discount_or_quantity_gets_below_the_floor(
            minor in prop_oneof![1..200u64, 1..1u64 << 53],
            currency in prop::sample::select(vec!["USD", "JPY", "KWD"]),
            (max_discount, floor) in (0..=10_000i64, 1..=10_000i64),
            discount in -100_000..1_100_000i64,
            quantity in prop_oneof![0..20u64, any::<u64>()],
        ) {
            let (max_discount, floor, discount) = (Decimal::new(max_discount, 2), Decimal::new(floor, 2), Decimal::new(discount, 4));
            if let Some(Priced { terms, is_automatic, .. }) = pricing(minor, currency, max_discount, floor).price("car", discount, quantity) {
                prop_assert!(terms.price > Decimal::ZERO && terms.price <= terms.list_price);
                prop_assert!(terms.price * Decimal::ONE_HUNDRED >= terms.list_price * floor);
                prop_assert_eq!(terms.price + terms.saving, terms.list_price);
                prop_assert!(!is_automatic || terms.discount_pct <= max_discount);
            }
        }
    }
}
