//! A stream says each text five times: in pieces, and whole at the end of the text, the part, the item and the response.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};

use super::{Censor, drop_traces, items, replace};

type Check<'c> = dyn FnMut(&str) -> String + 'c;

fn part(part: &mut Value, check: &mut Check<'_>) -> bool {
    let is_changed = part["type"] != "reasoning_text"
        && ["text", "refusal"].map(|key| replace(part, key, &mut *check)).contains(&true);
    if is_changed {
        drop_traces(part, &["logprobs", "annotations"]);
    }
    is_changed
}

fn item(item: &mut Value, check: &mut Check<'_>) -> bool {
    items(item, "content").map(|own| part(own, check)).fold(false, std::ops::BitOr::bitor)
}

pub(super) fn whole(response: &mut Value, check: &mut Check<'_>) -> bool {
    let is_changed =
        items(response, "output").map(|own| item(own, check)).fold(false, std::ops::BitOr::bitor);
    if is_changed && let Some(members) = response.as_object_mut() {
        members.remove("output_text");
    }
    is_changed
}

/// A response repeats its instructions, and the client is to get back only its own.
pub(super) fn hide_briefing(response: &mut Value, briefing: Option<&str>) -> bool {
    let Some(own) =
        briefing.zip(response["instructions"].as_str()).and_then(|(ours, all)| all.strip_suffix(ours))
    else {
        return false;
    };
    response["instructions"] = own.strip_suffix("\n\n").into();
    true
}

/// Even those of a good text name other tokens, which nobody has checked.
fn drop_logprobs(value: &mut Value) {
    drop_traces(value, &["logprobs"]);
    for key in ["part", "item", "response"] {
        value.get_mut(key).map(drop_logprobs);
    }
    ["content", "output"].into_iter().for_each(|key| items(value, key).for_each(drop_logprobs));
}

#[derive(Default)]
struct Lane<F> {
    flow: F,
    said: String,
    released: String,
    /// Its latest event, as a pattern for one more.
    latest: Value,
}

#[derive(Default)]
pub(super) struct Stream<F> {
    /// By item and part.
    lanes: BTreeMap<[Option<u64>; 2], Lane<F>>,
    /// What has gone out for each text that has ended.
    ended: HashMap<String, String>,
    sent: u64,
}

impl<F: Default> Stream<F> {
    pub fn event(&mut self, mut event: Value, censor: &mut impl Censor<Flow = F>, out: &mut Vec<Value>) {
        let (kind, place) = (
            event["type"].as_str().unwrap_or_default().to_owned(),
            ["output_index", "content_index"].map(|key| event[key].as_u64()),
        );
        let of_text = kind.strip_prefix("response.output_text.").or(kind.strip_prefix("response.refusal."));
        drop_logprobs(&mut event);
        event.get_mut("response").map(|own| hide_briefing(own, censor.briefing()));
        if of_text == Some("delta") {
            let lane = self.lanes.entry(place).or_default();
            replace(&mut event, "delta", |piece| {
                let released = censor.push(&mut lane.flow, piece);
                lane.said.push_str(piece);
                lane.released.push_str(&released);
                released
            });
            lane.latest = event.clone();
        } else {
            let ends_all =
                matches!(kind.as_str(), "response.completed" | "response.incomplete" | "response.failed");
            let has_ended = |own: &[Option<u64>; 2], _: &mut Lane<F>| {
                ends_all || kind.ends_with(".done") && own[0] == place[0]
            };
            for (_, Lane { flow, said, released, mut latest }) in self.lanes.extract_if(.., has_ended) {
                let rest = censor.finish(flow);
                self.ended.insert(said, released + &rest);
                latest["delta"] = json!(rest);
                out.extend((!rest.is_empty()).then_some(latest));
            }
            let check =
                &mut |text: &str| self.ended.entry(text.into()).or_insert_with(|| censor.whole(text)).clone();
            if of_text.is_some() {
                part(&mut event, check);
            }
            // The summary of a model's reasoning comes in parts too.
            event.get_mut("part").filter(|own| own["type"] != "summary_text").map(|own| part(own, check));
            event.get_mut("item").map(|own| item(own, check));
            event.get_mut("response").map(|own| whole(own, check));
        }
        out.push(event);
        for number in out.iter_mut().filter_map(|event| event.get_mut("sequence_number")) {
            *number = self.sent.into();
            self.sent += 1;
        }
    }
}
