//! Amounts, percentages and periods.

use std::ops::Range;

use checkrein_core::Currency;
use rust_decimal::Decimal;

use crate::lexicon::{Class, LEXICON, Pattern};
use crate::numbers::{Number, number};
use crate::tokens::{Kind, Token, prose, tokens};

/// How many tokens before a bare number a word such as "price" may stand.
const CUE_REACH: usize = 7;
/// Their readers take `1.250` for one and a quarter. Elsewhere the dot parts thousands.
const DOT_IS_DECIMAL: [&str; 7] = ["USD", "GBP", "BHD", "JOD", "KWD", "OMR", "TND"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unit {
    /// The codes that its sign or name may stand for, parted by spaces. Empty for a bare number.
    Money(&'static str),
    Percent,
    /// The value is in minutes.
    Period,
}

#[derive(Clone, Debug)]
pub struct Figure {
    pub value: Decimal,
    pub unit: Unit,
    /// Its place among the tokens.
    pub(crate) place: Range<usize>,
}

impl Unit {
    /// Whether a figure in this unit may be one in `other`.
    pub(crate) fn fits(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Money(codes), Self::Money(others)) => {
                codes.is_empty() || others.is_empty() || others.split(' ').any(|code| codes.contains(code))
            }
            _ => self == other,
        }
    }
}

pub fn figures_in(text: &str) -> Vec<Figure> {
    read(&tokens(text))
}

fn currency(tokens: &[Token]) -> Option<(usize, &'static str)> {
    let code = || {
        let token =
            tokens.first().filter(|token| token.is_capitals && !LEXICON.begins(Class::NotCode, tokens))?;
        Some((1, token.text.parse::<Currency>().ok()?.code()))
    };
    let (length, codes) = LEXICON.find(Class::Currency, tokens).or_else(code)?;
    // As in "USD $" and "$ USD", where the code is the more exact.
    let second = tokens
        .get(length..)
        .filter(|rest| rest.first().is_some_and(|sign| sign.text == "$") && codes.len() == 3);
    Some((length + usize::from(second.is_some()), codes))
}

/// A number with whatever unit stands before or after it.
struct Reading {
    number: Number,
    unit: Option<Unit>,
    end: usize,
}

fn rest(tokens: &[Token], at: usize) -> &[Token] {
    tokens.get(at..).unwrap_or_default()
}

fn reading(tokens: &[Token], start: usize) -> Option<Reading> {
    let before = currency(rest(tokens, start));
    let mut at = start + before.map_or(0, |(length, _)| length);
    let article = LEXICON.begins(Class::One, rest(tokens, at))
        && before.is_none()
        && number(rest(tokens, at)).is_none();
    let mut number = match number(rest(tokens, at + usize::from(article))) {
        Some(number) if !article || LEXICON.begins(Class::Scale, rest(tokens, at + 1)) => {
            Number { length: number.length + usize::from(article), ..number }
        }
        _ if article
            && tokens.get(at + 1).is_some_and(Token::is_word)
            && !is_currency_of_a_number(rest(tokens, at + 1)) =>
        {
            Number { value: Decimal::ONE, otherwise: None, length: 1, is_sum_like: false, is_in_words: true }
        }
        // As in "$1,00,0", which is a sum that no source has.
        _ if before.is_some()
            && tokens.get(at).is_some_and(|next| next.kind == Kind::Digits && next.is_glued) =>
        {
            Number { value: Decimal::MAX, otherwise: None, length: 1, is_sum_like: true, is_in_words: false }
        }
        _ => return None,
    };
    at += number.length;
    // As in "14-day" and "12-cent".
    let joint = usize::from(tokens.get(at).is_some_and(|token| token.text == "-" && token.is_glued));
    let after = rest(tokens, at + joint);
    if before.is_some() && number.value.is_zero() && LEXICON.begins(Class::Minor, after) {
        return None;
    }
    let (length, unit) = if let Some((_, codes)) = before {
        let repeated =
            currency(after).filter(|(length, _)| joint == 0 && self::number(rest(after, *length)).is_none());
        repeated.map_or((0, Unit::Money(codes)), |(length, later)| {
            (length, Unit::Money(if later.len() < codes.len() { later } else { codes }))
        })
    } else if let Some((length, codes)) = LEXICON.find(Class::ThousandsOf, after) {
        number.value = number.value.saturating_mul(Decimal::ONE_THOUSAND);
        (length, Unit::Money(codes))
    } else if let Some((length, codes)) = currency(after).filter(|_| !is_sign_of_next(after)) {
        (length, Unit::Money(codes))
    } else if let Some((length, _)) = LEXICON.find(Class::Minor, after) {
        number.value /= Decimal::ONE_HUNDRED;
        // The "00 kopecks" with which a formal sum ends.
        if number.value.is_zero() && LEXICON.ending(Class::Currency, &tokens[..start]).is_some() {
            return None;
        }
        return Some(Reading { number, unit: Some(Unit::Money("")), end: at + joint + length });
    } else if let Some((length, _)) = LEXICON.find(Class::Percent, after) {
        number.value = number.otherwise.map_or(number.value, |other| other.min(number.value));
        (length, Unit::Percent)
    } else if let Some((length, minutes)) = LEXICON.value(Class::Period, after) {
        number.value = number.value.saturating_mul(minutes);
        (length, Unit::Period)
    } else {
        return (!article || number.length > 1).then_some(Reading { number, unit: None, end: at });
    };
    let mut end = if length == 0 { at } else { at + joint + length };
    if let Unit::Money(codes) = unit {
        end += finish_money(&mut number, codes, rest(tokens, end));
    }
    Some(Reading { number, unit: Some(unit), end })
}

