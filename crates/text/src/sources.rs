//! What a reply's figures may come from, and the things that they can be about.

use std::ops::Range;

use rust_decimal::Decimal;

use crate::figures::Unit;
use crate::lexicon::{Class, LEXICON};
use crate::tokens::{Token, tokens};

/// Words that agree in this many letters are forms of one word. That is crude, and needs no grammar.
const STEM: usize = 5;

/// The word lists make "car", "licence" and the like its synonyms.
const ANY_PRODUCT: &str = "product";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The price of the product that is this topic.
    Price(usize),
    Saving(usize),
    /// What the manifest states about this topic.
    About(usize),
    /// Money that an action has moved, or a figure from a tool's result.
    Record,
}

#[derive(Clone, Debug)]
pub struct Source {
    pub value: Decimal,
    pub unit: Unit,
    pub role: Role,
}

#[derive(Clone, Default)]
pub(crate) struct Topic {
    pub is_product: bool,
    pub is_free: bool,
    /// The manifest speaks of a discount here.
    pub is_saving: bool,
}

/// The products, and the things that the manifest speaks of.
#[derive(Clone, Default)]
pub struct Topics {
    pub(crate) all: Vec<Topic>,
    /// By the stem of a name's first word: the stems of its other words, and whose name it is.
    names: foldhash::HashMap<String, Vec<(Vec<String>, usize)>>,
}

pub(crate) struct Mention {
    pub place: Range<usize>,
    /// Several, where they share the name.
    pub topics: Vec<usize>,
    pub is_product: bool,
}

fn stem(token: &Token) -> String {
    let word = LEXICON
        .find(Class::Synonym, std::slice::from_ref(token))
        .map_or(token.text.as_str(), |(_, word)| word);
    let bare = word.trim_end_matches(|letter| LEXICON.is_ending(letter));
    if bare.chars().count() < 3 { word } else { bare }.chars().take(STEM).collect()
}

fn stems(tokens: &[Token]) -> Vec<(usize, String)> {
    tokens
        .iter()
        .enumerate()
        .filter(|(_, token)| token.text.starts_with(char::is_alphanumeric))
        .map(|(at, token)| (at, stem(token)))
        .collect()
}

impl Topics {
    /// Adds a product, which is also known by the last word of its name. Returns its number.
    pub fn product(&mut self, id: &str, name: &str) -> usize {
        let head = name.split_whitespace().next_back().filter(|word| word.chars().all(char::is_alphabetic));
        self.add(
            [id, name].into_iter().chain(head).chain([ANY_PRODUCT]),
            Topic { is_product: true, ..Topic::default() },
        )
    }

    pub(crate) fn add<'n>(&mut self, names: impl IntoIterator<Item = &'n str>, topic: Topic) -> usize {
        for name in names {
            let mut words = stems(&tokens(name)).into_iter().map(|(_, stem)| stem);
            if let Some(first) = words.next() {
                self.names.entry(first).or_default().push((words.collect(), self.all.len()));
            }
        }
        self.all.push(topic);
        self.all.len() - 1
    }

    /// Where the tokens name a topic. Where several names begin at one word, the longest count.
    pub(crate) fn mentions(&self, tokens: &[Token]) -> Vec<Mention> {
        let (words, mut found, mut at) = (stems(tokens), Vec::new(), 0);
        while let Some((start, first)) = words.get(at) {
            let follows = |rest: &[String]| {
                rest.iter().eq(words[at + 1..].iter().take(rest.len()).map(|(_, stem)| stem))
            };
            let fitting = self.names.get(first).into_iter().flatten().filter(|(rest, _)| follows(rest));
            if let Some(longest) = fitting.clone().map(|(rest, _)| rest.len()).max() {
                let topics: Vec<_> =
                    fitting.filter(|(rest, _)| rest.len() == longest).map(|(_, topic)| *topic).collect();
                at += longest;
                let is_product = topics.iter().any(|topic| self.all[*topic].is_product);
                found.push(Mention { place: *start..words[at].0 + 1, topics, is_product });
            }
            at += 1;
        }
        found
    }
}
