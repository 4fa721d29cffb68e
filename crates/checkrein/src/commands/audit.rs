use std::fs::File;
use std::io::{BufReader, BufWriter, Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use checkrein_core::TenantId;
use checkrein_core::audit::PublicKey;
use checkrein_engine::audit::{self, Verdict};
use checkrein_store::{Purpose, Store};
use serde_json::json;

use super::{Database, Place};
use crate::output::Output;
use crate::signing_key::KeySource;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a tenant's events as JSON Lines
    Export(Place),
    /// Check that no event was edited, removed or reordered
    Verify(Verify),
    /// Print the key with which anyone can check the checkpoints
    PublicKey {
        #[command(flatten)]
        database: Database,
        #[command(flatten)]
        key: KeySource,
    },
}

#[derive(clap::Args)]
pub struct Verify {
    #[command(flatten)]
    database: Database,
    /// Check an export instead of the database
    #[arg(long, conflicts_with = "tenant")]
    file: Option<PathBuf>,
    /// Only this tenant
    #[arg(long)]
    tenant: Option<TenantId>,
    /// Also check the checkpoints' signatures; repeat it for each key that has been in use
    #[arg(long = "public-key", value_name = "KEY", env = "CHECKREIN_PUBLIC_KEY", value_delimiter = ',')]
    keys: Vec<PublicKey>,
    /// Accept events after an export's last checkpoint, as a busy gateway's has
    #[arg(long, requires = "file")]
    allow_unsigned_tail: bool,
}

pub async fn run(command: Command, output: Output) -> anyhow::Result<()> {
    match command {
        Command::Export(Place { database, tenant }) => {
            let (store, mut lines) = (database.open(Purpose::Inspect).await?, BufWriter::new(stdout()));
            audit::export(&store, &tenant, |line| anyhow::Ok(writeln!(lines, "{line}")?)).await?;
            Ok(lines.flush()?)
        }
        Command::Verify(args) => report(&verdicts(&args).await?, !args.keys.is_empty(), output),
        Command::PublicKey { database, key } => {
            let key = key.read(&database.location)?.public().to_string();
            output.print(&json!({ "public_key": key }), || key.clone())
        }
    }
}

/// Fails unless every chain in the database is intact. Returns how many events there are.
pub async fn count_intact(store: &Store) -> anyhow::Result<u64> {
    let mut events = 0;
    for tenant in store.tenants_with_traces().await? {
        let verdict = audit::verify(store, &tenant, &[]).await?;
        events += verdict.with_context(|| format!("the audit chain of `{tenant}` is broken"))?.events;
    }
    Ok(events)
}

async fn verdicts(args: &Verify) -> anyhow::Result<Vec<(TenantId, Verdict)>> {
    if let Some(path) = &args.file {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let verdicts = audit::verify_export(BufReader::new(file), &args.keys, args.allow_unsigned_tail)?;
        ensure!(!verdicts.is_empty(), "{} holds no events", path.display());
        return Ok(verdicts);
    }
    let store = args.database.open(Purpose::Inspect).await?;
    let mut tenants = store.tenants_with_traces().await?;
    if let Some(wanted) = &args.tenant {
        tenants.retain(|tenant| tenant == wanted);
        ensure!(!tenants.is_empty(), "there is no tenant `{wanted}`");
    }
    let mut verdicts = Vec::new();
    for tenant in tenants {
        let verdict = audit::verify(&store, &tenant, &args.keys).await?;
        verdicts.push((tenant, verdict));
    }
    Ok(verdicts)
}

fn report(verdicts: &[(TenantId, Verdict)], has_keys: bool, output: Output) -> anyhow::Result<()> {
    let as_json = |(tenant, verdict): &(TenantId, Verdict)| match verdict {
        Ok(summary) => json!({ "tenant": tenant, "intact": true, "chain": summary }),
        Err(broken) => json!({ "tenant": tenant, "intact": false, "problem": broken.to_string() }),
    };
    let as_line = |(tenant, verdict): &(TenantId, Verdict)| match verdict {
        Ok(summary) => {
            let signed = if has_keys {
                format!("signed through event {}", summary.signed_through)
            } else {
                "signatures not checked".into()
            };
            format!("{tenant}: {} events intact, {signed}, last hash {}", summary.events, summary.hash)
        }
        Err(broken) => format!("{tenant}: BROKEN: {broken}"),
    };
    output.print(&verdicts.iter().map(as_json).collect::<Vec<_>>(), || match verdicts {
        [] => "There are no tenants, and so no events.".into(),
        _ => verdicts.iter().map(as_line).collect::<Vec<_>>().join("\n"),
    })?;
    let first_break = verdicts.iter().find_map(|(tenant, verdict)| Some((tenant, verdict.as_ref().err()?)));
    first_break.map_or(Ok(()), |(tenant, broken)| {
        Err(anyhow::anyhow!("the audit chain of `{tenant}` is broken: {broken}"))
    })
}
