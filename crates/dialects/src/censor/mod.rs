//! Putting every text of a reply that is meant for the customer through a guard.

mod chat;
mod messages;
mod responses;

use serde_json::Value;

use crate::{Dialect, sse};

/// Each method returns what may go out.
pub trait Censor {
    /// One text that comes in pieces.
    type Flow: Default;

    /// What the gateway has added to the system prompt.
    fn briefing(&self) -> Option<&str>;
    fn whole(&mut self, text: &str) -> String;
    fn push(&mut self, flow: &mut Self::Flow, piece: &str) -> String;
    fn finish(&mut self, flow: Self::Flow) -> String;
}

fn items<'v>(value: &'v mut Value, key: &str) -> impl Iterator<Item = &'v mut Value> + use<'v> {
    value.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten()
}

/// Tokens with their probabilities would spell the text out again, and annotations point into it.
fn drop_traces(holder: &mut Value, keys: &[&str]) {
    for key in keys {
        match holder.get_mut(key) {
            Some(Value::Array(items)) => items.clear(),
            Some(other) => *other = Value::Null,
            None => {}
        }
    }
}

/// Replaces the text under `key`, if there is one. True if that changed it.
fn replace(holder: &mut Value, key: &str, with: impl FnOnce(&str) -> String) -> bool {
    let Some(Value::String(text)) = holder.get_mut(key) else { return false };
    let new = with(text);
    std::mem::replace(text, new) != *text
}

/// The reply with its texts replaced, or `None` if it can go out as it is.
pub fn censor_whole(
    dialect: Dialect,
    body: &[u8],
    censor: &mut impl Censor,
) -> serde_json::Result<Option<String>> {
    let mut reply: Value = serde_json::from_slice(body)?;
    let is_changed = match dialect {
        Dialect::Chat => chat::whole(&mut reply, censor),
        Dialect::Responses => {
            responses::hide_briefing(&mut reply, censor.briefing())
                | responses::whole(&mut reply, &mut |text| censor.whole(text))
        }
        Dialect::Messages => messages::whole(&mut reply, censor),
    };
    Ok(is_changed.then(|| reply.to_string()))
}

enum State<F> {
    Chat(chat::Stream<F>),
    Responses(responses::Stream<F>),
    Messages(messages::Stream<F>),
}

/// A stream under a guard. Text that is still held when the stream breaks off is never sent.
pub struct Censored<C: Censor> {
    pub censor: C,
    state: State<C::Flow>,
}

impl<C: Censor> Censored<C> {
    pub fn new(dialect: Dialect, censor: C) -> Self {
        let state = match dialect {
            Dialect::Chat => State::Chat(chat::Stream::default()),
            Dialect::Responses => State::Responses(responses::Stream::default()),
            Dialect::Messages => State::Messages(messages::Stream::default()),
        };
        Self { censor, state }
    }

    /// What goes out in the place of this event. Data that cannot be read cannot be checked, and is left out.
    pub fn event(&mut self, event: &[u8]) -> String {
        let (data, mut out) = (sse::data(event), Vec::new());
        let end = match (serde_json::from_slice::<Value>(&data), &mut self.state) {
            (Ok(data @ Value::Object(_)), state) => {
                match state {
                    State::Chat(stream) => stream.event(data, &mut self.censor, &mut out),
                    State::Responses(stream) => stream.event(data, &mut self.censor, &mut out),
                    State::Messages(stream) => stream.event(data, &mut self.censor, &mut out),
                }
                ""
            }
            (_, state) if data.trim_ascii() == b"[DONE]" => {
                if let State::Chat(stream) = state {
                    stream.end(&mut self.censor, &mut out);
                }
                "data: [DONE]\n\n"
            }
            // A comment keeps the connection alive.
            _ if event.starts_with(b":") => ":\n\n",
            _ => "",
        };
        out.iter().map(sse::event).collect::<String>() + end
    }
}
