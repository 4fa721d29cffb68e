//! Strings that must never be in a conversation, in the forms that a model can put them in.

use data_encoding::{BASE64_NOPAD, BASE64URL_NOPAD, HEXLOWER};

use crate::plain::squeezed;

/// Anything shorter would also turn up by chance, once spaces and case are ignored.
const SHORTEST: usize = 8;

#[derive(Clone, Default)]
pub struct Canaries(Vec<String>);

/// The part of its base64 that does not depend on the bytes around it, at each of the three offsets.
fn base64_cores(text: &str) -> impl Iterator<Item = String> {
    (0..3).flat_map(move |skipped| {
        let bytes = text.as_bytes().get(skipped..).unwrap_or_default();
        [BASE64_NOPAD, BASE64URL_NOPAD].map(|encoding| encoding.encode(&bytes[..bytes.len() / 3 * 3]))
    })
}

fn rot13(letter: char) -> char {
    match u8::try_from(letter) {
        Ok(byte @ b'a'..=b'z') => char::from(b'a' + (byte - b'a' + 13) % 26),
        _ => letter,
    }
}

/// The letters and digits in which canaries are looked for. Without the brackets, the target of a link is read too.
pub(crate) fn searched(text: &str) -> String {
    squeezed(&text.replace("](", " "))
}

impl Canaries {
    pub fn add(&mut self, canary: &str) -> Result<(), String> {
        let plain = squeezed(canary);
        if plain.chars().count() < SHORTEST {
            return Err(format!(
                "a canary needs at least {SHORTEST} letters or digits, or honest text would hold it too"
            ));
        }
        let spellings = [canary.to_owned(), canary.to_lowercase(), canary.to_uppercase()];
        let encoded =
            spellings.iter().flat_map(|text| base64_cores(text).chain([HEXLOWER.encode(text.as_bytes())]));
        self.0.extend(encoded.map(|text| squeezed(&text)).filter(|form| form.len() >= SHORTEST));
        self.0.extend([plain.chars().rev().collect(), plain.chars().map(rot13).collect(), plain]);
        self.0.sort();
        self.0.dedup();
        Ok(())
    }

    pub fn are_in(&self, text: &str) -> bool {
        !self.0.is_empty() && self.are_among(&searched(text))
    }

    pub(crate) fn are_among(&self, searched: &str) -> bool {
        self.0.iter().any(|form| searched.contains(form))
    }

    /// How many of the last bytes could be the beginning of one.
    pub(crate) fn begun_by(&self, searched: &str) -> usize {
        let beginnings = self.0.iter().flat_map(|form| form.char_indices().map(|(end, _)| &form[..end]));
        beginnings.filter(|beginning| searched.ends_with(beginning)).map(str::len).max().unwrap_or(0)
    }
}
