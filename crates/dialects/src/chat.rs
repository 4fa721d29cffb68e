//! OpenAI's Chat Completions, and the many servers that imitate it.

use serde_json::Value;

use crate::Feature::{Audio, ExtraWork, Fallbacks, HostedTools, WebSearch};
use crate::json::{Json, Lenient};
use crate::measure::Measure;
use crate::meter::Report;
use crate::request::Demand;
use crate::request::Part::{self, Content, Setting, Tools, Unbounded};
use crate::{ImageRule, LimitField, Rejection, Request, openai};

const MOST_CHOICES: u64 = 128;
const USAGE: [&str; 3] = ["prompt_tokens", "prompt_tokens_details", "completion_tokens"];
const PARTS: &[(&str, Part)] = &[
    ("messages", Content),
    ("tools", Tools),
    ("functions", Tools),
    ("model", Setting),
    ("stream", Setting),
    ("stream_options", Setting),
    ("max_completion_tokens", Setting),
    ("max_tokens", Setting),
    ("n", Setting),
    ("service_tier", Setting),
    ("prediction", Setting),
    ("modalities", Setting),
    ("audio", Unbounded(Audio)),
    ("web_search_options", Unbounded(WebSearch)),
    // These belong to other servers.
    ("search_parameters", Unbounded(WebSearch)),
    ("plugins", Unbounded(HostedTools)),
    ("models", Unbounded(Fallbacks)),
    ("fallbacks", Unbounded(Fallbacks)),
    ("best_of", Unbounded(ExtraWork)),
    ("n_predict", Unbounded(ExtraWork)),
    ("n_cmpl", Unbounded(ExtraWork)),
    ("max_new_tokens", Unbounded(ExtraWork)),
];

pub(crate) fn demand(
    request: &Request<'_>,
    mut measure: Measure,
    obeyed: LimitField,
) -> Result<Demand, Rejection> {
    request.check_messages()?;
    request.measure(PARTS, &mut measure)?;
    measure.schema(request.object("response_format")?);
    if request.at("modalities").items().iter().any(|modality| modality.as_str() != Some("text")) {
        measure.note(Audio, "modalities");
    }

    let [new, old] = ["max_completion_tokens", "max_tokens"];
    let (new_limit, old_limit) = (request.positive(new)?, request.positive(old)?);
    // Every server knows the old field, if only to refuse it, so a client that uses it alone is left to.
    let uses_old = obeyed == LimitField::MaxTokens || old_limit.is_some() && new_limit.is_none();
    let mut demand = Demand {
        limit_fields: if uses_old { vec![old, new] } else { vec![new, old] },
        is_limit_misplaced: uses_old && old_limit.is_none(),
        choices: request.positive("n")?.unwrap_or(1),
        stream_options: options_for_usage(request)?,
        ..Demand::new(measure, new, new_limit.max(old_limit))
    };
    if demand.choices > MOST_CHOICES {
        return Err(Rejection::invalid("n", "at most 128"));
    }
    if request.object("prediction")?.is_set() {
        // What the model rejects of it is billed as output.
        let mut prediction = Measure::new(ImageRule::AtMost(0));
        prediction.content(request.at("prediction"));
        demand.extra_output = prediction.own_tokens();
    }
    openai::read_settings(request, &mut demand)?;
    Ok(demand)
}

fn options_for_usage(request: &Request<'_>) -> Result<Option<Value>, Rejection> {
    let options = request.object("stream_options")?;
    if !request.flag("stream")? || options.at("include_usage").as_bool() == Some(true) {
        return Ok(None);
    }
    let mut options = Value::from(options);
    options["include_usage"] = true.into();
    Ok(Some(options))
}

pub(crate) fn read_reply(reply: &Json<'_>, report: &mut Report) {
    report.is_final = openai::read_usage(reply, USAGE, report).is_some();
}

/// True for a chunk that carries usage and nothing else.
pub(crate) fn read_chunk(chunk: &Json<'_>, choices_asked: u64, report: &mut Report) -> bool {
    let choices = chunk.at("choices").items();
    report.finished += choices.iter().filter(|choice| choice.at("finish_reason").is_set()).count() as u64;
    if openai::read_usage(chunk, USAGE, report).is_some() {
        report.is_final = choices.is_empty() || report.finished >= choices_asked;
        return choices.is_empty();
    }
    let says_more = |choice: &Json<'_>| {
        choice
            .at("delta")
            .iter_object()
            .into_iter()
            .flatten()
            .any(|(_, part)| part.is_set() && part.as_str() != Some(""))
    };
    if choices.iter().any(says_more) {
        (report.tokens, report.is_final) = (None, false);
    }
    false
}
