//! The text of a policy for an MCP server. Whatever the server or the user wrote goes in quoted.

use std::collections::BTreeSet;

use checkrein_core::action::Effect;
use checkrein_policy::{Definitions, STATUS_TOOL, check_definition};
use serde::Serialize;
use serde_json::Value;

const LONGEST_NAME: usize = 64;

#[derive(Serialize)]
pub(super) struct Imported {
    /// The server's name for it.
    pub name: String,
    pub tool: String,
    pub effect: Effect,
    pub suggested: Effect,
}

#[derive(Serialize)]
pub(super) struct Refused {
    pub name: String,
    pub reason: String,
}

/// A YAML string in which no variable is filled in.
pub(super) fn quoted(text: &str) -> String {
    let escape = |letter: char| match letter {
        '"' | '\\' => format!("\\{letter}"),
        ' '..='~' => letter.into(),
        _ if letter.is_alphanumeric() => letter.into(),
        _ => format!("\\U{:08X}", u32::from(letter)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>().replace("${", "$${"))
}

pub(super) fn is_fit(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-')
}

/// The hints' own defaults are the cautious ones.
fn suggestion(definition: &Value) -> Effect {
    match &definition["annotations"] {
        hints if hints["readOnlyHint"] == true && hints["destructiveHint"] != true => Effect::Read,
        hints if hints["destructiveHint"] == false => Effect::Reversible,
        _ => Effect::Irreversible,
    }
}

pub(super) fn sort_out(live: &Definitions, trusts_annotations: bool) -> (Vec<Imported>, Vec<Refused>) {
    // A name that needs no respelling stays its owner's.
    let mut taken: BTreeSet<_> = live.keys().cloned().chain([STATUS_TOOL.into()]).collect();
    let (mut imported, mut refused) = (Vec::new(), Vec::new());
    for (name, definition) in live {
        if let Err(reason) = check_definition(definition) {
            refused.push(Refused { name: name.clone(), reason });
            continue;
        }
        let spelt: String =
            name.chars().map(|letter| if is_fit(letter) { letter } else { '_' }).take(LONGEST_NAME).collect();
        let mut tool = spelt.clone();
        if spelt != *name || name == STATUS_TOOL {
            let numbered = (2..).map(|number| format!("{spelt:.56}_{number}"));
            tool = [spelt.clone()]
                .into_iter()
                .chain(numbered)
                .find(|free| taken.insert(free.clone()))
                .unwrap_or(tool);
        }
        let suggested = suggestion(definition);
        let effect = if trusts_annotations { suggested } else { Effect::Irreversible };
        imported.push(Imported { name: name.clone(), tool, effect, suggested });
    }
    (imported, refused)
}

/// `reach` holds the backend's lines that say where the server is.
pub(super) fn policy(backend: &str, reach: &[String], tools: &[Imported]) -> String {
    let reach: String = reach.iter().map(|line| format!("    {line}\n")).collect();
    let mut text = format!(
        "version: 1\n\nbackends:\n  \"{backend}\":\n    type: mcp\n{reach}    pins: {backend}.pins.json\n"
    );
    if !tools.is_empty() {
        text += "    # After an error from a write, its outcome is unknown and later writes wait until a person resolves it.\n    \
                 # List the errors that prove that nothing was done:\n    \
                 # errors: { failed: [\"(?i)invalid argument\"], missing: [\"(?i)no such\"] }\n";
        text += "\n# `effect: read` runs at once, and `irreversible` waits for a person. A server's annotations are only its\n\
                 # own word, so confirm each before you follow it. Delete a tool to hide it.\n\
                 # `scope: tenant` lets any run reach any record. To tie a tool to one customer, give it an `owner`.\n\
                 tools:\n";
    }
    for Imported { name, tool, effect, suggested } in tools {
        let hint = if effect == suggested {
            String::new()
        } else {
            format!(" # its annotations suggest: {suggested}")
        };
        let is_word = tool.starts_with(char::is_alphabetic) && !tool.eq_ignore_ascii_case("null");
        let (key, call) = (if is_word { tool.clone() } else { quoted(tool) }, quoted(name));
        text += &format!(
            "  {key}:\n    effect: {effect}{hint}\n    scope: tenant\n    execute: {{ backend: \"{backend}\", call: {call} }}\n"
        );
    }
    text
}
