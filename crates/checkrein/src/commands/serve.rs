use anyhow::Context;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use super::Database;
use super::intents::ModelSource;
use crate::gateway;
use crate::policy_file::PolicyFile;
use crate::signing_key::KeySource;

/// Enough for the most connections that the server takes, each with one to a backend.
const OPEN_FILES: u64 = 65_536;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyFile,
    #[command(flatten)]
    database: Database,
    /// The address to listen on; port 0 takes a free one
    #[arg(long, value_name = "ADDR", env = "CHECKREIN_LISTEN", default_value = "127.0.0.1:8700")]
    listen: String,
    #[command(flatten)]
    key: KeySource,
    #[command(flatten)]
    model: ModelSource,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    // Its own complaint about a log on a full disk would panic, on whichever thread was logging.
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .finish()
        // It logs what clients send.
        .with(Targets::new().with_default(LevelFilter::INFO).with_target("rmcp", LevelFilter::OFF))
        .init();
    rlimit::increase_nofile_limit(OPEN_FILES)?;
    let (termination, hangups) = (gateway::termination()?, signal(SignalKind::hangup())?);
    let (policy, stamps) = args.policy.load()?;
    // Before the policy is put in force, so that a gateway which cannot listen disturbs no other.
    let listener =
        TcpListener::bind(&args.listen).await.with_context(|| format!("cannot listen on {}", args.listen))?;
    let engine = gateway::start(&args.database.location, policy, &args.key, &args.model).await?;
    tracing::info!(policy = %engine.policy().version, "listening on http://{}", listener.local_addr()?);
    tracing::info!("the console is at /console; `checkrein login --user NAME` prints a link to it");
    tokio::spawn(args.policy.watch(stamps, hangups, engine.clone()));
    gateway::serve(engine, listener, termination).await
}
