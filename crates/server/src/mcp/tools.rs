//! Actions as the results of MCP tools.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use checkrein_core::action::{Effect, Status};
use checkrein_core::json::parse_strict;
use checkrein_core::{ActionId, Refusal};
use checkrein_engine::views::ActionView;
use checkrein_engine::{Caller, Engine, Error, ToolCall};
use checkrein_policy::{Format, STATUS_TOOL};
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

/// Some clients give a call only 5 s.
const ANSWER_WITHIN: Duration = Duration::from_millis(2500);
/// Most give it 60 s.
const LONGEST_WAIT_SECONDS: f64 = 50.0;

/// A result's fields, each as it came.
type Fields = BTreeMap<String, Box<RawValue>>;

pub(super) struct Visit<'a> {
    pub engine: &'a Arc<Engine>,
    pub caller: Caller,
    pub run: Option<&'a str>,
    pub is_stateless: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StatusQuery {
    action_id: String,
    wait_seconds: Option<f64>,
}

fn status_tool() -> Value {
    let wait = "How long to wait for it to end. By default, not at all.";
    json!({
        "name": STATUS_TOOL,
        "description": "Tells how an earlier call that was pending or under way stands now, and gives its result once it is done.",
        "inputSchema": {
            "type": "object",
            "required": ["action_id"],
            "properties": {
                "action_id": { "type": "string", "description": "The id that the call answered with." },
                "wait_seconds": { "type": "number", "minimum": 0, "maximum": LONGEST_WAIT_SECONDS, "description": wait },
            },
            "additionalProperties": false,
        },
        "annotations": { "readOnlyHint": true, "openWorldHint": false },
    })
}

fn fields<const N: usize>(entries: [(&str, Value); N]) -> Result<Fields, Error> {
    entries.into_iter().map(|(key, value)| Ok((key.into(), to_raw_value(&value)?))).collect()
}

fn text(words: &str) -> Value {
    json!({ "type": "text", "text": words })
}

fn refusal(words: &str) -> Result<Fields, Error> {
    fields([("content", json!([text(words)])), ("isError", true.into())])
}

impl Visit<'_> {
    pub async fn list(&self) -> Result<Box<RawValue>, Error> {
        let mut tools = self.engine.tools(&self.caller, Format::Mcp).await?.items;
        if !self.is_stateless {
            // The older revisions know only objects as output, and their clients refuse a list with anything else.
            let unfit = tools.iter_mut().filter(|tool| tool["outputSchema"]["type"] != "object");
            unfit.filter_map(Value::as_object_mut).for_each(|tool| drop(tool.remove("outputSchema")));
        }
        tools.push(status_tool());
        let mut result = fields([("tools", tools.into())])?;
        if self.is_stateless {
            result.extend(fields([("ttlMs", 0.into()), ("cacheScope", "private".into())])?);
        }
        finish(result, self.is_stateless)
    }

    pub async fn call(self, tool: String, arguments: Option<&RawValue>) -> Result<Box<RawValue>, Error> {
        let Self { engine, caller, run, is_stateless } = self;
        let result = match parse_strict(arguments.map_or("{}", RawValue::get).as_bytes()) {
            Err(error) => refusal(&format!("The arguments are not valid: {error}.")),
            Ok(arguments) if tool == STATUS_TOOL => status(engine, &caller, arguments).await,
            Ok(arguments) => {
                let policy = engine.policy();
                let offer = policy
                    .offer(caller.tenant(), &tool)
                    .map(|offer| (offer.is_mcp(), offer.tool.has_output_schema()));
                let (is_mcp, has_output_schema) = offer.unwrap_or_default();
                let call =
                    ToolCall { tool, arguments, answer_within: Some(ANSWER_WITHIN), ..ToolCall::default() };
                result_of(&engine.dispatch(caller, run, call).await?, is_mcp, has_output_schema)
            }
        };
        finish(result?, is_stateless)
    }
}

