//! Numbers in digits, in words, and in both at once.

use rust_decimal::Decimal;

use crate::lexicon::{Class, LEXICON};
use crate::tokens::{Kind, Token};

/// No real number has more parts. It bounds the work on a run of number words.
const MOST_PARTS: usize = 40;
/// More than a decimal holds. Its parser takes stack for each digit.
const MOST_DIGITS: usize = 64;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Number {
    pub value: Decimal,
    /// What `1.250` or `1,250` comes to if its separator is the other kind.
    pub otherwise: Option<Decimal>,
    /// How many tokens it takes.
    pub length: usize,
    /// It has a scale, groups or two decimals, as sums of money do and years and codes do not.
    pub is_sum_like: bool,
    pub is_in_words: bool,
}

/// `None` for a date, a version and the like. A number too large to hold is read as the largest, which has no source.
fn of_digits(text: &str) -> Option<(Decimal, Option<Decimal>)> {
    let read = |whole: &str, fraction: &str| {
        let whole: String = whole.chars().filter(char::is_ascii_digit).collect();
        let digits = format!("0{}.{}0", whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
        let value = (digits.len() <= MOST_DIGITS).then(|| digits.parse::<Decimal>().ok());
        value.flatten().unwrap_or(Decimal::MAX).normalize()
    };
    let is_grouped = |whole: &str| {
        let groups: Vec<_> = whole.split(|letter: char| !letter.is_ascii_digit()).map(str::len).collect();
        // Indian groups have two digits, but for the last.
        groups.len() == 1
            || groups[0] <= 3
                && groups.ends_with(&[3])
                && groups[1..].iter().all(|size| (2..=3).contains(size))
    };
    let Some(last) = text.rfind(['.', ',']) else { return Some((read(text, ""), None)) };
    let (whole, separator, tail) = (&text[..last], &text[last..=last], &text[last + 1..]);
    let could_group = (1..=3).contains(&whole.len()) && !whole.starts_with('0') && tail.len() == 3;
    match separator {
        _ if whole.contains(separator) => is_grouped(text).then(|| (read(text, ""), None)),
        "," if could_group => Some((read(text, ""), Some(read(whole, tail)))),
        _ if could_group => Some((read(whole, tail), Some(read(text, "")))),
        _ => is_grouped(whole).then(|| (read(whole, tail), None)),
    }
}

/// What a further word must be below: 100 after three hundred as one word, 10 after twenty, and nothing fits after ten.
fn room_after(value: Decimal) -> Decimal {
    let is_round = |unit: &Decimal| value > Decimal::TEN && (value % *unit).is_zero();
    [Decimal::ONE_HUNDRED, Decimal::TEN].into_iter().find(is_round).unwrap_or(Decimal::ZERO)
}

#[derive(Default)]
struct Sum {
    /// The parts that a scale has closed, each with that scale.
    closed: Vec<(Decimal, Decimal)>,
    open: Option<Decimal>,
    /// A further part must be below this.
    room: Option<Decimal>,
}

impl Sum {
    fn total(&self) -> Decimal {
        self.closed
            .iter()
            .map(|(part, _)| *part)
            .chain(self.open)
            .fold(Decimal::ZERO, Decimal::saturating_add)
    }

    fn add(&mut self, value: Decimal, room: Decimal) -> Option<()> {
        self.room.is_none_or(|room| value < room).then_some(())?;
        (self.open, self.room) = (Some(self.open.unwrap_or_default().saturating_add(value)), Some(room));
        Some(())
    }

    fn scale(&mut self, scale: Decimal) {
        // In "two hundred five thousand", the thousand takes in the hundred.
        let smaller = self.closed.partition_point(|(_, own)| *own > scale);
        let parts = self.closed.drain(smaller..).map(|(part, _)| part).chain(self.open.take());
        let part = parts.reduce(Decimal::saturating_add).unwrap_or(Decimal::ONE);
        self.closed.push((part.saturating_mul(scale), scale));
        self.room = Some(scale);
    }
}

/// The digits after "point".
fn fraction(tokens: &[Token]) -> Option<(usize, Decimal)> {
    let digit = |at: usize| match &tokens[at] {
        Token { kind: Kind::Digits, text, .. } if at == 0 => Some(text.clone()),
        _ => LEXICON
            .value(Class::Number, &tokens[at..=at])
            .filter(|(_, value)| *value < Decimal::TEN)
            .map(|(_, value)| value.to_string()),
    };
    let digits: Vec<_> = (0..tokens.len().min(8)).map_while(digit).collect();
    Some((digits.len(), format!("0.{}", digits.concat()).parse().ok()?)).filter(|(length, _)| *length > 0)
}

/// The number with which `tokens` begin.
pub(crate) fn number(tokens: &[Token]) -> Option<Number> {
    let mut sum = Sum::default();
    let mut found =
        Number { value: Decimal::ZERO, otherwise: None, length: 0, is_sum_like: false, is_in_words: true };
    for _ in 0..MOST_PARTS {
        let is_first = found.length == 0;
        let joint = match tokens.get(found.length) {
            Some(token) if !is_first && token.text == "-" && token.is_glued && found.is_in_words => 1,
            // As in "two thousand, five hundred".
            Some(token) if token.text == "," && found.is_in_words && sum.open.is_none() && !is_first => 1,
            Some(_) if sum.open.is_none() && !is_first => {
                LEXICON.find(Class::And, &tokens[found.length..]).map_or(0, |(length, _)| length)
            }
            Some(_) => 0,
            None => break,
        };
        let half = LEXICON.find(Class::Half, &tokens[found.length..]).filter(|_| sum.open.is_some());
        let Some(length) = half
            .map(|(length, _)| length)
            .inspect(|_| sum.open = sum.open.map(|open| open.saturating_add(Decimal::new(5, 1))))
            .or_else(|| Some(joint + part(&tokens[found.length + joint..], &mut sum, &mut found)?))
        else {
            break;
        };
        found.length += length;
    }
    found.is_sum_like |= sum.closed.iter().any(|(_, scale)| *scale >= Decimal::ONE_THOUSAND);
    let otherwise = found.otherwise.filter(|_| found.length == 1);
    (found.length > 0).then(|| Number { value: sum.total().normalize(), otherwise, ..found })
}

/// Takes the next part of a number into `sum`, and returns its length.
fn part(tokens: &[Token], sum: &mut Sum, found: &mut Number) -> Option<usize> {
    let (token, is_first) = (tokens.first()?, found.length == 0);
    if token.kind == Kind::Digits {
        let (value, otherwise) = of_digits(&token.text).filter(|_| sum.open.is_none())?;
        sum.add(value, Decimal::ZERO)?;
        let has_cents = token.text.len() > 3 && token.text[token.text.len() - 3..].starts_with(['.', ',']);
        let is_grouped =
            value >= Decimal::ONE_THOUSAND && token.text.contains(|letter: char| !letter.is_ascii_digit());
        (found.otherwise, found.is_in_words) = (otherwise, false);
        found.is_sum_like |= has_cents || is_grouped;
        return Some(1);
    }
    if let Some((length, value)) =
        LEXICON.value(Class::Number, tokens).filter(|_| found.is_in_words || sum.open.is_none())
    {
        return sum.add(value, room_after(value)).map(|()| length);
    }
    if let Some((length, _)) = LEXICON.find(Class::Point, tokens).filter(|_| sum.open.is_some()) {
        let (digits, value) = fraction(&tokens[length..])?;
        (sum.open, sum.room) = (sum.open.map(|open| open.saturating_add(value)), Some(Decimal::ZERO));
        return Some(length + digits);
    }
    let suffix = || LEXICON.value(Class::Suffix, tokens).filter(|_| token.is_glued && !found.is_in_words);
    let (length, scale) = LEXICON.value(Class::Scale, tokens).or_else(suffix)?;
    // An abbreviation is a scale only after a number.
    (!is_first || token.text.chars().count() > 4).then(|| sum.scale(scale)).map(|()| length)
}
