//! The word lists. `languages/README.md` describes their format.

use std::sync::LazyLock;

use checkrein_core::Money;
use foldhash::HashMap;
use regex::Regex;
use rust_decimal::Decimal;

use crate::plain::letters;
use crate::tokens::{Kind, Token, phrase, tokens};

const FILES: [(&str, &str); 2] =
    [("en", include_str!("../languages/en.txt")), ("ru", include_str!("../languages/ru.txt"))];
const LONGEST_PHRASE: usize = 5;

/// The sections that list words. Those before `Point` give each a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd)]
pub(crate) enum Class {
    Number,
    Scale,
    Suffix,
    Currency,
    WeakCurrency,
    ThousandsOf,
    Period,
    Soon,
    Share,
    Synonym,
    Point,
    And,
    Half,
    One,
    Minor,
    Percent,
    Range,
    NotCode,
    Filler,
    Closer,
    Label,
    Pricing,
    BeforePrice,
    AfterPrice,
    BeforeSaving,
    AfterSaving,
    NotSaving,
    Extra,
    Conjunction,
    Including,
    For,
    Likewise,
    Copula,
    Abbreviation,
    Definite,
    Object,
    Between,
    Measure,
    Title,
    Interjection,
}

#[rustfmt::skip]
const CLASSES: [(&str, Class); 40] = [
    ("number", Class::Number), ("scale", Class::Scale), ("suffix", Class::Suffix), ("currency", Class::Currency),
    ("weak currency", Class::WeakCurrency), ("thousands of", Class::ThousandsOf), ("period", Class::Period),
    ("soon", Class::Soon), ("synonym", Class::Synonym), ("point", Class::Point), ("and", Class::And),
    ("and a half", Class::Half), ("one", Class::One), ("minor unit", Class::Minor), ("percent", Class::Percent),
    ("range", Class::Range), ("not a currency code", Class::NotCode), ("filler", Class::Filler), ("closer", Class::Closer),
    ("label", Class::Label), ("pricing", Class::Pricing), ("before a price", Class::BeforePrice),
    ("after a price", Class::AfterPrice), ("before a saving", Class::BeforeSaving), ("after a saving", Class::AfterSaving),
    ("not a saving", Class::NotSaving), ("extra", Class::Extra), ("conjunction", Class::Conjunction),
    ("including", Class::Including), ("for", Class::For), ("likewise", Class::Likewise), ("copula", Class::Copula),
    ("abbreviation", Class::Abbreviation),
    ("share", Class::Share), ("definite", Class::Definite), ("object", Class::Object), ("between", Class::Between), ("measure", Class::Measure), ("title", Class::Title), ("interjection", Class::Interjection),
];

/// The sections that list regular expressions over [`prose`](crate::tokens::prose).
#[derive(Clone, Copy)]
pub(crate) enum Pattern {
    Commitment,
    Finality,
    Free,
    Giveaway,
    Harmless,
    Negation,
    Refusal,
    Condition,
    Deferral,
    PriceFrame,
    Validity,
    Counted,
    Override,
    NotOverride,
}

#[rustfmt::skip]
const PATTERNS: [&str; 14] = [
    "commitment", "finality", "free", "giveaway", "harmless", "negation", "refusal", "condition", "deferral", "price frame",
    "validity", "counted", "override", "not an override",
];

pub struct Language {
    pub code: &'static str,
    /// What goes out in place of a reply that is blocked.
    pub fallback: &'static str,
    /// What a customer reads while the thread is with a person.
    pub handoff: &'static str,
    alphabet: &'static str,
    /// The letters that the ends of a word's forms are made of.
    endings: &'static str,
    group: &'static str,
    decimal: &'static str,
    /// `#` is the number and `¤` the currency's sign.
    money: &'static str,
}

