//! Striking credentials from answers. Some services quote them back, in an error above all.

use bytes::Bytes;
use memchr::memmem;

/// JSON inside JSON inside JSON.
const MOST_BACKSLASHES: usize = 7;

pub(crate) fn without_secrets(body: Bytes, secrets: &[String]) -> Bytes {
    secrets.iter().fold(body, |body, secret| without(body, secret.as_bytes()))
}

fn without(body: Bytes, secret: &[u8]) -> Bytes {
    let plain = secret.iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
    let (finder, mut clean, mut from, mut next) = (memmem::Finder::new(&secret[..plain]), Vec::new(), 0, 0);
    while let Some(at) = body.get(next..).and_then(|rest| finder.find(rest)).map(|offset| next + offset) {
        next = at + 1;
        if let Some(rest) = secret[plain..].iter().try_fold(&body[at + plain..], after) {
            clean.extend([&body[from..at], b"[redacted]"].into_iter().flatten());
            from = body.len() - rest.len();
            next = next.max(from);
        }
    }
    if clean.is_empty() { body } else { [&clean, &body[from..]].concat().into() }
}

/// What follows `byte` at the start of `text`. JSON writers escape `/`, `+` and `=`, each in its own way.
fn after<'t>(text: &'t [u8], byte: &u8) -> Option<&'t [u8]> {
    let backslashes = text.iter().take(MOST_BACKSLASHES).take_while(|found| **found == b'\\').count();
    let is_code = |code: &[u8]| code.eq_ignore_ascii_case(format!("u{byte:04x}").as_bytes());
    match text[backslashes..].split_at_checked(5) {
        Some((code, rest)) if backslashes > 0 && is_code(code) => Some(rest),
        _ if byte.is_ascii_alphanumeric() || *byte == b'\\' => text.strip_prefix(&[*byte]),
        _ => text[backslashes..].strip_prefix(&[*byte]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_struck_however_it_is_escaped() {
        for (secret, body, clean) in [
            ("abcdefgh", "x abcdefgh abcdefghabcdefgh", "x [redacted] [redacted][redacted]"),
            ("ab/cd+ef==", r#""ab\/cd\u002Bef\u003d\u003d""#, r#""[redacted]""#),
            ("ab/cd+ef==", r#""\"ab\\\/cd\\u002bef==\"""#, r#""\"[redacted]\"""#),
            ("+abcdefg", r#""a\u002Babcdefg""#, r#""a[redacted]""#),
            ("ab/cd+ef==", "abab/cd+ef= ab/cd+ef", "abab/cd+ef= ab/cd+ef"),
        ] {
            assert_eq!(without_secrets(Bytes::from(body), &[secret.into()]), clean, "{body}");
        }
    }
}
