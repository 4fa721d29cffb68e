//! From the file's text to a [`Policy`]. Loading goes on after a mistake, so that one run reports them all.

mod backend;
mod cases;
mod channel;
mod conversation;
mod fact;
mod intents;
mod issuer;
mod judges;
mod library;
mod mcp;
mod price;
mod pricing;
mod profile;
mod provider;
mod request;
mod scope;
mod stage;
mod stripe;
mod tool;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use checkrein_core::{Digest, Name, TenantId};
use wildmatch::WildMatch;

pub use self::cases::load_cases;
use self::library::Library;
use crate::backend::Backend;
use crate::expr::Parsed;
use crate::pricing::QUOTE_TOOL;
use crate::source::{self, Environment, Fields, Kind, Mistake, Node, Report};
use crate::{Conversation, Endpoint, Policy, Stage};

pub const MAX_POLICY_BYTES: usize = 4 << 20;
const DEFAULT_RETENTION: Duration = Duration::from_hours(30 * 24);
const TEN_YEARS: Duration = Duration::from_hours(3650 * 24);

#[rustfmt::skip]
const KEYS: [&str; 22] = [
    "version", "limits", "time_zone", "retention", "settings", "backends", "facts", "let", "rules", "defaults",
    "tools", "tenants", "providers", "models", "public_url", "proxies", "sign_in", "notify", "pricing", "conversation",
    "judges", "stage",
];

#[rustfmt::skip]
const PRIVATE_KEYS: [&str; 13] = [
    "canaries", "command", "env", "account",
    "url", "headers", "key", "secret", "token", "signing_secret", "webhook_secret", "client_secret", "api_key",
];

/// What a policy's text can refer to.
pub struct Sources<'a> {
    /// The policy's own file. Other files are found beside it.
    pub path: &'a Path,
    pub environment: Environment<'a>,
    pub files: &'a dyn Fn(&Path) -> std::io::Result<String>,
}

impl<'a> Sources<'a> {
    fn folder(&self) -> &Path {
        self.path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
    }

    /// For a policy that is not in a file, and so has none beside it.
    pub fn without_files(environment: Environment<'a>) -> Self {
        Self {
            path: Path::new("checkrein.yaml"),
            environment,
            files: &|_| Err(std::io::ErrorKind::NotFound.into()),
        }
    }
}

/// Compiles a policy. The report beside it holds its warnings.
pub fn load(text: &str, sources: &Sources<'_>) -> Result<(Policy, Report), Box<Report>> {
    read(text, sources, |root, report| compile(root, sources, false, report))
}

/// The policy as it will be at launch, with every `stage` taken as `live`.
pub fn load_as_live(text: &str, sources: &Sources<'_>) -> Result<(Policy, Report), Box<Report>> {
    read(text, sources, |root, report| compile(root, sources, true, report))
}

/// An MCP server with pins, and the names of the tools of its that the policy calls.
pub struct PinnedServer {
    pub endpoint: Arc<Endpoint>,
    pub called: BTreeSet<String>,
}

/// Only the backends have to be sound: a tool may well call something that is not pinned yet.
pub fn pinned_servers(
    text: &str,
    sources: &Sources<'_>,
    tenant: &TenantId,
) -> Result<Vec<PinnedServer>, Box<Report>> {
    let servers = |root: &Node, report: &mut Report| {
        load_backends(&root.fields(&KEYS, report), sources, report);
        let policy = compile(root, sources, false, &mut Report::default());
        let pinned = policy
            .backends
            .iter()
            .enumerate()
            .filter(|(_, backend)| backend.access.mcp().is_some_and(|mcp| mcp.pins.is_some()));
        let server = |(index, _)| {
            let requests = policy
                .tools
                .values()
                .flat_map(crate::Tool::requests)
                .filter(|request| request.backend == index);
            PinnedServer {
                endpoint: policy.endpoint(index, policy.profile(tenant), tenant),
                called: requests.filter_map(|request| request.callee().map(String::from)).collect(),
            }
        };
        pinned.map(server).collect()
    };
    read(text, sources, servers).map(|(servers, _)| servers)
}

