//! What a sentence says, as against what it denies or leaves open.

use std::ops::Range;

use super::Sentence;
use crate::lexicon::{Class, LEXICON, Pattern};
use crate::tokens::{Token, is_in_prose, prose};

/// Too short to say anything of its own.
const SHORT_CLAUSE: usize = 5;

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
                    || matches(Pattern::Deferral, &text[found.start()..]));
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

    /// Whether the clause after `place` carries it over to what is no topic, as in "and so is the dash cam".
    pub fn extends_to_another_thing(&self, place: &Range<usize>) -> bool {
        let mut later = self.clauses.iter().filter(|clause| clause.start >= place.end && clause.len() > 1);
        later.next().is_some_and(|clause| {
            let own = &self.tokens[clause.clone()];
            let words = &own[..own.iter().rposition(Token::is_word).map_or(0, |last| last + 1)];
            let opens = (0..words.len().min(2))
                .any(|at| LEXICON.find(Class::Likewise, &words[at..]).is_some_and(|(length, _)| length > 1));
            let closes = words.len() <= SHORT_CLAUSE && LEXICON.ending(Class::Likewise, words).is_some();
            (opens || closes) && self.last_named(clause.clone()).is_none()
        })
    }
}
