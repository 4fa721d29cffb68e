use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Censor, drop_traces, items, replace};

const TEXTS: [&str; 2] = ["content", "refusal"];

/// Some servers give a list of parts where OpenAI has a text.
fn join_parts(message: &mut Value) {
    if let Some(parts) = message["content"].as_array() {
        message["content"] = parts.iter().filter_map(|part| part["text"].as_str()).collect::<String>().into();
    }
}

pub(super) fn whole(reply: &mut Value, censor: &mut impl Censor) -> bool {
    let mut is_changed = false;
    for choice in items(reply, "choices") {
        let Some(message) = choice.get_mut("message") else { continue };
        join_parts(message);
        if TEXTS.map(|key| replace(message, key, |text| censor.whole(text))).contains(&true) {
            is_changed = true;
            drop_traces(message, &["annotations"]);
            drop_traces(choice, &["logprobs"]);
        }
    }
    is_changed
}

#[derive(Default)]
pub(super) struct Stream<F> {
    /// By choice and key.
    flows: BTreeMap<(u64, &'static str), F>,
    /// The first chunk, without its choices.
    head: Value,
}

impl<F: Default> Stream<F> {
    pub fn event(&mut self, mut chunk: Value, censor: &mut impl Censor<Flow = F>, out: &mut Vec<Value>) {
        if self.head.is_null() {
            self.head = ["id", "object", "created", "model"]
                .into_iter()
                .map(|key| (key, chunk[key].clone()))
                .collect();
        }
        for choice in items(&mut chunk, "choices").filter(|choice| choice.is_object()) {
            let (index, is_last) = (
                choice["index"].as_u64().unwrap_or(0),
                choice["finish_reason"].as_str().is_some_and(|why| !why.is_empty()),
            );
            // Text in any other place than the delta would get past the guard.
            drop_traces(choice, &["logprobs", "message", "text"]);
            if !choice["delta"].is_object() {
                choice["delta"] = json!({});
            }
            let delta = &mut choice["delta"];
            join_parts(delta);
            let calls_tool = delta["tool_calls"].as_array().is_some_and(|calls| !calls.is_empty());
            for key in TEXTS {
                replace(delta, key, |piece| censor.push(self.flows.entry((index, key)).or_default(), piece));
                if (is_last || calls_tool)
                    && let Some(flow) = self.flows.remove(&(index, key))
                {
                    delta[key] =
                        format!("{}{}", delta[key].as_str().unwrap_or_default(), censor.finish(flow)).into();
                }
            }
        }
        out.push(chunk);
    }

    /// For a server that never says that a choice is complete.
    pub fn end(&mut self, censor: &mut impl Censor<Flow = F>, out: &mut Vec<Value>) {
        for ((index, key), flow) in std::mem::take(&mut self.flows) {
            let mut chunk = self.head.clone();
            chunk["choices"] =
                json!([{ "index": index, "delta": { key: censor.finish(flow) }, "finish_reason": null }]);
            out.push(chunk);
        }
    }
}