fn read<T>(
    text: &str,
    sources: &Sources<'_>,
    compile: impl FnOnce(&Node, &mut Report) -> T,
) -> Result<(T, Report), Box<Report>> {
    let (path, environment) = (&sources.path.display().to_string(), sources.environment);
    if text.len() > MAX_POLICY_BYTES {
        let mut report = Report::new(path, "");
        report
            .error(Mistake::new(&(0..0), format!("this file can be at most {} MiB", MAX_POLICY_BYTES >> 20)));
        return Err(report.into());
    }
    let text = text.trim_start_matches('\u{feff}');
    let mut report = Report::new(path, text);
    let root = source::parse(text, environment, &mut report);
    // A variable that is not set would only show up again as other mistakes.
    let root = report.keep(root).filter(|_| !report.has_errors());
    match root.map(|root| compile(&root, &mut report)) {
        Some(compiled) if !report.has_errors() => Ok((compiled, report)),
        _ => Err(report.into()),
    }
}

fn load_backends(fields: &Fields, sources: &Sources<'_>, report: &mut Report) -> Vec<Backend> {
    let tools: Vec<_> = fields.named("tools", report).iter().map(|(key, _)| key.name()).collect();
    fields
        .named("backends", report)
        .iter()
        .map(|(key, node)| backend::load(key, node, &tools, sources, report))
        .collect()
}

/// Of the values and not the text, so comments and line endings make no new version. Addresses and credentials from
/// the environment are left out: they are secret, or differ between gateways.
fn version(root: &Node, backends: &[Backend], conversation: Option<&Conversation>) -> Digest {
    let pins = backends.iter().filter_map(|backend| backend.access.mcp()?.pins.as_ref());
    let pins: String = pins.map(|pins| serde_json::json!(pins.definitions).to_string()).collect();
    let manifest = conversation.and_then(|conversation| conversation.manifest.as_deref()).unwrap_or_default();
    Digest::of((root.to_json_hiding(&PRIVATE_KEYS).to_string() + &pins + manifest).as_bytes())
}

fn compile(root: &Node, sources: &Sources<'_>, is_all_live: bool, report: &mut Report) -> Policy {
    let fields = root.fields(&KEYS, report);
    fields.require("version", report, |node| match node.words()? {
        "1" => Ok(()),
        _ => Err(node.mistake("this release reads policies of `version: 1`")),
    });
    for key in ["tools", "facts", "let", "rules", "defaults", "settings", "models", "pricing"] {
        fields.get(key).into_iter().for_each(|node| refuse_credentials(node, report));
    }
    let (mut tool_nodes, mut backends) =
        (fields.named("tools", report).to_vec(), load_backends(&fields, sources, report));
    let pricing = fields.get("pricing").map(|node| {
        let pricing = Arc::new(pricing::load(node, report));
        for (section, name) in [("tools", QUOTE_TOOL), ("backends", pricing::BACKEND)] {
            let taken = fields.named(section, report).iter().filter(|(key, _)| key.name() == name);
            taken.for_each(|(key, _)| report.error(key.mistake("`pricing` takes this name")));
        }
        tool_nodes
            .extend((!pricing.products.is_empty()).then(|| pricing::quote_tool(node, &pricing, report)));
        backends.push(pricing::backend(pricing.clone()));
        pricing
    });
    let tool_names: Vec<_> = tool_nodes.iter().map(|(key, _)| key.name()).collect();
    let conversation = fields.get("conversation").map(|node| {
        let seller =
            fields.get("pricing").and_then(|pricing| pricing.get("approval")?.get("role")?.parsed().ok());
        conversation::load(node, pricing.as_deref(), (&tool_names, seller), sources, report)
    });
    let backend_nodes = fields.named("backends", report);
    let base = profile::base(&fields, report);
    let mut providers: Vec<_> = fields
        .named("providers", report)
        .iter()
        .map(|(key, node)| provider::load(key, node, report))
        .collect();
    let (mut models, mut overrides) = (BTreeMap::new(), BTreeMap::new());
    for (key, node) in fields.named("models", report) {
        let Some((provider, model, listed)) = provider::model(key, node, &providers, report) else {
            continue;
        };
        // Of several spellings, the list's own stands for the rest.
        if let Some(listed) = listed
            .filter(|listed| *listed == model.name || !overrides.contains_key(&(provider, listed.clone())))
        {
            overrides.insert((provider, listed), model.name.clone());
        }
        models.insert(model.name.clone(), (provider, model));
    }

    let judges = judges::load(&fields, &mut providers, &models, report);
    let library = Library::read(&fields, &tool_names, &backends, &base.settings, pricing.as_deref(), report);
    let mut parsed = Parsed::default();
    let mut tools = BTreeMap::new();
    for (key, node) in &tool_nodes {
        tools.extend(
            tool::load(key, node, &library, &mut parsed, report).map(|tool| (tool.name.clone(), tool)),
        );
    }
    if is_all_live {
        tools.values_mut().for_each(|tool| tool.stage = Stage::Live);
    }
    if !report.has_errors() {
        library.report_unused(report);
        backend::report_idle_caps(backend_nodes, &backends, &tools, report);
    }

    let mut tenants = std::collections::HashMap::new();
    for (key, node) in fields.named("tenants", report) {
        let profile = profile::tenant(node, &base, &backends, &providers, &tool_names, report);
        tenants.extend(report.keep(key.parsed()).map(|id| (id, profile)));
    }
    stage::mock_backends(&mut tools, &mut backends);
    let public_url = fields.read("public_url", report, issuer::public_url);
    let issuers = fields.named("sign_in", report).iter();
    Policy {
        issuers: issuers
            .filter_map(|(key, node)| issuer::load(key, node, fields.get("public_url").is_some(), report))
            .collect(),
        public_url,
        proxies: fields
            .read("proxies", report, |node| node.one_or_many().iter().map(Node::parsed).collect())
            .unwrap_or_default(),
        channels: channel::load_all(&fields, report),
        version: version(root, &backends, conversation.as_ref()).into(),
        retention: fields
            .read("retention", report, |node| node.duration(TEN_YEARS))
            .unwrap_or(DEFAULT_RETENTION),
        reads_history: tools.values().any(crate::Tool::reads_history),
        judges,
        pricing,
        conversation,
        tools,
        backends,
        providers,
        models,
        overrides,
        base,
        tenants,
    }
}

