use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use checkrein_core::caps::{Cap, Period, Pool};
use checkrein_core::{Name, json};
use http::{HeaderName, HeaderValue, Uri};

use super::{Sources, TEN_YEARS, mcp, name_of, stripe, tool_list};
use crate::Tool;
use crate::backend::{Access, Backend, TENANT, Tenants, Wire};
use crate::source::{Fields, Mistake, Node, Report};

#[rustfmt::skip]
const KEYS: [&str; 15] = [
    "type", "timeout", "caps", "tenants", "records",
    "url", "headers", "idempotent", "key_lifetime", "key", "account", "command", "env", "pins", "errors",
];
/// Each type with the keys that it has beyond the first five.
const TYPES: [(&str, &[&str]); 5] = [
    ("http", &["url", "headers", "idempotent", "key_lifetime"]),
    ("mcp", &["url", "headers", "command", "env", "pins", "errors"]),
    ("stripe", &["url", "key", "account", "key_lifetime"]),
    ("client", &[]),
    ("mock", &["url", "headers", "idempotent", "key_lifetime"]),
];
const HTTP_TIMEOUT: Duration = Duration::from_secs(10);
const OTHER_TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_TIMEOUT: Duration = Duration::from_mins(10);
/// Stripe's, which others have copied.
const USUAL_KEY_LIFETIME: Duration = Duration::from_hours(24);
const OUR_HEADERS: [&str; 4] = ["idempotency-key", "content-length", "transfer-encoding", "connection"];

pub(super) fn load(
    key: &Node,
    node: &Node,
    tools: &[&str],
    sources: &Sources<'_>,
    report: &mut Report,
) -> Backend {
    let fields = Fields { span: key.span.clone(), ..node.fields(&KEYS, report) };
    let name = report.keep(name_of(key, "a backend")).unwrap_or_else(|| key.name().into());
    let (kind, own_keys) = fields
        .require("type", report, |node| node.keyword("backend type", &TYPES, |(word, _)| word))
        .unwrap_or(("", &KEYS));
    for (key, _) in fields
        .entries
        .iter()
        .filter(|(key, _)| KEYS[5..].contains(&key.name()) && !own_keys.contains(&key.name()))
    {
        report.error(key.mistake(format!("a backend of the type `{kind}` has no `{}`", key.name())));
    }
    let records = Arc::new(records(&fields, report));
    let over = |wire| Access { wire, ..Access::default() };
    let (blank, needed) = match kind {
        "mock" => (over(Wire::Mock(records.clone())), None),
        "mcp" => (over(Wire::Mcp(Arc::new(mcp::settings(&fields, sources, report)))), None),
        "stripe" => (stripe::blank_access(), Some("key")),
        "client" => (over(Wire::Client), None),
        _ => (over(Wire::Http), Some("url").filter(|_| kind == "http")),
    };
    needed.and_then(|key| report.keep(fields.need(key)));
    let usual_timeout = if matches!(kind, "http" | "mock") { HTTP_TIMEOUT } else { OTHER_TIMEOUT };
    let timeout =
        fields.read("timeout", report, |node| node.duration(LONGEST_TIMEOUT)).unwrap_or(usual_timeout);
    let longest_lifetime = if kind == "stripe" { USUAL_KEY_LIFETIME } else { TEN_YEARS };
    let key_lifetime = fields.read("key_lifetime", report, |node| node.duration(longest_lifetime));
    let is_idempotent =
        fields.read("idempotent", report, Node::flag).unwrap_or(matches!(kind, "mock" | "stripe"));
    let caps = fields.get("caps").map_or(&[][..], Node::one_or_many);
    Backend {
        access: own_access(&fields, &blank, report).sealed(&name, timeout),
        name,
        records,
        timeout,
        key_lifetime: is_idempotent.then(|| key_lifetime.unwrap_or(USUAL_KEY_LIFETIME)),
        caps: caps.iter().filter_map(|node| cap(node, tools, report)).collect(),
        tenants: fields.read("tenants", report, tenants).unwrap_or(Tenants::Unlisted),
    }
}

/// The backend as the tenant whose entry this is reaches it.
pub(super) fn for_tenant(key: &Node, node: &Node, shared: &Backend, report: &mut Report) -> Access {
    let keys: &[_] = match &shared.access.wire {
        Wire::Stripe => &["key", "account", "url"],
        Wire::Mcp(settings) if !settings.command.is_empty() => &["env"],
        Wire::Client => &[],
        _ => &["url", "headers"],
    };
    let access = own_access(&node.fields(keys, report), &shared.access, report);
    // An entry that changes nothing would let the tenant in on the shared credential.
    let sorted = |access: &Access| {
        access
            .headers
            .iter()
            .map(|(name, value)| (name.to_string(), value.clone()))
            .collect::<BTreeMap<_, _>>()
    };
    if (&access.url, sorted(&access), &access.env)
        == (&shared.access.url, sorted(&shared.access), &shared.access.env)
    {
        let help =
            format!("to share the credential, list the tenant under `backends.{}.tenants`", shared.name);
        report.error(key.mistake("this gives the tenant no address or credential of its own").help(help));
    }
    access.sealed(&shared.name, shared.timeout)
}

fn own_access(fields: &Fields, base: &Access, report: &mut Report) -> Access {
    let mut access = overlaid(fields, base, report);
    match base.wire {
        Wire::Stripe => stripe::overlay(fields, &mut access, report),
        Wire::Mcp(_) => mcp::overlay(fields, &mut access, report),
        _ => {}
    }
    access
}

