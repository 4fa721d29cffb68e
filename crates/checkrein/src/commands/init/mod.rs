//! Writing a first policy.

mod draft;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use checkrein_core::TenantId;
use checkrein_core::action::Effect;
use checkrein_policy::{Pins, Sources, credentials_in, load, pinned_servers};
use serde_json::json;

use self::draft::{is_fit, quoted};
use super::pins::live_definitions;
use crate::output::{Output, table, visible};
use crate::policy_file::PolicyFile;

pub const SCHEMA: &str = include_str!("../../../../policy/schema.json");

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyFile,
    /// Guard an MCP server: its URL, or its command here or after `--`
    #[arg(long, value_name = "SERVER", num_args = 0..=1, default_missing_value = "")]
    from_mcp: Option<String>,
    /// The backend's name in the policy
    #[arg(long, default_value = "server", requires = "from_mcp")]
    name: String,
    /// A header for the server, as `Name: value`; the policy reads its value from the environment
    #[arg(long = "header", requires = "from_mcp")]
    headers: Vec<String>,
    /// A variable of your environment that the server's command needs
    #[arg(long = "env", value_name = "NAME", requires = "from_mcp")]
    variables: Vec<String>,
    /// Give each tool the effect that its annotations suggest, and not `irreversible`
    #[arg(long, requires = "from_mcp")]
    trust_annotations: bool,
    /// The server's command
    #[arg(last = true, requires = "from_mcp")]
    command: Vec<String>,
}

/// Where the server is.
#[derive(Default)]
struct Reach {
    lines: Vec<String>,
    /// The values of the variables that stand in for credentials.
    variables: BTreeMap<String, String>,
}

impl Reach {
    fn variable(&mut self, backend: &str, what: &str, value: &str) -> String {
        let name = format!("MCP_{backend}_{what}")
            .replace(|letter: char| !letter.is_ascii_alphanumeric(), "_")
            .to_uppercase();
        self.variables.insert(name.clone(), value.into());
        name
    }

    /// The text as YAML, or a variable in its place if it holds a credential.
    fn without_credential(&mut self, backend: &str, what: &str, text: &str) -> String {
        match credentials_in(text).next() {
            Some(_) => format!("\"${{{}}}\"", self.variable(backend, what, text)),
            None => quoted(text),
        }
    }
}

fn create(path: &Path, text: &str) -> anyhow::Result<()> {
    File::create_new(path)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot create {}", path.display()))
}

pub async fn run(args: Args, output: Output) -> anyhow::Result<()> {
    let path = &args.policy.path;
    ensure!(!path.exists(), "{} exists already; name another file with --policy", path.display());
    match &args.from_mcp {
        Some(server) => from_mcp(&args, server, output).await,
        None => {
            let [cases, schema] = ["cases.yaml", "schema.json"].map(|ending| args.policy.companion(ending));
            ensure!(!cases.exists(), "{} exists already; name another file with --policy", cases.display());
            let name = schema.file_name().unwrap_or_default().display();
            create(
                path,
                &format!("# yaml-language-server: $schema={name}\n{}", include_str!("starter.yaml")),
            )?;
            create(&cases, include_str!("starter.cases.yaml"))?;
            if !schema.exists() {
                create(&schema, SCHEMA)?;
            }
            output.print(&json!({ "policy": path, "cases": cases, "schema": schema }), || {
                format!("Wrote {}, with a mock backend, and its cases and schema. Next: `checkrein check`, `test` and `drill`.", path.display())
            })
        }
    }
}

