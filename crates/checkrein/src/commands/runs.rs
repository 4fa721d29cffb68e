use checkrein_core::RunId;
use checkrein_core::metering::dollars;
use serde_json::{Value, json};

use crate::client::Connection;
use crate::output::{Output, card, table, text};

const LISTED_BY_DEFAULT: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the newest runs (the default)
    List {
        /// How many
        #[arg(long, default_value_t = LISTED_BY_DEFAULT)]
        limit: usize,
    },
    /// Show a run with its audit events
    Show { id: RunId },
    /// Start a run and print its token
    Start {
        /// The customer whom it serves
        #[arg(long)]
        subject: Option<String>,
        /// The conversation that it belongs to
        #[arg(long)]
        thread: Option<String>,
    },
    /// Close a run to new calls, leaving its pending actions alive
    Finish { id: RunId },
    /// Close a run and end every action of it that has not been sent
    Cancel { id: RunId },
    /// List the threads that are with a person
    Handoffs,
    /// Give a run's thread to a person, which mutes its agent
    HandOff { id: RunId },
    /// Give a run's thread back to its agent
    HandBack { id: RunId },
}

pub async fn run(args: Args, output: Output) -> anyhow::Result<()> {
    let client = args.connection.open()?;
    let run = match args.command.unwrap_or(Command::List { limit: LISTED_BY_DEFAULT }) {
        Command::List { limit } => {
            let runs = client.list("/v1/runs", "", limit).await?;
            let row = |run: &Value| {
                ["id", "status", "subject", "tool_calls", "created_at"].map(|key| text(&run[key]))
            };
            return output.print(&runs, || {
                table(["Id", "Status", "Customer", "Calls", "Started"], runs.iter().map(row))
            });
        }
        Command::Handoffs => {
            let all = client.list("/v1/handoffs", "", usize::MAX).await?;
            let row = |handoff: &Value| {
                ["run", "subject", "reason", "since", "message"].map(|key| text(&handoff[key]))
            };
            return output
                .print(&all, || table(["Run", "Customer", "Why", "Since", "Message"], all.iter().map(row)));
        }
        Command::HandOff { id } => client.post(&format!("/v1/runs/{id}/hand-off"), &json!({})).await?,
        Command::HandBack { id } => client.post(&format!("/v1/runs/{id}/hand-back"), &json!({})).await?,
        Command::Show { id } => {
            let run = client.get(&format!("/v1/runs/{id}")).await?;
            let events = client.list(&format!("/v1/runs/{id}/events"), "", usize::MAX).await?;
            let row = |event: &Value| {
                ["at", "type", "tool", "code", "rule", "actor", "action"].map(|key| text(&event[key]))
            };
            let timeline =
                table(["Time", "Event", "Tool", "Code", "Rule", "Actor", "Action"], events.iter().map(row));
            return output.print(&json!({ "run": run, "events": events }), || {
                format!("{}\n\n{timeline}", run_card(&run))
            });
        }
        Command::Start { subject, thread } => {
            let run = client.post("/v1/runs", &json!({ "subject": subject, "thread": thread })).await?;
            return output.print(&run, || text(&run["token"]));
        }
        Command::Finish { id } => client.post(&format!("/v1/runs/{id}/finish"), &json!({})).await?,
        Command::Cancel { id } => client.post(&format!("/v1/runs/{id}/cancel"), &json!({})).await?,
    };
    output.print(&run, || run_card(&run))
}

fn run_card(run: &Value) -> String {
    let fields = [
        ("Run", "id"),
        ("Status", "status"),
        ("Customer", "subject"),
        ("Thread", "thread"),
        ("Request", "request"),
        ("Started by", "started_by"),
        ("Started", "created_at"),
        ("Tool calls", "tool_calls"),
        ("Model calls", "model_calls"),
    ];
    let money = [("Spent", "spent_micros"), ("Reserved", "reserved_micros")]
        .map(|(label, key)| (label, dollars(run[key].as_u64().unwrap_or(0))));
    card(fields.map(|(label, key)| (label, text(&run[key]))).into_iter().chain(money))
}
