//! What is defined once and used by many tools: named facts, rules and `let`s, and defaults by glob.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use checkrein_core::action::Status;

use super::matching_tools;
use super::request::VERBS;
use crate::Stage;
use crate::backend::Backend;
use crate::expr::{Shape, Val};
use crate::pricing::{Pricing, QUOTE_TOOL};
use crate::source::{Fields, Kind, Mistake, Node, Report};

#[rustfmt::skip]
const TOOL_KEYS: [&str; 22] = [
    "description", "effect", "arguments", "scope", "facts", "let", "rules", "amount", "resource", "once_per",
    "repeatable", "approval", "exception", "execute", "reconcile", "identifies", "price",
    "requires_quote", "reply", "figures", "criteria", "stage",
];

/// A name and its definition.
pub(super) type Entry = (Node, Node);

pub(super) struct Library<'a> {
    pub backends: &'a [Backend],
    pub pricing: Option<&'a Pricing>,
    pub has_conversation: bool,
    pub has_judges: bool,
    /// Of the tools that name none.
    pub stage: Stage,
    pub lets: &'a [Entry],
    pub run_shape: Shape,
    pub settings_shape: Shape,
    facts: &'a [Entry],
    rules: Vec<Entry>,
    /// For each tool, the defaults that apply to it, in the file's order.
    defaults: HashMap<&'a str, Vec<Fields>>,
    /// Where the names of the shared definitions that some tool uses stand.
    used: RefCell<HashSet<usize>>,
}

/// A tool with its defaults laid under it and shared definitions looked up.
#[derive(Default)]
pub(super) struct Definition {
    /// Every key but the three below.
    pub fields: Fields,
    pub facts: Vec<Entry>,
    pub lets: Vec<Entry>,
    pub rules: Vec<Entry>,
}

