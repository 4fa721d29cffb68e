use std::collections::BTreeMap;

use anyhow::Context;
use checkrein_store::{Grant, Purpose, Store};
use serde_json::json;

use super::Database;
use super::audit::count_intact;
use crate::output::{Output, table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Copy a SQLite database into an empty PostgreSQL one and verify the copy; stop the server first
    Move {
        #[command(flatten)]
        database: Database,
        /// The postgres:// URL
        #[arg(long, value_name = "URL")]
        to: String,
    },
    /// Let a PostgreSQL role run gateways without owning the tables; run it as their owner
    GrantGateway(Grantee),
    /// Let a PostgreSQL role read the runs, actions, approvals and events of the tenant in its JWT
    GrantReader {
        #[command(flatten)]
        grantee: Grantee,
        /// The claim that names the tenant; dots lead into nested objects
        #[arg(long, default_value = "tenant_id")]
        claim: String,
    },
}

#[derive(clap::Args)]
pub struct Grantee {
    #[command(flatten)]
    database: Database,
    /// The role, which is created without a login if it is missing
    #[arg(long)]
    role: String,
}

pub async fn run(command: Command, output: Output) -> anyhow::Result<()> {
    let (Grantee { database, role }, grant, what) = match command {
        Command::Move { database, to } => return move_to_postgres(&database, &to, output).await,
        Command::GrantGateway(grantee) => (grantee, Grant::Gateway, "run gateways".into()),
        Command::GrantReader { grantee, claim } => (
            grantee,
            Grant::Reader { claim: claim.clone() },
            format!("read the tenant that its claim `{claim}` names"),
        ),
    };
    checkrein_store::grant(&database.location, &role, &grant).await?;
    output.print(&json!({ "role": role }), || format!("The role `{role}` can {what}."))
}

async fn move_to_postgres(from: &Database, to: &str, output: Output) -> anyhow::Result<()> {
    count_intact(&from.open(Purpose::Inspect).await?).await.context("nothing was moved")?;
    let counts = checkrein_store::move_to_postgres(&from.location, to).await?;
    let events = count_intact(&Store::open(to, Purpose::Inspect).await?).await?;
    output.print(&json!({ "rows": counts.iter().copied().collect::<BTreeMap<_, _>>(), "events": events }), || {
        let rows = table(["Table", "Rows"], counts.iter().map(|(name, count)| [name.to_string(), count.to_string()]));
        format!("{rows}\n\nEvery row read back the same, and the {events} audit events verify. Take the signing key along.")
    })
}
