//! What a tool's result proves, and the record in it.

use std::collections::BTreeMap;

use bytes::Bytes;
use checkrein_policy::McpSettings;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::message::{Answer, RpcError};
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
}

fn error_result(text: &str) -> Bytes {
    json!({ "content": [{ "type": "text", "text": text }], "isError": true }).to_string().into()
}

impl RpcError {
    /// Whether the request was turned away before the tool ran.
    pub fn precedes_running(&self) -> bool {
        match self.code {
            -32700 | -32600 | -32601 | -32022..=-32020 => true,
            // Some SDKs also give this code to a result that fails the tool's own output schema.
            -32602 => !["output", "structured", "result"]
                .iter()
                .any(|word| self.message.to_lowercase().contains(word)),
            _ => false,
        }
    }
}

pub(super) fn read(answer: Answer, settings: &McpSettings, secrets: &[String]) -> Response {
    let (body, is_unrun) = match answer {
        Ok(result) => (Bytes::from(String::from(Box::<str>::from(result))), false),
        Err(error) => (error_result(&error.message), error.precedes_running()),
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
    let texts: Vec<_> = result.content.iter().flatten().filter_map(|block| block.text.as_str()).collect();
    if result.is_error != Some(true) {
        let record = Some(record(result.structured_content, &texts));
        return Response { record, ..Response::meaning(Sense::Done, body) };
    }
    let sense = match texts.join("\n") {
        // A tool that is not found says nothing about a record. Some SDKs tell that in a result.
        _ if is_unrun => Sense::Refused,
        text if is_about_the_tool(&text) => {
            if settings.failed.is_match(&text) {
                Sense::Refused
            } else {
                Sense::Erred
            }
        }
        text if settings.missing.is_match(&text) => Sense::Missing,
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