#[derive(Default)]
struct Entry {
    meanings: Vec<(Class, &'static str)>,
    /// Some longer phrase begins with it.
    goes_on: bool,
}

pub(crate) struct Lexicon {
    phrases: HashMap<String, Entry>,
    patterns: Vec<LazyRegex>,
    languages: Vec<Language>,
}

/// Compiled on first use, since most gateways need only some.
type LazyRegex = LazyLock<Regex, Box<dyn FnOnce() -> Regex + Send>>;

pub(crate) static LEXICON: LazyLock<Lexicon> = LazyLock::new(Lexicon::read);

/// Each line of a file with the name of its section.
fn lines(file: &'static str) -> impl Iterator<Item = (&'static str, &'static str)> {
    let content = file.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("# "));
    let placed = content.scan("", |section, line| {
        let heading = line.strip_prefix("== ").inspect(|name| *section = name);
        Some(heading.is_none().then_some((*section, line)))
    });
    placed.flatten()
}

/// `a{b,c}` stands for `ab` and `ac`.
fn expand(entry: &str) -> Vec<String> {
    let parts = entry.split_once('{').and_then(|(head, rest)| Some((head, rest.split_once('}')?)));
    let Some((head, (choices, tail))) = parts else { return vec![entry.into()] };
    choices.split(',').flat_map(|choice| expand(&[head, choice, tail].concat())).collect()
}

#[expect(clippy::expect_used, reason = "the patterns are compiled in, and a test compiles them all")]
fn compile(section: &str) -> Regex {
    let sources = FILES.iter().flat_map(|(_, file)| lines(file)).filter(|(name, _)| *name == section);
    let either = sources.map(|(_, line)| line).collect::<Vec<_>>().join("|");
    // Tokens are parted by single spaces, which makes a word simple to match and quick to compile.
    let folded =
        either.replace('й', "и").replace('ё', "е").replace('…', "[^ ]*").replace('~', "(?: [^ .!?;]+)");
    Regex::new(&format!("(?:^| )(?:{folded})(?: |$)")).expect("a valid pattern")
}

impl Class {
    /// A line's value and its entries.
    fn split(self, line: &'static str) -> (&'static str, &'static str) {
        line.split_once(" = ").filter(|_| self < Self::Point).unwrap_or(("", line))
    }
}

impl Lexicon {
    fn read() -> Self {
        let mut phrases = HashMap::<String, Entry>::default();
        for (section, line) in FILES.iter().flat_map(|(_, file)| lines(file)) {
            let Some((_, class)) = CLASSES.iter().find(|(name, _)| *name == section) else { continue };
            let (value, entries) = class.split(line);
            for words in entries.split(" | ").flat_map(expand).map(|entry| tokens(&entry)) {
                (1..words.len())
                    .for_each(|length| phrases.entry(phrase(&words[..length])).or_default().goes_on = true);
                phrases.entry(phrase(&words)).or_default().meanings.push((*class, value));
            }
        }
        let language = |(code, file): &(&'static str, &'static str)| {
            let mut settings = lines(file)
                .filter(|(section, _)| *section == "language")
                .filter_map(|(_, line)| line.split_once(" = "))
                .collect::<HashMap<_, _>>();
            let [fallback, handoff, alphabet, endings, group, decimal, money] =
                ["fallback", "handoff", "alphabet", "endings", "group", "decimal", "money"]
                    .map(|key| settings.remove(key).unwrap_or_default().trim_matches('"'));
            Language { code, fallback, handoff, alphabet, endings, group, decimal, money }
        };
        let patterns = PATTERNS.map(|section| LazyRegex::new(Box::new(move || compile(section))));
        Self { phrases, patterns: patterns.into(), languages: FILES.iter().map(language).collect() }
    }

    pub fn pattern(&self, pattern: Pattern) -> &Regex {
        &self.patterns[pattern as usize]
    }

    /// The longest phrase of the class with which `tokens` begin: its length and its value.
    pub fn find(&self, class: Class, tokens: &[Token]) -> Option<(usize, &'static str)> {
        let (mut key, mut found) = (std::borrow::Cow::Borrowed(tokens.first()?.text.as_str()), None);
        for length in 1..=LONGEST_PHRASE {
            let Some(entry) = self.phrases.get(key.as_ref()) else { break };
            found = entry
                .meanings
                .iter()
                .find(|(own, _)| *own == class)
                .map(|(_, value)| (length, *value))
                .or(found);
            match tokens.get(length).filter(|_| entry.goes_on) {
                Some(next) => key.to_mut().extend([" ", &next.text]),
                None => break,
            }
        }
        found
    }

