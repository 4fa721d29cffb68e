//! From the file's text to a [`Policy`]. Loading goes on after a mistake, so that one run reports them all.

mod backend;
mod channel;
mod fact;
mod issuer;
mod library;
mod price;
mod profile;
mod provider;
mod request;
mod scope;
mod tool;

use std::collections::BTreeMap;
use std::time::Duration;

use checkrein_core::{Digest, Name};
use wildmatch::WildMatch;

use self::library::Library;
use crate::Policy;
use crate::expr::Parsed;
use crate::source::{self, Environment, Kind, Mistake, Node, Report};

pub const MAX_POLICY_BYTES: usize = 4 << 20;
const DEFAULT_RETENTION: Duration = Duration::from_hours(30 * 24);
const TEN_YEARS: Duration = Duration::from_hours(3650 * 24);

#[rustfmt::skip]
const KEYS: [&str; 18] = [
    "version", "limits", "time_zone", "retention", "settings", "backends", "facts", "let", "rules", "defaults",
    "tools", "tenants", "providers", "models", "public_url", "proxies", "sign_in", "notify",
];

#[rustfmt::skip]
const PRIVATE_KEYS: [&str; 9] = [
    "url", "headers", "key", "secret", "token", "signing_secret", "webhook_secret", "client_secret", "api_key",
];

/// Compiles a policy. `path` is only for messages. The report beside a policy holds its warnings.
pub fn load(path: &str, text: &str, environment: Environment<'_>) -> Result<(Policy, Report), Box<Report>> {
    if text.len() > MAX_POLICY_BYTES {
        let mut report = Report::new(path, "");
        report
            .error(Mistake::new(&(0..0), format!("a policy can be at most {} MiB", MAX_POLICY_BYTES >> 20)));
        return Err(report.into());
    }
    let text = text.trim_start_matches('\u{feff}');
    let mut report = Report::new(path, text);
    let root = source::parse(text, environment, &mut report);
    // A variable that is not set would only show up again as other mistakes.
    let root = report.keep(root).filter(|_| !report.has_errors());
    match root.map(|root| compile(&root, &mut report)) {
        Some(policy) if !report.has_errors() => Ok((policy, report)),
        _ => Err(report.into()),
    }
}

fn compile(root: &Node, report: &mut Report) -> Policy {
    let fields = root.fields(&KEYS, report);
    fields.require("version", report, |node| match node.words()? {
        "1" => Ok(()),
        _ => Err(node.mistake("this release reads policies of `version: 1`")),
    });
    for key in ["tools", "facts", "let", "rules", "defaults", "settings", "models"] {
        fields.get(key).into_iter().for_each(|node| refuse_credentials(node, report));
    }
    let tool_nodes = fields.named("tools", report);
    let tool_names: Vec<_> = tool_nodes.iter().map(|(key, _)| key.name()).collect();
    let backend_nodes = fields.named("backends", report);
    let backends: Vec<_> =
        backend_nodes.iter().map(|(key, node)| backend::load(key, node, &tool_names, report)).collect();
    let base = profile::base(&fields, report);
    let providers: Vec<_> = fields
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

    let library = Library::read(&fields, &tool_names, &backends, &base.settings, report);
    let mut parsed = Parsed::default();
    let mut tools = BTreeMap::new();
    for (key, node) in tool_nodes {
        tools.extend(
            tool::load(key, node, &library, &mut parsed, report).map(|tool| (tool.name.clone(), tool)),
        );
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
        // Of the values and not the text, so comments and line endings make no new version. Addresses and
        // credentials from the environment are left out: they are secret, or differ between gateways.
        version: Digest::of(root.to_json_hiding(&PRIVATE_KEYS).to_string().as_bytes()).into(),
        retention: fields
            .read("retention", report, |node| node.duration(TEN_YEARS))
            .unwrap_or(DEFAULT_RETENTION),
        reads_history: tools.values().any(crate::Tool::reads_history),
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
