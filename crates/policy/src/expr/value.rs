use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use compact_str::{CompactString, ToCompactString};
use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;
use serde::de::{self, Deserialize, MapAccess, SeqAccess, Visitor};
use serde::ser::{self, Serialize};

/// Why an expression has no value. It names types and fields but never a fact's value: the agent reads it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Fault(pub String);

impl Fault {
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    pub fn overflow() -> Self {
        Self::new("a number or a date is out of range")
    }
}

pub(crate) type Map = BTreeMap<CompactString, Val>;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Val {
    #[default]
    Null,
    Bool(bool),
    Number(Decimal),
    /// A JSON number that no decimal holds, such as 1e300. It can be passed on, but not computed with.
    Vast(f64),
    Text(Arc<str>),
    List(Arc<[Val]>),
    Map(Arc<Map>),
    Time(jiff::Timestamp),
    Span(jiff::SignedDuration),
}

impl Val {
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "a boolean",
            Self::Number(_) => "a number",
            Self::Vast(_) => "a number that is out of range",
            Self::Text(_) => "a string",
            Self::List(_) => "a list",
            Self::Map(_) => "a map",
            Self::Time(_) => "a timestamp",
            Self::Span(_) => "a duration",
        }
    }

    pub fn expected(&self, what: &str) -> Fault {
        Fault(format!("expected {what}, found {}", self.type_name()))
    }

    pub fn as_bool(&self) -> Result<bool, Fault> {
        if let Self::Bool(value) = self { Ok(*value) } else { Err(self.expected("a boolean")) }
    }

    pub fn as_number(&self) -> Result<Decimal, Fault> {
        if let Self::Number(number) = self { Ok(*number) } else { Err(self.expected("a number")) }
    }

    /// A number, or a string that holds one, as many services write their prices.
    pub fn to_number(&self) -> Result<Decimal, Fault> {
        match self {
            // The parser takes stack for each leading zero, and no decimal has this many digits.
            Self::Text(text) if text.trim().len() > 64 => Err(self.expected("a number")),
            Self::Text(text) => Decimal::from_str_exact(text.trim()).map_err(|_| self.expected("a number")),
            _ => self.as_number(),
        }
    }

    pub fn as_integer<T: TryFrom<i64>>(&self) -> Result<T, Fault> {
        let whole = Some(self.as_number()?).filter(Decimal::is_integer).and_then(|number| number.to_i64());
        whole
            .and_then(|whole| whole.try_into().ok())
            .ok_or_else(|| Fault::new("expected a whole number in range"))
    }

    pub fn as_text(&self) -> Result<&str, Fault> {
        if let Self::Text(text) = self { Ok(text) } else { Err(self.expected("a string")) }
    }

    pub fn as_list(&self) -> Result<&[Self], Fault> {
        if let Self::List(items) = self { Ok(items) } else { Err(self.expected("a list")) }
    }

    pub fn as_map(&self) -> Result<&Map, Fault> {
        if let Self::Map(map) = self { Ok(map) } else { Err(self.expected("a map")) }
    }

    /// The text of a single value, as it goes into a path, a map key or a comparison with an owner.
    pub fn scalar_text(&self) -> Result<CompactString, Fault> {
        Ok(match self {
            Self::Text(text) => text.as_ref().into(),
            Self::Number(number) => number.normalize().to_compact_string(),
            Self::Bool(value) => value.to_compact_string(),
            Self::Time(time) => time.to_compact_string(),
            Self::Span(span) => compact_str::format_compact!("{span:#}"),
            _ => return Err(self.expected("a string or a number")),
        })
    }

    pub fn map<const N: usize>(entries: [(&str, Self); N]) -> Self {
        Self::Map(Arc::new(entries.into_iter().map(|(key, value)| (key.into(), value)).collect()))
    }

    pub fn from_json(json: &serde_json::Value) -> Self {
        Self::deserialize(json).unwrap_or_default()
    }

    /// By way of the shortest text that reads back as `number`, so 0.1 is exactly one tenth.
    pub fn from_float(number: f64) -> Self {
        Decimal::from_str_exact(&number.to_compact_string())
            .or_else(|_| Decimal::from_str_exact(&number.to_string()))
            .map_or(Self::Vast(number), Self::Number)
    }
}

impl From<bool> for Val {
    fn from(value: bool) -> Self {
        Self::Bool(value)
    }
}

impl From<&str> for Val {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Val {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl From<usize> for Val {
    fn from(number: usize) -> Self {
        Self::Number(number.into())
    }
}

impl From<Decimal> for Val {
    fn from(number: Decimal) -> Self {
        Self::Number(number)
    }
}

impl FromIterator<Val> for Val {
    fn from_iter<I: IntoIterator<Item = Val>>(items: I) -> Self {
        Self::List(items.into_iter().collect())
    }
}

impl Serialize for Val {
    fn serialize<S: ser::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(value) => serializer.serialize_bool(*value),
            Self::Number(number) => match (number.is_integer(), number.to_i64(), number.to_u64()) {
                (true, Some(whole), _) => serializer.serialize_i64(whole),
                (true, _, Some(whole)) => serializer.serialize_u64(whole),
                _ => {
                    serializer.serialize_f64(number.to_compact_string().parse().map_err(ser::Error::custom)?)
                }
            },
            Self::Vast(number) => serializer.serialize_f64(*number),
            Self::Text(text) => serializer.serialize_str(text),
            Self::List(items) => serializer.collect_seq(items.iter()),
            Self::Map(map) => serializer.collect_map(map.iter()),
            Self::Time(_) | Self::Span(_) => {
                serializer.serialize_str(&self.scalar_text().map_err(ser::Error::custom)?)
            }
        }
    }
}

impl<'de> Deserialize<'de> for Val {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(FromJson)
    }
}

struct FromJson;

impl<'de> Visitor<'de> for FromJson {
    type Value = Val;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Val, E> {
        Ok(Val::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Val, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Val, E> {
        Ok(Val::Number(number.into()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Val, E> {
        Ok(Val::Number(number.into()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Val, E> {
        Ok(Val::from_float(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Val, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Val, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Val, A::Error> {
        let mut map = Map::new();
        while let Some((key, value)) = entries.next_entry()? {
            // The agent's parser might keep the other one, and so see a record that the owner check did not.
            if map.insert(key, value).is_some() {
                return Err(de::Error::custom("duplicate key"));
            }
        }
        Ok(Val::Map(Arc::new(map)))
    }
}