impl<'a> Library<'a> {
    pub fn read(
        fields: &'a Fields,
        tools: &[&'a str],
        backends: &'a [Backend],
        settings: &Val,
        pricing: Option<&'a Pricing>,
        report: &mut Report,
    ) -> Self {
        let mut defaults = HashMap::<_, Vec<_>>::new();
        for (glob, node) in fields.named("defaults", report) {
            let layer = node.fields(&TOOL_KEYS, report);
            let matched: HashSet<_> =
                report.keep(matching_tools(glob, tools)).into_iter().flatten().collect();
            matched.into_iter().for_each(|tool| defaults.entry(tool).or_default().push(layer.clone()));
        }
        // That tool is the gateway's own.
        defaults.retain(|tool, _| pricing.is_none() || *tool != QUOTE_TOOL);
        let rules = match fields.get("rules") {
            Some(Node { kind: Kind::List(rules), .. }) => {
                rules.iter().filter_map(|rule| report.keep(named_rule(rule))).collect()
            }
            _ => fields.named("rules", report).to_vec(),
        };
        Self {
            backends,
            pricing,
            has_conversation: fields.get("conversation").is_some(),
            has_judges: fields
                .get("judges")
                .is_some_and(|judges| judges.entries().is_ok_and(|seats| !seats.is_empty())),
            stage: fields.read("stage", report, super::stage::read).unwrap_or(Stage::Live),
            lets: fields.named("let", report),
            run_shape: run_shape(tools),
            settings_shape: Shape::of_table(settings).calling_fields("setting"),
            facts: fields.named("facts", report),
            rules,
            defaults,
            used: RefCell::default(),
        }
    }

    pub fn mark_used(&self, name: &Node) {
        self.used.borrow_mut().insert(name.span.start);
    }

    fn find(&self, what: &str, shared: &[Entry], name: &Node) -> Result<Entry, Mistake> {
        let wanted = name.words()?;
        let unknown = || Mistake::unknown(&name.span, what, wanted, shared.iter().map(|(key, _)| key.name()));
        let entry = shared.iter().find(|(key, _)| key.name() == wanted).ok_or_else(unknown)?;
        self.mark_used(&entry.0);
        Ok(entry.clone())
    }

    pub fn is_shared_fact(&self, name: &str) -> bool {
        self.facts.iter().any(|(key, _)| key.name() == name)
    }

    pub fn define(&self, key: &Node, node: &Node, report: &mut Report) -> Definition {
        let own = node.fields(&TOOL_KEYS, report);
        let mut tool = Definition::default();
        tool.fields.span = key.span.clone();
        for (key, value) in
            self.defaults.get(key.name()).into_iter().flatten().chain([&own]).flat_map(|layer| &layer.entries)
        {
            match key.name() {
                "facts" => {
                    self.facts_in(value, report).into_iter().for_each(|fact| put(&mut tool.facts, fact))
                }
                "let" => report
                    .keep(value.entries())
                    .into_iter()
                    .flatten()
                    .for_each(|entry| put(&mut tool.lets, entry.clone())),
                "rules" => {
                    value.one_or_many().iter().for_each(|rule| self.add_rule(&mut tool.rules, rule, report))
                }
                name => {
                    let below = tool
                        .fields
                        .get(name)
                        .filter(|_| matches!(name, "approval" | "execute" | "reconcile"));
                    let value = below.map_or_else(|| value.clone(), |below| laid_over(below, value));
                    put(&mut tool.fields.entries, (key.clone(), value));
                }
            }
        }
        tool
    }

    /// `facts` is a mapping, or a list of shared facts' names and such mappings.
    fn facts_in(&self, node: &Node, report: &mut Report) -> Vec<Entry> {
        let mut facts = Vec::new();
        for item in node.one_or_many() {
            let Kind::Map(entries) = &item.kind else {
                facts.extend(report.keep(self.find("fact", self.facts, item)));
                continue;
            };
            for (name, value) in entries.iter() {
                let definition = match value.kind {
                    Kind::Scalar { .. } => {
                        report.keep(self.find("fact", self.facts, value)).map(|(_, shared)| shared)
                    }
                    _ => Some(value.clone()),
                };
                facts.extend(definition.map(|definition| (name.clone(), definition)));
            }
        }
        facts
    }

    /// Rules only add up: a tool cannot replace one that its defaults give it.
    fn add_rule(&self, rules: &mut Vec<Entry>, node: &Node, report: &mut Report) {
        let rule = if matches!(node.kind, Kind::Scalar { .. }) {
            self.find("rule", &self.rules, node)
        } else {
            named_rule(node)
        };
        let Some((name, rule)) = report.keep(rule) else { return };
        match rules.iter().find(|(other, _)| other.name() == name.name()) {
            Some((other, _)) if other.span == name.span => {}
            Some(_) => {
                report.error(name.mistake(format!("this tool already has a rule named `{}`", name.name())))
            }
            None => rules.push((name, rule)),
        }
    }

    pub fn report_unused(&self, report: &mut Report) {
        let used = self.used.borrow();
        let is_unused = |entry: &&Entry| !used.contains(&entry.0.span.start);
        for (name, _) in self.rules.iter().filter(is_unused) {
            let help = "list it under a tool's `rules` or under `defaults`, or remove it";
            report.error(
                name.mistake(format!("no tool uses the rule `{}`, so it stops nothing", name.name()))
                    .help(help),
            );
        }
        for (name, _) in self.facts.iter().chain(self.lets).filter(is_unused) {
            report.warn(name.mistake(format!("no tool uses `{}`", name.name())));
        }
    }
}

fn named_rule(node: &Node) -> Result<Entry, Mistake> {
    node.entries()?;
    Ok((node.get("name").ok_or_else(|| node.mistake("a rule needs a `name`"))?.clone(), node.clone()))
}

fn put(entries: &mut Vec<Entry>, entry: Entry) {
    match entries.iter_mut().find(|(key, _)| key.name() == entry.0.name()) {
        Some(earlier) => *earlier = entry,
        None => entries.push(entry),
    }
}

/// Merges two mappings key by key. A request's method and path count as one key.
fn laid_over(below: &Node, above: &Node) -> Node {
    let (Kind::Map(lower), Kind::Map(upper)) = (&below.kind, &above.kind) else { return above.clone() };
    let is_method = |(key, _): &Entry| VERBS.contains(&key.name()) || key.name() == "refund";
    let mut entries = lower.to_vec();
    entries.retain(|entry| !(is_method(entry) && upper.iter().any(is_method)));
    upper.iter().cloned().for_each(|entry| put(&mut entries, entry));
    Node { kind: Kind::Map(entries.into()), span: above.span.clone() }
}

fn run_shape(tools: &[&str]) -> Shape {
    let call = Shape::record([
        ("id", Shape::Scalar),
        ("tool", Shape::word(tools.iter().copied())),
        ("arguments", Shape::Any),
        ("status", Shape::word(Status::ALL.iter().map(|status| status.as_str()))),
        ("amount_minor", Shape::Scalar),
        ("currency", Shape::Scalar),
        ("at", Shape::Scalar),
    ]);
    Shape::record([
        ("id", Shape::Scalar),
        ("thread", Shape::Scalar),
        ("subject", Shape::Scalar),
        ("attributes", Shape::Any),
        ("history", Shape::list(call)),
    ])
}
