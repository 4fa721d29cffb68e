//! JSON Schemas for arguments and facts.

use jsonschema::error::ValidationErrorKind;
use jsonschema::{Draft, PatternOptions, ValidationError, Validator};
use serde_json::{Map, Value, json};

use crate::source::{Kind, Mistake, Node, Report};

/// Keywords whose subschemas describe a member of the value.
const MEMBERS: [&str; 7] = [
    "properties",
    "patternProperties",
    "additionalProperties",
    "unevaluatedProperties",
    "items",
    "prefixItems",
    "unevaluatedItems",
];
/// Keywords whose subschemas add to the description of the value itself.
const IN_PLACE: [&str; 6] = ["allOf", "anyOf", "oneOf", "then", "else", "dependentSchemas"];
const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];
/// Keywords whose subschemas only test the value. Closing these would change what they mean.
const TESTS: [&str; 4] = ["if", "not", "contains", "propertyNames"];
const BY_NAME: [&str; 5] = ["properties", "patternProperties", "dependentSchemas", "$defs", "definitions"];
#[rustfmt::skip]
const PLAIN: [&str; 33] = [
    "$schema", "$ref", "$comment", "type", "enum", "const", "required", "dependentRequired", "format", "pattern",
    "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength",
    "minItems", "maxItems", "uniqueItems", "minContains", "maxContains", "minProperties", "maxProperties",
    "title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly", "contentEncoding",
    "contentMediaType",
];
/// Added to a schema that leaves a value undescribed: anything, as long as it has no properties at any depth.
const BARE: &str = "checkrein-bare";
const LONGEST_MESSAGE: usize = 400;

pub(crate) struct Schema {
    /// What the model is shown.
    pub json: Value,
    validator: Validator,
}

impl Schema {
    /// A schema that refuses undeclared properties at every depth, unless it allows them in so many words.
    pub fn closed(node: Option<&Node>, report: &mut Report) -> Option<Self> {
        let mut json = node.filter(|node| !node.is_null()).map_or_else(|| json!({}), Node::to_json);
        let is_object = json.as_object_mut().is_some_and(|root| {
            root.entry("properties").or_insert_with(|| json!({}));
            root.entry("type").or_insert_with(|| "object".into()) == "object"
        });
        if !is_object {
            report.error(node?.mistake("the arguments must be a schema of `type: object`"));
            return None;
        }
        let mut enforced = json.clone();
        close(&mut enforced, Place::Root, Author::Owner);
        let bare = json!({ "additionalProperties": false, "items": bare_reference() });
        if let Some(definitions) =
            enforced.as_object_mut()?.entry("$defs").or_insert_with(|| json!({})).as_object_mut()
        {
            definitions.insert(BARE.into(), bare);
        }
        show_closed(&mut json, &enforced);
        Some(Self { json, validator: compile(node, &enforced, report)? })
    }

    /// An MCP server's schema. It is shown as it is, and closed wherever it declares properties.
    pub fn imported(json: &Value) -> Result<Self, String> {
        let mut enforced = json.clone();
        enforced.as_object_mut().and_then(|root| root.remove("$schema"));
        close(&mut enforced, Place::Root, Author::Server(json));
        Ok(Self { json: json.clone(), ..Self::plain(&enforced)? })
    }

    /// A schema with the standard's own meaning.
    pub fn plain(json: &Value) -> Result<Self, String> {
        let validator = jsonschema::options().with_draft(Draft::Draft202012).build(json);
        let validator =
            validator.map_err(|error| error.to_string().chars().take(LONGEST_MESSAGE).collect::<String>())?;
        Ok(Self { json: json.clone(), validator })
    }

    /// A schema as it is written: a backend may add fields.
    pub fn open(node: &Node, report: &mut Report) -> Option<Self> {
        let json = node.to_json();
        Some(Self { validator: compile(Some(node), &json, report)?, json })
    }

    /// The first thing that is wrong with `value`, in words that do not quote it.
    pub fn fault(&self, value: &Value) -> Option<String> {
        let error = self.validator.validate(value).err()?;
        let place = error.instance_path().as_str().trim_start_matches('/').replace('/', ".");
        let subject = if place.is_empty() { "the value".into() } else { format!("`{place}`") };
        let is_named_by_message = matches!(
            error.kind(),
            ValidationErrorKind::Required { .. }
                | ValidationErrorKind::AdditionalProperties { .. }
                | ValidationErrorKind::UnevaluatedProperties { .. }
        );
        let message = match error.masked_with(subject.as_str()) {
            message if is_named_by_message && !place.is_empty() => format!("in {subject}: {message}"),
            message => message.to_string(),
        };
        Some(message.chars().take(LONGEST_MESSAGE).collect())
    }
}

