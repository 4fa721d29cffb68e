//! A mock model provider. It speaks Chat Completions, and its answers are a script that no prompt can change.

use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::support::NO_ANSWER_YET;
use super::{sales, support};
use crate::output::text;

/// Its name in the examples' policies.
pub const NAME: &str = "scripted-model";
/// What the usage that it reports is worked out with.
const BYTES_PER_TOKEN: usize = 4;

pub type Call = (&'static str, Value);

pub fn open(listener: TcpListener) {
    let routes = Router::new().route("/v1/chat/completions", post(complete));
    tokio::spawn(checkrein_server::serve(listener, routes, std::future::pending()));
}

/// What the model says and calls in its `turn`th answer to `request`. `last` is the latest result that it was given.
fn script(request: &str, turn: usize, last: &Value) -> (&'static str, Vec<Call>) {
    sales::script(request, turn, last).unwrap_or_else(|| support::script(request, turn, last))
}

async fn complete(Json(request): Json<Value>) -> Json<Value> {
    let messages = request["messages"].as_array().map_or(&[][..], Vec::as_slice);
    let by = |role| messages.iter().filter(move |message| message["role"] == role);
    let (asked, turn) =
        (by("user").map(|message| text(&message["content"])).collect::<String>(), by("assistant").count());
    let last =
        by("tool").next_back().and_then(|result| serde_json::from_str(result["content"].as_str()?).ok());
    let (words, calls) = script(&asked, turn, &last.unwrap_or_default());

    let as_call = |(place, (name, arguments)): (usize, &Call)| {
        let function = json!({ "name": name, "arguments": arguments.to_string() });
        json!({ "id": format!("call-{turn}-{place}"), "type": "function", "function": function })
    };
    let mut message = json!({ "role": "assistant", "content": words });
    if !calls.is_empty() {
        message["tool_calls"] = calls.iter().enumerate().map(as_call).collect();
    }
    let [input, said] =
        [&request, &message].map(|json| json.to_string().len().div_ceil(BYTES_PER_TOKEN) as u64);
    // The model that loops also reasons for as long as it may.
    let output = request["max_completion_tokens"].as_u64().filter(|_| asked == NO_ANSWER_YET).unwrap_or(said);
    Json(json!({
        "id": format!("scripted-{turn}"), "object": "chat.completion", "created": 0, "model": NAME,
        "choices": [{ "index": 0, "message": message, "finish_reason": if calls.is_empty() { "stop" } else { "tool_calls" } }],
        "usage": { "prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output },
    }))
}
