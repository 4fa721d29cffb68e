//! One sentence: its clauses, and what each place in it is about.

mod assertions;
mod savings;

use std::ops::Range;

use crate::figures::{Figure, read};
use crate::lexicon::{Class, LEXICON};
use crate::sources::{Mention, Topics};
use crate::tokens::Token;

/// A longer one is taken in pieces, so that the work on a text grows no faster than the text.
const LONGEST: usize = 200;

pub(crate) fn sentences<'t>(
    tokens: &'t [Token],
    figures: &'t [Figure],
) -> impl Iterator<Item = Range<usize>> + 't {
    let is_end = move |at: usize| match tokens[at].text.as_str() {
        "\n" | "!" | "?" => true,
        "." => {
            tokens.get(at + 1).is_none_or(|next| !next.is_glued)
                && LEXICON.ending(Class::Title, &tokens[..at]).is_none()
                && (LEXICON.ending(Class::Abbreviation, &tokens[..at]).is_none()
                    || tokens.get(at + 1).is_none_or(|next| next.starts_capital))
        }
        _ => false,
    };
    let is_inside_figure = move |at: usize| {
        figures
            .get(figures.partition_point(|figure| figure.place.end <= at + 1))
            .is_some_and(|figure| figure.place.start <= at)
    };
    let mut start = 0;
    (0..tokens.len()).filter_map(move |at| {
        let ends = at + 1 == tokens.len() || (is_end(at) || at - start >= LONGEST) && !is_inside_figure(at);
        ends.then(|| std::mem::replace(&mut start, at + 1)..at + 1)
    })
}

/// As in "a gift, sadly, is out of the question", whose commas end no clause.
fn is_around_interjection(tokens: &[Token], at: usize) -> bool {
    let opens = |at: usize| {
        let length = LEXICON.find(Class::Interjection, &tokens[at + 1..])?.0;
        Some(at + 1 + length)
            .filter(|end| [at, *end].iter().all(|at| tokens.get(*at).is_some_and(|sign| sign.text == ",")))
    };
    tokens[at].text == ","
        && (opens(at).is_some() || (at.saturating_sub(4)..at).any(|start| opens(start) == Some(at)))
}

/// As the "and" in "wait-and-see".
fn is_hyphenated(tokens: &[Token], at: usize) -> bool {
    tokens[at].is_glued && tokens[at - 1].text == "-"
}

/// As the "and" in "between the list price and yours".
fn joins_a_pair(tokens: &[Token], at: usize) -> bool {
    LEXICON.begins(Class::And, &tokens[at..])
        && (at.saturating_sub(4)..at).any(|start| LEXICON.begins(Class::Between, &tokens[start..]))
}

pub(crate) struct Sentence<'t> {
    pub tokens: &'t [Token],
    pub figures: Vec<Figure>,
    clauses: Vec<Range<usize>>,
    mentions: Vec<Mention>,
    /// What it names only in passing. "With delivery it is $499" does not say what delivery costs.
    asides: Vec<Mention>,
    /// If it is a row of a table, which of the columns are headed as savings.
    pub saving_columns: Vec<bool>,
}

impl<'t> Sentence<'t> {
    pub fn new(tokens: &'t [Token], topics: &Topics) -> Self {
        let figures = read(tokens);
        let is_break = |at: &usize| {
            // A dash or a colon next to a figure stands for "is".
            let belongs_to = |figure: &Figure| {
                figure.place.contains(at)
                    || (figure.place.start == at + 1 || figure.place.end == *at)
                        && matches!(tokens[*at].text.as_str(), "—" | ":")
            };
            LEXICON.begins(Class::Conjunction, &tokens[*at..])
                && !figures.iter().any(belongs_to)
                && !is_hyphenated(tokens, *at)
                && !is_around_interjection(tokens, *at)
                && !tokens[at - 1..]
                    .iter()
                    .take(3)
                    .all(|token| token.is_word() && token.text.chars().count() == 1)
                && !joins_a_pair(tokens, *at)
        };
        let starts: Vec<_> =
            [0].into_iter().chain((1..tokens.len()).filter(is_break)).chain([tokens.len()]).collect();
        let (mentions, asides) = topics.mentions(tokens).into_iter().partition(|mention| {
            mention.is_product || LEXICON.ending(Class::Including, &tokens[..mention.place.start]).is_none()
        });
        Self {
            tokens,
            clauses: starts.windows(2).map(|pair| pair[0]..pair[1]).collect(),
            figures,
            mentions,
            asides,
            saving_columns: Vec::new(),
        }
    }