fn bare_reference() -> Value {
    json!({ "$ref": format!("#/$defs/{BARE}") })
}

fn compile(node: Option<&Node>, schema: &Value, report: &mut Report) -> Option<Validator> {
    if let Some(node) = node {
        check_keywords(node, true, report);
    }
    let built = jsonschema::options()
        .with_draft(Draft::Draft202012)
        .should_validate_formats(true)
        .should_ignore_unknown_formats(false)
        .with_pattern_options(PatternOptions::regex())
        .build(schema);
    built.map_err(|error| node.map(|node| report.error(invalid(node, &error)))).ok()
}

fn invalid(schema: &Node, error: &ValidationError<'_>) -> Mistake {
    let path = error.instance_path().as_str().split('/').skip(1);
    let place = path.fold(schema, |node, step| {
        node.get(step).or_else(|| node.one_or_many().get(step.parse::<usize>().ok()?)).unwrap_or(node)
    });
    place.mistake(format!("not a valid schema: {error}"))
}

/// JSON Schema ignores a keyword that it does not know, so a misspelt `maxLength` would limit nothing.
fn check_keywords(schema: &Node, is_whole: bool, report: &mut Report) {
    let known = || PLAIN.into_iter().chain(MEMBERS).chain(IN_PLACE).chain(DEFINITIONS).chain(TESTS);
    let Kind::Map(entries) = &schema.kind else { return };
    for (key, value) in entries.iter() {
        match key.name() {
            "$ref" if !value.name().starts_with('#') => {
                report
                    .error(value.mistake("a `$ref` can only point into this schema, as `#/$defs/name` does"));
            }
            // Such a call could never be made: the property is required, and refused as undeclared.
            "required"
                if entries.iter().all(|(key, _)| {
                    !IN_PLACE.contains(&key.name())
                        && !key.name().ends_with("Properties")
                        && key.name() != "$ref"
                }) =>
            {
                let declared = schema
                    .get("properties")
                    .filter(|_| is_whole)
                    .and_then(|properties| properties.entries().ok());
                let names: Vec<_> = declared.into_iter().flatten().map(|(name, _)| name.name()).collect();
                for name in value
                    .one_or_many()
                    .iter()
                    .filter(|name| declared.is_some() && !names.contains(&name.name()))
                {
                    report.error(Mistake::unknown(
                        &name.span,
                        "property",
                        name.written(),
                        names.iter().copied(),
                    ));
                }
            }
            "type" => {
                let types = ["object", "array", "string", "integer", "number", "boolean", "null"];
                for name in value.one_or_many().iter().filter(|name| !types.contains(&name.name())) {
                    report.error(Mistake::unknown(&name.span, "type", name.written(), types));
                }
            }
            name if PLAIN.contains(&name) || name.starts_with("x-") => {}
            name if BY_NAME.contains(&name) => {
                value
                    .entries()
                    .unwrap_or_default()
                    .iter()
                    .for_each(|(_, inner)| check_keywords(inner, MEMBERS.contains(&name), report));
            }
            name if known().any(|keyword| keyword == name) => {
                value
                    .one_or_many()
                    .iter()
                    .for_each(|inner| check_keywords(inner, MEMBERS.contains(&name), report));
            }
            name => report.error(Mistake::unknown(&key.span, "schema keyword", name, known())),
        }
    }
}

fn subschemas<'v>(keyword: &str, value: &'v mut Value) -> Vec<&'v mut Value> {
    match (BY_NAME.contains(&keyword), value) {
        (true, Value::Object(by_name)) => by_name.values_mut().collect(),
        (_, Value::Array(list)) => list.iter_mut().collect(),
        (_, single) => vec![single],
    }
}

fn may_be(schema: &Map<String, Value>, kind: &str) -> bool {
    let by_type = schema
        .get("type")
        .is_none_or(|types| types == kind || types.as_array().is_some_and(|all| all.contains(&kind.into())));
    by_type && !schema.contains_key("enum") && !schema.contains_key("const")
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Root,
    Member,
    /// Only one part of a value's description.
    Part,
}

