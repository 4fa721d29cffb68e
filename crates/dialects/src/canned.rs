//! An answer of the gateway's own, in the place of a model's.

use serde_json::{Value, json};

use crate::{Dialect, sse};

fn with(mut object: Value, more: Value) -> Value {
    more.as_object().into_iter().flatten().for_each(|(key, value)| object[key] = value.clone());
    object
}

/// The whole answer, and the events that make it up.
fn chat(head: Value, text: &str, seconds: i64) -> (Value, Vec<Value>) {
    let message = json!({ "role": "assistant", "content": text });
    let answer = |object, choice| {
        let choices = [with(json!({ "index": 0, "finish_reason": "stop" }), choice)];
        let usage = json!({ "prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0 });
        with(
            head.clone(),
            json!({ "object": object, "created": seconds, "choices": choices, "usage": usage }),
        )
    };
    (
        answer("chat.completion", json!({ "message": message })),
        vec![answer("chat.completion.chunk", json!({ "delta": message }))],
    )
}

fn responses(head: Value, text: &str, seconds: i64) -> (Value, Vec<Value>) {
    let id = format!("msg_{}", head["id"].as_str().unwrap_or_default());
    let part = |text| json!({ "type": "output_text", "text": text, "annotations": [] });
    let item = |status, content| json!({ "id": id, "type": "message", "role": "assistant", "status": status, "content": content });
    let usage = json!({
        "input_tokens": 0, "output_tokens": 0, "total_tokens": 0,
        "input_tokens_details": { "cached_tokens": 0, "cache_write_tokens": 0 }, "output_tokens_details": { "reasoning_tokens": 0 },
    });
    let response = |status, output| {
        with(
            head.clone(),
            json!({
                "object": "response", "created_at": seconds, "status": status, "output": output, "usage": usage,
                "tools": [], "tool_choice": "auto", "parallel_tool_calls": true,
            }),
        )
    };
    let place = json!({ "item_id": id, "output_index": 0, "content_index": 0 });
    let done = item("completed", json!([part(text)]));
    let whole = response("completed", json!([done]));
    let events = [
        json!({ "type": "response.created", "response": response("in_progress", json!([])) }),
        json!({ "type": "response.output_item.added", "output_index": 0, "item": item("in_progress", json!([])) }),
        with(json!({ "type": "response.content_part.added", "part": part("") }), place.clone()),
        with(json!({ "type": "response.output_text.delta", "delta": text, "logprobs": [] }), place.clone()),
        with(json!({ "type": "response.output_text.done", "text": text, "logprobs": [] }), place.clone()),
        with(json!({ "type": "response.content_part.done", "part": part(text) }), place),
        json!({ "type": "response.output_item.done", "output_index": 0, "item": done }),
        json!({ "type": "response.completed", "response": whole }),
    ];
    (
        whole,
        (0..).zip(events).map(|(number, event)| with(event, json!({ "sequence_number": number }))).collect(),
    )
}

fn messages(head: Value, text: &str) -> (Value, Vec<Value>) {
    let usage = json!({ "input_tokens": 0, "output_tokens": 0 });
    let (block, end) = (
        |text| json!({ "type": "text", "text": text }),
        json!({ "stop_reason": "end_turn", "stop_sequence": null }),
    );
    let empty = with(
        head,
        json!({ "type": "message", "role": "assistant", "content": [], "stop_reason": null, "usage": usage }),
    );
    let events = vec![
        json!({ "type": "message_start", "message": empty }),
        json!({ "type": "content_block_start", "index": 0, "content_block": block("") }),
        json!({ "type": "content_block_delta", "index": 0, "delta": { "type": "text_delta", "text": text } }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": end, "usage": usage }),
        json!({ "type": "message_stop" }),
    ];
    (with(with(empty, end), json!({ "content": [block(text)] })), events)
}

impl Dialect {
    /// The body of an answer that says `text` and has used no tokens.
    pub fn canned(self, [id, model, text]: [&str; 3], seconds: i64, is_stream: bool) -> String {
        let head = json!({ "id": id, "model": model });
        let (whole, events) = match self {
            Self::Chat => chat(head, text, seconds),
            Self::Responses => responses(head, text, seconds),
            Self::Messages => messages(head, text),
        };
        let end = (self == Self::Chat).then(|| "data: [DONE]\n\n".to_owned());
        if is_stream { events.iter().map(sse::event).chain(end).collect() } else { whole.to_string() }
    }
}
