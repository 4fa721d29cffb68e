//! The small pieces that pages share.

use std::fmt::Display;

use checkrein_core::action::{Action, Status};
use checkrein_core::audit::Kind;
use checkrein_core::{Digest, Money, Timestamp, is_hidden};
use maud::{Markup, html};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::visit::Visit;
use super::words;

/// Someone else's text. Hidden characters are shown, and its direction cannot spill into what is around it.
pub(super) fn text(text: &str) -> Markup {
    let is_marked = |letter: char| is_hidden(letter) && letter != '\n';
    html! {
        bdi {
            @for piece in text.split_inclusive(is_marked) {
                @match piece.chars().next_back().filter(|last| is_marked(*last)) {
                    Some(last) => { (piece.trim_end_matches(last)) mark { (format_args!("U+{:04X}", u32::from(last))) } }
                    None => (piece),
                }
            }
        }
    }
}

/// JSON as nested lists of names and values. Text is set apart from `null`, `true` and numbers.
pub(super) fn tree(value: &Value) -> Markup {
    html! {
        @match value {
            Value::Object(members) if !members.is_empty() => dl.tree {
                @for (name, value) in members { div.nested[is_nested(value)] { dt { (text(name)) } dd { (tree(value)) } } }
            },
            Value::Array(items) if !items.is_empty() => ol.tree { @for item in items { li { (tree(item)) } } },
            Value::String(words) if !words.trim().is_empty() => span.words { (text(words)) },
            other => code { (text(&other.to_string())) },
        }
    }
}

fn is_nested(value: &Value) -> bool {
    value.as_object().is_some_and(|members| !members.is_empty())
        || value.as_array().is_some_and(|items| items.iter().any(is_nested))
}

/// A path with those of the parameters that are not empty.
pub(super) fn address(path: &str, parameters: &[(&str, &str)]) -> String {
    let given: Vec<_> = parameters.iter().filter(|(_, value)| !value.is_empty()).collect();
    let query = serde_urlencoded::to_string(given).unwrap_or_default();
    [path, if query.is_empty() { "" } else { "?" }, &query].concat()
}

pub(super) fn empty(title: &str, advice: &str) -> Markup {
    html! { .empty { p { strong { (title) } } p.muted { (advice) } } }
}

/// The script fetches `address` again and again, and puts the new content in when its `state` differs.
pub(super) fn live(address: &str, state: &str, content: &Markup) -> Markup {
    html! { #live .stack data-live=(address) data-stamp=(Digest::of(state.as_bytes())) { (content) } }
}

pub(super) fn action_address(id: impl Display) -> String {
    format!("/console/actions/{id}")
}

pub(super) fn run_address(id: impl Display) -> String {
    format!("/console/runs/{id}")
}

fn tone(status: Status) -> &'static str {
    match status {
        Status::Pending | Status::Unknown => "warn",
        Status::Succeeded => "good",
        Status::Failed | Status::Denied | Status::Rejected => "bad",
        Status::Proposed | Status::Approved | Status::Executing => "busy",
        Status::Expired | Status::Cancelled => "plain",
    }
}

fn field<T: DeserializeOwned>(event: &Value, name: &str) -> Option<T> {
    T::deserialize(event.get(name)?).ok()
}

impl Visit {
    pub fn time(&self, time: Timestamp) -> Markup {
        let format = format!("{} %H:%M:%S", self.language().date_format);
        html! { time datetime=(time) title=(time.in_zone(self.zone(), "%Q, %:z")) { (time.in_zone(self.zone(), &format)) } }
    }

    /// The script counts on from the time that is left, so the device's own clock does not matter.
    pub fn countdown(&self, until: Timestamp) -> Markup {
        let left = until.since(self.engine.store().now());
        let (hours, minutes, seconds) =
            (left.as_secs() / 3600, left.as_secs() / 60 % 60, left.as_secs() % 60);
        html! {
            span.countdown role="timer" data-left=(left.as_millis()) {
                @if hours > 0 { (format_args!("{hours}:{minutes:02}")) } @else { (minutes) } (format_args!(":{seconds:02}"))
            }
        }
    }

    pub fn status(&self, action: &Action) -> Markup {
        let language = self.language();
        html! {
            @if action.dry_run { span.badge.plain { (language.say("Dry run")) } }
            @else { span class={ "badge " (tone(action.status)) } { (language.say(words::status(action.status))) } }
        }
    }

    pub fn mock_label(&self, is_mock: bool) -> Markup {
        html! { @if is_mock { " " span.badge.mock { (self.language().say("Mock")) } } }
    }

    pub fn customer(&self, subject: Option<&checkrein_core::Subject>) -> Markup {
        html! { @match subject { Some(subject) => (text(subject.as_str())), None => span.muted { (self.language().say("No customer")) } } }
    }

    pub fn more(&self, address: Option<String>) -> Markup {
        html! { @if let Some(address) = address { a.button.more href=(address) rel="next" { (self.language().say("Next page")) } } }
    }

    /// Events hold no text, so there is nothing in them to leave out.
    pub fn events(&self, events: &[Value]) -> Markup {
        html! { ol.rows.events { @for event in events { li { (self.event(event)) } } } }
    }

    fn event(&self, event: &Value) -> Markup {
        let (language, word) = (self.language(), |name| event[name].as_str());
        let kind = field::<Kind>(event, "type");
        let status =
            word("type").and_then(|kind| serde_json::from_value(kind.strip_prefix("action.")?.into()).ok());
        let amount = field(event, "amount_minor")
            .zip(field(event, "currency"))
            .map(|(minor, currency)| Money { minor, currency });
        let cost =
            field(event, "cost_micros").or(field(event, "reserved_micros")).or(field(event, "limit_micros"));
        let notes = [
            amount.map(|amount| language.money(amount)),
            field(event, "code").map(|code| language.say(words::code(code)).into()),
            field(event, "answer").map(|answer| language.say(words::said(answer)).into()),
            field(event, "would").map(|would| language.say(words::would(would)).into()),
            field(event, "confidence").map(|confidence| language.confidence(confidence)),
            field(event, "budget").map(|budget| language.say(words::budget(budget)).into()),
            field(event, "percent").map(|percent: u8| format!("{percent}%")),
            cost.map(|micros| language.dollars(micros)),
            field(event, "overrun").map(|_: bool| language.say("More than was reserved").into()),
            field(event, "dry_run").map(|_: bool| language.say("Dry run").into()),
            field(event, "mock").map(|_: bool| language.say("Mock").into()),
        ];
        let names = ["tool", "model", "rule", "exception", "member", "role", "channel"].map(word);
        let target = word("action").map(action_address).or(word("run").map(run_address));
        let content = html! {
            span.when { @if let Some(at) = word("at").and_then(Timestamp::parse) { (self.time(at)) } }
            span class={ "what dot " (status.map_or("plain", tone)) } title=[word("type")] {
                (kind.map_or(word("type").unwrap_or_default(), |kind| language.say(words::event(kind))))
            }
            span.about {
                @for name in names.into_iter().flatten() { code { (text(name)) } " " }
                span.muted { (notes.into_iter().flatten().collect::<Vec<_>>().join(" · ")) }
            }
            span.by { @if let Some(actor) = word("actor") { (text(actor)) } }
            span.seq.muted { "#" (event["seq"]) }
        };
        html! { @match target { Some(target) => a.row href=(target) id={ "event-" (event["seq"]) } { (content) }, None => .row { (content) } } }
    }
}