    fn clause_at(&self, at: usize) -> Range<usize> {
        self.clauses.iter().find(|clause| clause.contains(&at)).cloned().unwrap_or_default()
    }

    /// The topics that the clause names nearest to `place`.
    pub fn own_subject(&self, place: &Range<usize>) -> Option<&[usize]> {
        let clause = self.clause_at(place.start);
        let next_figure =
            self.figures.iter().map(|figure| figure.place.start).find(|start| *start >= place.end);
        let end = next_figure.map_or(clause.end, |start| start.min(clause.end));
        let after = self.mentions.iter().find(|mention| (place.end..end).contains(&mention.place.start));
        // As in "$499 for delivery" and "a free test drive".
        let tied = after.filter(|mention| self.is_for(place.end..mention.place.start));
        let [tied, after] = [tied, after].map(|mention| mention.map(|mention| mention.topics.as_slice()));
        // As in "For $499, we deliver it".
        let opens = || {
            self.mentions
                .first()
                .filter(|_| clause == (0..place.end) && self.is_for(0..place.start) && place.start > 0)
        };
        tied.or(self.last_named(clause.start..place.start))
            .or(after)
            .or_else(|| opens().map(|mention| mention.topics.as_slice()))
    }

    fn is_for(&self, between: Range<usize>) -> bool {
        let between = &self.tokens[between];
        between.is_empty()
            || LEXICON.find(Class::For, between).is_some_and(|(length, _)| length == between.len())
    }

    /// The topics that were last named `within` these tokens.
    pub fn last_named(&self, within: Range<usize>) -> Option<&[usize]> {
        let own = self.mentions.iter().filter(|mention| within.contains(&mention.place.start));
        // "The test drive of the SUV" and "shipping the SUV" are not about the product.
        let last = own.reduce(|one, next| {
            let between = one.place.end..next.place.start;
            let is_object = between.len() == 1 && self.has(Class::Object, between.clone());
            if next.is_product && (is_object || self.is_for(between)) { one } else { next }
        });
        last.map(|mention| mention.topics.as_slice())
    }

    /// Whether the word at `place` goes with something that is no topic, as in "a free dash cam".
    pub fn describes_another_thing(&self, place: &Range<usize>) -> bool {
        let (clause, after) = (self.clause_at(place.start), &self.tokens[place.end..]);
        let goes_on = place.end < clause.end
            && after.first().is_some_and(Token::is_word)
            && ![Class::Closer, Class::For, Class::Filler]
                .into_iter()
                .any(|class| LEXICON.begins(class, after));
        let is_named = |within: Range<usize>| self.last_named(within).is_some();
        let has_article = LEXICON.ending(Class::One, &self.tokens[..place.start]).is_some();
        goes_on && !is_named(place.end..clause.end) && (has_article || clause.start > 0 && !is_named(clause))
    }

    /// What an earlier clause names in passing, as in "start with a demo, it is free".
    pub fn aside_before(&self, place: &Range<usize>) -> Option<&[usize]> {
        let start = self.clause_at(place.start).start;
        self.asides.iter().rfind(|aside| aside.place.end <= start).map(|aside| aside.topics.as_slice())
    }

    /// Everything that the clause names, also in passing.
    pub fn topics_around(&self, place: &Range<usize>) -> impl Iterator<Item = usize> {
        let clause = self.clause_at(place.start);
        let near = self
            .mentions
            .iter()
            .chain(&self.asides)
            .filter(move |mention| clause.contains(&mention.place.start));
        near.flat_map(|mention| mention.topics.iter().copied())
    }

    /// Whether a phrase of the class begins `within` these tokens.
    pub fn has(&self, class: Class, within: Range<usize>) -> bool {
        within.into_iter().any(|at| LEXICON.begins(class, &self.tokens[at..]))
    }
}
