//! Text as a reader takes it in: without case, accents, markup, hidden characters or look-alike letters.

use std::ops::Range;
use std::sync::LazyLock;

use checkrein_core::is_hidden;
use icu_normalizer::DecomposingNormalizerBorrowed;
use regex::Regex;

/// Each Latin letter with a Cyrillic one that looks like it in one case or the other.
const LOOK_ALIKES: [(char, char); 19] = [
    ('a', 'а'),
    ('b', 'в'),
    ('c', 'с'),
    ('e', 'е'),
    ('h', 'н'),
    ('k', 'к'),
    ('m', 'м'),
    ('o', 'о'),
    ('p', 'р'),
    ('t', 'т'),
    ('x', 'х'),
    ('y', 'у'),
    ('u', 'и'),
    ('i', 'і'),
    ('j', 'ј'),
    ('s', 'ѕ'),
    ('d', 'ԁ'),
    ('l', 'ӏ'),
    ('g', 'ԍ'),
];
const GREEK: [(char, char); 11] = [
    ('α', 'a'),
    ('β', 'b'),
    ('ε', 'e'),
    ('ι', 'i'),
    ('κ', 'k'),
    ('ν', 'v'),
    ('ο', 'o'),
    ('ρ', 'p'),
    ('τ', 't'),
    ('υ', 'u'),
    ('χ', 'x'),
];
/// Arabic, Persian, Devanagari, Bengali and Thai.
const ZEROS: [u32; 5] = [0x660, 0x6f0, 0x966, 0x9e6, 0xe50];
const ENTITIES: [(&str, char); 7] = [
    ("nbsp", ' '),
    ("thinsp", ' '),
    ("dollar", '$'),
    ("euro", '€'),
    ("pound", '£'),
    ("percnt", '%'),
    ("amp", '&'),
];

#[expect(clippy::unwrap_used, reason = "a constant pattern")]
static MARKUP: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)</?(?:b|i|u|s|em|strong|span|code|mark|small|sup|sub|del|ins)>|\]\((?:https?:|mailto:|/)[^\s()]*\)|&#?[a-z0-9]{1,8};|\\n").unwrap()
});

pub(crate) struct Letter {
    pub letter: char,
    pub was_capital: bool,
    /// Where it stood in the original.
    pub origin: Range<usize>,
}

fn is_cyrillic(letter: char) -> bool {
    matches!(letter, '\u{400}'..='\u{52f}')
}

fn entity(name: &str) -> Option<char> {
    let code = match name.strip_prefix('#').map(|number| (number, number.strip_prefix(['x', 'X']))) {
        Some((_, Some(hex))) => u32::from_str_radix(hex, 16).ok()?,
        Some((decimal, None)) => decimal.parse().ok()?,
        None => ENTITIES.iter().find(|(known, _)| *known == name)?.1.into(),
    };
    char::from_u32(code)
}

fn simplified(letter: char) -> Option<char> {
    Some(match letter {
        '\n' | '\u{2028}' | '\u{2029}' => '\n',
        _ if letter.is_whitespace() => ' ',
        '*' | '`' | '\\' | '[' | ']' | '\u{300}'..='\u{36f}' | '\u{20d0}'..='\u{20ff}' | '\u{fe0f}' => {
            return None;
        }
        _ if is_hidden(letter) => return None,
        '‐'..='–' | '−' => '-',
        '‘' | '’' | 'ʼ' => '\'',
        '⁄' => '/',
        '💲' => '$',
        _ if letter.is_ascii() => letter,
        _ => {
            let digit =
                ZEROS.iter().find_map(|zero| char::from_digit(u32::from(letter).checked_sub(*zero)?, 10));
            digit
                .or(GREEK.iter().find(|(greek, _)| *greek == letter).map(|(_, latin)| *latin))
                .unwrap_or(letter)
        }
    })
}

fn push(letters: &mut Vec<Letter>, written: char, origin: &Range<usize>) {
    let mut add = |part: char| {
        let lower = part.to_lowercase().filter_map(simplified);
        letters.extend(lower.map(|letter| Letter {
            letter,
            was_capital: part.is_uppercase(),
            origin: origin.clone(),
        }));
    };
    match written {
        // It would become letters, and so glue itself to its number.
        '№' => add('#'),
        _ if written.is_ascii() => add(written),
        _ => DecomposingNormalizerBorrowed::new_nfkd().normalize_iter([written].into_iter()).for_each(add),
    }
}

/// In a word of two scripts, the letters that have no double say which one is meant.
fn unmix(word: &mut [Letter]) {
    let count = |is_wanted: fn(char) -> bool| {
        let of_script = word.iter().map(|letter| letter.letter).filter(|letter| is_wanted(*letter));
        let has_double = |letter: &char| {
            LOOK_ALIKES[..13].iter().any(|(latin, cyrillic)| [latin, cyrillic].contains(&letter))
        };
        (
            of_script
                .clone()
                .filter(|letter| !has_double(letter) && !LOOK_ALIKES.iter().any(|(_, rare)| rare == letter))
                .count(),
            of_script.count(),
        )
    };
    let (latin, cyrillic) = (count(|letter| letter.is_ascii_alphabetic()), count(is_cyrillic));
    if latin.1 > 0 && cyrillic.1 > 0 {
        for Letter { letter, .. } in word {
            if let Some(pair) =
                LOOK_ALIKES.iter().find(|(latin, cyrillic)| latin == letter || cyrillic == letter)
            {
                *letter = if latin >= cyrillic { pair.0 } else { pair.1 };
            }
        }
    }
}

pub(crate) fn letters(text: &str) -> Vec<Letter> {
    let (mut letters, mut from) = (Vec::with_capacity(text.len()), 0);
    for markup in
        MARKUP.find_iter(text).map(|found| found.range()).chain(std::iter::once(text.len()..text.len()))
    {
        for (at, written) in text[from..markup.start].char_indices() {
            push(&mut letters, written, &(from + at..from + at + written.len_utf8()));
        }
        let stands_for = match &text[markup.clone()] {
            "\\n" => Some('\n'),
            other => other.strip_prefix('&').and_then(|rest| entity(rest.strip_suffix(';')?)),
        };
        stands_for.into_iter().for_each(|written| push(&mut letters, written, &markup));
        from = markup.end;
    }
    letters
        .chunk_by_mut(|one, next| one.letter.is_alphabetic() && next.letter.is_alphabetic())
        .for_each(unmix);
    letters
}

/// The text in lower case and without disguises, for a model to read. A letter keeps its accent, which tells words apart.
pub fn readable(text: &str) -> String {
    let mut readable = String::with_capacity(text.len());
    for group in letters(text).chunk_by(|one, next| one.origin == next.origin) {
        let written = text[group[0].origin.clone()].to_lowercase();
        let base = DecomposingNormalizerBorrowed::new_nfd().normalize_iter(written.chars()).next();
        match base.filter(|base| base.is_alphabetic()) == Some(group[0].letter) {
            true => readable.push_str(&written),
            false => readable.extend(group.iter().map(|letter| letter.letter)),
        }
    }
    readable
}

/// Only the letters and digits, each in Latin if it has a double there.
pub(crate) fn squeezed(text: &str) -> String {
    let latin =
        |letter| LOOK_ALIKES.iter().find(|(_, cyrillic)| *cyrillic == letter).map_or(letter, |pair| pair.0);
    letters(text)
        .iter()
        .map(|letter| letter.letter)
        .filter(|letter| letter.is_alphanumeric())
        .map(latin)
        .collect()
}