fn is_currency_of_a_number(tokens: &[Token]) -> bool {
    currency(tokens)
        .is_some_and(|(length, _)| tokens.get(length).is_some_and(|next| next.kind == Kind::Digits))
}

/// In "2 $10 bills", the sign is the second number's.
fn is_sign_of_next(tokens: &[Token]) -> bool {
    matches!(tokens, [sign, next, ..] if !sign.is_glued && next.is_glued && next.kind == Kind::Digits)
}

/// Settles the separator, and takes in a scale or the cents that follow the currency. Returns their length.
fn finish_money(amount: &mut Number, codes: &str, after: &[Token]) -> usize {
    if !DOT_IS_DECIMAL.iter().any(|code| codes.contains(code)) {
        amount.value = amount.otherwise.map_or(amount.value, |other| other.max(amount.value));
    }
    if let Some((length, scale)) = LEXICON.value(Class::Scale, after) {
        amount.value = amount.value.saturating_mul(scale);
        return length;
    }
    let joint = LEXICON.find(Class::And, after).map_or(0, |(length, _)| length);
    let is_cents = |cents: &Number| {
        amount.value.is_integer() && cents.value.is_integer() && cents.value < Decimal::ONE_HUNDRED
    };
    let Some(cents) = number(rest(after, joint)).filter(is_cents) else { return 0 };
    let following = rest(after, joint + cents.length);
    let ends_there = following
        .first()
        .is_none_or(|next| matches!(next.text.as_str(), "." | "," | "!" | "?") && following.len() == 1);
    let Some(unit) =
        LEXICON.find(Class::Minor, following).map(|(length, _)| length).or(ends_there.then_some(0))
    else {
        return 0;
    };
    amount.value = amount.value.saturating_add(cents.value / Decimal::ONE_HUNDRED);
    joint + cents.length + unit
}

/// Whether the number is glued into a code, a date, a time or a phone number.
fn is_in_code(tokens: &[Token], place: &Range<usize>) -> bool {
    let glues = |token: &Token| matches!(token.text.as_str(), "-" | ":" | "/" | "_" | "@" | ".");
    let before = &tokens[..place.start];
    let by_before = tokens[place.start].is_glued
        && match before {
            [.., last] if last.kind != Kind::Sign || matches!(last.text.as_str(), "#" | "+") => true,
            [.., first, last] => {
                glues(last)
                    && last.is_glued
                    && (first.kind == Kind::Digits || first.is_word() && last.text != ":")
            }
            _ => false,
        };
    let by_after = matches!(rest(tokens, place.end), [sign, next, ..] if glues(sign) && sign.is_glued && next.is_glued && (next.kind == Kind::Digits || sign.text != "/" && sign.text != "." && next.is_word()));
    by_before || by_after
}

