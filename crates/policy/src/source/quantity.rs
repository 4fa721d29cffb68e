//! Money and durations as people type them. What could be read in two ways is refused.

use std::time::Duration;

use checkrein_core::metering::micros_of;
use checkrein_core::{Currency, Money};
use jiff::SpanRelativeTo;
use rust_decimal::Decimal;

use super::{Mistake, Node};

const SYMBOLS: [(&str, &str); 4] = [("$", "USD"), ("€", "EUR"), ("£", "GBP"), ("₽", "RUB")];

impl Node {
    fn figure_and_currency(&self) -> Result<(Decimal, Currency), Mistake> {
        let text = self.words()?;
        let example = "write it as `1000 USD` or `0.25 USD`";
        if text.contains(',') {
            return Err(self.mistake("a comma in an amount can mean thousands or decimals").help(example));
        }
        let is_figure = |letter: char| letter.is_ascii_digit() || "._-".contains(letter);
        let figure = text.trim_matches(|letter| !is_figure(letter));
        let (before, after) = text.split_once(figure).unwrap_or_default();
        let as_code =
            |unit| SYMBOLS.iter().find(|(symbol, _)| *symbol == unit).map_or(unit, |(_, code)| *code);
        let code = match (as_code(before.trim()), as_code(after.trim())) {
            ("", code) | (code, "") => code,
            (first, second) if first.eq_ignore_ascii_case(second) => first,
            _ => "",
        };
        let figure = Decimal::from_str_exact(figure).ok().filter(|_| !code.is_empty());
        let figure =
            figure.ok_or_else(|| self.mistake("expected an amount and one currency").help(example))?;
        Ok((figure, code.parse().map_err(|error| self.mistake(format!("{error}")).help(example))?))
    }

    pub fn money(&self) -> Result<Money, Mistake> {
        let (figure, currency) = self.figure_and_currency()?;
        // `1.000 EUR` is a thousand to many readers.
        if figure.scale() > currency.exponent() {
            let message = format!("{currency} has {} decimals", currency.exponent());
            return Err(self.mistake(message).help("write thousands without a separator"));
        }
        Money::from_major(figure, currency).map_err(|error| self.mistake(error.to_string()))
    }

    pub fn microdollars(&self) -> Result<u64, Mistake> {
        let (figure, currency) = self.figure_and_currency()?;
        let micros = micros_of(figure).filter(|_| currency.code() == "USD");
        micros.ok_or_else(|| {
            self.mistake("a budget or a price is in USD, not negative, with at most six decimals")
        })
    }

    /// A bare `0.07` could be seven percent or a hundredth of that, so the sign is required.
    pub fn percent(&self) -> Result<Decimal, Mistake> {
        let number =
            self.words()?.strip_suffix('%').and_then(|number| Decimal::from_str_exact(number.trim()).ok());
        let number = number.filter(|number| (Decimal::ZERO..=Decimal::ONE_HUNDRED).contains(number));
        number.ok_or_else(|| {
            self.mistake("expected a percentage from 0% to 100%").help("write it as `7%` or `2.5%`")
        })
    }

    pub fn duration(&self, longest: Duration) -> Result<Duration, Mistake> {
        let span = parse_duration(self.words()?).and_then(|span| Duration::try_from(span).ok());
        match span.filter(|span| span.as_millis() > 0) {
            Some(span) if span <= longest => Ok(span),
            Some(_) => {
                Err(self.mistake(format!("this can be at most {}", crate::describe::duration(longest))))
            }
            None => Err(self
                .mistake("expected a duration above zero")
                .help("write it as `500ms`, `30s`, `15m`, `24h` or `30d`")),
        }
    }
}

/// A day is 24 hours. Months and years have no fixed length and are refused.
pub(crate) fn parse_duration(text: &str) -> Option<jiff::SignedDuration> {
    // A lone capital M is a month to some and a minute to others.
    let is_ambiguous = text.contains(',') || text.ends_with('M') && !text.starts_with('P');
    let span: jiff::Span = text.to_lowercase().parse().ok().filter(|_| !is_ambiguous)?;
    span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()
}
