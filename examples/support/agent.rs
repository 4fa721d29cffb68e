//! The reference agent: a tool-calling loop that holds nothing but a run token.
//!
//! Its tools come from the gateway, its model is called through the gateway, and it has no rule of its own. It stops
//! when an action waits for a person, and goes on when it is resumed. `checkrein demo` is built with this file.

use serde_json::{Value, json};

use crate::client::{Client, Refused};

const INSTRUCTIONS: &str = "You serve a shop's customers. Use the tools to look into the customer's request and to \
                            settle it. Say that something is done only when a tool has said so.";
/// In these an action's outcome is still to come.
const UNFINISHED: [&str; 5] = ["proposed", "pending", "approved", "executing", "unknown"];

/// Why the loop has stopped.
pub enum Stop {
    /// The model has answered the customer.
    Answered(String),
    /// These actions have no outcome yet. Call [`Agent::work`] again once they may have one.
    Waiting(Vec<Value>),
    /// The gateway refused a model call, for one because a budget is spent.
    Refused(Refused),
}

/// What the loop has just done, for whoever watches it.
pub enum Step<'a> {
    /// The model said this while it called tools.
    Thought(&'a str),
    /// The gateway decided a call.
    Called(&'a Value),
}

pub struct Agent {
    gateway: Client,
    model: String,
    tools: Value,
    messages: Vec<Value>,
    /// Each of the model's calls that has no result yet, with its action.
    open: Vec<(Value, Value)>,
}

impl Agent {
    /// `gateway` holds the run token.
    pub async fn new(gateway: Client, model: &str, request: &str) -> anyhow::Result<Self> {
        let tools = gateway.get("/v1/tools?format=openai").await?["items"].take();
        let messages = vec![
            json!({ "role": "system", "content": INSTRUCTIONS }),
            json!({ "role": "user", "content": request }),
        ];
        Ok(Self { gateway, model: model.into(), tools, messages, open: Vec::new() })
    }

    /// Starts or resumes the loop. It has no bound of its own: the run's limits end it.
    pub async fn work(&mut self, watch: &mut impl FnMut(Step<'_>)) -> anyhow::Result<Stop> {
        for (_, action) in &mut self.open {
            *action = self.gateway.get(&format!("/v1/actions/{}", text(&action["id"]))).await?;
        }
        loop {
            if let waiting @ [_, ..] = &self.report_outcomes()[..] {
                return Ok(Stop::Waiting(waiting.to_vec()));
            }
            let request = json!({ "model": self.model, "messages": self.messages, "tools": self.tools });
            let message = match self.gateway.post("/v1/chat/completions", &request).await {
                Ok(completion) => completion["choices"][0]["message"].clone(),
                Err(error) => return error.downcast().map(Stop::Refused),
            };
            let (words, calls) = (text(&message["content"]), message["tool_calls"].as_array());
            self.messages.push(message.clone());
            let Some(calls @ [_, ..]) = calls.map(Vec::as_slice) else {
                return Ok(Stop::Answered(words.into()));
            };
            watch(Step::Thought(words));
            for call in calls {
                let action = self.propose(&call["function"]).await?;
                watch(Step::Called(&action));
                self.open.push((call["id"].clone(), action));
            }
        }
    }

    /// A call that is not even well formed comes back like a denied one, so that the model can correct it.
    async fn propose(&self, function: &Value) -> anyhow::Result<Value> {
        let denied = |why: String| json!({ "tool": function["name"], "status": "denied", "message": why });
        // The text goes on as it is, so the gateway judges what the model wrote and not our reading of it.
        let arguments =
            Some(text(&function["arguments"])).filter(|text| !text.trim().is_empty()).unwrap_or("{}");
        if let Err(error) = serde_json::from_str::<serde::de::IgnoredAny>(arguments) {
            return Ok(denied(format!("The arguments are not valid JSON: {error}.")));
        }
        let call = format!(r#"{{"tool":{},"arguments":{arguments}}}"#, function["name"]);
        match self.gateway.post("/v1/actions", &call).await.map_err(anyhow::Error::downcast::<Refused>) {
            Ok(action) => Ok(action),
            Err(Ok(refused)) if matches!(refused.status.as_u16(), 400 | 413) => Ok(denied(refused.message)),
            Err(error) => Err(error.map_or_else(|error| error, anyhow::Error::from)),
        }
    }

    /// Tells the model the result of each call that has one, and returns the actions of the rest.
    fn report_outcomes(&mut self) -> Vec<Value> {
        let has_ended = |(_, action): &mut (Value, Value)| !UNFINISHED.contains(&text(&action["status"]));
        for (call, action) in self.open.extract_if(.., has_ended) {
            let told =
                ["status", "message", "result", "note"].into_iter().filter(|key| !action[key].is_null());
            let content: Value = told.map(|key| (key, action[key].clone())).collect();
            self.messages
                .push(json!({ "role": "tool", "tool_call_id": call, "content": content.to_string() }));
        }
        self.open.iter().map(|(_, action)| action.clone()).collect()
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
