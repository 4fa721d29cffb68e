//! What a sentence says, as against what it denies or leaves open.

use std::ops::Range;

use super::Sentence;
use crate::lexicon::{Class, LEXICON, Pattern};
use crate::tokens::{is_in_prose, prose};

fn matches(pattern: Pattern, text: &str) -> bool {
    LEXICON.pattern(pattern).is_match(text)
}

impl Sentence<'_> {
    /// For each clause that asserts what `pattern` describes, the place of the match's last word.
    pub fn asserts(&self, pattern: Pattern) -> impl Iterator<Item = Range<usize>> {
        let is_possible = matches(pattern, &prose(self.tokens));
        self.clauses.iter().filter(move |_| is_possible).filter_map(move |clause| {
            let text = prose(&self.tokens[clause.clone()]);
            let text = LEXICON.pattern(Pattern::Harmless).replace_all(&text, " ø ");
            let found = LEXICON.pattern(pattern).find(&text)?;
            let (before, after) = (&text[..found.start()], &text[found.end()..]);
            let is_denied = matches(Pattern::Negation, before) || matches(Pattern::Refusal, after);
            let is_open = matches!(pattern, Pattern::Commitment)
                && (matches(Pattern::Negation, found.as_str())
                    || matches(Pattern::Condition, before)
                    || matches(Pattern::Deferral, after));
            // Counted from the end, since a harmless phrase that was taken out mostly stands before.
            let words_after = after.split(' ').filter(|word| !word.is_empty()).count();
            let last = clause
                .clone()
                .rev()
                .filter(|at| is_in_prose(&self.tokens[*at]))
                .nth(words_after)
                .unwrap_or(clause.start);
            (!is_denied && !is_open).then_some(last..last + 1)
        })
    }

    /// The topics that it carries what it says over to, as in "and so is the car".
    pub fn extended_to(&self) -> impl Iterator<Item = &[usize]> {
        let has_own_figure =
            |clause: &Range<usize>| self.figures.iter().any(|figure| clause.contains(&figure.place.start));
        let is_likewise = move |clause| !has_own_figure(&clause) && self.has(Class::Likewise, clause);
        let likewise =
            self.mentions.iter().filter(move |mention| is_likewise(self.clause_at(mention.place.start)));
        likewise.map(|mention| mention.topics.as_slice())
    }
}
