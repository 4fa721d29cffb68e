//! Comparing MCP servers' tools with their pins, and accepting changes.

use std::collections::BTreeSet;
use std::io::{IsTerminal, Write, stdin};
use std::path::Path;
use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use checkrein_core::TenantId;
use checkrein_engine::backends::http_client;
use checkrein_engine::backends::mcp::Servers;
use checkrein_policy::{Definitions, PinnedServer, Pins, Transport, check_definition};
use serde::Serialize;
use serde_json::Value;
use similar::TextDiff;

use crate::output::{Output, confirm, visible};
use crate::policy_file::PolicyFile;

const PATIENCE: Duration = Duration::from_mins(2);

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    policy: PolicyFile,
    /// The tenant whose address and credentials reach the servers
    #[arg(long, global = true, env = "CHECKREIN_TENANT", default_value = "default")]
    tenant: TenantId,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Pin tools as their servers define them now
    Accept {
        /// The servers' names for the tools
        #[arg(required_unless_present = "all")]
        names: Vec<String>,
        /// Every tool that has changed or is new
        #[arg(long, conflicts_with = "names")]
        all: bool,
        /// Do not ask
        #[arg(long)]
        yes: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Changed,
    Gone,
    New,
}

#[derive(Serialize)]
struct Change<'a> {
    backend: &'a str,
    name: &'a str,
    change: Kind,
    /// The policy calls it.
    withheld: bool,
    pinned: Option<&'a Value>,
    live: Option<&'a Value>,
    /// Why it cannot be pinned.
    unusable: Option<String>,
}

pub(super) async fn live_definitions(server: &PinnedServer) -> anyhow::Result<Definitions> {
    let Transport::Mcp(mcp) = &server.endpoint.transport else { bail!("not an MCP server") };
    let servers = Servers::new(http_client()?, true);
    let listed = servers.definitions(mcp, Duration::ZERO, PATIENCE).await;
    servers.close().await;
    let live =
        listed.map_err(|why| anyhow!("the MCP server `{}` cannot be used: {why}", server.endpoint.name))?;
    // Pins are shown to models, and kept in version control.
    let is_clean = |definition: &Value| {
        !server.endpoint.secrets.iter().any(|secret| definition.to_string().contains(secret))
    };
    ensure!(
        live.values().all(is_clean),
        "the MCP server `{}` quotes its credential in a tool's definition",
        server.endpoint.name
    );
    Ok(Definitions::clone(&live))
}

fn pins_of(server: &PinnedServer) -> Option<&Pins> {
    if let Transport::Mcp(mcp) = &server.endpoint.transport { mcp.settings.pins.as_ref() } else { None }
}

fn changes<'a>(
    server: &'a PinnedServer,
    pins: &'a Pins,
    live: &'a Definitions,
) -> impl Iterator<Item = Change<'a>> {
    let names: BTreeSet<_> = pins.definitions.keys().chain(live.keys()).collect();
    names.into_iter().filter(|name| !pins.holds(name, live)).map(|name| {
        let (pinned, live) = (pins.definitions.get(name), live.get(name));
        let change = match (pinned, live) {
            (None, _) => Kind::New,
            (_, None) => Kind::Gone,
            _ => Kind::Changed,
        };
        let unusable = live.and_then(|live| check_definition(live).err());
        Change {
            backend: &server.endpoint.name,
            name,
            change,
            withheld: server.called.contains(name),
            pinned,
            live,
            unusable,
        }
    })
}

impl Change<'_> {
    fn describe(&self, in_full: bool) -> String {
        let what = match self.change {
            Kind::Changed => "has changed",
            Kind::Gone => "is gone",
            Kind::New => "is not pinned",
        };
        let mut lines = vec![format!(
            "{}: {} {what}{}",
            self.backend,
            self.name,
            if self.withheld { ", and is withheld" } else { "" }
        )];
        lines.extend(self.unusable.iter().map(|why| format!("  It cannot be pinned: {why}.")));
        if self.change == Kind::Changed || in_full {
            let [before, after] = [self.pinned, self.live]
                .map(|side| side.map(|json| format!("{json:#}\n")).unwrap_or_default());
            let diff = TextDiff::configure()
                .timeout(Duration::from_secs(1))
                .diff_lines(&before, &after)
                .unified_diff()
                .to_string();
            lines.extend(diff.lines().map(|line| format!("  {line}")));
        }
        lines.iter().map(|line| visible(line)).collect::<Vec<_>>().join("\n")
    }
}

pub async fn run(args: Args, output: Output) -> anyhow::Result<()> {
    let servers = args.policy.pinned_servers(&args.tenant)?;
    ensure!(!servers.is_empty(), "no backend of this policy has `pins`");
    let mut compared = Vec::new();
    for (server, pins) in servers.iter().filter_map(|server| Some((server, pins_of(server)?))) {
        compared.push((server, pins, live_definitions(server).await?));
    }
    let mut all: Vec<_> =
        compared.iter().flat_map(|(server, pins, live)| changes(server, pins, live)).collect();
    let describe = |all: &[Change<'_>], in_full| {
        all.iter().map(|change| change.describe(in_full)).collect::<Vec<_>>().join("\n")
    };
    let Some(Command::Accept { names, yes, .. }) = args.command else {
        output.print(&all, || {
            if all.is_empty() { "Every tool is as it was pinned.".into() } else { describe(&all, false) }
        })?;
        ensure!(
            !all.iter().any(|change| change.withheld),
            "tools are withheld; `checkrein pins accept NAME` accepts a change"
        );
        return Ok(());
    };

    for name in &names {
        match all.iter().find(|change| change.name == name) {
            Some(Change { unusable: Some(why), .. }) => bail!("`{name}` cannot be pinned: {why}"),
            Some(Change { change: Kind::Gone, withheld: true, .. }) => {
                bail!("`{name}` is gone; remove it from the policy first")
            }
            Some(_) => {}
            None => ensure!(
                compared.iter().any(|(.., live)| live.contains_key(name)),
                "no server has a tool `{name}`"
            ),
        }
    }
    // Dropping the pin of a tool that the policy calls would make the policy invalid.
    all.retain(|change| change.unusable.is_none() && !(change.change == Kind::Gone && change.withheld));
    all.retain(|change| names.is_empty() || names.iter().any(|name| name == change.name));
    if !all.is_empty() {
        eprintln!("{}", describe(&all, true));
        ensure!(
            yes || stdin().is_terminal(),
            "nothing was accepted; pass --yes to accept this without being asked"
        );
        ensure!(yes || confirm("Accept exactly this?")?, "nothing was accepted");
    }
    for (server, pins, _) in &compared {
        let mut definitions = pins.definitions.clone();
        for change in all.iter().filter(|change| change.backend == server.endpoint.name) {
            definitions.remove(change.name);
            definitions.extend(change.live.map(|live| (change.name.to_owned(), live.clone())));
        }
        if definitions != pins.definitions {
            replace(&pins.file, &Pins { file: pins.file.clone(), definitions }.text()?)?;
        }
    }
    output.print(&all, || format!("Accepted {} change{}.", all.len(), if all.len() == 1 { "" } else { "s" }))
}

/// A gateway that watches the file never sees half of it.
fn replace(path: &Path, text: &str) -> anyhow::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    file.write_all(text.as_bytes())?;
    let usual = std::os::unix::fs::PermissionsExt::from_mode(0o644);
    file.as_file().set_permissions(std::fs::metadata(path).map_or(usual, |old| old.permissions()))?;
    Ok(file.persist(path).map(drop)?)
}
