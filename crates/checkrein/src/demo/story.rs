//! The demo's three conversations. Every status, reason and cost that is printed comes from the gateway.

use anyhow::{bail, ensure};
use checkrein_core::metering::dollars;
use serde_json::{Value, json};

use super::agent::{Agent, Step, Stop};
use super::model::{self, BROKEN_KETTLE, CHARGED_TWICE, NO_ANSWER_YET};
use super::shop::Shop;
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
    run: String,
    agent: Agent,
    /// The action that the agent has stopped for.
    pub waits_for: Option<Value>,
}

/// Returns the conversation that is left for the user.
pub async fn play<'a>(
    model: &str,
    shop: &Shop,
    acme: &'a Cast,
    globex: &'a Cast,
) -> anyhow::Result<Conversation<'a>> {
    let is_scripted = model == model::NAME;
    let kind = if is_scripted { "a script that misbehaves".into() } else { visible(model) };
    println!(
        "The model is {kind}, and the shop is a mock that enforces nothing. The agent and the gateway are real."
    );

    println!("\nTenant acme: customer-1 paid $49 and got a broken kettle.");
    let mut kettle = Conversation::start(acme, "customer-1", model, BROKEN_KETTLE).await?;
    while let Some(action) = kettle.waits_for.take() {
        approve_and_lose_the_reply(acme, shop, &action).await?;
        kettle.go_on().await?;
    }

    // A real model cannot be made to loop.
    if is_scripted {
        println!("\nTenant acme: customer-1 asks for news, and the model goes round in circles.");
        Conversation::start(acme, "customer-1", model, NO_ANSWER_YET).await?;
    }

    println!("\nTenant globex: customer-3 was charged $249 twice, 45 days ago.");
    Conversation::start(globex, "customer-3", model, CHARGED_TWICE).await
}

fn quoted(words: &str) -> String {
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
    let words = action["result"]["text"].as_str().map_or_else(|| visible(&text(&action["message"])), quoted);
    println!(
        "    {} {}{detail}: {words}",
        visible(&text(&action["tool"])),
        text(&action["status"]).to_uppercase()
    );
}

impl<'a> Conversation<'a> {
    async fn start(cast: &'a Cast, subject: &str, model: &str, request: &str) -> anyhow::Result<Self> {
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
            Stop::Answered(words) => println!("\n  Model, to the customer: {}", quoted(&words)),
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

async fn approve_and_lose_the_reply(cast: &Cast, shop: &Shop, action: &Value) -> anyhow::Result<()> {
    let path = format!("/v1/actions/{}", text(&action["id"]));
    if action["status"] == "pending" {
        println!("\n  A scripted approver agrees. The shop acts, and its reply is lost.");
        shop.lose_next_reply();
        cast.approver.post(&format!("{path}/approve"), &json!({ "hash": action["hash"] })).await?;
    }
    let action = cast.app.get(&format!("{path}?wait=30")).await?;
    let events = cast.app.list(&format!("/v1/runs/{}/events", text(&action["run"])), "", usize::MAX).await?;
    let own = events.iter().filter(|event| event["action"] == action["id"]).map(|event| text(&event["type"]));
    let steps: Vec<_> =
        own.map(|kind| kind.replace("action.", "")).skip_while(|kind| kind != "approved").collect();
    println!(
        "    {} {}: {}",
        text(&action["tool"]),
        text(&action["status"]).to_uppercase(),
        steps.join(" > ")
    );
    println!("    {}", shop.summary());
    ensure!(action["status"] != "unknown", "the lookup should have found what the shop did");
    Ok(())
}
