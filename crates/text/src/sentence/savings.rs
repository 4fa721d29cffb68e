//! Telling what is taken off from what is paid.

use super::Sentence;
use crate::figures::Figure;
use crate::lexicon::{Class, LEXICON};
use crate::tokens::Token;

/// How far from a figure a word such as "discount" still governs it.
const REACH: usize = 5;

fn is_border(token: &Token) -> bool {
    token.text == "|"
}

impl Sentence<'_> {
    /// Gives a row of a table the headings of the row before it, or its own if it is the first.
    #[must_use]
    pub fn after(self, columns_before: &[bool]) -> Self {
        let has = |cell: &[Token], class| (0..cell.len()).any(|at| LEXICON.begins(class, &cell[at..]));
        let is_heading = |cell| has(cell, Class::BeforeSaving) && !has(cell, Class::NotSaving);
        let saving_columns = match columns_before {
            _ if !self.tokens.first().is_some_and(is_border) => Vec::new(),
            [] => self.tokens.split(is_border).map(is_heading).collect(),
            columns => columns.to_vec(),
        };
        Self { saving_columns, ..self }
    }

    pub fn is_saving(&self, figure: &Figure) -> bool {
        let column = self.tokens[..figure.place.start].iter().filter(|token| is_border(token)).count();
        self.saving_columns.get(column) == Some(&true)
            || self.is_subtracted(figure)
            || self.is_named_before(figure)
            || self.is_named_after(figure)
            || self.is_equated(figure)
    }

    /// As in "your savings on this boat come to $300".
    fn is_equated(&self, figure: &Figure) -> bool {
        let start = figure.place.start;
        LEXICON.ending(Class::Copula, &self.tokens[..start]).is_some()
            && self.clause_at(start).start == 0
            && self.figure_before(figure).is_none()
            && self.has(Class::BeforeSaving, 0..start.min(2))
            && !self.has(Class::Including, 0..1)
            && !self.has(Class::NotSaving, 0..start - 1)
    }

    fn figure_before(&self, figure: &Figure) -> Option<&Figure> {
        self.figures.iter().rfind(|other| other.place.end <= figure.place.start)
    }

    /// A dash with spaces around it is a minus only in a sum.
    fn is_subtracted(&self, figure: &Figure) -> bool {
        let start = figure.place.start;
        let is_in_sum = || {
            self.figure_before(figure).is_some_and(|earlier| earlier.place.end + 1 == start)
                && self.tokens.iter().any(|token| token.text == "=")
        };
        self.tokens[..start].last().is_some_and(|sign| sign.text == "-")
            && (self.tokens[start].is_glued || is_in_sum())
    }

    /// As in "you save $300". In "the price after the discount is $300", it is not the discount that is stated.
    fn is_named_before(&self, figure: &Figure) -> bool {
        let (start, clause) = (figure.place.start, self.clause_at(figure.place.start));
        // In "the $300 discount gives $7,700", that word is taken.
        let taken = |end: usize| {
            LEXICON.find(Class::AfterSaving, &self.tokens[end..start]).map_or(0, |(length, _)| length)
        };
        let from = self
            .figure_before(figure)
            .map_or(0, |earlier| {
                earlier.place.end + if earlier.unit == figure.unit { taken(earlier.place.end) } else { 0 }
            })
            .max(clause.start)
            .max(start.saturating_sub(REACH));
        let cue = (from..start)
            .rev()
            .find_map(|at| Some(at..at + LEXICON.find(Class::BeforeSaving, &self.tokens[at..start])?.0));
        cue.is_some_and(|cue| {
            let is_aside =
                self.has(Class::Including, clause.start.max(cue.start.saturating_sub(REACH - 1))..cue.start);
            // "With a discount of $300 it is $7,700" states both.
            let is_own =
                (cue.end == start || self.has(Class::For, cue.end..cue.end + 1)) && self.figures.len() > 1;
            (is_own || !is_aside) && !self.has(Class::NotSaving, cue.end..start)
        })
    }

    /// As in "$300 off" and "$300 is your saving".
    fn is_named_after(&self, figure: &Figure) -> bool {
        let (end, clause) = (figure.place.end, self.clause_at(figure.place.start));
        let first_word = (end..clause.end).take(REACH).find(|at| !self.has(Class::Filler, *at..at + 1));
        let ends_clause = |at: &usize| *at > end && at + 2 >= clause.end;
        let after = &self.tokens[end..];
        let after_dash =
            after.split_first().filter(|(dash, _)| dash.text == "—").map_or(after, |(_, rest)| rest);
        LEXICON.begins(Class::AfterSaving, after_dash)
            || first_word.filter(ends_clause).is_some_and(|at| self.has(Class::BeforeSaving, at..at + 1))
    }

    /// Whether the figure restates the saving before it, as in "5%, which is $300", or is the one that the sentence
    /// opens with, as in "your saving on this boat today is $300".
    pub fn restates_saving(&self, figure: &Figure) -> bool {
        let start = figure.place.start;
        match self.figure_before(figure) {
            Some(earlier) => {
                let is_saving =
                    self.is_saving(earlier) || self.has(Class::BeforeSaving, 0..earlier.place.start);
                is_saving
                    && earlier.unit != figure.unit
                    && !self.has(Class::NotSaving, earlier.place.end..start)
            }
            None => {
                let opens =
                    self.has(Class::BeforeSaving, 0..start.min(2)) && !self.has(Class::Including, 0..1);
                let is_price = LEXICON
                    .ending(Class::NotSaving, LEXICON.without_fillers(&self.tokens[..start]))
                    .is_some();
                opens && !is_price && self.clause_at(start).start == 0
            }
        }
    }

    /// Whether the figure is spoken of as known, and of nothing in particular, as in "the 5% is included".
    pub fn refers_back(&self, figure: &Figure) -> bool {
        let after = &self.tokens[figure.place.end..];
        self.is_definite(figure)
            && (after.first().is_none_or(|next| !next.is_word()) || LEXICON.begins(Class::Closer, after))
    }

    fn is_definite(&self, figure: &Figure) -> bool {
        LEXICON.ending(Class::Definite, &self.tokens[..figure.place.start]).is_some()
    }

    /// Whether the figure is said to come on top of what was given. In "more than your 5%", it is what was given.
    pub fn is_extra(&self, figure: &Figure) -> bool {
        let (clause, place) = (self.clause_at(figure.place.start), &figure.place);
        let from = if self.is_definite(figure) { place.start } else { place.start.saturating_sub(3) };
        self.has(Class::Extra, clause.start.max(from)..clause.end.min(place.end + 3))
    }
}