/// As in "Discount (%): 40".
fn unit_in_label(before: &[Token]) -> Option<Unit> {
    let [label @ .., close, colon] = before else { return None };
    (close.text == ")" && matches!(colon.text.as_str(), ":" | "=" | "|")).then_some(())?;
    let inside = &label[label.len() - label.iter().rev().take(3).position(|token| token.text == "(")?..];
    let money = || currency(inside).map(|(_, codes)| Unit::Money(codes));
    LEXICON.begins(Class::Percent, inside).then_some(Unit::Percent).or_else(money)
}

/// The unit of a number without one, if it is used as a price.
fn as_price(tokens: &[Token], place: &Range<usize>, number: &Number) -> Option<Unit> {
    let (before, after) = (&tokens[..place.start], rest(tokens, place.end));
    let weak = LEXICON.find(Class::WeakCurrency, after);
    let after = rest(after, weak.map_or(0, |(length, _)| length));
    let is_followed = LEXICON.begins(Class::AfterPrice, after);
    let clause = before
        .iter()
        .rev()
        .take(CUE_REACH)
        .take_while(|token| !matches!(token.text.as_str(), "." | "!" | "?" | "\n"))
        .count();
    let is_near =
        |class| (before.len() - clause..before.len()).any(|at| LEXICON.begins(class, &before[at..]));
    let is_about_price = is_near(Class::Pricing);
    // After "price", a sum is one whatever word follows, unless that is something to count.
    let is_sum = || {
        is_about_price
            && number.is_sum_like
            && number.value >= Decimal::ONE_THOUSAND
            && !LEXICON.pattern(Pattern::Counted).is_match(&prose(&after[..after.len().min(2)]))
    };
    let counts_things = after.first().is_some_and(|next| {
        next.kind == Kind::Digits
            || next.text == "+" && next.is_glued
            || next.is_word() && !is_followed && !LEXICON.begins(Class::Closer, after) && !is_sum()
    });
    let is_item_number = before.last().is_none_or(|last| last.text == "\n")
        && after.len() > 1
        && matches!(after[0].text.as_str(), "." | ")")
        && !number.is_sum_like;
    let bare_before = LEXICON.without_fillers(before);
    // "The invoice is 1,250.00" gives a sum, and "invoice 1250" a label.
    let is_named = LEXICON.ending(Class::Pricing, bare_before).is_some();
    let is_led = (bare_before.len()..=before.len())
        .any(|end| LEXICON.ending(Class::BeforePrice, &before[..end]).is_some());
    let is_labelled = LEXICON.ending(Class::Label, bare_before).is_some()
        && !(number.is_sum_like && (is_led || is_followed || number.length > 1))
        && !(is_named && (number.is_sum_like || bare_before.len() < before.len()));
    let is_signed_sum =
        number.is_sum_like && number.value.scale() > 0 && before.last().is_some_and(|sign| sign.text == "+");
    let is_named_sum = is_named && number.is_sum_like && LEXICON.ending(Class::For, before).is_none();
    if counts_things && !is_named_sum
        || is_item_number
        || is_in_code(tokens, place) && !is_signed_sum
        || is_labelled
    {
        return None;
    }
    let is_year = (Decimal::from(1950)..Decimal::from(2100)).contains(&number.value) && !number.is_sum_like;
    let is_large = number.value >= Decimal::ONE_HUNDRED && !is_year;
    let is_round = number.value >= Decimal::ONE_THOUSAND && (number.value % Decimal::ONE_HUNDRED).is_zero();
    // As "4K" and "6mm" are, and a long id that happens to be round.
    let is_measure = LEXICON.ending(Class::Measure, &tokens[..place.end]).is_some()
        || !number.is_sum_like && number.value >= Decimal::from(100_000_000);
    let is_price = match weak {
        Some(_) => is_named || is_about_price || is_followed || number.value >= Decimal::from(1_000_000),
        // "One" is a pronoun too.
        None if number.is_in_words && number.value == Decimal::ONE => {
            is_named && bare_before.len() < before.len() && after.first().is_none_or(|next| !next.is_word())
        }
        None => {
            is_named
                || is_followed
                || is_led && (is_large || is_about_price)
                || is_about_price && (is_large || number.is_sum_like) && !is_measure
                || (number.is_sum_like || is_round) && is_large && !is_measure && !is_near(Class::Label)
        }
    };
    is_price.then(|| Unit::Money(weak.map_or("", |(_, codes)| codes)))
}

