//! Reading a large JSON body without copying its text, and changing a few of its members without touching the rest.

use std::collections::BTreeMap;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;
pub(crate) use serde_json_borrow::Value as Json;

/// Lookups that answer null or nothing where the value has another shape.
pub(crate) trait Lenient<'a> {
    fn at(&self, key: &str) -> &Json<'a>;
    fn items(&self) -> &[Json<'a>];
    fn word(&self, key: &str) -> Option<&str>;
    /// `1000.0` is 1000.
    fn whole(&self) -> Option<u64>;
    /// Whether it asks for anything.
    fn is_set(&self) -> bool;

    fn count(&self, key: &str) -> u64 {
        self.at(key).whole().unwrap_or(0)
    }
}

impl<'a> Lenient<'a> for Json<'a> {
    fn at(&self, key: &str) -> &Self {
        self.as_object().and_then(|members| members.get(key)).unwrap_or(&Json::Null)
    }

    fn items(&self) -> &[Self] {
        self.as_array().unwrap_or_default()
    }

    fn word(&self, key: &str) -> Option<&str> {
        self.at(key).as_str()
    }

    fn whole(&self) -> Option<u64> {
        let is_whole = |number: &f64| number.fract() == 0.0 && (0.0..1e15).contains(number);
        self.as_u64().or_else(|| self.as_f64().filter(is_whole).map(|number| number as u64))
    }

    fn is_set(&self) -> bool {
        match self {
            Json::Null | Json::Bool(false) => false,
            Json::Array(items) => !items.is_empty(),
            _ => true,
        }
    }
}

/// A key that some object has twice. We might read the one, and the provider the other.
pub(crate) fn repeated_key<'j>(value: &'j Json<'_>) -> Option<&'j str> {
    let Json::Object(members) = value else { return value.items().iter().find_map(repeated_key) };
    let mut keys: Vec<_> = members.keys().collect();
    keys.sort_unstable();
    let own = keys.windows(2).find(|pair| pair[0] == pair[1]).map(|pair| pair[0]);
    own.or_else(|| members.values().find_map(repeated_key))
}

/// The object `body` with these members set, or removed where there is no value. The others keep their text.
pub(crate) fn with_members(
    body: &[u8],
    changes: &[(&str, Option<impl Serialize>)],
) -> serde_json::Result<Vec<u8>> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_slice(body)?;
    let mut kept: Vec<_> =
        members.iter().filter(|(key, _)| changes.iter().all(|(changed, _)| changed != key)).collect();
    // Each value points into the body, which gives back their order.
    kept.sort_unstable_by_key(|(_, value)| value.get().as_ptr());
    let mut writer = serde_json::Serializer::new(Vec::with_capacity(body.len() + 128));
    let mut object = writer.serialize_map(None)?;
    for (key, value) in kept {
        object.serialize_entry(key, value)?;
    }
    for (key, value) in changes.iter().filter(|(_, value)| value.is_some()) {
        object.serialize_entry(key, value)?;
    }
    object.end()?;
    Ok(writer.into_inner())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_that_are_not_changed_keep_their_order_and_their_text() {
        let body = br#"{"z": [1.50, 12345678901234567890123], "old": 1, "a": "\u00e9", "gone": {}}"#;
        let changed = with_members(body, &[("old", Some(2)), ("gone", None)]).unwrap();
        let expected = r#"{"z":[1.50, 12345678901234567890123],"a":"\u00e9","old":2}"#;
        assert_eq!(String::from_utf8(changed).unwrap(), expected);
    }
}
