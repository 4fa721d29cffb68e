//! OpenAI's Responses.

use crate::Feature::{Compaction, ExtraWork, StoredHistory};
use crate::json::{Json, Lenient};
use crate::measure::Measure;
use crate::meter::Report;
use crate::request::Demand;
use crate::request::Part::{self, Content, Setting, Tools, Unbounded};
use crate::{Rejection, Request, openai};

const LIMIT: &str = "max_output_tokens";
const USAGE: [&str; 3] = ["input_tokens", "input_tokens_details", "output_tokens"];
const PARTS: &[(&str, Part)] = &[
    ("input", Content),
    ("instructions", Content),
    ("tools", Tools),
    ("model", Setting),
    ("stream", Setting),
    (LIMIT, Setting),
    ("service_tier", Setting),
    ("reasoning", Setting),
    ("background", Setting),
    ("previous_response_id", Unbounded(StoredHistory)),
    ("conversation", Unbounded(StoredHistory)),
    ("prompt", Unbounded(StoredHistory)),
    ("context_management", Unbounded(Compaction)),
    ("multi_agent", Unbounded(ExtraWork)),
    ("n_predict", Unbounded(ExtraWork)),
    ("n_cmpl", Unbounded(ExtraWork)),
];

pub(crate) fn demand(request: &Request<'_>, mut measure: Measure) -> Result<Demand, Rejection> {
    if request.flag("background")? {
        let message =
            "`background` is refused, because its cost is unbounded in time: no usage comes back.".into();
        return Err(Rejection { code: "unbounded", message, param: Some("background") });
    }
    request.measure(PARTS, &mut measure)?;
    let has_input = request.at("input").is_string() || request.objects("input").is_ok_and(Json::is_set);
    let has_history = measure.features.iter().any(|(feature, _)| *feature == StoredHistory);
    if !has_input && (request.at("input").is_set() || !has_history) {
        return Err(Rejection::invalid("input", "text, or a list of one or more objects"));
    }
    measure.schema(request.object("text")?.at("format"));
    let reasoning = request.object("reasoning")?;
    if reasoning.word("mode").is_some_and(|mode| mode != "standard") {
        measure.note(ExtraWork, "reasoning.mode");
    }
    if reasoning.at("experimental").at("persistent").is_set() {
        measure.note(ExtraWork, "reasoning.experimental.persistent");
    }
    let mut demand = Demand::new(measure, LIMIT, request.positive(LIMIT)?);
    openai::read_settings(request, &mut demand)?;
    Ok(demand)
}

/// It goes into a URL and into the ledger.
fn is_id(id: &&str) -> bool {
    (1..=128).contains(&id.len())
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

pub(crate) fn read_reply(reply: &Json<'_>, report: &mut Report) {
    report.reply_id = reply.word("id").filter(is_id).map(Into::into).or(report.reply_id.take());
    let is_over = !matches!(reply.word("status"), Some("queued" | "in_progress"));
    report.is_final = openai::read_usage(reply, USAGE, report).is_some() && is_over;
    let calls = |kind| {
        reply.at("output").items().iter().filter(|item| item.word("type") == Some(kind)).count() as u64
    };
    (report.web_searches, report.file_searches) =
        (Some(calls("web_search_call")), Some(calls("file_search_call")));
}

pub(crate) fn read_event(event: &Json<'_>, report: &mut Report) {
    if event.at("response").is_object() {
        read_reply(event.at("response"), report);
        report.has_ended = matches!(
            event.word("type"),
            Some("response.completed" | "response.incomplete" | "response.failed")
        );
        report.is_final &= report.has_ended;
    }
}
