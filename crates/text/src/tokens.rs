//! Words, numerals and signs.

use std::borrow::Cow;
use std::ops::Range;

use crate::plain::{Letter, letters};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Word,
    /// Digits, with the separators among them.
    Digits,
    Sign,
}

#[derive(Clone, Debug)]
pub(crate) struct Token {
    pub kind: Kind,
    pub text: String,
    pub is_capitals: bool,
    pub starts_capital: bool,
    /// No space stands between it and the token before.
    pub is_glued: bool,
    /// Where it stood in the original.
    pub origin: Range<usize>,
}

fn digits_at(letters: &[Letter], at: usize) -> usize {
    letters.iter().skip(at).take_while(|letter| letter.letter.is_ascii_digit()).count()
}

fn end_of_digits(letters: &[Letter], start: usize) -> usize {
    let (mut end, mut may_group) = (start + digits_at(letters, start), true);
    may_group &= (1..=3).contains(&(end - start));
    while let Some(separator) = letters.get(end).map(|letter| letter.letter) {
        let following = digits_at(letters, end + 1);
        match separator {
            ' ' | '\'' | '_' if may_group && following == 3 => {}
            '.' | ',' if following > 0 => may_group = false,
            _ => break,
        }
        end += 1 + following;
    }
    end
}

fn end_of_word(letters: &[Letter], start: usize) -> usize {
    let is_letter = |at: usize| letters.get(at).is_some_and(|letter| letter.letter.is_alphabetic());
    (start..)
        .find(|at| !(is_letter(*at) || is_letter(at + 1) && letters[*at].letter == '\''))
        .unwrap_or(start)
}

pub(crate) fn tokens(text: &str) -> Vec<Token> {
    let (letters, mut tokens, mut at, mut is_glued) = (letters(text), Vec::<Token>::new(), 0, false);
    while let Some(first) = letters.get(at).map(|letter| letter.letter) {
        let follows_word = is_glued && tokens.last().is_some_and(|last| last.kind != Kind::Sign);
        let (kind, end) = match first {
            '0'..='9' => (Kind::Digits, end_of_digits(&letters, at)),
            '.' if !follows_word && digits_at(&letters, at + 1) > 0 => {
                (Kind::Digits, at + 1 + digits_at(&letters, at + 1))
            }
            _ if first.is_alphabetic() => (Kind::Word, end_of_word(&letters, at)),
            _ => (Kind::Sign, at + 1),
        };
        // Emphasis is not there for a reader. Inside a name such as `card_7`, an underscore is.
        let is_inside = follows_word && letters.get(end).is_some_and(|next| next.letter.is_alphanumeric());
        if first == ' ' {
            is_glued = false;
        } else if first != '~' && (first != '_' || is_inside) {
            let own = &letters[at..end];
            tokens.push(Token {
                kind,
                text: own.iter().map(|letter| letter.letter).collect(),
                is_capitals: own.iter().all(|letter| letter.was_capital),
                starts_capital: own[0].was_capital,
                is_glued,
                origin: letters[at].origin.start..letters[end - 1].origin.end,
            });
            is_glued = first != '\n';
        }
        at = end;
    }
    tokens
}

/// The tokens' texts with one space between each two, as the lexicon writes its phrases.
pub(crate) fn phrase<'t>(tokens: impl IntoIterator<Item = &'t Token>) -> String {
    tokens.into_iter().map(|token| token.text.as_str()).collect::<Vec<_>>().join(" ")
}

pub(crate) fn is_in_prose(token: &Token) -> bool {
    !matches!(token.text.as_str(), "-" | "_" | "\"" | "«" | "»" | "“" | "”")
}

/// Reads a digit that stands in for a letter, as in "b1nding".
fn without_digits_in_words(tokens: &[Token]) -> Vec<Cow<'_, Token>> {
    let mut mended: Vec<Cow<'_, Token>> = Vec::with_capacity(tokens.len());
    let mut rest = tokens;
    while let [token, later @ ..] = rest {
        rest = later;
        if let (Some(word), [tail, later @ ..]) = (mended.last_mut(), later)
            && [&**word, tail].iter().all(|part| part.kind == Kind::Word)
            && token.is_glued
            && tail.is_glued
            && let Some(letters) = stood_for(&token.text, word.text.is_ascii())
        {
            word.to_mut().text.extend([letters.as_str(), &tail.text]);
            rest = later;
        } else {
            mended.push(Cow::Borrowed(token));
        }
    }
    mended
}

fn stood_for(digits: &str, is_latin: bool) -> Option<String> {
    let letters = if is_latin { "oi.eas.t.." } else { "о..зч.б..." };
    let letter =
        |digit: char| letters.chars().nth(digit.to_digit(10)? as usize).filter(|letter| *letter != '.');
    digits.chars().map(letter).collect()
}

/// As `phrase`, for patterns: a hyphen is only a space there, and a word that is spelt out letter by letter is whole.
pub(crate) fn prose(tokens: &[Token]) -> String {
    let mended = without_digits_in_words(tokens);
    let words: Vec<_> = mended.iter().map(AsRef::as_ref).filter(|token| is_in_prose(token)).collect();
    let is_lone = |token: &Token| token.kind == Kind::Word && token.text.chars().count() == 1;
    // A wider gap parts two such words.
    let runs =
        words.chunk_by(|one, next| is_lone(one) && is_lone(next) && next.origin.start <= one.origin.end + 1);
    let joined = runs.map(|run| {
        if run.len() >= 4 {
            phrase(run.iter().copied()).replace(' ', "")
        } else {
            phrase(run.iter().copied())
        }
    });
    joined.collect::<Vec<_>>().join(" ")
}
