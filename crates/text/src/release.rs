//! Letting a reply out sentence by sentence. What gets out does not depend on the pieces in which it came.

use crate::canary::searched;
use crate::figures::read;
use crate::lexicon::{Language, language_of};
use crate::reply::{Carry, Check, Guard, Judgement, SLOT};
use crate::sentence::sentences;
use crate::tokens::tokens;

/// A full stop is known to end its sentence only when this many tokens have followed, as "150 т. р." shows.
const LOOKAHEAD: usize = 2;
/// Fewer letters of a canary tell nothing, and nearly every sentence ends in one.
const TELLING_START: usize = 4;

#[derive(Default)]
pub struct Release {
    text: String,
    /// How much of the text has been judged.
    judged: usize,
    /// The text is not searched again for the end of a sentence before it is this long.
    next_search: usize,
    carry: Carry,
    /// The last letters so far, as far as they may be the start of a canary.
    suspect: String,
    /// Sentences that have passed, and wait for the next one to show that no canary began in them.
    held: String,
    has_released: bool,
    fault: Option<Check>,
}

/// Where sentences end for certain, whatever follows the text.
fn certain_ends(text: &str) -> Vec<usize> {
    // Markup has no space in it, so none is cut in two before the last space.
    let text = &text[..text.rfind(char::is_whitespace).unwrap_or(0)];
    let tokens = tokens(text);
    let figures = read(&tokens);
    let certain = sentences(&tokens, &figures).filter(|place| place.end + LOOKAHEAD <= tokens.len());
    let ends = certain.map(|place| tokens[place.end - 1].origin.end);
    ends.filter(|end| text[..*end].ends_with('\n') || text[*end..].starts_with(char::is_whitespace)).collect()
}

impl Release {
    /// The reply so far.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The check that a sentence has failed so far.
    pub fn fault(&self) -> Option<Check> {
        self.fault
    }

    /// Takes the next piece, and returns what may now go out.
    pub fn push(&mut self, guard: &Guard<'_>, piece: &str) -> String {
        self.text.push_str(piece);
        let mut released = String::new();
        if self.fault.is_some() || self.text.len() < self.next_search || !piece.contains(char::is_whitespace)
        {
            return released;
        }
        let (start, open) = (self.judged, &self.text[self.judged..]);
        if open.contains(['.', '!', '?', '\n', '…', '。']) {
            certain_ends(open)
                .into_iter()
                .for_each(|end| self.judge_up_to(start + end, guard, &mut released));
        }
        // So that a sentence without end is not read again for each of its words.
        self.next_search = self.text.len() + (self.text.len() - self.judged) / 32;
        released
    }

    fn judge_up_to(&mut self, end: usize, guard: &Guard<'_>, released: &mut String) {
        if self.fault.is_some() {
            return;
        }
        let part = &self.text[std::mem::replace(&mut self.judged, end)..end];
        let language = if SLOT.is_match(part) { self.language() } else { language_of("") };
        let passed = match guard.pass(part, language, &mut self.carry) {
            Ok(passed) => passed,
            Err(check) => return self.fault = Some(check),
        };
        let letters = searched(&passed);
        self.suspect.push_str(&letters);
        if guard.canaries.iter().any(|canaries| canaries.are_among(&self.suspect)) {
            return self.fault = Some(Check::Canary);
        }
        let begun = guard.canaries.iter().map(|canaries| canaries.begun_by(&self.suspect)).max().unwrap_or(0);
        self.suspect.drain(..self.suspect.len() - begun);
        self.held.push_str(&passed);
        if begun == 0 || begun < TELLING_START.min(letters.len()) {
            released.push_str(&std::mem::take(&mut self.held));
            self.has_released = true;
        }
    }

    /// Of the last few sentences.
    fn language(&self) -> &'static Language {
        let recent = &self.text[self.text.ceil_char_boundary(self.judged.saturating_sub(400))..self.judged];
        language_of(&SLOT.replace_all(recent, ""))
    }

    /// Ends the reply. Returns the rest of what may go out, and the judgement on what came after that.
    pub fn finish(mut self, guard: &Guard<'_>) -> (String, Judgement) {
        let (start, mut released) = (self.judged, String::new());
        for end in certain_ends(&self.text[start..]).into_iter().chain([self.text.len() - start]) {
            self.judge_up_to(start + end, guard, &mut released);
        }
        match self.fault {
            None => (released + &self.held, Judgement::Send),
            Some(check) if self.has_released => (released, Judgement::Block(check)),
            // Nothing is out yet, so a wrong price can still be replaced.
            Some(check) => match guard.judge(&self.text) {
                mended @ Judgement::Rewrite(_, Some(_)) => (released, mended),
                _ => (released, Judgement::Block(check)),
            },
        }
    }
}
