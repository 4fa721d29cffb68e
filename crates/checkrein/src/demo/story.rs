//! An agent at work, told step by step. Every status, reason and cost that is printed comes from the gateway.

use anyhow::bail;
use checkrein_core::metering::dollars;
use serde_json::{Value, json};

use super::agent::{Agent, Step, Stop};
use super::model;
use crate::client::Client;
use crate::output::{text, visible};

const LONGEST_QUOTE: usize = 300;

/// One tenant's application and approver.
pub struct Cast {
    pub app: Client,
    pub approver: Client,
    pub app_key: String,
    pub approver_key: String,
}

/// An agent in its run, as the application sees it.
pub struct Conversation<'a> {
    cast: &'a Cast,
    pub run: String,
    agent: Agent,
    /// The action that the agent has stopped for.
    pub waits_for: Option<Value>,
}

pub fn introduce(model: &str) {
    let kind = if model == model::NAME { "a script that misbehaves".into() } else { visible(model) };
    println!(
        "The model is {kind}, and the shop is a mock that enforces nothing. The agent and the gateway are real."
    );
}

pub fn quoted(words: &str) -> String {
    let shown = &words[..words.floor_char_boundary(LONGEST_QUOTE)];
    format!("\"{}{}\"", visible(shown.trim()), if shown.len() < words.len() { "…" } else { "" })
}

fn show(step: Step<'_>) {
    let action = match step {
        Step::Thought("") => return,
        Step::Thought(words) => return println!("\n  Model: {}", quoted(words)),
        Step::Called(action) => action,
    };
    let why = [&action["reason"]["code"], &action["reason"]["rule"]].map(text).join(" ");
    let detail = match why.trim() {
        _ if action["repeat"] == true => " (a repeat: the same action as before)".into(),
        "" => String::new(),
        why => format!(" ({why})"),
    };
    let words = match (action["result"]["text"].as_str(), &action["result"]) {
        (Some(words), _) => quoted(words),
        (_, quote) if quote["token"].is_string() => {
            format!("{} {}, signed.", text(&quote["price"]), text(&quote["currency"]))
        }
        _ => visible(&text(&action["message"])),
    };
    println!(
        "    {} {}{detail}: {words}",
        visible(&text(&action["tool"])),
        text(&action["status"]).to_uppercase()
    );
}

impl<'a> Conversation<'a> {
    pub async fn start(cast: &'a Cast, subject: &str, model: &str, request: &str) -> anyhow::Result<Self> {
        let run = cast.app.post("/v1/runs", &json!({ "subject": subject, "request": request, "attributes": { "ticket": subject.replace("customer", "t") } })).await?;
        let agent = Agent::new(cast.app.with_credential(&text(&run["token"])), model, request).await?;
        let mut conversation = Self { cast, run: text(&run["id"]), agent, waits_for: None };
        conversation.go_on().await?;
        Ok(conversation)
    }

    /// Lets the agent work until it stops.
    pub async fn go_on(&mut self) -> anyhow::Result<()> {
        self.waits_for = None;
        match self.agent.work(&mut show).await? {
            Stop::Answered(words) => println!("\n  To the customer: {}", quoted(&words)),
            Stop::Refused(refused) if refused.status == 402 => {
                println!("\n  STOPPED ({}): {}", refused.code, refused.message)
            }
            Stop::Refused(refused) => bail!("the model call failed: {refused}"),
            Stop::Waiting(actions) => {
                println!("\n  The agent stops until there is an outcome.");
                self.waits_for = actions.into_iter().next();
                return Ok(());
            }
        }
        let run = self.cast.app.get(&format!("/v1/runs/{}", self.run)).await?;
        let spent = dollars(run["spent_micros"].as_u64().unwrap_or(0));
        println!("  Model calls: {}. Tool calls: {}. Spent: {spent}.", run["model_calls"], run["tool_calls"]);
        Ok(())
    }
}
