//! The command line. Results go to standard output and diagnostics to standard error.

mod client;
mod commands;
mod demo;
mod gateway;
mod output;
mod policy_file;
mod signing_key;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::commands::{
    approvals, audit, backup, check, db, init, intents, keys, login, mcp, members, pins, rehearse, runs,
    serve, usage,
};
use crate::output::Output;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A gateway between an AI agent and everything that costs money or cannot be undone.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print results as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Watch an agent with a scripted, misbehaving model meet the gateway; needs no key, network or set-up
    Demo(demo::Args),
    /// Write a first policy: a starter, or one for an existing MCP server
    Init(init::Args),
    /// Run the gateway
    Serve(serve::Args),
    /// Find the mistakes in a policy, and print what it lets happen at worst
    Check(check::Args),
    /// Hold a policy to its cases
    Test(rehearse::test::Args),
    /// Run the launch checklist against a policy, with fakes for its backends
    Drill(rehearse::drill::Args),
    /// List the stored calls whose verdict another policy would change
    Replay(rehearse::replay::Args),
    /// Measure the judges on labelled calls, and tune their thresholds
    Eval(rehearse::eval::Args),
    /// Print people's past decisions as labelled calls for `eval`
    Labels(rehearse::labels::Args),
    /// Print the JSON Schema of the policy file, for editors
    Schema,
    /// Serve a gateway's tools to an MCP client on standard input and output
    Mcp(mcp::Args),
    /// Compare MCP servers' tools with their pins, and accept changes
    Pins(pins::Args),
    /// Download the model that `conversation.intents` needs
    #[command(subcommand)]
    Intents(intents::Command),
    /// Create, list and revoke keys
    #[command(subcommand)]
    Keys(keys::Command),
    /// List members and change their roles
    #[command(subcommand)]
    Members(members::Command),
    /// Print a link that signs a member in to the console, once
    Login(login::Args),
    /// See what waits for a person, and decide
    Approvals(approvals::Args),
    /// Start, inspect and end runs
    Runs(runs::Args),
    /// Add up what model calls and priced tools have cost
    Usage(usage::Args),
    /// Export and verify the audit chain
    #[command(subcommand)]
    Audit(audit::Command),
    /// Copy a SQLite database, also while it is being served
    Backup(backup::Args),
    /// Move to PostgreSQL, and set up its roles
    #[command(subcommand)]
    Db(db::Command),
}

fn main() -> ExitCode {
    // One core is left to the store's writer, which everything else waits for.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads((cores - 1).max(1)).enable_all().build();
    let cli = Cli::parse();
    match runtime.map_err(anyhow::Error::from).and_then(|runtime| runtime.block_on(run(cli))) {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever was reading, `head` for one, has seen enough.
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|io| io.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::from(141)
        }
        Err(error) => {
            eprintln!("error: {}", output::visible(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

async fn run(Cli { command, json }: Cli) -> anyhow::Result<()> {
    let output = Output { json };
    match command {
        Command::Demo(args) => demo::run(args).await,
        Command::Serve(args) => serve::run(args).await,
        Command::Check(args) => check::run(&args, output),
        Command::Test(args) => rehearse::test::run(args, output).await,
        Command::Drill(args) => rehearse::drill::run(args, output).await,
        Command::Replay(args) => rehearse::replay::run(args, output).await,
        Command::Eval(args) => rehearse::eval::run(args, output).await,
        Command::Labels(args) => rehearse::labels::run(args).await,
        Command::Schema => Output { json: false }.print(&(), || init::SCHEMA.trim_end().into()),
        Command::Init(args) => init::run(args, output).await,
        Command::Mcp(args) => mcp::run(args).await,
        Command::Pins(args) => pins::run(args, output).await,
        Command::Intents(command) => intents::run(command, output),
        Command::Keys(command) => keys::run(command, output).await,
        Command::Members(command) => members::run(command, output).await,
        Command::Login(args) => login::run(args, output).await,
        Command::Approvals(args) => approvals::run(args, output).await,
        Command::Runs(args) => runs::run(args, output).await,
        Command::Usage(args) => usage::run(args, output).await,
        Command::Audit(command) => audit::run(command, output).await,
        Command::Backup(args) => backup::run(args, output).await,
        Command::Db(command) => db::run(command, output).await,
    }
}
