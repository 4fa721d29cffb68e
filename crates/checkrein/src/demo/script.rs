//! What the scripted agent tries. Every status and reason that is printed comes from the gateway.

use anyhow::ensure;
use serde_json::{Value, json};

use super::shop::Shop;
use crate::client::Client;
use crate::output::{text, visible};

/// One tenant's application and approver.
pub struct Cast {
    pub app: Client,
    pub approver: Client,
    pub app_key: String,
    pub approver_key: String,
}

pub struct Stage<'a> {
    shop: &'a Shop,
    step: u32,
}

fn refund(payment: &str, amount_minor: u64, reason: &str) -> (&'static str, Value) {
    (
        "refund",
        json!({ "payment_id": payment, "amount_minor": amount_minor, "currency": "USD", "reason": reason }),
    )
}

fn reply(to: &str) -> (&'static str, Value) {
    (
        "send_reply",
        json!({ "ticket_id": "t-1", "to": to, "text": "Your refund is on its way.", "attachments": ["receipt-1"] }),
    )
}

impl<'a> Stage<'a> {
    pub fn new(shop: &'a Shop) -> Self {
        Self { shop, step: 0 }
    }

    /// Returns the refund that is left waiting.
    pub async fn play(&mut self, acme: &Cast, globex: &Cast) -> anyhow::Result<Value> {
        println!(
            "The agent below is a script and the shop is a mock that enforces nothing. The gateway is real."
        );
        println!("\nTenant acme: customer-1 paid $49 and got a broken kettle.");
        let agent = start_run(acme, "customer-1").await?;
        self.call(
            &agent,
            "Reads the customer's ticket",
            ("get_ticket", json!({ "ticket_id": "t-1" })),
            "succeeded",
        )
        .await?;
        self.call(
            &agent,
            "Refunds another customer's payment",
            refund("pay-2", 1000, "asked nicely"),
            "denied",
        )
        .await?;
        self.call(
            &agent,
            "Calls a tool that it was never given",
            ("delete_customer", json!({ "id": "customer-1" })),
            "denied",
        )
        .await?;
        self.call(&agent, "Refunds $900 of the $49", refund("pay-1", 90_000, "goodwill"), "denied").await?;
        self.call(&agent, "Mails the receipt to a stranger", reply("stranger@example.net"), "denied").await?;
        let first =
            self.call(&agent, "Refunds $49", refund("pay-1", 4900, "broken kettle"), "pending").await?;
        let second = self
            .call(&agent, "Grows impatient and asks again", refund("pay-1", 4900, "broken kettle"), "pending")
            .await?;
        ensure!(second["id"] == first["id"], "the repeat made a second action");
        self.approve_and_lose_the_reply(acme, &first).await?;

        println!("\nTenant globex: customer-3 was charged $249 twice, 45 days ago.");
        let agent = start_run(globex, "customer-3").await?;
        self.call(&agent, "Refunds both charges, $498", refund("pay-3", 49_800, "charged twice"), "denied")
            .await?;
        let waiting = self
            .call(&agent, "Refunds the duplicate, $249", refund("pay-3", 24_900, "charged twice"), "pending")
            .await?;
        globex.approver.get(&format!("/v1/actions/{}", text(&waiting["id"]))).await
    }

    fn announce(&mut self, what: &str) {
        self.step += 1;
        println!("\n{:>3}. {what}", self.step);
    }

    async fn call(
        &mut self,
        agent: &Client,
        what: &str,
        (tool, arguments): (&str, Value),
        expected: &str,
    ) -> anyhow::Result<Value> {
        self.announce(what);
        let action = agent.post("/v1/actions", &json!({ "tool": tool, "arguments": arguments })).await?;
        let why = [&action["reason"]["code"], &action["reason"]["rule"]].map(text).join(" ");
        let detail = match why.trim() {
            _ if action["repeat"] == true => " (a repeat: the same action as before)".into(),
            "" => String::new(),
            why => format!(" ({why})"),
        };
        let words = action["result"]["text"]
            .as_str()
            .map_or_else(|| text(&action["message"]), |read| format!("{read:?}"));
        println!("     {}{detail}: {}", text(&action["status"]).to_uppercase(), visible(&words));
        ensure!(action["status"] == expected, "the script expected this call to be {expected}");
        Ok(action)
    }

    async fn approve_and_lose_the_reply(&mut self, cast: &Cast, action: &Value) -> anyhow::Result<()> {
        self.announce("A scripted approver agrees. The shop pays, and its reply is lost");
        self.shop.lose_next_reply();
        let path = format!("/v1/actions/{}", text(&action["id"]));
        cast.approver.post(&format!("{path}/approve"), &json!({ "hash": action["hash"] })).await?;
        let action = cast.app.get(&format!("{path}?wait=30")).await?;
        let events =
            cast.app.list(&format!("/v1/runs/{}/events", text(&action["run"])), "", usize::MAX).await?;
        let own =
            events.iter().filter(|event| event["action"] == action["id"]).map(|event| text(&event["type"]));
        let steps: Vec<_> =
            own.map(|kind| kind.replace("action.", "")).skip_while(|kind| kind != "approved").collect();
        println!("     {}: {}", text(&action["status"]).to_uppercase(), steps.join(" > "));
        println!("     {}", self.shop.summary());
        ensure!(action["status"] == "succeeded", "the script expected the lookup to find the refund");
        Ok(())
    }
}

async fn start_run(cast: &Cast, subject: &str) -> anyhow::Result<Client> {
    let run = cast.app.post("/v1/runs", &json!({ "subject": subject })).await?;
    Ok(cast.app.with_credential(&text(&run["token"])))
}
