//! What one tenant's people may see of the policy: no address, no credential, and nothing of another tenant.

use std::collections::BTreeMap;
use std::time::Duration;

use checkrein_core::action::Effect;
use checkrein_core::caps::{Allowance, Cap};
use checkrein_core::{Name, Role, TenantId};

use crate::{Offer, Policy};

pub struct Outline<'p> {
    pub name: &'p Name,
    pub description: &'p str,
    pub effect: Effect,
    pub is_mock: bool,
    pub only_proposes: bool,
    /// What its judges go by, if it has any.
    pub criteria: Option<&'p str>,
    pub price: Option<u64>,
    pub role: &'p Role,
    pub approvers: u32,
    pub by_subject: bool,
    pub expires: Duration,
    pub exception: Option<&'p Allowance>,
    pub rules: Vec<RuleOutline<'p>>,
}

pub struct RuleOutline<'p> {
    pub name: &'p Name,
    pub description: Option<&'p str>,
    /// As the model is told it: the description, or else the message of a denial.
    pub words: String,
    /// A call that breaks it goes to a person, and is not denied.
    pub escalates: bool,
}

impl<'p> Offer<'p> {
    pub fn outline(&self) -> Outline<'p> {
        let (tool, approval) = (self.tool, &self.tool.approval);
        let rules = tool.rules.iter().map(|rule| RuleOutline {
            name: &rule.name,
            description: rule.description.as_deref(),
            words: self.told(rule),
            escalates: rule.escalates,
        });
        Outline {
            name: &tool.name,
            description: &tool.description,
            effect: tool.effect,
            is_mock: self.is_mock(),
            only_proposes: tool.only_proposes(),
            criteria: tool.criteria.as_deref(),
            price: tool.price,
            role: &approval.role,
            approvers: approval.count,
            by_subject: approval.by_subject,
            expires: approval.expires.unwrap_or(self.profile.limits.approval_expires),
            exception: tool.exception.as_ref().map(|exception| &exception.allowance),
            rules: rules.collect(),
        }
    }
}

impl Policy {
    /// The caps that cover a tool of the tenant's that moves money, each with its backend.
    pub fn caps_of(&self, tenant: &TenantId) -> Vec<(&Name, &Cap)> {
        let mut caps = BTreeMap::new();
        for offer in self.offers(tenant).filter(|offer| offer.tool.amount.is_some()) {
            let backend = &self.backends[offer.tool.execute.backend];
            let covering = backend.caps.iter().enumerate().filter(|(_, cap)| cap.covers(&offer.tool.name));
            caps.extend(covering.map(|(place, cap)| ((&backend.name, place), (&backend.name, cap))));
        }
        caps.into_values().collect()
    }
}