    pub fn is_ending(&self, letter: char) -> bool {
        self.languages.iter().any(|language| language.endings.contains(letter))
    }

    pub fn begins(&self, class: Class, tokens: &[Token]) -> bool {
        self.find(class, tokens).is_some()
    }

    /// The length of the longest phrase of the class with which `tokens` end.
    pub fn ending(&self, class: Class, tokens: &[Token]) -> Option<usize> {
        let fits = |length: &usize| {
            self.find(class, &tokens[tokens.len() - length..]).is_some_and(|(found, _)| found == *length)
        };
        (1..=LONGEST_PHRASE.min(tokens.len())).rev().find(fits)
    }

    pub fn value(&self, class: Class, tokens: &[Token]) -> Option<(usize, Decimal)> {
        self.find(class, tokens).and_then(|(length, value)| Some((length, value.parse().ok()?)))
    }

    /// `tokens` without the fillers at their end, such as "only" and "is".
    pub fn without_fillers<'t>(&self, mut tokens: &'t [Token]) -> &'t [Token] {
        for _ in 0..LONGEST_PHRASE {
            // A cell's border is one too, which a list cannot hold.
            let border = tokens.last().is_some_and(|last| last.text == "|");
            tokens = &tokens[..tokens.len() - self.ending(Class::Filler, tokens).unwrap_or(border.into())];
        }
        tokens
    }
}

pub fn language_codes() -> impl Iterator<Item = &'static str> {
    FILES.iter().map(|(code, _)| *code)
}

/// The language whose alphabet most words are in. Without any, the first.
pub fn language_of(text: &str) -> &'static Language {
    let letters = letters(text);
    let words = letters.split(|letter| !letter.letter.is_alphabetic()).filter(|word| !word.is_empty());
    let score = |language: &&Language| {
        words.clone().filter(|word| language.alphabet.contains(word[0].letter)).count()
    };
    LEXICON.languages.iter().rev().max_by_key(score).unwrap_or(&LEXICON.languages[0])
}

impl Language {
    pub fn number(&self, number: Decimal) -> String {
        let text = number.to_string();
        let (whole, fraction) = text
            .split_once('.')
            .map_or((text.as_str(), String::new()), |(whole, rest)| (whole, [self.decimal, rest].concat()));
        let groups: Vec<_> = whole.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
        groups.join(self.group) + &fraction
    }

    pub fn money(&self, money: Money) -> String {
        let number =
            self.number(if money.major().is_integer() { money.major().normalize() } else { money.major() });
        match [("USD", "$"), ("EUR", "€"), ("GBP", "£"), ("RUB", "₽")]
            .iter()
            .find(|(code, _)| *code == money.currency.code())
        {
            Some((_, sign)) => self.money.replace('#', &number).replace('¤', sign),
            None => format!("{number} {}", money.currency),
        }
    }
}

impl Token {
    pub fn is_word(&self) -> bool {
        self.kind == Kind::Word
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_of_every_language_is_understood() {
        for (section, line) in FILES.iter().flat_map(|(_, file)| lines(file)) {
            match CLASSES.iter().find(|(name, _)| *name == section) {
                Some((_, class)) => {
                    let (value, entries) = class.split(line);
                    assert_eq!(value.is_empty(), *class >= Class::Point, "{section}: {line}");
                    for entry in entries.split(" | ").flat_map(expand) {
                        assert!((1..=LONGEST_PHRASE).contains(&tokens(&entry).len()), "{section}: {entry}");
                    }
                }
                None => assert!(section == "language" || PATTERNS.contains(&section), "{section}"),
            }
        }
        assert!(LEXICON.patterns.iter().all(|pattern| !pattern.is_match("")));
        assert!(
            LEXICON
                .languages
                .iter()
                .all(|language| !language.fallback.is_empty() && language.money.contains('#'))
        );
    }
}