/// Requests, descriptions and messages are stored and shown. Only a backend's headers are kept secret.
fn refuse_credentials(node: &Node, report: &mut Report) {
    match &node.kind {
        Kind::List(items) => items.iter().for_each(|item| refuse_credentials(item, report)),
        Kind::Map(entries) => entries.iter().for_each(|(_, value)| refuse_credentials(value, report)),
        Kind::Scalar { written, text, .. } => {
            let names = written.split("${").skip(1).filter_map(|rest| rest.split(['}', ':']).next());
            let is_secret = |name: &&str| {
                name.split('_').any(|word| ["KEY", "APIKEY", "TOKEN", "SECRET", "PASSWORD"].contains(&word))
            };
            if let Some(name) = names.filter(|_| written != text).find(is_secret) {
                let help = "put it into the backend's `headers`; if it is no credential, rename the variable";
                report.error(
                    node.mistake(format!("`{name}` would be stored and shown here")).at(name).help(help),
                );
            }
        }
    }
}

/// A name that is safe in an event, a URL and every provider's tool list.
fn name_of(node: &Node, what: &str) -> Result<Name, Mistake> {
    let name = node.words()?;
    if name.len() > 64 || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)) {
        return Err(node.mistake(format!("the name of {what} is at most 64 letters, digits, `_` or `-`")));
    }
    Ok(name.into())
}

/// The tools that a name or a glob stands for. One that stands for none is a mistake.
fn matching_tools<'t>(pattern: &Node, tools: &[&'t str]) -> Result<Vec<&'t str>, Mistake> {
    let globs: Vec<_> = pattern.words()?.split('|').map(str::trim).collect();
    let mut matched = Vec::new();
    for text in globs {
        let (glob, before) = (WildMatch::new(text), matched.len());
        matched.extend(tools.iter().filter(|tool| glob.matches(tool)));
        if matched.len() == before {
            return Err(Mistake::unknown(&pattern.span, "tool", text, tools.iter().copied()));
        }
    }
    Ok(matched)
}

fn tool_list(node: &Node, tools: &[&str]) -> Result<Vec<Name>, Mistake> {
    let lists = node.one_or_many().iter().map(|pattern| matching_tools(pattern, tools));
    Ok(lists.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().map(Name::from).collect())
}
