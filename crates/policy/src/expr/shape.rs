//! What is known about a value when the policy loads: enough to tell a name that cannot exist.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value;

use super::Val;
use crate::source::{Mistake, Span};

/// Bounds the work on a schema that refers to itself.
const MOST_SCHEMA_NODES: usize = 20_000;
const MOST_SCHEMA_DEPTH: usize = 24;

#[derive(Clone, Debug, Default)]
pub(crate) enum Shape {
    #[default]
    Any,
    Scalar,
    /// One of these strings.
    Word(Rc<[String]>),
    List(Rc<Shape>),
    /// Has no fields but these. The text says what a field is called in a message.
    Record(&'static str, Rc<BTreeMap<String, Shape>>),
}

impl Shape {
    pub fn record<const N: usize>(fields: [(&str, Self); N]) -> Self {
        Self::Record("field", Rc::new(fields.into_iter().map(|(name, shape)| (name.into(), shape)).collect()))
    }

    pub fn word<'a>(words: impl IntoIterator<Item = &'a str>) -> Self {
        Self::Word(words.into_iter().map(str::to_owned).collect())
    }

    pub fn list(item: Self) -> Self {
        Self::List(Rc::new(item))
    }

    #[must_use]
    pub fn calling_fields(self, noun: &'static str) -> Self {
        if let Self::Record(_, fields) = self { Self::Record(noun, fields) } else { self }
    }

    pub fn item(&self) -> Self {
        if let Self::List(item) = self { Self::clone(item) } else { Self::Any }
    }

    /// What an index that is known only at run time can pick: for a table of rows, a row with any of their keys.
    pub fn any_member(&self) -> Self {
        let Self::Record(noun, rows) = self else { return self.item() };
        let mut keys = BTreeMap::new();
        for row in rows.values() {
            let Self::Record(_, fields) = row else { return Self::Any };
            keys.extend(fields.keys().map(|key| (key.clone(), Self::Any)));
        }
        if keys.is_empty() { Self::Any } else { Self::Record(noun, Rc::new(keys)) }
    }

    pub fn field(&self, name: &str, span: &Span) -> Result<Self, Mistake> {
        let no_fields = |what| Mistake::new(span, format!("{what} has no field `{name}`")).at(name);
        match self {
            Self::Any => Ok(Self::Any),
            Self::Scalar | Self::Word(_) => Err(no_fields("a single value").help("leave the field out")),
            Self::List(_) => {
                Err(no_fields("a list").help("pick an item with `[0]` or `find`, or use `map` or `all`"))
            }
            Self::Record(noun, fields) => {
                let unknown = || Mistake::unknown(span, noun, name, fields.keys().map(String::as_str));
                fields.get(name).cloned().ok_or_else(unknown)
            }
        }
    }

    /// Refuses a comparison with a string that the value can never be.
    pub fn admit(&self, literal: &Val, span: &Span) -> Result<(), Mistake> {
        match (self, literal) {
            (Self::Word(words), Val::Text(text)) if !words.iter().any(|word| **word == **text) => {
                Err(Mistake::unknown(span, "value", text, words.iter().map(String::as_str)))
            }
            (Self::Word(_), Val::List(items)) => items.iter().try_for_each(|item| self.admit(item, span)),
            _ => Ok(()),
        }
    }

    pub fn of_table(table: &Val) -> Self {
        match table {
            Val::Map(map) => Self::Record(
                "key",
                Rc::new(map.iter().map(|(key, value)| (key.to_string(), Self::of_table(value))).collect()),
            ),
            _ => Self::Any,
        }
    }

    pub fn of_schema(schema: &Value) -> Self {
        SchemaWalk { root: schema, nodes_left: MOST_SCHEMA_NODES }.shape(schema, 0)
    }
}

struct SchemaWalk<'a> {
    root: &'a Value,
    nodes_left: usize,
}

impl<'a> SchemaWalk<'a> {
    fn shape(&mut self, schema: &'a Value, depth: usize) -> Shape {
        let mut parts = Vec::new();
        if !self.gather(schema, depth, &mut parts) {
            return Shape::Any;
        }
        let is_open = parts.iter().any(|part| {
            let allows = |key| part.get(key).is_some_and(|allowed| *allowed != Value::Bool(false));
            ["additionalProperties", "unevaluatedProperties", "patternProperties"].into_iter().any(allows)
        });
        let mut fields = BTreeMap::new();
        for (name, property) in parts.iter().filter_map(|part| part.get("properties")?.as_object()).flatten()
        {
            let shape = if fields.contains_key(name) { Shape::Any } else { self.shape(property, depth + 1) };
            fields.insert(name.clone(), shape);
        }
        let only = |key: &str| {
            let mut found = parts.iter().filter_map(|part| part.get(key));
            found.next().filter(|_| found.next().is_none())
        };
        let words = schema.get("enum").and_then(Value::as_array);
        match (only("type").and_then(Value::as_str), words) {
            (_, Some(words)) if words.iter().all(Value::is_string) => {
                Shape::word(words.iter().filter_map(Value::as_str))
            }
            (Some("string" | "integer" | "number" | "boolean"), _) => Shape::Scalar,
            (Some("array"), _) if only("prefixItems").is_none() => {
                Shape::list(only("items").map_or(Shape::Any, |items| self.shape(items, depth + 1)))
            }
            _ if is_open
                || fields.is_empty() && !parts.iter().any(|part| part.get("properties").is_some()) =>
            {
                Shape::Any
            }
            _ => Shape::Record("field", Rc::new(fields)),
        }
    }

    /// Collects the schemas that describe the same value. False if there are too many to follow.
    fn gather(&mut self, schema: &'a Value, depth: usize, parts: &mut Vec<&'a Value>) -> bool {
        if depth > MOST_SCHEMA_DEPTH || self.nodes_left == 0 {
            return false;
        }
        self.nodes_left -= 1;
        parts.push(schema);
        let target = schema.get("$ref").and_then(|to| self.root.pointer(to.as_str()?.strip_prefix('#')?));
        let branches =
            ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|key| schema.get(key)?.as_array()).flatten();
        let conditional = ["then", "else"].into_iter().filter_map(|key| schema.get(key));
        target.into_iter().chain(branches).chain(conditional).all(|part| self.gather(part, depth + 1, parts))
    }
}
