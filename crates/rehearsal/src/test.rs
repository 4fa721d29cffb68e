//! Holding a policy to its cases.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use checkrein_core::{Name, Timestamp};
use checkrein_policy::Policy;
use checkrein_policy::cases::{Case, Expected};
use serde::Serialize;

use crate::Outcome;
use crate::fakes::NoProviders;
use crate::scratch::Scratch;

#[derive(Serialize)]
pub struct Tried {
    pub name: String,
    pub line: usize,
    pub tool: String,
    /// `None` if the case could not be run.
    pub outcome: Option<Outcome>,
    /// Empty if it passed.
    pub faults: Vec<String>,
}

#[derive(Serialize)]
pub struct Report {
    pub cases: Vec<Tried>,
    /// The rules that no case breaks, each after its tool. Such a rule could be deleted and no case would notice.
    pub unexercised: Vec<(Name, Name)>,
}

struct Seen {
    outcome: Outcome,
    shadowed: Vec<Name>,
    /// What the agent was told.
    message: String,
}

async fn see(policy: &Arc<Policy>, case: &Case, now: Timestamp) -> Result<Seen> {
    let scratch = Scratch::for_case(policy, case, now, Arc::new(NoProviders)).await?;
    let (run, step) = scratch.lead_up(case, &case.setting).await?;
    let action = scratch.call(&run, &step).await?;
    anyhow::ensure!(
        !action.repeat,
        "it repeats a call before it, so the agent gets that action back and no new verdict"
    );
    let shadowed = scratch.dossier(&run.tenant, action.id).await?.action.shadowed;
    scratch.close().await?;
    Ok(Seen {
        outcome: Outcome::of(&action),
        shadowed: shadowed.into_iter().map(|own| own.rule).collect(),
        message: action.message,
    })
}

fn faults(expected: &Expected, Seen { outcome, shadowed, message }: &Seen) -> Vec<String> {
    let listed = |names: &[Name]| if names.is_empty() { "none".into() } else { names.join(", ") };
    let or_none = |text: Option<String>| text.unwrap_or("none".into());
    let mut faults = Vec::new();
    faults.extend(
        expected
            .fate
            .filter(|fate| *fate != outcome.fate)
            .map(|fate| format!("expected {fate}, got {outcome}")),
    );
    if faults.is_empty() {
        faults.extend(expected.code.filter(|code| Some(*code) != outcome.code).map(|code| {
            format!("expected the code {code}, got {}", or_none(outcome.code.map(|code| code.to_string())))
        }));
        let rule = expected.rule.as_ref().filter(|rule| !outcome.rules.contains(rule));
        faults.extend(rule.map(|rule| format!("expected the rule {rule} to stop it, got {outcome}")));
    }
    faults.extend(expected.amount.filter(|amount| Some(*amount) != outcome.amount).map(|amount| {
        format!(
            "expected the amount {amount}, got {}",
            or_none(outcome.amount.map(|amount| amount.to_string()))
        )
    }));
    let shadow =
        expected.shadow.as_ref().filter(|names| BTreeSet::from_iter(*names) != BTreeSet::from_iter(shadowed));
    faults.extend(shadow.map(|names| {
        format!(
            "expected it to break these rules on trial: {}; it breaks: {}",
            listed(names),
            listed(shadowed)
        )
    }));
    if !faults.is_empty() {
        faults.push(format!("the agent is told: {message}"));
    }
    faults
}

/// Each case has a ledger of its own. `now` is the time of those that name none.
pub async fn run(policy: &Arc<Policy>, cases: &[Case], now: Timestamp) -> Report {
    let (mut tried, mut broken) = (Vec::new(), BTreeSet::new());
    for case in cases {
        let seen = see(policy, case, now).await;
        // A rule that cannot be evaluated has not been shown to tell good from bad.
        if let Some(Seen { outcome, shadowed, .. }) = seen
            .as_ref()
            .ok()
            .filter(|seen| seen.outcome.code != Some(checkrein_core::action::Code::RuleError))
        {
            broken.extend(
                outcome.rules.iter().chain(shadowed).map(|rule| (Name::from(&case.step.tool), rule.clone())),
            );
        }
        tried.push(Tried {
            name: case.name.clone(),
            line: case.line,
            tool: case.step.tool.clone(),
            faults: seen
                .as_ref()
                .map_or_else(|error| vec![error.to_string()], |seen| faults(&case.expected, seen)),
            outcome: seen.ok().map(|seen| seen.outcome),
        });
    }
    let all = policy.rule_names().map(|(tool, rule)| (tool.clone(), rule.clone()));
    Report { cases: tried, unexercised: all.filter(|rule| !broken.contains(rule)).collect() }
}
