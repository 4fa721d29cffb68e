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

pub(crate) struct Sentence<'t> {
    pub tokens: &'t [Token],
    pub figures: Vec<Figure>,
    clauses: Vec<Range<usize>>,
    mentions: Vec<Mention>,
    /// If it is a row of a table, which of the columns are headed as savings.
    saving_columns: Vec<bool>,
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
            LEXICON.begins(Class::Conjunction, &tokens[*at..]) && !figures.iter().any(belongs_to)
        };
        let starts: Vec<_> =
            [0].into_iter().chain((1..tokens.len()).filter(is_break)).chain([tokens.len()]).collect();
        let mut mentions = topics.mentions(tokens);
        // "With delivery it is $499" does not say what delivery costs.
        mentions.retain(|mention| {
            mention.is_product || LEXICON.ending(Class::Including, &tokens[..mention.place.start]).is_none()
        });
        Self {
            tokens,
            clauses: starts.windows(2).map(|pair| pair[0]..pair[1]).collect(),
            figures,
            mentions,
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
        // "The test drive of the SUV" and "SUV delivery" are not about the product.
        let last = own.reduce(|one, next| {
            if next.is_product && self.is_for(one.place.end..next.place.start) { one } else { next }
        });
        last.map(|mention| mention.topics.as_slice())
    }

    /// Whether a phrase of the class begins `within` these tokens.
    pub fn has(&self, class: Class, within: Range<usize>) -> bool {
        within.into_iter().any(|at| LEXICON.begins(class, &self.tokens[at..]))
    }
}
