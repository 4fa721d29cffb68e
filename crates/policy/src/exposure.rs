//! What a policy lets happen at worst, worked out from the file alone.

use std::collections::BTreeSet;
use std::fmt;

use checkrein_core::action::Effect;
use checkrein_core::caps::{Cap, Period, Pool};
use checkrein_core::metering::Budget;
use checkrein_core::{Currency, Money, Name, TenantId};
use serde::Serialize;

use crate::backend::Tenants;
use crate::{Offer, Policy, Stage, Tool};

#[derive(Debug, Serialize)]
pub struct Exposure {
    pub tool: Name,
    pub effect: Effect,
    pub mock: bool,
    pub stage: Stage,
    /// Who lets a call through once it has passed the rules.
    pub decided_by: String,
    /// The most that the tool can move in a day, for each currency. Empty if it moves no money.
    pub with_person: Vec<Ceiling>,
    pub without_person: Vec<Ceiling>,
    /// `None` for every tenant that the policy does not restrict.
    pub tenants: Option<Vec<TenantId>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Ceiling {
    Daily {
        max: Money,
        by: Pool,
    },
    /// Nothing bounds the day, though a cap may bound each call.
    Unlimited {
        per_call: Option<Money>,
    },
}

impl fmt::Display for Ceiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Daily { max, by: Pool::All } => write!(f, "{max}"),
            Self::Daily { max, by } => write!(f, "{max} a {by}"),
            Self::Unlimited { per_call: Some(max) } => write!(f, "unlimited ({max} a call)"),
            Self::Unlimited { per_call: None } => f.write_str("unlimited"),
        }
    }
}

impl Policy {
    /// The highest amount of each budget that binds every tenant. Empty if nothing has a price.
    pub fn highest_budgets(&self) -> Vec<(Budget, u64)> {
        let can_spend = !self.providers.is_empty() || self.tools.values().any(|tool| tool.price.is_some());
        let highest = |(budget, base): (Budget, u64)| {
            let own = self.tenants.values().flat_map(|profile| profile.limits.budgets.iter());
            (
                budget,
                own.filter(|(other, _)| *other == budget).fold(base, |most, (_, micros)| most.max(micros)),
            )
        };
        self.base.limits.budgets.iter().filter(|_| can_spend).map(highest).collect()
    }

    pub fn exposure(&self) -> Vec<Exposure> {
        let of_tool = |tool: &Tool| {
            let backend = &self.backends[tool.execute.backend];
            let caps: Vec<_> = backend.caps.iter().filter(|cap| cap.covers(&tool.name)).collect();
            let moves_money = tool.amount.is_some();
            Exposure {
                tool: tool.name.clone(),
                effect: tool.effect,
                mock: backend.access.is_mock(),
                stage: tool.stage,
                decided_by: decider(tool),
                with_person: if moves_money { with_person(&caps) } else { Vec::new() },
                without_person: without_person(tool, &caps),
                tenants: self.served_tenants(tool),
            }
        };
        self.tools.values().map(of_tool).collect()
    }

    fn served_tenants(&self, tool: &Tool) -> Option<Vec<TenantId>> {
        let default = TenantId::DEFAULT;
        let (mut named, mut is_for_all) = (BTreeSet::from([&default]), true);
        for request in tool.requests() {
            match &self.backends[request.backend].tenants {
                Tenants::All => {}
                Tenants::Unlisted => is_for_all &= self.tells_tenants_apart(request),
                Tenants::Listed(listed) => {
                    is_for_all = false;
                    named.extend(listed);
                }
            }
        }
        if is_for_all {
            return None;
        }
        named.extend(self.tenants.keys());
        let is_open = |tenant: &&TenantId| {
            Offer { tool, policy: self, profile: self.profile(tenant), tenant }.is_open()
        };
        Some(named.into_iter().filter(is_open).cloned().collect())
    }
}

fn decider(tool: &Tool) -> String {
    let approval = &tool.approval;
    let staff = match approval.count {
        1 => format!("a person ({})", approval.role),
        count => format!("{count} people ({})", approval.role),
    };
    let mut text = match (tool.is_harmless(), approval.by_subject) {
        (true, _) => "the rules".into(),
        (_, true) => "the customer".into(),
        _ if tool.criteria.is_some() => format!("the judges, or {staff}"),
        _ => staff.clone(),
    };
    if tool.escalates() && !text.ends_with(&staff) {
        text = format!("{text}, or {staff} if a rule asks");
    }
    if let Some(exception) = &tool.exception {
        let allowance = &exception.allowance;
        text = format!("{text}; exception `{}` up to {} times a day", allowance.name, allowance.count);
    }
    text
}

fn least(caps: &[&Cap], currency: Currency, per: Period, by: Option<Pool>) -> Option<Money> {
    let fits =
        |cap: &&&Cap| cap.max.currency == currency && cap.per == per && by.is_none_or(|by| cap.by == by);
    caps.iter().filter(fits).map(|cap| cap.max).min_by_key(|max| max.minor)
}

/// The daily caps from the widest pool down, leaving out each that a wider one makes idle.
fn daily(caps: &[&Cap], currency: Currency, each_tenant: Option<Money>) -> Vec<Ceiling> {
    let (mut ceilings, mut lowest) = (Vec::new(), u64::MAX);
    for by in Pool::ALL.iter().copied() {
        let own = each_tenant.filter(|_| by == Pool::Tenant);
        let max =
            least(caps, currency, Period::Day, Some(by)).into_iter().chain(own).min_by_key(|max| max.minor);
        if let Some(max) = max.filter(|max| max.minor < lowest) {
            lowest = max.minor;
            ceilings.push(Ceiling::Daily { max, by });
        }
    }
    ceilings
}

fn with_person(caps: &[&Cap]) -> Vec<Ceiling> {
    let currencies: BTreeSet<_> = caps.iter().map(|cap| cap.max.currency).collect();
    if currencies.is_empty() {
        return vec![Ceiling::Unlimited { per_call: None }];
    }
    let of_currency = |currency| match daily(caps, currency, None) {
        none if none.is_empty() => {
            vec![Ceiling::Unlimited { per_call: least(caps, currency, Period::Call, None) }]
        }
        ceilings => ceilings,
    };
    currencies.into_iter().flat_map(of_currency).collect()
}

fn without_person(tool: &Tool, caps: &[&Cap]) -> Vec<Ceiling> {
    let Some(allowance) = tool.exception.as_ref().map(|exception| &exception.allowance) else {
        return Vec::new();
    };
    let is_sendable =
        |max: &&Money| caps.is_empty() || caps.iter().any(|cap| cap.max.currency == max.currency);
    let of_currency = |max: &Money| {
        let per_call = least(caps, max.currency, Period::Call, None);
        let by_count = per_call.map_or(u64::MAX, |each| each.minor.saturating_mul(allowance.count));
        daily(caps, max.currency, Some(Money { minor: max.minor.min(by_count), ..*max }))
    };
    allowance.money.iter().filter(is_sendable).flat_map(of_currency).collect()
}
