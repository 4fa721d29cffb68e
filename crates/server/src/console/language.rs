//! The console's languages. The English text is the key, and `locales/` has the rest.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::LazyLock;
use std::time::Duration;

use checkrein_core::Money;
use checkrein_core::metering::dollars;

pub(super) struct Language {
    pub code: &'static str,
    pub own_name: &'static str,
    phrases: LazyLock<HashMap<String, String>>,
    thousands: char,
    decimals: char,
    /// For `strftime`.
    pub date_format: &'static str,
}

pub(super) static LANGUAGES: [Language; 2] = [
    Language {
        code: "en",
        own_name: "English",
        phrases: LazyLock::new(HashMap::new),
        thousands: ',',
        decimals: '.',
        date_format: "%Y-%m-%d",
    },
    Language {
        code: "ru",
        own_name: "Русский",
        phrases: LazyLock::new(|| {
            serde_json::from_str(include_str!("../../locales/ru.json")).unwrap_or_default()
        }),
        thousands: '\u{a0}',
        decimals: ',',
        date_format: "%d.%m.%Y",
    },
];

impl Language {
    /// The first that we have of a list such as `ru-RU,ru;q=0.9,en`, which browsers send in the order of their liking.
    pub fn among(wanted: &str) -> Option<&'static Self> {
        let mut codes = wanted.split(',').filter_map(|entry| entry.trim().split(['-', ';']).next());
        codes.find_map(|code| LANGUAGES.iter().find(|language| language.code.eq_ignore_ascii_case(code)))
    }

    pub fn say(&self, english: &'static str) -> &str {
        self.phrases.get(english).map_or(english, String::as_str)
    }

    /// Puts the values in the place of each `{}`, in their order.
    pub fn fill(&self, english: &'static str, values: &[&dyn Display]) -> String {
        let values = values.iter().map(ToString::to_string).chain([String::new()]);
        self.say(english).split("{}").zip(values).flat_map(|(words, value)| [words.into(), value]).collect()
    }

    /// Regroups text that begins with a plain figure, such as `1234.50 USD`.
    fn figure(&self, plain: &str) -> String {
        let whole = plain.bytes().take_while(u8::is_ascii_digit).count();
        let mut shown = String::new();
        for (place, letter) in plain.char_indices() {
            if place > 0 && place < whole && (whole - place).is_multiple_of(3) {
                shown.push(self.thousands);
            }
            shown.push(match letter {
                '.' => self.decimals,
                ' ' => '\u{a0}',
                other => other,
            });
        }
        shown
    }

    pub fn count(&self, count: u64) -> String {
        self.figure(&count.to_string())
    }

    pub fn confidence(&self, confidence: checkrein_core::action::Confidence) -> String {
        self.fill("confidence {}", &[&self.figure(&confidence.fraction().to_string())])
    }

    pub fn money(&self, money: Money) -> String {
        self.figure(&money.to_string())
    }

    pub fn dollars(&self, micros: u64) -> String {
        self.figure(&dollars(micros))
    }

    /// In the largest unit that it is a whole number of.
    pub fn span(&self, span: Duration) -> String {
        match span.as_secs() {
            seconds @ 1.. if seconds.is_multiple_of(3600) => {
                self.fill("{} h", &[&self.count(seconds / 3600)])
            }
            seconds @ 1.. if seconds.is_multiple_of(60) => self.fill("{} min", &[&self.count(seconds / 60)]),
            seconds @ 10.. => self.fill("{} s", &[&self.count(seconds)]),
            _ => self.fill("{} s", &[&self.figure(&format!("{:.1}", span.as_secs_f64()))]),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::path::Path;

    use super::*;

    fn phrases_in(path: &Path, found: &mut BTreeSet<String>) {
        if let Ok(entries) = path.read_dir() {
            return entries.for_each(|entry| phrases_in(&entry.unwrap().path(), found));
        }
        // In `words.rs` every arm of a match is a phrase.
        let before = if path.ends_with("words.rs") { r"=>\s*\{?" } else { r"\.(?:say|fill)\(" };
        let pattern = regex::Regex::new(&format!(r#"{before}\s*"([^"]*)""#)).unwrap();
        found.extend(
            pattern.captures_iter(&std::fs::read_to_string(path).unwrap()).map(|found| found[1].to_owned()),
        );
    }

    #[test]
    fn every_phrase_is_translated_and_no_translation_is_left_over() {
        let mut used = BTreeSet::new();
        phrases_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/console"), &mut used);
        for language in &LANGUAGES[1..] {
            let known: BTreeSet<_> = language.phrases.keys().cloned().collect();
            assert_eq!(used.symmetric_difference(&known).collect::<Vec<_>>(), [""; 0], "{}", language.code);
            for (english, own) in language.phrases.iter() {
                assert_eq!(english.matches("{}").count(), own.matches("{}").count(), "{english}");
            }
        }
    }

    #[test]
    fn money_keeps_its_currencys_decimals_in_each_language() {
        let shown = |minor, code: &str| {
            LANGUAGES.each_ref().map(|language| {
                language.money(Money { minor, currency: code.parse().unwrap() }).replace('\u{a0}', " ")
            })
        };
        assert_eq!(shown(123_456_789, "USD"), ["1,234,567.89 USD", "1 234 567,89 USD"]);
        assert_eq!(shown(100_000, "JPY"), ["100,000 JPY", "100 000 JPY"]);
        assert_eq!(shown(1500, "KWD"), ["1.500 KWD", "1,500 KWD"]);
    }
}
