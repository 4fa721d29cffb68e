//! A citation cuts a sentence into several blocks, so adjacent blocks of text are read as one.

use serde_json::{Value, json};

use super::{Censor, items, replace};

fn is_text(block: &Value) -> bool {
    block["type"] == "text"
}

pub(super) fn whole(reply: &mut Value, censor: &mut impl Censor) -> bool {
    let Some(blocks) = reply.get_mut("content").and_then(Value::as_array_mut) else { return false };
    let (mut checked, mut is_changed) = (Vec::new(), false);
    for run in blocks.chunk_by(|one, next| is_text(one) && is_text(next)) {
        let text: String = run.iter().filter_map(|block| block["text"].as_str()).collect();
        match Some(&text)
            .filter(|_| is_text(&run[0]))
            .map(|text| censor.whole(text))
            .filter(|new| *new != text)
        {
            Some(new) => {
                checked.push(json!({ "type": "text", "text": new }));
                is_changed = true;
            }
            None => checked.extend_from_slice(run),
        }
    }
    *blocks = checked;
    is_changed
}

#[derive(Default)]
pub(super) struct Stream<F> {
    /// The text that is under way, with its block's index as the client knows it.
    text: Option<(u64, F)>,
    /// Its block has stopped, which the client is told once it is clear that no more text follows.
    has_stopped: bool,
    /// How many blocks have become part of the one before.
    merged: u64,
}

fn delta(index: u64, text: String) -> Option<Value> {
    let is_empty = text.is_empty();
    (!is_empty).then(|| json!({ "type": "content_block_delta", "index": index, "delta": { "type": "text_delta", "text": text } }))
}

impl<F: Default> Stream<F> {
    pub fn event(&mut self, mut event: Value, censor: &mut impl Censor<Flow = F>, out: &mut Vec<Value>) {
        let starts_text = event["type"] == "content_block_start" && is_text(&event["content_block"]);
        let goes_on = starts_text && self.text.is_some();
        let ends = self.has_stopped && event["type"] != "ping" || event["type"] == "message_delta";
        if let Some((index, flow)) = self.text.take_if(|_| ends && !goes_on) {
            out.extend(delta(index, censor.finish(flow)));
            out.push(json!({ "type": "content_block_stop", "index": index }));
        }
        self.has_stopped &= !ends;
        self.merged += u64::from(goes_on);
        let index = event["index"].as_u64().map(|index| index.saturating_sub(self.merged));
        if let Some(index) = index {
            event["index"] = index.into();
        }
        if let Some(message) = event.get_mut("message") {
            items(message, "content").for_each(|block| _ = replace(block, "text", |text| censor.whole(text)));
        }
        let mut pass = |holder: &mut Value| {
            replace(holder, "text", |piece| {
                censor.push(&mut self.text.get_or_insert_with(|| (index.unwrap_or(0), F::default())).1, piece)
            });
        };
        if starts_text {
            pass(&mut event["content_block"]);
        } else if let Some(delta) = event.get_mut("delta") {
            pass(delta);
        }
        match (&self.text, event["type"].as_str()) {
            (Some((index, _)), _) if goes_on => {
                out.extend(delta(*index, event["content_block"]["text"].as_str().unwrap_or_default().into()));
            }
            (Some((own, _)), Some("content_block_stop")) if index == Some(*own) => self.has_stopped = true,
            _ => out.push(event),
        }
    }
}
