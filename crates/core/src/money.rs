use std::fmt;
use std::str::FromStr;

use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::json::MAX_SAFE_INTEGER;
use crate::text_form::serde_as_text;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MoneyError {
    #[error("the currency is not an ISO 4217 code such as USD")]
    UnknownCurrency,
    #[error("an amount cannot be negative")]
    Negative,
    #[error("the amount is finer than the smallest unit of {0}")]
    TooPrecise(Currency),
    #[error("the amount is too large")]
    TooLarge,
}

/// An ISO 4217 currency that has a minor unit.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Currency {
    code: &'static str,
    exponent: u16,
}

impl Currency {
    pub fn code(self) -> &'static str {
        self.code
    }

    /// The number of decimals: 2 for USD, 0 for JPY, 3 for KWD.
    pub fn exponent(self) -> u32 {
        self.exponent.into()
    }

    /// How many minor units make one major unit.
    pub fn scale(self) -> Decimal {
        Decimal::from(10u64.pow(self.exponent()))
    }
}

impl FromStr for Currency {
    type Err = MoneyError;

    fn from_str(code: &str) -> Result<Self, MoneyError> {
        iso_currency::Currency::from_code(&code.to_ascii_uppercase())
            .and_then(|known| Some(Self { code: known.code(), exponent: known.exponent()? }))
            .ok_or(MoneyError::UnknownCurrency)
    }
}

impl fmt::Display for Currency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.code)
    }
}

serde_as_text!(Currency);

/// A whole, non-negative number of a currency's minor units.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Money {
    pub minor: u64,
    pub currency: Currency,
}

impl Money {
    /// Never rounds: a fraction of a minor unit is an error.
    pub fn from_minor(minor: Decimal, currency: Currency) -> Result<Self, MoneyError> {
        if minor < Decimal::ZERO {
            return Err(MoneyError::Negative);
        }
        if !minor.is_integer() {
            return Err(MoneyError::TooPrecise(currency));
        }
        let minor = minor.abs().to_u64().filter(|minor| *minor <= MAX_SAFE_INTEGER);
        Ok(Self { minor: minor.ok_or(MoneyError::TooLarge)?, currency })
    }

    pub fn from_major(major: Decimal, currency: Currency) -> Result<Self, MoneyError> {
        Self::from_minor(major.checked_mul(currency.scale()).ok_or(MoneyError::TooLarge)?, currency)
    }

    pub fn major(self) -> Decimal {
        Decimal::from_i128_with_scale(self.minor.into(), self.currency.exponent())
    }
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.major(), self.currency)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn major(amount: &str, code: &str) -> Result<Money, MoneyError> {
        Money::from_major(amount.parse().unwrap(), code.parse()?)
    }

    #[test]
    fn each_currency_has_its_own_decimals() {
        for (amount, code, minor, shown) in [
            ("19.99", "usd", 1999, "19.99 USD"),
            ("500", "JPY", 500, "500 JPY"),
            ("1.5", "KWD", 1500, "1.500 KWD"),
            ("-0", "EUR", 0, "0.00 EUR"),
        ] {
            let money = major(amount, code).unwrap();
            assert_eq!((money.minor, money.to_string().as_str()), (minor, shown));
        }
    }

    #[test]
    fn nothing_is_rounded_or_wrapped() {
        assert!(matches!(major("0.005", "USD"), Err(MoneyError::TooPrecise(_))));
        assert!(matches!(major("0.5", "JPY"), Err(MoneyError::TooPrecise(_))));
        assert_eq!(major("-1", "USD"), Err(MoneyError::Negative));
        assert_eq!(major("99999999999999999999", "USD"), Err(MoneyError::TooLarge));
        assert_eq!(major("1", "XAU"), Err(MoneyError::UnknownCurrency));
    }
}
