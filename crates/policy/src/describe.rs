//! Tool definitions for a model: the rules are told as well as enforced.

use std::time::Duration;

use checkrein_core::action::Effect;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Offer;
use crate::expr::{Machine, Slot};
use crate::tool::{BUILT_IN, Rule, SETTINGS, TENANT};

#[derive(Clone, Copy, Debug, Default, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    OpenAi,
    Anthropic,
    Mcp,
}

impl Offer<'_> {
    pub fn definition_for(&self, format: Format) -> Value {
        let (name, description, schema) = (&self.tool.name, self.description(), &self.tool.arguments.json);
        match format {
            Format::OpenAi => {
                json!({ "type": "function", "function": { "name": name, "description": description, "parameters": schema } })
            }
            Format::Anthropic => json!({ "name": name, "description": description, "input_schema": schema }),
            Format::Mcp => {
                let effect = self.tool.effect;
                let hints = json!({ "readOnlyHint": effect == Effect::Read, "destructiveHint": effect == Effect::Irreversible });
                let mut definition =
                    self.tool.pinned.clone().unwrap_or_else(|| json!({ "annotations": hints }));
                definition["name"] = name.as_str().into();
                definition["inputSchema"] = schema.clone();
                if !description.is_empty() {
                    definition["description"] = description.into();
                }
                definition
            }
        }
    }

    fn description(&self) -> String {
        let tool = self.tool;
        let mut paragraphs = vec![tool.description.clone()];
        for (escalates, heading) in [
            (false, "Rules; a call that breaks one is denied:"),
            (true, "A person reviews a call that breaks one of these:"),
        ] {
            let rules = tool.rules.iter().filter(|rule| rule.escalates == escalates);
            let lines: String = rules.map(|rule| format!("\n- {}", self.told(rule))).collect();
            paragraphs.extend((!lines.is_empty()).then(|| format!("{heading}{lines}")));
        }
        if !tool.is_harmless() {
            let who =
                if tool.approval.by_subject { "the customer's confirmation" } else { "a person's approval" };
            let verb = if tool.exception.is_some() || tool.criteria.is_some() { "may need" } else { "needs" };
            paragraphs.push(format!(
                "A call {verb} {who}. While it is pending nothing has happened; do not call again."
            ));
        }
        if tool.only_proposes() {
            paragraphs.push("This tool is on trial: a call is recorded, and nothing is done.".into());
        }
        if self.is_mock() {
            paragraphs.push("This tool is a mock: it has no real effect.".into());
        }
        paragraphs.retain(|paragraph| !paragraph.is_empty());
        paragraphs.join("\n\n")
    }

    pub(crate) fn told(&self, rule: &Rule) -> String {
        rule.description
            .clone()
            .unwrap_or_else(|| rule.message.render_leniently(&mut self.machine_without_call()))
    }

    /// Knows the tenant and its settings. Reading anything else is an error.
    fn machine_without_call(&self) -> Machine<'_> {
        let mut slots = vec![Slot::Unknown; BUILT_IN.len()];
        slots[TENANT] = Slot::Ready(self.tenant.as_str().into());
        slots[SETTINGS] = Slot::Ready(self.profile.settings.clone());
        slots.extend(
            self.tool
                .slots
                .iter()
                .map(|(name, expr)| expr.as_ref().map_or(Slot::Unknown, |expr| Slot::Deferred(name, expr))),
        );
        Machine::new(slots, None, self.profile.zone.clone())
    }
}

pub(crate) fn duration(span: Duration) -> String {
    let units = [(86_400, "d"), (3600, "h"), (60, "m"), (1, "s")];
    let whole = units.into_iter().find(|(seconds, _)| span.as_millis().is_multiple_of(seconds * 1000));
    whole.map_or(format!("{}ms", span.as_millis()), |(seconds, unit)| {
        format!("{}{unit}", span.as_millis() / (seconds * 1000))
    })
}
