use std::path::PathBuf;

use anyhow::Context;
use checkrein_store::{Purpose, Store};
use serde_json::json;

use super::Database;
use super::audit::count_intact;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: Database,
    /// The file to write, which must not exist
    #[arg(long, value_name = "FILE")]
    to: PathBuf,
}

pub async fn run(Args { database, to }: Args, output: Output) -> anyhow::Result<()> {
    checkrein_store::backup(&database.location, &to)?;
    let copy = Store::open(&to.to_string_lossy(), Purpose::Inspect).await?;
    let events = count_intact(&copy)
        .await
        .with_context(|| format!("{} was written, but does not verify", to.display()))?;
    output.print(&json!({ "file": to, "events": events }), || {
        format!("Wrote {}. Its {events} audit events verify.", to.display())
    })
}