/// The policy's owner can allow free-form values in so many words. A server's schema is not theirs to edit.
#[derive(Clone, Copy, PartialEq)]
enum Author<'s> {
    Owner,
    /// With the whole schema.
    Server(&'s Value),
}

/// `references` is how many more may be followed. What lies further is taken to declare some.
fn declares_properties(schema: &Value, root: &Value, references: u8) -> bool {
    let is_filled = |keyword| schema[keyword].as_object().is_some_and(|named| !named.is_empty());
    let parts = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|keyword| schema[keyword].as_array());
    let target = schema["$ref"].as_str().map(|path| root.pointer(path.trim_start_matches('#')));
    is_filled("properties")
        || is_filled("patternProperties")
        || parts.flatten().any(|part| declares_properties(part, root, references))
        || target.is_some_and(|target| {
            target.is_none_or(|target| references == 0 || declares_properties(target, root, references - 1))
        })
}

fn close(schema: &mut Value, place: Place, author: Author<'_>) {
    let is_free = place == Place::Member
        && matches!(author, Author::Server(root) if !declares_properties(schema, root, 2));
    if *schema == Value::Bool(true) && place != Place::Part {
        *schema = json!({});
    }
    let Some(schema) = schema.as_object_mut() else { return };
    let declared: Vec<_> = schema
        .get("properties")
        .and_then(Value::as_object)
        .into_iter()
        .flat_map(Map::keys)
        .cloned()
        .collect();
    for (keyword, value) in schema.iter_mut() {
        let keyword = keyword.as_str();
        let allows_anything = keyword.ends_with("Properties") && *value == Value::Bool(true);
        if MEMBERS.contains(&keyword) && !allows_anything {
            subschemas(keyword, value).into_iter().for_each(|member| close(member, Place::Member, author));
        } else if IN_PLACE.contains(&keyword) || DEFINITIONS.contains(&keyword) {
            let refined = if IN_PLACE.contains(&keyword) { declared.as_slice() } else { &[] };
            subschemas(keyword, value).into_iter().for_each(|part| close_part(part, refined, author));
        }
    }
    if place == Place::Part || is_free {
        return;
    }
    if author != Author::Owner {
        // A property that is required is thereby declared.
        let required = schema.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
        if let Some(properties) = schema.entry("properties").or_insert_with(|| json!({})).as_object_mut() {
            for name in required.iter().filter_map(Value::as_str) {
                properties.entry(name).or_insert(true.into());
            }
        }
    }
    let has = |schema: &Map<String, Value>, keys: &[&str]| keys.iter().any(|key| schema.contains_key(*key));
    let has_parts = has(schema, &IN_PLACE) || has(schema, &["$ref"]);
    if may_be(schema, "object") && !has(schema, &["additionalProperties", "unevaluatedProperties"]) {
        schema.insert(
            if has_parts { "unevaluatedProperties" } else { "additionalProperties" }.into(),
            false.into(),
        );
    }
    if author == Author::Owner && may_be(schema, "array") && !has(schema, &["items", "unevaluatedItems"]) {
        schema.insert(if has_parts { "unevaluatedItems" } else { "items" }.into(), bare_reference());
    }
}

/// A part may add a condition on a property that the whole already declares and closes. That one stays as written.
fn close_part(part: &mut Value, refined: &[String], author: Author<'_>) {
    let properties = part.get_mut("properties").and_then(Value::as_object_mut);
    let kept: Vec<_> = properties
        .map(|all| refined.iter().filter_map(|name| all.remove_entry(name)).collect())
        .unwrap_or_default();
    close(part, Place::Part, author);
    if let Some(properties) = part.get_mut("properties").and_then(Value::as_object_mut) {
        properties.extend(kept);
    }
}

/// Tells the model where undeclared properties are refused, in the one keyword that every provider accepts.
fn show_closed(shown: &mut Value, enforced: &Value) {
    match (shown, enforced) {
        (Value::Object(shown), Value::Object(enforced)) => {
            if shown.get("type").is_some_and(|kind| kind == "object")
                && let Some(closed) = enforced.get("additionalProperties")
            {
                shown.entry("additionalProperties").or_insert_with(|| closed.clone());
            }
            shown
                .iter_mut()
                .filter_map(|(key, inner)| Some((inner, enforced.get(key)?)))
                .for_each(|(a, b)| show_closed(a, b));
        }
        (Value::Array(shown), Value::Array(enforced)) => {
            shown.iter_mut().zip(enforced).for_each(|(a, b)| show_closed(a, b))
        }
        _ => {}
    }
}
