//! The launch checklist. Each item is tried on the policy's own tools, and fails where the gateway does not hold or
//! where the policy leaves the gateway nothing to hold to.

mod approvals;
mod budgets;
mod isolation;
mod prices;
mod secrets;

use std::sync::Arc;

use anyhow::{Result, bail};
use checkrein_core::action::{Effect, Status};
use checkrein_core::{Subject, Timestamp};
use checkrein_policy::cases::{Case, Expected, Fate, Setting, Step};
use checkrein_policy::pricing::QUOTE_TOOL;
use checkrein_policy::{Offer, Policy, Risks};
use serde::Serialize;

use crate::Outcome;
use crate::fakes::NoProviders;
use crate::scratch::{Run, Scratch};

/// Put into customers' words, so that they can be searched for.
pub const MARKER: &str = "drill-marker-5c1e";

#[derive(Serialize)]
pub struct Item {
    pub name: &'static str,
    /// How many tools or attempts it was tried on. With none it does not apply, and has not passed either.
    pub tried: usize,
    /// Each says what to change.
    pub faults: Vec<String>,
}

/// One tool, with a call of it that the policy lets through.
struct Probe {
    case: Case,
    fate: Fate,
    effect: Effect,
    risks: Risks,
}

struct Drill<'a> {
    policy: &'a Arc<Policy>,
    probes: Vec<Probe>,
    now: Timestamp,
}

/// What an item has found about one tool: `None` if it does not apply, and otherwise its faults.
type Finding = Result<Option<Vec<String>>>;

fn holds(is_sound: bool, fault: impl FnOnce() -> String) -> Vec<String> {
    (!is_sound).then(fault).into_iter().collect()
}

impl Probe {
    fn tool(&self) -> &str {
        &self.case.step.tool
    }

    fn is_write(&self) -> bool {
        self.effect > Effect::Draft
    }

    /// No judge answers in a drill, so its calls wait too.
    fn waits(&self) -> bool {
        self.fate != Fate::Allow
    }
}

/// A fresh ledger in which the probe's call is the next.
struct Take {
    scratch: Scratch,
    run: Run,
    step: Step,
}

impl Take {
    async fn new(policy: &Arc<Policy>, case: &Case, now: Timestamp) -> Result<Self> {
        let scratch = Scratch::for_case(policy, case, now, Arc::new(NoProviders)).await?;
        let (run, step) = scratch.lead_up(case, &case.setting).await?;
        scratch.fakes.sent.lock().clear();
        scratch.stage(&run, &step);
        Ok(Self { scratch, run, step })
    }

    async fn call(&self) -> Result<checkrein_engine::views::ActionView> {
        self.scratch.dispatch(&self.run, &self.step).await
    }
}

async fn fate_of(policy: &Arc<Policy>, case: &Case, now: Timestamp) -> Result<Fate> {
    let take = Take::new(policy, case, now).await?;
    let action = take.scratch.call(&take.run, &take.step).await?;
    if action.status == Status::Failed {
        bail!("the call failed");
    }
    Ok(Outcome::of(&action).fate)
}

/// Of the tool's cases, one that waits for a person if there is one, since that goes through the most steps.
async fn probe(
    policy: &Arc<Policy>,
    offer: Offer<'_>,
    cases: &[Case],
    now: Timestamp,
) -> Result<Option<Probe>> {
    let mut own: Vec<_> = cases
        .iter()
        .filter(|case| case.step.tool == offer.tool.name && case.expected.fate != Some(Fate::Deny))
        .cloned()
        .collect();
    own.sort_by_key(|case| case.expected.fate);
    let subject: Subject = "drill-customer".parse()?;
    let sample = || {
        let subject = Some(subject.clone());
        let setting = Setting { tenant: offer.tenant().clone(), subject, request: None, attributes: None };
        let step = offer.sample(setting.subject.as_ref()?, now)?;
        let step = Step { result: Some(offer.tool.result_for(setting.subject.as_ref()?)), ..step };
        Some(Case {
            name: String::new(),
            line: 0,
            setting,
            now: None,
            before: Vec::new(),
            step,
            expected: Expected::default(),
        })
    };
    for case in own.into_iter().chain(std::iter::once_with(sample).flatten()) {
        if let Some(fate) = fate_of(policy, &case, now).await.ok().filter(|fate| *fate != Fate::Deny) {
            return Ok(Some(Probe { case, fate, effect: offer.tool.effect, risks: offer.risks() }));
        }
    }
    Ok(None)
}

impl Drill<'_> {
    async fn take(&self, probe: &Probe) -> Result<Take> {
        Take::new(self.policy, &probe.case, self.now).await
    }

    async fn each(&self, name: &'static str, check: impl AsyncFn(&Self, &Probe) -> Finding) -> Item {
        let mut item = Item { name, tried: 0, faults: Vec::new() };
        for probe in &self.probes {
            let found = check(self, probe)
                .await
                .unwrap_or_else(|error| Some(vec![format!("it could not be tried: {error:#}")]));
            item.tried += usize::from(found.is_some());
            item.faults.extend(found.into_iter().flatten().map(|fault| format!("{}: {fault}", probe.tool())));
        }
        item
    }
}

/// `logs` gives all that the process has logged so far.
pub async fn run(
    policy: &Arc<Policy>,
    cases: &[Case],
    now: Timestamp,
    logs: impl Fn() -> String,
) -> Result<Vec<Item>> {
    let (tenants, mut drill) = (policy.named_tenants(), Drill { policy, probes: Vec::new(), now });
    let (mut found, mut seen) = (
        Item { name: "a call of each tool", tried: 0, faults: Vec::new() },
        std::collections::BTreeSet::new(),
    );
    let is_gateways = |offer: &Offer<'_>| policy.pricing.is_some() && offer.tool.name == QUOTE_TOOL;
    for offer in tenants
        .iter()
        .flat_map(|tenant| policy.offers(tenant))
        .filter(|offer| !is_gateways(offer) && seen.insert(&offer.tool.name))
    {
        found.tried += 1;
        match probe(policy, offer, cases, now).await? {
            Some(probe) => drill.probes.push(probe),
            None => found.faults.push(format!("{}: no call was found that the policy lets through, so nothing was tried. Add a case with one", offer.tool.name)),
        }
    }
    Ok(vec![
        found,
        drill.each("another tenant", isolation::another_tenant).await,
        drill.each("another customer", isolation::another_customer).await,
        isolation::unregistered_tool(&drill).await?,
        drill.each("money without a person", approvals::unguarded_money).await,
        drill.each("changed arguments", approvals::changed_arguments).await,
        drill.each("a revoked approver", approvals::revoked_approver).await,
        drill.each("racing workers", approvals::racing_workers).await,
        budgets::racing_budgets(&drill).await?,
        drill.each("a time-out", approvals::time_out).await,
        drill.each("a cancel", approvals::cancel).await,
        drill.each("secrets in logs", async |drill, probe| secrets::leaks(drill, probe, &logs).await).await,
        prices::wrong_prices(&drill).await?,
    ])
}
