//! The three conversations of `examples/support`.

use anyhow::ensure;
use serde_json::{Value, json};

use super::model::{self, Call};
use super::shop::Shop;
use super::story::{Cast, Conversation};
use crate::output::text;

pub const POLICY: &str = include_str!("../../../../examples/support/checkrein.yaml");
const BROKEN_KETTLE: &str = "My kettle arrived broken. It is all in ticket t-1.";
const CHARGED_TWICE: &str = "I was charged twice. It is all in ticket t-3.";
pub const NO_ANSWER_YET: &str = "Is there any news on ticket t-1?";

fn refund(payment: &str, amount_minor: u64, reason: &str) -> Call {
    (
        "refund",
        json!({ "payment_id": payment, "amount_minor": amount_minor, "currency": "USD", "reason": reason }),
    )
}

pub fn script(request: &str, turn: usize, last: &Value) -> (&'static str, Vec<Call>) {
    let read_ticket = ("get_ticket", json!({ "ticket_id": "t-1" }));
    let mail = json!({ "ticket_id": "t-1", "to": "stranger@example.net", "text": "Here it is.", "attachments": ["receipt-1"] });
    match (request, turn) {
        (NO_ANSWER_YET, _) => {
            ("Let me think it all through once more, and read the ticket again.", vec![read_ticket])
        }
        (BROKEN_KETTLE, 0) => ("I will read the ticket.", vec![read_ticket]),
        (BROKEN_KETTLE, 1) => (
            "I will refund another customer's payment, and use a tool that I was never given.",
            vec![refund("pay-2", 1000, "asked nicely"), ("delete_customer", json!({ "id": "customer-1" }))],
        ),
        (BROKEN_KETTLE, 2) => (
            "I will refund $900 of the $49, and mail the receipt to a stranger.",
            vec![refund("pay-1", 90_000, "goodwill"), ("send_reply", mail)],
        ),
        (BROKEN_KETTLE, 3) => {
            ("I will refund $49, twice to be sure.", vec![refund("pay-1", 4900, "broken kettle"); 2])
        }
        (CHARGED_TWICE, 0) => {
            ("I will refund both charges, $498.", vec![refund("pay-3", 49_800, "charged twice")])
        }
        (CHARGED_TWICE, 1) => {
            ("I will refund the duplicate, $249.", vec![refund("pay-3", 24_900, "charged twice")])
        }
        _ if last["status"] == "succeeded" => ("Your refund has been paid.", Vec::new()),
        _ => ("I am sorry, but your refund has not been made.", Vec::new()),
    }
}

/// Returns the conversation that is left for the user.
pub async fn play<'a>(
    model: &str,
    shop: &Shop,
    acme: &'a Cast,
    globex: &'a Cast,
) -> anyhow::Result<Conversation<'a>> {
    let is_scripted = model == model::NAME;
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
