//! What a policy says about an MCP server, and the tool definitions that it has pinned.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use checkrein_core::{Digest, Name};
use regex::RegexSet;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::backend::Address;
use crate::schema::Schema;

/// The gateway's own tool on its MCP door.
pub const STATUS_TOOL: &str = "checkrein_status";
const LONGEST_NAME: usize = 128;

pub struct McpServer {
    pub backend: Name,
    /// Endpoints with one key share a process or a session.
    pub key: Digest,
    /// A policy without this among its [`recipes`](crate::Policy::recipes) has no more use for the server.
    pub recipe: Digest,
    pub link: McpLink,
    pub settings: Arc<McpSettings>,
}

#[derive(Clone)]
pub enum McpLink {
    Http(Address),
    Process { command: Vec<String>, env: Vec<(String, String)>, folder: PathBuf },
}

#[derive(Default)]
pub struct McpSettings {
    /// Empty for a server that is reached over HTTP.
    pub(crate) command: Vec<String>,
    pub(crate) folder: PathBuf,
    pub pins: Option<Pins>,
    /// An error whose text matches proves that nothing was done.
    pub failed: RegexSet,
    /// An error whose text matches says that there is no such record.
    pub missing: RegexSet,
}

/// Tool definitions by the server's names for them.
pub type Definitions = BTreeMap<String, Value>;

pub struct Pins {
    pub file: PathBuf,
    pub definitions: Definitions,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct PinFile<T> {
    tools: Vec<T>,
}

/// Of two definitions with one name nobody can tell which a call would reach, so that name gets `null`.
pub fn by_name(tools: impl IntoIterator<Item = Value>) -> Definitions {
    let mut definitions = Definitions::new();
    for tool in tools {
        let name = tool["name"].as_str().unwrap_or_default().to_owned();
        let is_ambiguous = definitions.get(&name).is_some_and(|other| *other != tool);
        definitions.insert(name, if is_ambiguous { Value::Null } else { tool });
    }
    definitions
}

impl Pins {
    pub(crate) fn read(file: PathBuf, text: &str) -> serde_json::Result<Self> {
        let PinFile { tools } = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
        let definitions = by_name(tools);
        if definitions.contains_key("") {
            return Err(serde::de::Error::custom("a tool has no `name`"));
        }
        Ok(Self { file, definitions })
    }

    /// The contents of the file.
    pub fn text(&self) -> serde_json::Result<String> {
        Ok(serde_json::to_string_pretty(&PinFile { tools: self.definitions.values().collect() })? + "\n")
    }

    /// Whether the server still defines the tool exactly as it was accepted.
    pub fn holds(&self, name: &str, live: &Definitions) -> bool {
        self.definitions.get(name).is_some_and(|pinned| live.get(name) == Some(pinned))
    }
}

/// Says why a tool cannot be offered with this definition.
pub fn check_definition(definition: &Value) -> Result<(), String> {
    schema_of(definition).map(drop)
}

pub(crate) fn schema_of(definition: &Value) -> Result<Schema, String> {
    let is_name = |name: &str| (1..=LONGEST_NAME).contains(&name.len()) && !name.contains(char::is_control);
    let definition = &without_nulls(definition);
    match definition {
        Value::Null => Err("the server has two different tools of this name".into()),
        _ if !definition["name"].as_str().is_some_and(is_name) => {
            Err(format!("its name is not 1 to {LONGEST_NAME} printable characters"))
        }
        _ if definition["inputSchema"]["type"] != "object" => {
            Err("its `inputSchema` is not a schema of `type: object`, which MCP requires".into())
        }
        _ => {
            check_form(definition)?;
            Schema::imported(&definition["inputSchema"])
                .map_err(|why| format!("its `inputSchema` is not valid: {why}"))
        }
    }
}

/// One definition that a client cannot parse would cost it the whole list.
pub(crate) fn check_form(definition: &Value) -> Result<(), String> {
    static FORM: LazyLock<Result<Schema, String>> = LazyLock::new(|| {
        let (text, flag, object) =
            (json!({ "type": "string" }), json!({ "type": "boolean" }), json!({ "type": "object" }));
        let schema =
            json!({ "type": "object", "properties": { "properties": { "additionalProperties": object } } });
        let hints = json!({ "title": text, "readOnlyHint": flag, "destructiveHint": flag, "idempotentHint": flag, "openWorldHint": flag });
        let icon = json!({ "src": text, "mimeType": text, "sizes": { "type": "array", "items": text }, "theme": { "enum": ["light", "dark"] } });
        Schema::plain(&json!({ "properties": {
            "title": text,
            "description": text,
            "inputSchema": { "properties": schema["properties"] },
            "outputSchema": schema,
            "annotations": { "type": "object", "properties": hints },
            "icons": { "type": "array", "items": { "type": "object", "required": ["src"], "properties": icon } },
            "execution": { "type": "object", "properties": { "taskSupport": { "enum": ["forbidden", "optional", "required"] } } },
            "_meta": object,
        } }))
    });
    if let Some(fault) = FORM.as_ref()?.fault(definition) {
        return Err(format!("clients could not read it: {fault}"));
    }
    let output = definition.get("outputSchema").map(Schema::imported).transpose();
    output.map(drop).map_err(|why| format!("its `outputSchema` is not valid: {why}"))
}

/// Servers write `null` for what they leave out, and some clients refuse that.
pub(crate) fn without_nulls(definition: &Value) -> Value {
    const OPTIONAL: [&str; 7] =
        ["title", "description", "outputSchema", "annotations", "icons", "execution", "_meta"];
    let mut definition = definition.clone();
    if let Some(fields) = definition.as_object_mut() {
        fields.retain(|key, value| !(value.is_null() && OPTIONAL.contains(&key.as_str())));
        if let Some(Value::Object(hints)) = fields.get_mut("annotations") {
            hints.retain(|_, value| !value.is_null());
        }
    }
    definition
}
