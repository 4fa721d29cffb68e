//! What a rehearsal needs to know of a policy.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use checkrein_core::json::Raw;
use checkrein_core::{Name, Subject, TenantId};
use serde_json::{Value, json};

use crate::backend::{Access, Wire};
use crate::request::Body;
use crate::{Offer, Policy, Tool};

/// What speaks against a tool, whatever its calls come to.
pub struct Risks {
    pub moves_money: bool,
    /// Any customer may use it on any record.
    pub is_tenant_wide: bool,
    pub requires_quote: bool,
    pub has_once_per: bool,
    pub has_rule_on_facts: bool,
    /// It passes on all arguments, whatever they are.
    pub sends_arguments: bool,
    /// An argument that looks like a sum of money.
    pub sum_argument: Option<String>,
}

impl Policy {
    /// The policy without what would reach the outside past the backends, or need an application or a model.
    #[must_use]
    pub fn for_rehearsal(mut self) -> Self {
        self.channels.clear();
        self.retention = Duration::from_hours(100 * 365 * 24);
        self.conversation.iter_mut().for_each(|conversation| conversation.intents.clear());
        for backend in self.backends.iter_mut().filter(|backend| backend.access.is_client()) {
            let mock = Access { wire: Wire::Mock(Arc::default()), ..Access::default() };
            backend.access = mock.sealed(&backend.name, backend.timeout);
        }
        self
    }

    /// A backend's `records`. They are all that it has only if it is a mock.
    pub fn records_of(&self, backend: &str) -> Option<(&BTreeMap<String, Raw>, bool)> {
        let backend = self.backends.iter().find(|own| own.name == backend)?;
        let is_whole =
            matches!(&backend.access.wire, Wire::Mock(records) if Arc::ptr_eq(records, &backend.records));
        Some((&backend.records, is_whole))
    }

    /// Each tool's rules, those on trial too. `quote` is the gateway's own.
    pub fn rule_names(&self) -> impl Iterator<Item = (&Name, &Name)> {
        self.tools
            .values()
            .flat_map(|tool| tool.rules.iter().chain(&tool.shadows).map(move |rule| (&tool.name, &rule.name)))
    }

    /// The tenants that it names, and `default`.
    pub fn named_tenants(&self) -> Vec<TenantId> {
        let listed = self.backends.iter().flat_map(|backend| backend.tenants.listed());
        let all: std::collections::BTreeSet<_> = self.tenants.keys().chain(listed).cloned().collect();
        [TenantId::DEFAULT].into_iter().chain(all).collect()
    }

    /// The credentials of every backend and provider, as the tenant's calls carry them.
    pub fn secrets(&self, tenant: &TenantId) -> Vec<String> {
        let backends =
            (0..self.backends.len()).map(|index| self.endpoint(index, self.profile(tenant), tenant));
        let providers =
            self.providers.iter().map(|own| own.access.endpoint(&own.tariff.provider, own.timeout, tenant));
        backends.chain(providers).flat_map(|endpoint| endpoint.secrets.clone()).collect()
    }
}

pub(crate) fn put(record: &mut Value, path: &[Name], value: Value) {
    let mut place = record;
    for field in path {
        if !place.is_object() {
            *place = json!({});
        }
        place = &mut place[field.as_str()];
    }
    *place = value;
}

impl Tool {
    /// A result that passes for the subject's.
    pub fn result_for(&self, subject: &Subject) -> Value {
        let mut result = json!({});
        self.result_owner
            .iter()
            .chain(&self.identifies)
            .for_each(|path| put(&mut result, &path.0, json!(subject)));
        result
    }
}

impl Offer<'_> {
    pub fn risks(&self) -> Risks {
        let tool = self.tool;
        let is_sum = |name: &&String| {
            let name = name.to_lowercase();
            name.split(['_', '-']).any(|word| ["amount", "price", "total", "cents", "minor"].contains(&word))
        };
        let arguments = tool.arguments.json["properties"].as_object().into_iter().flat_map(|all| all.keys());
        Risks {
            moves_money: tool.amount.is_some(),
            is_tenant_wide: tool.is_tenant_wide
                && tool.stages.iter().flatten().all(|fact| fact.owner.is_none()),
            requires_quote: tool.requires_quote,
            has_once_per: tool.once_per.is_some(),
            has_rule_on_facts: tool.has_facts() && !tool.rules.is_empty(),
            sends_arguments: matches!(tool.execute.body, Body::Arguments),
            sum_argument: arguments.into_iter().find(is_sum).cloned(),
        }
    }
}
