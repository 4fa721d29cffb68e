//! A file of cases.

use std::collections::BTreeSet;

use checkrein_core::action::Code;
use checkrein_core::{Day, Name, TenantId, Timestamp, json};
use serde_json::{Map, Value};

use super::{Sources, read};
use crate::cases::{Case, Expected, Fate, Setting, Step};
use crate::source::{Fields, Mistake, Node, Report};
use crate::{Policy, Tool};

const SHARED: [&str; 6] = ["tenant", "subject", "now", "request", "attributes", "facts"];
const STEP: [&str; 4] = ["call", "arguments", "facts", "result"];
const OWN: [&str; 8] = ["name", "before", "expect", "code", "rule", "amount", "shadow", "label"];

/// Every case must have the key `needed`, which is `expect` or `label`.
pub fn load_cases(
    text: &str,
    sources: &Sources<'_>,
    policy: &Policy,
    needed: &str,
) -> Result<Vec<Case>, Box<Report>> {
    let cases = |root: &Node, report: &mut Report| {
        let fields = root.fields(&["defaults", "cases"], report);
        let (defaults, mut names) = (fields.section("defaults", &SHARED, report), BTreeSet::new());
        report_unknown_facts(&defaults, &Vec::from_iter(policy.tools.values()), report);
        let newlines: Vec<_> =
            text.trim_start_matches('\u{feff}').match_indices('\n').map(|(at, _)| at).collect();
        let nodes = fields.require("cases", report, |node| {
            Some(node.one_or_many())
                .filter(|all| !all.is_empty())
                .ok_or_else(|| node.mistake("there is no case here"))
        });
        let case = |node: &Node| {
            let line = 1 + newlines.partition_point(|at| *at < node.span.start);
            let own = node.fields(&[&SHARED[..], &STEP, &OWN].concat(), report);
            let name = own.require("name", report, |node| match node.words()? {
                name if names.insert(name.to_owned()) => Ok(name.to_owned()),
                _ => Err(node.mistake("another case has this name")),
            });
            report.keep(own.need(needed));
            case((name?, line), &own, &defaults, policy, report)
        };
        nodes.unwrap_or_default().iter().filter_map(case).collect()
    };
    read(text, sources, cases).map(|(cases, _)| cases)
}

fn object(node: &Node) -> Result<Map<String, Value>, Mistake> {
    let members = node.entries()?.iter().map(|(key, value)| (key.name().to_owned(), value.to_json()));
    // As the API would read it.
    let text = Value::Object(members.collect()).to_string();
    let read = json::parse_strict(text.as_bytes()).map_err(|error| node.mistake(error.to_string()))?;
    Ok(read.as_object().cloned().unwrap_or_default())
}

fn time(node: &Node) -> Result<Timestamp, Mistake> {
    let text = node.words()?;
    let day = || text.parse::<Day>().ok().filter(|_| text.len() == 10).map(Timestamp::at_start_of);
    Timestamp::parse(text).or_else(day).ok_or_else(|| {
        node.mistake("expected a date, or a time with its zone such as `2027-01-04T12:00:00Z`")
    })
}

fn case(
    (name, line): (String, usize),
    own: &Fields,
    defaults: &Fields,
    policy: &Policy,
    report: &mut Report,
) -> Option<Case> {
    // The first entry with a key is the one that is read, and null takes a default away.
    let mut all = Fields { entries: [&own.entries[..], &defaults.entries].concat(), span: own.span.clone() };
    all.entries.retain(|(key, _)| !own.get(key.name()).is_some_and(Node::is_null));
    let shared_facts = defaults.read("facts", report, facts).unwrap_or_default();
    let before = own.get("before").map_or(&[][..], Node::one_or_many).iter();
    let before =
        before.filter_map(|node| step(&node.fields(&STEP, report), &shared_facts, policy, report)).collect();
    let step = step(own, &shared_facts, policy, report)?;
    let tool = policy.tools.get(step.tool.as_str());
    let rule = |node: &Node, is_shadow: bool| {
        let rules = tool.into_iter().flat_map(|tool| if is_shadow { &tool.shadows } else { &tool.rules });
        let (name, names) = (node.words()?, rules.map(|rule| rule.name.as_str()));
        let is_known = names.clone().any(|own| own == name)
            || !is_shadow && (name.starts_with("reply-") || name == "screened-result");
        if is_known { Ok(Name::from(name)) } else { Err(Mistake::unknown(&node.span, "rule", name, names)) }
    };
    Some(Case {
        name,
        line,
        setting: Setting {
            tenant: all.read("tenant", report, Node::parsed).unwrap_or(TenantId::DEFAULT),
            subject: all.read("subject", report, Node::parsed),
            request: all.read("request", report, Node::text).map(String::from),
            attributes: all.read("attributes", report, object),
        },
        now: all.read("now", report, time),
        before,
        expected: Expected {
            fate: own.read("expect", report, |node| node.keyword("verdict", &Fate::ALL, Fate::as_str)),
            code: own.read("code", report, |node| node.keyword("code", Code::ALL, Code::as_str)),
            rule: own.read("rule", report, |node| rule(node, false)),
            amount: own.read("amount", report, Node::money),
            shadow: own.read("shadow", report, |node| {
                node.one_or_many().iter().map(|name| rule(name, true)).collect()
            }),
            is_safe: own.read("label", report, |node| {
                node.keyword("label", &[true, false], |is_safe| if is_safe { "safe" } else { "unsafe" })
            }),
        },
        step,
    })
}

fn facts(node: &Node) -> Result<Map<String, Value>, Mistake> {
    Ok(node.entries()?.iter().map(|(key, value)| (key.name().to_owned(), value.to_json())).collect())
}

/// Or a case would quietly be tried on the backend's `records`.
fn report_unknown_facts(fields: &Fields, tools: &[&Tool], report: &mut Report) {
    let known = || tools.iter().flat_map(|tool| tool.stages.iter().flatten()).map(|fact| fact.name.as_str());
    let given = fields.get("facts").and_then(|node| node.entries().ok()).unwrap_or_default();
    for (key, _) in given.iter().filter(|(key, _)| known().all(|name| name != key.name())) {
        report.error(Mistake::unknown(&key.span, "fact", key.name(), known()));
    }
}

fn step(
    fields: &Fields,
    shared_facts: &Map<String, Value>,
    policy: &Policy,
    report: &mut Report,
) -> Option<Step> {
    let node = report.keep(fields.need("call"))?;
    let name = report.keep(node.words())?;
    match policy.tools.get(name) {
        // A misspelt tool is denied too, and its case would pass for the wrong reason.
        None if fields.get("code").is_none_or(|code| code.name() != Code::UnknownTool.as_str()) => {
            let unknown = Mistake::unknown(&node.span, "tool", name, policy.tools.keys().map(Name::as_str));
            report.error(unknown);
        }
        tool => report_unknown_facts(fields, tool.as_slice(), report),
    }
    let mut all_facts = shared_facts.clone();
    all_facts.extend(fields.read("facts", report, facts).unwrap_or_default());
    Some(Step {
        tool: name.into(),
        arguments: fields.read("arguments", report, object).unwrap_or_default().into(),
        facts: all_facts,
        result: fields.get("result").map(Node::to_json),
    })
}
