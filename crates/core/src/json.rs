//! JSON that means one thing to every reader, and its RFC 8785 canonical form.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

/// JSON text that is passed along without being parsed again.
pub type Raw = Arc<RawValue>;

/// Above 2^53 a JavaScript reader would see another number than the one that was approved.
pub const MAX_SAFE_INTEGER: u64 = 1 << 53;
pub const MAX_DEPTH: usize = 32;

/// Parses JSON, refusing duplicate keys, integers beyond 2^53 and nesting beyond [`MAX_DEPTH`].
/// `1000.0` becomes the integer 1000.
pub fn parse_strict(bytes: &[u8]) -> serde_json::Result<Value> {
    let mut reader = serde_json::Deserializer::from_slice(bytes);
    let value = Strict { depth: 0 }.deserialize(&mut reader)?;
    reader.end()?;
    Ok(value)
}

pub fn canonical(value: &impl Serialize) -> serde_json::Result<String> {
    serde_json_canonicalizer::to_string(value)
}

/// Plain JSON, written into a buffer that a row or an event seldom outgrows.
pub fn to_text(value: &(impl Serialize + ?Sized)) -> serde_json::Result<String> {
    let mut bytes = Vec::with_capacity(640);
    serde_json::to_writer(&mut bytes, value)?;
    String::from_utf8(bytes).map_err(serde::ser::Error::custom)
}

pub fn raw(value: &impl Serialize) -> serde_json::Result<Raw> {
    serde_json::value::to_raw_value(value).map(Raw::from)
}

#[derive(Clone, Copy)]
struct Strict {
    depth: usize,
}

impl Strict {
    fn deeper<E: de::Error>(self) -> Result<Self, E> {
        if self.depth == MAX_DEPTH {
            return Err(E::custom(format_args!("nested more than {MAX_DEPTH} levels deep")));
        }
        Ok(Self { depth: self.depth + 1 })
    }
}

fn unsafe_integer<E: de::Error>() -> E {
    E::custom("an integer beyond 2^53 must be sent as a string")
}

impl<'de> DeserializeSeed<'de> for Strict {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Strict {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Value, E> {
        if number <= MAX_SAFE_INTEGER { Ok(number.into()) } else { Err(unsafe_integer()) }
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Value, E> {
        if number.unsigned_abs() <= MAX_SAFE_INTEGER { Ok(number.into()) } else { Err(unsafe_integer()) }
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Value, E> {
        match number.fract() == 0.0 {
            // 2^53 itself is out: 9007199254740993.0 has already been rounded to it.
            true if number.abs() >= MAX_SAFE_INTEGER as f64 => Err(unsafe_integer()),
            true => Ok((number as i64).into()),
            false => Ok(number.into()),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let inner = self.deeper()?;
        let mut list = Vec::new();
        while let Some(item) = items.next_element_seed(inner)? {
            list.push(item);
        }
        Ok(Value::Array(list))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let inner = self.deeper()?;
        let mut map = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            if map.contains_key(&key) {
                return Err(de::Error::custom(format_args!("duplicate key `{key:.64}`")));
            }
            map.insert(key, entries.next_value_seed(inner)?);
        }
        Ok(Value::Object(map))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn canonical_text(text: &str) -> String {
        canonical(&parse_strict(text.as_bytes()).unwrap()).unwrap()
    }

    #[test]
    fn spellings_of_one_value_share_a_canonical_form() {
        assert_eq!(canonical_text(r#"{ "b": 1000.0, "a": "\u0041" }"#), r#"{"a":"A","b":1000}"#);
        assert_eq!(canonical_text("[1e3, -0.0, 0.10, 2.5e-7]"), "[1000,0,0.1,2.5e-7]");
    }

    #[test]
    fn keys_sort_by_utf16_code_units() {
        assert_eq!(canonical_text("{\"\u{ff21}\":1,\"\u{1f40e}\":2}"), "{\"\u{1f40e}\":2,\"\u{ff21}\":1}");
    }

    #[test]
    fn json_that_readers_would_disagree_on_is_refused() {
        let deep = format!("{}{}", "[".repeat(MAX_DEPTH + 1), "]".repeat(MAX_DEPTH + 1));
        for (text, cause) in [
            (r#"{"x":{"a":1,"\u0061":2}}"#, "duplicate key `a`"),
            ("9007199254740993", "2^53"),
            ("-9007199254740993", "2^53"),
            ("9007199254740993.0", "2^53"),
            ("123456789012345678901234567890", "2^53"),
            (&deep, "nested"),
            ("{} {}", "trailing"),
        ] {
            let error = parse_strict(text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
