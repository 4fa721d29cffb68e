//! Stripe's units of money, and the refund that a tool sends.

use checkrein_core::{Currency, Digest, Money};
use http::header::AUTHORIZATION;
use rust_decimal::Decimal;

use crate::backend::Address;
use crate::expr::{Expr, Machine, Val};
use crate::request::{Mapping, Unbuildable};

/// The lookup of a payment by `id`.
pub const FIND_PAYMENT: &str = "payment";
/// The lookup of the refund of `charge` that carries the id `action`.
pub const FIND_REFUND: &str = "refund";
/// Where in a refund's metadata the action's id is.
pub const ACTION_KEY: &str = "checkrein_action";
pub(crate) const ACCOUNT_HEADER: &str = "stripe-account";
/// The third, `fraudulent`, also puts the card and the e-mail address on the block lists.
pub(crate) const HARMLESS_REASONS: [&str; 2] = ["duplicate", "requested_by_customer"];

#[rustfmt::skip]
const NO_DECIMALS: [&str; 15] = [
    "BIF", "CLP", "DJF", "GNF", "JPY", "KMF", "KRW", "MGA", "PYG", "RWF", "VND", "VUV", "XAF", "XOF", "XPF",
];
const THREE_DECIMALS: [&str; 5] = ["BHD", "JOD", "KWD", "OMR", "TND"];

/// An approval for one account, or for test mode, is none for another.
pub(crate) fn identity(address: &Address) -> Digest {
    let header =
        |name: &str| address.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let mode = if header(AUTHORIZATION.as_str()).contains("_test_") { "test" } else { "live" };
    Digest::of_parts(&["stripe", &address.url, header(ACCOUNT_HEADER), mode])
}

/// Stripe's table is not ISO 4217. For UGX its documentation gives both 0 and 2, a hundredfold apart.
fn exponent(currency: Currency) -> Option<u32> {
    match currency.code() {
        "UGX" => None,
        code if NO_DECIMALS.contains(&code) => Some(0),
        code if THREE_DECIMALS.contains(&code) => Some(3),
        _ => Some(2),
    }
}

/// The money that one of Stripe's amounts stands for.
pub fn money(units: u64, currency: Currency) -> Option<Money> {
    Money::from_major(Decimal::from_i128_with_scale(units.into(), exponent(currency)?), currency).ok()
}

/// Never rounds.
fn units(amount: Money) -> Option<Decimal> {
    let exponent = exponent(amount.currency)?;
    // The last of three decimals must be 0.
    let is_exact = amount.major().normalize().scale() <= exponent.min(2);
    is_exact.then(|| (amount.major() * Decimal::from(10u64.pow(exponent))).normalize())
}

#[derive(Debug)]
pub(crate) struct Refund {
    /// The fact, so that the money can only go back to where the gateway saw it come from.
    pub payment: Expr,
    pub reason: Option<Mapping>,
    /// The parameters that the policy fixes.
    pub constants: Vec<(&'static str, Val)>,
}

impl Refund {
    /// `locals` begin with `action`.
    pub fn body(
        &self,
        machine: &mut Machine<'_>,
        locals: &[Val],
        amount: Option<Money>,
    ) -> Result<Val, Unbuildable> {
        let refuse = |message: String| Err(Unbuildable::Refused(message));
        let payment = machine.run(&self.payment, &[])?;
        let field = |record: &Val, name: &str| record.as_map().ok()?.get(name).cloned();
        let of_payment = |name| field(&payment, name).unwrap_or_default();
        // Without an amount Stripe would refund all that is left.
        let Some(amount) = amount.filter(|amount| amount.minor > 0) else {
            return refuse("A refund must be of more than nothing.".into());
        };
        let currency = of_payment("currency");
        if currency.as_text()? != amount.currency.code() {
            return refuse(format!("The payment is in {}, and so must its refund be.", currency.as_text()?));
        }
        if exponent(amount.currency).is_none() {
            return refuse(format!(
                "Stripe's unit of {} is ambiguous, so a person must refund this at Stripe.",
                amount.currency
            ));
        }
        let left = Money { minor: of_payment("refundable_minor").as_integer()?, ..amount };
        if amount.minor > left.minor {
            return refuse(format!("At most {left} of this payment can still be refunded."));
        }
        let Some(units) = units(amount) else {
            return refuse(format!("Stripe cannot refund exactly {amount}; it needs a rounder amount."));
        };
        let reason = self.reason.as_ref().map(|reason| reason.fill(machine, locals)).transpose()?.flatten();
        let reason = reason.filter(|reason| *reason != Val::Null);
        if reason
            .as_ref()
            .is_some_and(|reason| !reason.as_text().is_ok_and(|word| HARMLESS_REASONS.contains(&word)))
        {
            return refuse(format!("The reason must be `{}`.", HARMLESS_REASONS.join("` or `")));
        }
        let id = locals.first().and_then(|action| field(action, "id")).unwrap_or_default();
        let parameters = [
            ("charge", of_payment("charge")),
            ("amount", Val::Number(units)),
            ("metadata", Val::map([(ACTION_KEY, id)])),
        ];
        let all = parameters
            .into_iter()
            .chain(self.constants.clone())
            .chain(reason.map(|reason| ("reason", reason)));
        Ok(Val::Map(std::sync::Arc::new(all.map(|(name, value)| (name.into(), value)).collect())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_convert_exactly_or_not_at_all() {
        for (code, minor, at_stripe) in [
            ("USD", 1999, Some(1999)),
            ("JPY", 500, Some(500)),
            ("MGA", 50_000, Some(500)),
            ("MGA", 50_050, None),
            ("ISK", 5, Some(500)),
            ("HUF", 1050, Some(1050)),
            ("KWD", 1230, Some(1230)),
            ("KWD", 1234, None),
            ("UGX", 500, None),
        ] {
            let amount = Money { minor, currency: code.parse().unwrap() };
            assert_eq!(units(amount), at_stripe.map(Decimal::from), "{amount}");
            if let Some(at_stripe) = at_stripe {
                assert_eq!(money(at_stripe, amount.currency), Some(amount));
            }
        }
    }
}
