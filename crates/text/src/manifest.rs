//! What an `llms.txt` states as public fact.

use crate::figures::read;
use crate::lexicon::{Class, LEXICON, Pattern};
use crate::sentence::{Sentence, sentences};
use crate::sources::{Role, Source, Topic, Topics};
use crate::tokens::{Token, tokens};

/// Its topics are for people to answer, so what it says is no source.
const HUMAN_ONLY: &str = "human only";
/// Shorter words of a line without a name are taken to be grammar.
const SHORTEST_NAME: usize = 5;
/// Enough to tell "complaint" from "complete".
const LONG_STEM: usize = 7;

/// The name and the notes of `- [name](url): notes`.
fn entry(line: &str) -> Option<(&str, &str)> {
    let (name, rest) = line.trim_start_matches(['-', '*', '+', ' ']).strip_prefix('[')?.split_once("](")?;
    Some((name, rest.split_once(')')?.1))
}

/// Each line that is no heading, and whether it stands under `Human only`.
fn lines(text: &str) -> impl Iterator<Item = (&str, bool)> {
    let mut human_level = None;
    text.trim_start_matches('\u{feff}').lines().filter_map(move |line| {
        if !line.starts_with('#') {
            return Some((line, human_level.is_some()));
        }
        let level = line.len() - line.trim_start_matches('#').len();
        let begins = line.trim_matches(['#', ' ']).eq_ignore_ascii_case(HUMAN_ONLY).then_some(level);
        human_level = human_level.filter(|outer| *outer < level).or(begins);
        None
    })
}

/// What the manifest keeps for people: each entry's name, and each part of its notes between semicolons.
#[derive(Default)]
pub struct HumanTopics {
    /// The stems of each one's longer words.
    stems: Vec<Vec<String>>,
}

fn telling_stems(text: &str) -> Vec<String> {
    let words = tokens(text).into_iter().filter(|token| token.is_word() && token.text.chars().count() > 3);
    words
        .map(|word| {
            let bare = word.text.trim_end_matches(|letter| LEXICON.is_ending(letter)).chars().count();
            word.text.chars().take(bare.clamp(3, LONG_STEM)).collect()
        })
        .collect()
}

impl HumanTopics {
    pub fn read(manifest: &str) -> Self {
        let items = lines(manifest)
            .filter(|(line, is_human)| *is_human && line.trim_start().starts_with(['-', '*', '+']));
        let parts = items.flat_map(|(line, _)| {
            let (name, notes) = entry(line).unwrap_or(("", line));
            [name].into_iter().chain(notes.split(';'))
        });
        Self { stems: parts.map(telling_stems).filter(|stems| !stems.is_empty()).collect() }
    }

    /// Whether the message has more than half of the words of some topic.
    pub fn are_named_in(&self, message: &str) -> bool {
        let said: foldhash::HashSet<_> =
            if self.stems.is_empty() { return false } else { telling_stems(message).into_iter().collect() };
        self.stems
            .iter()
            .any(|stems| 2 * stems.iter().filter(|stem| said.contains(*stem)).count() > stems.len())
    }
}

/// Adds a topic for each line that states something, and returns the lines' figures.
pub fn read_manifest(text: &str, topics: &mut Topics) -> Vec<Source> {
    let mut sources = Vec::new();
    for (line, _) in lines(text).filter(|(_, is_human)| !is_human) {
        let (name, notes) = entry(line).map_or((None, line), |(name, notes)| (Some(name), notes));
        let words = tokens(notes);
        let figures = read(&words);
        let is_free = sentences(&words, &figures)
            .any(|place| Sentence::new(&words[place], topics).asserts(Pattern::Free).next().is_some());
        if figures.is_empty() && !is_free && name.is_none() {
            continue;
        }
        let is_name = |(at, word): &(usize, &Token)| {
            let is_figure = figures.iter().any(|figure| figure.place.contains(at));
            let is_telling = name.is_none()
                && word.text.chars().count() >= SHORTEST_NAME
                && !LEXICON.begins(Class::Pricing, &words[*at..]);
            word.is_word() && !is_figure && (is_telling || word.is_capitals && word.text.chars().count() > 2)
        };
        let names = words.iter().enumerate().filter(is_name).map(|(_, word)| word.text.as_str());
        let is_saving = (0..words.len()).any(|at| {
            [Class::BeforeSaving, Class::AfterSaving]
                .into_iter()
                .any(|class| LEXICON.begins(class, &words[at..]))
        });
        let topic =
            topics.add(name.into_iter().chain(names), Topic { is_product: false, is_free, is_saving });
        sources.extend(figures.into_iter().map(|figure| Source {
            value: figure.value,
            unit: figure.unit,
            role: Role::About(topic),
        }));
    }
    sources
}
