//! `conversation.intents`.

use std::collections::BTreeMap;

use checkrein_core::Name;
use checkrein_text::INTENTS;

use super::name_of;
use crate::conversation::{Intent, Routing};
use crate::source::{Kind, Mistake, Node, Report};

const MOST_INTENTS: usize = 100;
/// Training compares each example with every other.
const MOST_EXAMPLES: usize = 3000;
const FEWEST_EXAMPLES: usize = 5;
const LONGEST_EXAMPLE: usize = 500;

fn routing(node: &Node) -> Result<Routing, Mistake> {
    node.keyword("action", &[Routing::Pass, Routing::Handoff, Routing::Block], Routing::as_str)
}

fn examples(node: &Node) -> Result<Vec<String>, Mistake> {
    let example = |node: &Node| match node.words()? {
        text if text.chars().count() <= LONGEST_EXAMPLE => Ok(text.to_owned()),
        _ => Err(node.mistake(format!("an example is at most {LONGEST_EXAMPLE} characters"))),
    };
    node.one_or_many().iter().map(example).collect()
}

fn intent(key: &Node, node: &Node, report: &mut Report) -> Result<(Name, Intent), Mistake> {
    let name = name_of(key, "an intent")?;
    let (routing, examples) = match node.kind {
        Kind::Map(_) => {
            let fields = node.fields(&["action", "examples"], report);
            (fields.read("action", report, routing), fields.get("examples").map(examples).transpose()?)
        }
        _ => (Some(routing(node)?), None),
    };
    let intent =
        Intent { routing: routing.unwrap_or(Routing::usual(&name)), examples: examples.unwrap_or_default() };
    match intent.examples.len() {
        _ if INTENTS.contains(&name.as_str()) => Ok((name, intent)),
        0 => Err(Mistake::unknown(&key.span, "intent", &name, INTENTS)),
        1..FEWEST_EXAMPLES => {
            Err(key.mistake(format!("an intent of your own needs {FEWEST_EXAMPLES} `examples` or more")))
        }
        _ => Ok((name, intent)),
    }
}

pub(super) fn load(node: &Node, report: &mut Report) -> BTreeMap<Name, Intent> {
    let mut intents = BTreeMap::new();
    for (key, node) in report.keep(node.entries()).unwrap_or_default() {
        let intent = intent(key, node, report);
        intents.extend(report.keep(intent));
    }
    let examples: usize = intents.values().map(|intent| intent.examples.len()).sum();
    if intents.len() > MOST_INTENTS || examples > MOST_EXAMPLES {
        report.error(node.mistake(format!(
            "a policy has at most {MOST_INTENTS} intents, with {MOST_EXAMPLES} examples in all"
        )));
    }
    intents
}
