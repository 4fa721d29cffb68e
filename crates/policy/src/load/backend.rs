use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use checkrein_core::caps::{Cap, Period, Pool};
use checkrein_core::{Name, json};
use http::{HeaderName, HeaderValue, Uri};

use super::{TEN_YEARS, name_of, tool_list};
use crate::Tool;
use crate::backend::{Access, Backend, TENANT, Tenants};
use crate::source::{Fields, Mistake, Node, Report};

const KEYS: [&str; 9] =
    ["type", "url", "headers", "timeout", "idempotent", "key_lifetime", "caps", "tenants", "records"];
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_TIMEOUT: Duration = Duration::from_mins(10);
const DEFAULT_KEY_LIFETIME: Duration = Duration::from_hours(24);
const OUR_HEADERS: [&str; 4] = ["idempotency-key", "content-length", "transfer-encoding", "connection"];

pub(super) fn load(key: &Node, node: &Node, tools: &[&str], report: &mut Report) -> Backend {
    let fields = Fields { span: key.span.clone(), ..node.fields(&KEYS, report) };
    let name = report.keep(name_of(key, "a backend")).unwrap_or_else(|| key.name().into());
    let kind =
        fields.require("type", report, |node| node.keyword("backend type", &["http", "mock"], |word| word));
    let is_mock = kind == Some("mock");
    if kind == Some("http") {
        report.keep(fields.need("url"));
        fields
            .read("records", report, |node| Err::<(), _>(node.mistake("only a `mock` backend has records")));
    }
    let timeout =
        fields.read("timeout", report, |node| node.duration(LONGEST_TIMEOUT)).unwrap_or(DEFAULT_TIMEOUT);
    let records = is_mock.then(|| Arc::new(records(&fields, report)));
    let blank = Access { url: String::new(), headers: Vec::new(), records, fixed: None };
    let key_lifetime = fields.read("key_lifetime", report, |node| node.duration(TEN_YEARS));
    let is_idempotent = fields.read("idempotent", report, Node::flag).unwrap_or(is_mock);
    let caps = fields.get("caps").map_or(&[][..], Node::one_or_many);
    Backend {
        access: overlaid(&fields, &blank, report).sealed(&name, timeout),
        name,
        timeout,
        key_lifetime: is_idempotent.then(|| key_lifetime.unwrap_or(DEFAULT_KEY_LIFETIME)),
        caps: caps.iter().filter_map(|node| cap(node, tools, report)).collect(),
        tenants: fields.read("tenants", report, tenants).unwrap_or(Tenants::Unlisted),
    }
}

/// `base` with the `url` and `headers` of `fields` laid over it.
pub(super) fn overlaid(fields: &Fields, base: &Access, report: &mut Report) -> Access {
    let mut access = Access { fixed: None, ..base.clone() };
    if let Some(url) = fields.read("url", report, url) {
        access.url = url;
    }
    for (key, value) in fields.named("headers", report) {
        if let Some((name, value)) = report.keep(header(key, value)) {
            access.set_header(name, value);
        }
    }
    access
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