fn finish(mut result: Fields, is_stateless: bool) -> Result<Box<RawValue>, Error> {
    if !result.contains_key("tools") && !result.contains_key("content") {
        result.extend(fields([("content", json!([]))])?);
    }
    if is_stateless {
        result.extend(fields([("resultType", "complete".into())])?);
    } else {
        result.retain(|key, value| {
            key != "resultType" && (key != "structuredContent" || value.get().starts_with('{'))
        });
    }
    Ok(to_raw_value(&result)?)
}

async fn status(engine: &Engine, caller: &Caller, arguments: Value) -> Result<Fields, Error> {
    const UNKNOWN: &str = "There is no such action in this conversation.";
    let StatusQuery { action_id, wait_seconds } = match serde_json::from_value(arguments) {
        Ok(query) => query,
        Err(error) => return refusal(&format!("The arguments are not valid: {error}.")),
    };
    let Ok(id) = action_id.parse::<ActionId>() else { return refusal(UNKNOWN) };
    let wait = Duration::from_secs_f64(wait_seconds.unwrap_or(0.0).clamp(0.0, LONGEST_WAIT_SECONDS));
    match engine.action(caller, id, wait).await {
        Err(Error::Refused(Refusal::NotFound(_))) => refusal(UNKNOWN),
        Err(error) => Err(error),
        Ok(action) => {
            let is_mcp =
                engine.policy().offer(caller.tenant(), &action.tool).is_ok_and(|offer| offer.is_mcp());
            result_of(&action, is_mcp, false)
        }
    }
}

fn result_of(action: &ActionView, is_mcp: bool, has_output_schema: bool) -> Result<Fields, Error> {
    let result = action.result.as_deref();
    let own = result.filter(|_| is_mcp).and_then(|result| serde_json::from_str::<Fields>(result.get()).ok());
    match (action.status, own, result) {
        (Status::Succeeded, Some(own), _) if action.repeat => in_words(action, own, None, false),
        (Status::Succeeded, Some(own), _) => Ok(own),
        (Status::Failed, Some(own), _) if action.effect == Effect::Read => Ok(own),
        (Status::Succeeded, None, Some(result)) => {
            let label = action.mock.then(|| text(&action.message));
            let mut all = fields([("content", [text(result.get())].into_iter().chain(label).collect())])?;
            all.extend(
                result.get().starts_with('{').then(|| ("structuredContent".into(), result.to_owned())),
            );
            if action.repeat { in_words(action, all, None, false) } else { Ok(all) }
        }
        (_, Some(own), _) => in_words(action, own, None, true),
        (status, None, result) => {
            // A client would reject a result without the structured content that the tool promises, unless it is an error.
            let is_error = has_output_schema
                || status == Status::Unknown
                || status.is_final() && status != Status::Succeeded;
            in_words(action, Fields::new(), result, is_error)
        }
    }
}

/// The gateway's account of the action, after whatever the tool said itself.
fn in_words(
    action: &ActionView,
    mut own: Fields,
    answer: Option<&RawValue>,
    is_error: bool,
) -> Result<Fields, Error> {
    let (id, status) = (action.id, action.status);
    let mut words = format!("{} Action {id}: {status}.", action.message);
    if action.repeat {
        words += " This call was made before, and has not been run again.";
    }
    if !status.is_final() {
        words += &format!(" To learn the outcome, call `{STATUS_TOOL}` with this id.");
    }
    words.extend(action.note.as_ref().map(|note| format!("\nThe person's note: {note}")));
    words.extend(answer.map(|answer| format!("\nThe backend's answer: {answer}")));
    let part = |key: &str| own.get(key).map_or("null", |value| value.get());
    let mut content: Vec<Box<RawValue>> = serde_json::from_str(part("content")).unwrap_or_default();
    content.push(to_raw_value(&text(&words))?);
    let mut about = json!({ "id": id, "status": status });
    if let Some(reason) = &action.reason {
        about["code"] = json!(reason.code);
    }
    let mut meta: Fields = serde_json::from_str(part("_meta")).unwrap_or_default();
    meta.extend(fields([("checkrein/action", about)])?);
    own.extend([("content".into(), to_raw_value(&content)?), ("_meta".into(), to_raw_value(&meta)?)]);
    own.extend(fields([("isError", is_error.into())])?);
    Ok(own)
}
