//! What a tool's result proves, and the record in it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use bytes::Bytes;
use checkrein_policy::McpSettings;
use regex::{Captures, Regex};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::message::Answer;
use crate::backends::{Response, Sense, without_secrets};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ToolResult<'a> {
    content: Option<Vec<Block>>,
    #[serde(borrow)]
    structured_content: Option<&'a RawValue>,
    is_error: Option<bool>,
    result_type: Option<String>,
}

#[derive(Deserialize)]
struct Block {
    #[serde(default)]
    text: Value,
    #[serde(default)]
    resource: Value,
}

fn error_result(text: &str) -> Bytes {
    json!({ "content": [{ "type": "text", "text": text }], "isError": true }).to_string().into()
}

/// The codes with which a request is turned away before a tool runs. "Invalid params" is not among them: SDKs also give
/// it to a validation error that escapes the tool, after its effect.
const UNRUN: [i64; 6] = [-32700, -32600, -32601, -32020, -32021, -32022];
const NOT_JSON: Bytes = Bytes::from_static(b"?");
const INVALID_PARAMS: i64 = -32602;

/// A JavaScript server that cuts a text short can cut an emoji in two, which no strict parser reads.
fn without_half_characters(json: &str) -> String {
    #[expect(clippy::unwrap_used, reason = "a constant pattern")]
    static ESCAPE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?i)(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..").unwrap());
    ESCAPE
        .replace_all(json, |found: &Captures<'_>| {
            found.get(1).map_or("\u{fffd}", |whole| whole.as_str()).to_owned()
        })
        .into()
}

/// A result whose record is an empty list, without whatever else it says. No owner has been checked for that.
pub(crate) fn only_the_empty_list(result: &[u8]) -> Bytes {
    let mut bare = json!({ "content": [{ "type": "text", "text": "[]" }] });
    let whole: Value = serde_json::from_slice(result).unwrap_or_default();
    if let Some(structured) = whole.get("structuredContent") {
        bare["structuredContent"] = structured.clone();
    }
    bare.to_string().into()
}

pub(super) fn read(answer: Answer, settings: &McpSettings, secrets: &[String]) -> Response {
    let (body, code) = match answer {
        Ok(result) => (without_half_characters(result.get()).into(), 0),
        Err(error) => (error_result(&error.message), error.code),
    };
    let body = without_secrets(body, secrets);
    let result = serde_json::from_slice::<ToolResult<'_>>(&body).ok().filter(|_| body.starts_with(b"{"));
    let Some(result) = result else {
        return Response {
            body: Err("the answer is not a tool's result"),
            ..Response::meaning(Sense::Doubtful, "")
        };
    };
    if result.result_type.as_deref().is_some_and(|kind| kind != "complete") {
        return Response::meaning(
            Sense::Erred,
            error_result("The tool asked for input or for more time, which the gateway does not relay."),
        );
    }
    let texts: Vec<_> = result
        .content
        .iter()
        .flatten()
        .filter_map(|block| block.text.as_str().or(block.resource["text"].as_str()))
        .collect();
    if result.is_error != Some(true) {
        // An image is no record, but nor does it say that there is none.
        let is_opaque = texts.is_empty()
            && result.structured_content.is_none()
            && result.content.as_ref().is_some_and(|blocks| !blocks.is_empty());
        let record = Some(if is_opaque { NOT_JSON } else { record(result.structured_content, &texts) });
        return Response { record, ..Response::meaning(Sense::Done, body) };
    }
    let sense = match texts.join("\n") {
        _ if UNRUN.contains(&code) => Sense::Refused,
        // A tool that is not found says nothing about a record. Some SDKs tell that in a result.
        text if code != INVALID_PARAMS && !is_about_the_tool(&text) && settings.missing.is_match(&text) => {
            Sense::Missing
        }
        text if settings.failed.is_match(&text) => Sense::Refused,
        _ => Sense::Erred,
    };
    Response::meaning(sense, body)
}

fn is_about_the_tool(text: &str) -> bool {
    ["MCP error -32601", "MCP error -32602", "Unknown tool"].iter().any(|start| text.starts_with(start))
}

fn of_text(text: &str) -> String {
    serde_json::from_str::<&RawValue>(text)
        .map_or_else(|_| Value::from(text).to_string(), |json| json.get().into())
}

/// Some SDKs write a list as a block for each item. Prose beside JSON is only a remark on it.
fn of_blocks(texts: &[&str]) -> String {
    let mut items: Vec<_> = texts.iter().map(|text| of_text(text)).collect();
    if items.iter().any(|item| item.starts_with(['{', '['])) {
        items.retain(|item| item.starts_with(['{', '[']));
    }
    if items.len() > 1 {
        format!("[{}]", items.join(","))
    } else {
        items.pop().unwrap_or_else(|| "null".into())
    }
}

fn record(structured: Option<&RawValue>, texts: &[&str]) -> Bytes {
    let Some(structured) = structured else { return of_blocks(texts).into() };
    // Python servers wrap whatever is not an object.
    let fields = serde_json::from_str::<BTreeMap<String, &RawValue>>(structured.get()).unwrap_or_default();
    match fields.get("result").filter(|_| fields.len() == 1) {
        Some(inner) => serde_json::from_str::<String>(inner.get())
            .map_or_else(|_| inner.get().into(), |text| of_text(&text)),
        None => structured.get().into(),
    }
    .into()
}