/// `base` with the `url` and `headers` of `fields` laid over it.
pub(super) fn overlaid(fields: &Fields, base: &Access, report: &mut Report) -> Access {
    let mut access = Access { fixed: None, ..base.clone() };
    // An MCP server's is a whole address, to which no path is added.
    let read = if base.mcp().is_some() { super::channel::whole_url } else { url };
    if let Some(url) = fields.read("url", report, read) {
        access.url = url;
    }
    for (key, value) in fields.named("headers", report) {
        if let Some((name, value)) = report.keep(header(key, value)) {
            access.set_header(name, value);
        }
    }
    access
}

/// Sends the node's text, if it has any, in a header.
pub(super) fn set_credential(
    node: &Node,
    access: &mut Access,
    header: HeaderName,
    prefix: &str,
) -> Result<(), Mistake> {
    let text = node.text()?.trim();
    if !text.is_ascii() || HeaderValue::from_str(text).is_err() {
        return Err(node.mistake("a key can hold only printable ASCII characters"));
    }
    if !text.is_empty() {
        access.set_header(header, format!("{prefix}{text}"));
    }
    Ok(())
}

/// No message here quotes the value, which may have come from the environment.
pub(super) fn url(node: &Node) -> Result<String, Mistake> {
    let text = node.words()?.trim_end_matches('/');
    let uri = text.replace(TENANT, "tenant").parse::<Uri>().ok();
    let authority = uri
        .as_ref()
        .filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")))
        .and_then(Uri::authority);
    match authority {
        Some(authority) if authority.as_str().contains('@') || text.contains(['?', '#']) => Err(node
            .mistake("this URL can have no user, query or fragment")
            .help("put credentials in `headers`")),
        Some(authority) if !authority.host().is_empty() && !text.replace(TENANT, "").contains(['{', '}']) => {
            Ok(text.into())
        }
        _ => Err(node
            .mistake("expected a URL that starts with `http://` or `https://`")
            .help("only `{tenant}` is filled in")),
    }
}

fn header(key: &Node, value: &Node) -> Result<(HeaderName, String), Mistake> {
    let name: HeaderName = key.parsed()?;
    if OUR_HEADERS.contains(&name.as_str()) {
        return Err(key.mistake("the gateway sets this header itself"));
    }
    let text = value.words()?;
    HeaderValue::from_str(text)
        .map_err(|_| value.mistake("a header's value can hold only printable ASCII characters"))?;
    if value.written().replace("${", "").replace(TENANT, "").contains('{') {
        return Err(value.mistake("only `{tenant}` and `${NAME}` are filled in here"));
    }
    Ok((name, text.into()))
}

fn records(fields: &Fields, report: &mut Report) -> BTreeMap<String, json::Raw> {
    let record = |(path, value): &(Node, Node)| match json::raw(&value.to_json()) {
        Ok(raw) if path.name().starts_with('/') => Ok((path.name().to_owned(), raw)),
        _ => Err(path.mistake("a record's key is the path that returns it, starting with `/`")),
    };
    fields.named("records", report).iter().filter_map(|entry| report.keep(record(entry))).collect()
}

fn tenants(node: &Node) -> Result<Tenants, Mistake> {
    match node.one_or_many() {
        [only] if only.name() == "*" => Ok(Tenants::All),
        listed => listed.iter().map(Node::parsed).collect::<Result<_, _>>().map(Tenants::Listed),
    }
}

fn cap(node: &Node, tools: &[&str], report: &mut Report) -> Option<Cap> {
    let fields = node.fields(&["max", "per", "by", "tools"], report);
    let max = fields.require("max", report, Node::money);
    let per = fields.require("per", report, |node| node.keyword("period", Period::ALL, Period::as_str));
    let by = fields.read("by", report, |node| node.keyword("pool", Pool::ALL, Pool::as_str));
    let tools = fields.read("tools", report, |node| match tool_list(node, tools)? {
        none if none.is_empty() => {
            Err(node.mistake("name some tools, or leave `tools` out to cover them all"))
        }
        some => Ok(some),
    });
    Some(Cap { max: max?, per: per?, by: by.unwrap_or(Pool::All), tools })
}

/// A cap bounds `amount`s. One that meets none gives a sense of safety and nothing else.
pub(super) fn report_idle_caps(
    nodes: &[(Node, Node)],
    backends: &[Backend],
    tools: &BTreeMap<Name, Tool>,
    report: &mut Report,
) {
    for (index, ((_, node), backend)) in nodes.iter().zip(backends).enumerate() {
        let paying: Vec<_> =
            tools.values().filter(|tool| tool.execute.backend == index && tool.amount.is_some()).collect();
        let cap_nodes = node.get("caps").map_or(&[][..], Node::one_or_many);
        for (cap, node) in backend.caps.iter().zip(cap_nodes) {
            if !paying.iter().any(|tool| cap.covers(&tool.name)) {
                let help = "give an `amount` to each tool that moves money through this backend";
                report.warn(
                    node.mistake("this cap bounds nothing: no tool that it covers has an `amount`")
                        .help(help),
                );
            }
        }
        let uncapped = paying.iter().filter(|tool| !backend.caps.iter().any(|cap| cap.covers(&tool.name)));
        for (tool, node) in uncapped.filter_map(|tool| Some((tool, cap_nodes.first()?))) {
            report.warn(
                node.mistake(format!(
                    "`{}` moves money through this backend, and no cap covers it",
                    tool.name
                )),
            );
        }
    }
}
