//! The headers in which Streamable HTTP repeats parts of a message.

use data_encoding::BASE64;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

/// The first revision without a handshake. Revisions are dates, so later ones compare as greater.
pub const STATELESS: &str = "2026-07-28";
/// Where in `params._meta` a stateless request names its revision.
pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";

fn insert(headers: &mut HeaderMap, name: &str, text: &str) {
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim() == text
        && !text.starts_with("=?base64?");
    let text = if is_plain { text.into() } else { format!("=?base64?{}?=", BASE64.encode(text.as_bytes())) };
    if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(text)) {
        headers.insert(name, value);
    }
}

/// `version` is `None` until a handshake has settled it.
pub fn routing_headers(version: Option<&str>, method: &str, tool: Option<&str>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    insert(&mut headers, "accept", "application/json, text/event-stream");
    let is_stateless = version.is_some_and(|version| version >= STATELESS);
    let routing = [("mcp-method", Some(method)), ("mcp-name", tool)].into_iter().filter(|_| is_stateless);
    for (name, text) in routing.chain([("mcp-protocol-version", version)]) {
        text.into_iter().for_each(|text| insert(&mut headers, name, text));
    }
    headers
}

/// Copies the arguments that the schema marks with `x-mcp-header`.
pub(super) fn add_parameters(headers: &mut HeaderMap, schema: &Value, arguments: &Value) {
    for (property, schema) in schema["properties"].as_object().into_iter().flatten() {
        match (schema["x-mcp-header"].as_str().map(|name| format!("mcp-param-{name}")), &arguments[property])
        {
            (_, nested @ Value::Object(_)) => add_parameters(headers, schema, nested),
            (Some(name), Value::String(text)) => insert(headers, &name, text),
            (Some(name), plain @ (Value::Number(_) | Value::Bool(_))) => {
                insert(headers, &name, &plain.to_string())
            }
            _ => {}
        }
    }
}