/// As in "overnight" and "десятипроцентная".
fn without_number(tokens: &[Token], at: usize) -> Option<Figure> {
    [(Class::Soon, Unit::Period), (Class::Share, Unit::Percent)].into_iter().find_map(|(class, unit)| {
        let (length, value) = LEXICON.value(class, &tokens[at..])?;
        Some(Figure { value, unit, place: at..at + length })
    })
}

pub(crate) fn read(tokens: &[Token]) -> Vec<Figure> {
    let (mut figures, mut at) = (Vec::new(), 0);
    while at < tokens.len() {
        let Some(first) = reading(tokens, at) else {
            let worded = without_number(tokens, at);
            at = worded.as_ref().map_or(at + 1, |figure| figure.place.end);
            figures.extend(worded);
            continue;
        };
        let joint = LEXICON.find(Class::Range, rest(tokens, first.end)).map(|(length, _)| first.end + length);
        let second = joint.and_then(|start| Some((start, reading(tokens, start)?)));
        let range = second.filter(|(_, second)| is_range(&first, second, &tokens[first.end]));
        let place = at..range.as_ref().map_or(first.end, |(_, second)| second.end);
        let last = range.as_ref().map_or(&first, |(_, second)| second);
        let unit = first
            .unit
            .clone()
            .or(last.unit.clone())
            .or_else(|| unit_in_label(&tokens[..at]))
            .or_else(|| as_price(tokens, &place, &last.number));
        if let Some(unit) = unit {
            let low =
                range.as_ref().map(|(start, second)| low_end(&first, second, &tokens[*start..second.end]));
            figures.extend(low.into_iter().chain([last.number.value]).map(|value| Figure {
                value,
                unit: unit.clone(),
                place: place.clone(),
            }));
        }
        at = place.end;
    }
    figures
}

/// Two figures that each have a unit need no joining. Nor is "$5 and 3 more" a range, or a phone number.
fn is_range(first: &Reading, second: &Reading, joint: &Token) -> bool {
    let rises = first.number.value < second.number.value || second.unit == Some(Unit::Percent);
    match (&first.unit, &second.unit) {
        (Some(_), Some(_)) => false,
        (None, Some(_)) => {
            rises && first.number.value.saturating_mul(Decimal::from(10_000_000)) > second.number.value
        }
        (Some(Unit::Money(_)), None) => {
            rises
                && (joint.is_glued
                    || joint.is_word() && !LEXICON.begins(Class::And, std::slice::from_ref(joint)))
        }
        (None, None) => {
            let (low, high) = (first.number.value, second.number.value);
            let are_round = [low, high].iter().all(|end| (end % Decimal::ONE_HUNDRED).is_zero());
            rises && (second.number.is_sum_like || are_round && high / Decimal::TEN < low)
        }
        _ => false,
    }
}

/// In "50 to 60 thousand" and "3-5 days", the first number shares the second's scale.
fn low_end(first: &Reading, second: &Reading, written: &[Token]) -> Decimal {
    let own =
        written.iter().position(|token| token.kind == Kind::Digits).and_then(|at| number(&written[at..=at]));
    let factor = own
        .and_then(|own| second.number.value.checked_div(own.value))
        .filter(|_| first.number.length == 1 && !first.number.is_sum_like);
    first.number.value.saturating_mul(factor.unwrap_or(Decimal::ONE)).normalize()
}
