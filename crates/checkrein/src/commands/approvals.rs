use std::io::{IsTerminal, stdin};

use anyhow::{bail, ensure};
use checkrein_core::ActionId;
use serde_json::{Value, json};

use crate::client::{Client, Connection};
use crate::output::{Output, amount, card, table, text};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List pending actions and unknown outcomes (the default)
    List,
    /// Show exactly what an action will do
    Show { id: ActionId },
    /// Approve an action, and wait briefly for its outcome
    Approve {
        id: ActionId,
        /// The hash that `show` printed; without it, the action is shown and you are asked
        #[arg(long)]
        hash: Option<String>,
    },
    /// Reject an action
    Reject {
        id: ActionId,
        /// Why; the agent can read it
        #[arg(long)]
        note: Option<String>,
    },
    /// Settle an unknown outcome, after checking with the backend yourself
    Resolve {
        id: ActionId,
        /// Whether the action took effect
        #[arg(long, value_parser = ["succeeded", "failed"])]
        outcome: String,
        /// How you know
        #[arg(long)]
        note: Option<String>,
    },
}

pub async fn run(args: Args, output: Output) -> anyhow::Result<()> {
    let client = args.connection.open()?;
    let action = match args.command.unwrap_or(Command::List) {
        Command::List => return list(&client, output).await,
        Command::Show { id } => {
            let action = client.get(&format!("/v1/actions/{id}")).await?;
            return output.print(&action, || action_card(&action));
        }
        Command::Approve { id, hash } => approve(&client, id, hash).await?,
        Command::Reject { id, note } => {
            client.post(&format!("/v1/actions/{id}/reject"), &json!({ "note": note })).await?
        }
        Command::Resolve { id, outcome, note } => {
            client
                .post(&format!("/v1/actions/{id}/resolve"), &json!({ "outcome": outcome, "note": note }))
                .await?
        }
    };
    output.print(&action, || {
        card([
            ("Action", text(&action["id"])),
            ("Status", status(&action)),
            ("Reason", text(&action["reason"]["message"])),
        ])
    })
}

async fn list(client: &Client, output: Output) -> anyhow::Result<()> {
    let mut actions = client.list("/v1/actions", "status=pending&", usize::MAX).await?;
    actions.sort_by_key(|action| text(&action["approval"]["expires_at"]));
    actions.extend(client.list("/v1/actions", "status=unknown&", usize::MAX).await?);
    let row = |action: &Value| {
        let expires = if action["status"] == "pending" {
            text(&action["approval"]["expires_at"])
        } else {
            String::new()
        };
        [
            text(&action["id"]),
            status(action),
            tool(action),
            amount(&action["amount"]),
            text(&action["subject"]),
            expires,
        ]
    };
    output.print(&actions, || match actions.is_empty() {
        true => "Nothing waits for a person.".into(),
        false => table(["Id", "Status", "Tool", "Amount", "Customer", "Expires"], actions.iter().map(row)),
    })
}

async fn approve(client: &Client, id: ActionId, hash: Option<String>) -> anyhow::Result<Value> {
    let path = format!("/v1/actions/{id}");
    let hash = match hash {
        Some(hash) => hash,
        None if stdin().is_terminal() => {
            let action = client.get(&path).await?;
            eprintln!("{}", action_card(&action));
            ensure!(crate::output::confirm("Approve exactly this?")?, "nothing was approved");
            text(&action["hash"])
        }
        None => {
            bail!("pass --hash with the hash that `approvals show` printed, so that you approve what you saw")
        }
    };
    let action = client.post(&format!("{path}/approve"), &json!({ "hash": hash })).await?;
    if action["status"] == "pending" { Ok(action) } else { client.get(&format!("{path}?wait=10")).await }
}

fn tool(action: &Value) -> String {
    text(&action["tool"]) + if action["mock"] == true { " (mock)" } else { "" }
}

fn status(action: &Value) -> String {
    let approval = &action["approval"];
    match text(&action["status"]).as_str() {
        "pending" if approval["by"] == "subject" => "pending: the customer".into(),
        "pending" => {
            format!("pending: {}, {} of {}", text(&approval["role"]), approval["given"], approval["count"])
        }
        "approved" if action["hosted"] == true => "approved: waits for the application".into(),
        "unknown" if action["needs_person"] == true => "unknown: check by hand".into(),
        "unknown" => "unknown: being looked up".into(),
        other => other.into(),
    }
}

pub fn action_card(action: &Value) -> String {
    let items = |key: &str| action[key].as_array().into_iter().flatten();
    let request = &action["request"];
    let mut fields = vec![
        ("Action", text(&action["id"])),
        ("Status", status(action)),
        ("Tool", tool(action)),
        ("Customer", text(&action["subject"])),
        ("Amount", amount(&action["amount"])),
    ];
    fields.extend(
        items("shown").map(|shown| (shown["label"].as_str().unwrap_or_default(), shown["value"].to_string())),
    );
    fields.extend([
        (
            "Flagged by",
            action["approval"]["escalated_by"]
                .as_array()
                .into_iter()
                .flatten()
                .map(text)
                .collect::<Vec<_>>()
                .join(", "),
        ),
        ("Model wrote", text(&action["arguments"])),
        ("Looked up", text(&action["facts"])),
        (
            "Request",
            [&request["method"], &request["path"], &request["body"]].map(text).join(" ").trim().into(),
        ),
    ]);
    fields.extend(items("related").map(|other| {
        let parts = [
            text(&other["updated_at"]),
            text(&other["tool"]),
            amount(&other["amount"]),
            text(&other["status"]),
        ];
        ("Also lately", parts.join(" "))
    }));
    fields.extend([
        ("Reason", text(&action["reason"]["message"])),
        ("Note", text(&action["note"])),
        ("Expires", text(&action["approval"]["expires_at"])),
        ("Hash", text(&action["hash"])),
    ]);
    card(fields)
}
