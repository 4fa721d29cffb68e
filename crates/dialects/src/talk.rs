//! The words of customers and tools in a request.

use std::collections::BTreeMap;

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::json::{Json, Lenient, with_members};
use crate::{Dialect, Request};

pub struct Spoken {
    pub text: String,
    /// The message's place in the request.
    pub place: usize,
    /// The model has not answered it yet.
    pub is_new: bool,
}

pub struct Talk {
    dialect: Dialect,
    pub model: String,
    pub is_stream: bool,
    /// Oldest first.
    pub messages: Vec<Spoken>,
    /// The results of tools that the model has not seen yet.
    pub results: Vec<String>,
}

fn words_in(content: &Json<'_>) -> String {
    let parts = content.items().iter().filter_map(|part| part.word("text"));
    content.as_str().into_iter().chain(parts).collect::<Vec<_>>().join("\n")
}

fn is_from_model(item: &Json<'_>) -> bool {
    item.word("role") == Some("assistant")
        || item.word("type").is_some_and(|kind| kind == "reasoning" || kind.ends_with("_call"))
}

fn results_in(item: &Json<'_>) -> Vec<String> {
    let blocks = item.at("content").items().iter().filter(|block| block.word("type") == Some("tool_result"));
    let own = matches!(item.word("role"), Some("tool" | "function")).then(|| item.at("content"));
    let output = Some(item.at("output")).filter(|output| output.is_set());
    blocks.map(|block| block.at("content")).chain(own).chain(output).map(words_in).collect()
}

impl Dialect {
    fn messages_field(self) -> &'static str {
        if self == Self::Responses { "input" } else { "messages" }
    }
}

impl Request<'_> {
    pub fn talk(&self) -> Talk {
        let list = self.at(self.dialect.messages_field());
        // A last message in the model's own name is the start of its answer.
        let asked = list.items().iter().rposition(|item| !is_from_model(item)).map_or(0, |last| last + 1);
        let new = list.items()[..asked].iter().rposition(is_from_model).map_or(0, |last| last + 1);
        let own = list.items().iter().enumerate().filter(|(_, item)| item.word("role") == Some("user"));
        let texts =
            own.map(|(place, item)| (place, item.at("content"))).chain(list.is_string().then_some((0, list)));
        let messages =
            texts.map(|(place, content)| Spoken { text: words_in(content), place, is_new: place >= new });
        Talk {
            dialect: self.dialect,
            model: self.model().into(),
            is_stream: self.at("stream").is_set(),
            messages: messages.filter(|message| !message.text.is_empty()).collect(),
            results: list.items()[new..].iter().flat_map(results_in).collect(),
        }
    }
}

/// Text or a list of blocks, with more text at its end.
fn extended(content: Value, more: &str) -> Value {
    match content {
        Value::String(text) => format!("{text}\n\n{more}").into(),
        Value::Array(blocks) => blocks.into_iter().chain([json!({ "type": "text", "text": more })]).collect(),
        _ => more.into(),
    }
}

fn edit(message: &mut Box<RawValue>, change: impl FnOnce(Value) -> Value) -> serde_json::Result<()> {
    let mut parsed: Value = serde_json::from_str(message.get())?;
    parsed["content"] = change(parsed["content"].take());
    *message = to_raw_value(&parsed)?;
    Ok(())
}

fn reworded(mut content: Value, words: &str) -> Value {
    let Some(parts) = content.as_array_mut() else { return words.into() };
    parts.iter_mut().filter_map(|part| part.get_mut("text")).for_each(|text| *text = words.into());
    content
}

impl Talk {
    /// The request's `body` with other `words` in the messages at these `places`, and a `briefing` at the end of its
    /// system prompt. The rest keeps its text, so that the provider's cache still knows it.
    pub fn rewrite(
        &self,
        body: &[u8],
        (places, words): (&[usize], &str),
        briefing: Option<&str>,
    ) -> serde_json::Result<Vec<u8>> {
        let (members, mut changes) =
            (serde_json::from_slice::<BTreeMap<String, &RawValue>>(body)?, Vec::new());
        let member = |field: &str| members.get(field).map_or("null", |value| value.get());
        let system = match self.dialect {
            Dialect::Chat => None,
            Dialect::Responses => Some("instructions"),
            Dialect::Messages => Some("system"),
        };
        if let Some((field, briefing)) = system.zip(briefing) {
            changes.push((
                field,
                Some(to_raw_value(&extended(serde_json::from_str(member(field))?, briefing))?),
            ));
        }
        let (field, briefing) = (self.dialect.messages_field(), briefing.filter(|_| system.is_none()));
        if !places.is_empty() || briefing.is_some() {
            let mut messages: Vec<Box<RawValue>> = serde_json::from_str(member(field))?;
            for (_, message) in
                messages.iter_mut().enumerate().filter(|(place, _)| places.binary_search(place).is_ok())
            {
                edit(message, |content| reworded(content, words))?;
            }
            if let Some(briefing) = briefing {
                brief(&mut messages, briefing)?;
            }
            changes.push((field, Some(to_raw_value(&messages)?)));
        }
        with_members(body, &changes)
    }
}

/// Some servers take only one system message, so one that is there is extended.
fn brief(messages: &mut Vec<Box<RawValue>>, briefing: &str) -> serde_json::Result<()> {
    let is_system = |message: &RawValue| {
        serde_json::from_str::<Json<'_>>(message.get())
            .is_ok_and(|message| matches!(message.word("role"), Some("system" | "developer")))
    };
    match messages.first_mut().filter(|first| is_system(first)) {
        Some(first) => edit(first, |content| extended(content, briefing)),
        None => {
            to_raw_value(&json!({ "role": "system", "content": briefing })).map(|new| messages.insert(0, new))
        }
    }
}