fn reach(args: &Args, server: &str) -> anyhow::Result<Reach> {
    ensure!(
        server.is_empty() != args.command.is_empty(),
        "give --from-mcp a URL or a command, or put the command after `--`"
    );
    let mut reach = Reach::default();
    let mut entries = Vec::new();
    let section = if server.starts_with("http://") || server.starts_with("https://") {
        ensure!(args.variables.is_empty(), "--env is for a command; a URL takes --header");
        let url = reach.without_credential(&args.name, "url", server);
        reach.lines.push(format!("url: {url}"));
        for header in &args.headers {
            let (name, value) = header.split_once(':').context("a header is written `Name: value`")?;
            entries.push((name.trim(), reach.variable(&args.name, name.trim(), value.trim())));
        }
        "headers:"
    } else {
        ensure!(args.headers.is_empty(), "--header is for a URL; a command takes --env");
        let words = [shell_words::split(server).context("the command cannot be read")?, args.command.clone()]
            .concat();
        let written = words
            .iter()
            .enumerate()
            .map(|(at, word)| reach.without_credential(&args.name, &format!("argument_{at}"), word));
        let written = written.collect::<Vec<_>>().join(", ");
        reach.lines.push(format!("command: [{written}]"));
        for name in &args.variables {
            let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
                && name.starts_with(|first: char| !first.is_ascii_digit());
            ensure!(is_name, "--env takes only a variable's name; set its value in your environment");
            entries.push((name, name.clone()));
        }
        "env:"
    };
    reach.lines.extend((!entries.is_empty()).then(|| section.into()));
    reach
        .lines
        .extend(entries.iter().map(|(key, variable)| format!("  {}: \"${{{variable}}}\"", quoted(key))));
    Ok(reach)
}

async fn from_mcp(args: &Args, server: &str, output: Output) -> anyhow::Result<()> {
    let (path, backend) = (args.policy.path.as_path(), args.name.as_str());
    ensure!(!backend.is_empty() && backend.chars().all(is_fit), "--name takes letters, digits, `_` and `-`");
    let mut pins =
        Pins { file: path.with_file_name(format!("{backend}.pins.json")), definitions: BTreeMap::new() };
    ensure!(!pins.file.exists(), "{} exists already; choose another --name", pins.file.display());
    let reach = reach(args, server)?;
    let environment = |name: &str| reach.variables.get(name).cloned().or_else(|| std::env::var(name).ok());

    // The server is reached through the very lines that are written, so the policy is known to work.
    let (bare, no_pins) = (draft::policy(backend, &reach.lines, &[]), pins.text()?);
    let servers = pinned_servers(
        &bare,
        &Sources { path, environment: &environment, files: &|_| Ok(no_pins.clone()) },
        &TenantId::DEFAULT,
    );
    let servers = servers.map_err(|report| anyhow!("{report}"))?;
    let live = live_definitions(servers.first().context("no server")?).await?;
    let (imported, refused) = draft::sort_out(&live, args.trust_annotations);
    let summary = json!({ "policy": path, "pins": pins.file, "imported": imported, "refused": refused });
    let left_out: String = refused
        .iter()
        .map(|tool| format!("\n{}", visible(&format!("Left out `{}`: {}.", tool.name, tool.reason))))
        .collect();
    if imported.is_empty() {
        output.print(&summary, || left_out.trim().into())?;
        bail!("the server has no tool that can be used, so nothing was written");
    }
    pins.definitions = imported
        .iter()
        .filter_map(|tool| live.get_key_value(&tool.name))
        .map(|(name, tool)| (name.clone(), tool.clone()))
        .collect();
    let (text, pinned) = (draft::policy(backend, &reach.lines, &imported), pins.text()?);
    load(&text, &Sources { path, environment: &environment, files: &|_| Ok(pinned.clone()) })
        .map_err(|report| anyhow!("{report}"))?;
    create(&pins.file, &pinned)?;
    create(path, &text)?;

    output.print(&summary, || {
        let rows = imported
            .iter()
            .map(|tool| [tool.tool.clone(), tool.effect.to_string(), tool.suggested.to_string()]);
        let mut text =
            format!("{}\n{left_out}\n", table(["Tool", "Effect", "Its annotations suggest"], rows))
                .trim_end()
                .to_owned();
        text += &format!("\n\nWrote {} and {}.", path.display(), pins.file.display());
        if imported.iter().all(|tool| tool.effect == Effect::Irreversible) {
            text +=
                " Every call waits for a person until you mark the tools that only read with `effect: read`.";
        }
        text.extend(
            reach.variables.keys().map(|name| {
                format!("\nBefore `checkrein serve`, set {name} to the value that you gave here.")
            }),
        );
        text
    })
}
