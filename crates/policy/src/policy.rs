//! A loaded policy, and what it offers to each tenant.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use checkrein_core::action::{Call, Code, Denial, Layer};
use checkrein_core::activation::Activation;
use checkrein_core::{Digest, Limits, Name, PolicyVersion, TenantId, Terms, Zone};
use checkrein_dialects::Model;

use crate::backend::{Access, Backend, Endpoint, Tenants};
use crate::expr::Val;
use crate::pricing::Pricing;
use crate::provider::Provider;
use crate::request::RequestPlan;
use crate::source::suggest;
use crate::tool::Tool;
use crate::{Channel, Conversation, Issuer, Judges};

/// Beyond this many tools, finding the nearest name would cost more than the call.
const MOST_SUGGESTED: usize = 100;

pub struct Policy {
    pub version: PolicyVersion,
    /// How long arguments, results and notes are kept.
    pub retention: Duration,
    /// Where people reach the gateway. It has no trailing slash.
    pub public_url: Option<String>,
    /// Those whose `X-Forwarded-For` is believed.
    pub proxies: Vec<IpAddr>,
    pub issuers: Vec<Issuer>,
    pub channels: Vec<Channel>,
    pub pricing: Option<Arc<Pricing>>,
    pub conversation: Option<Conversation>,
    pub judges: Judges,
    pub(crate) tools: BTreeMap<Name, Tool>,
    pub(crate) backends: Vec<Backend>,
    pub(crate) providers: Vec<Provider>,
    /// The policy's own models, each with its provider's place.
    pub(crate) models: BTreeMap<Name, (usize, Model)>,
    /// Which of them stands in for a model of a provider's bundled list.
    pub(crate) overrides: BTreeMap<(usize, Name), Name>,
    pub(crate) base: Profile,
    pub(crate) tenants: HashMap<TenantId, Profile>,
    pub(crate) reads_history: bool,
}

/// The settings that a tenant can override.
#[derive(Clone)]
pub struct Profile {
    pub limits: Limits,
    pub zone: Zone,
    pub(crate) settings: Val,
    /// `None` for all of them.
    pub(crate) tools: Option<BTreeSet<Name>>,
    /// The tenant's own address or credentials, by backend.
    pub(crate) access: BTreeMap<usize, Access>,
    /// The same by provider.
    pub(crate) provider_access: BTreeMap<usize, Access>,
}

/// One tool as one tenant may use it.
#[derive(Clone, Copy)]
pub struct Offer<'p> {
    pub tool: &'p Tool,
    pub(crate) policy: &'p Policy,
    pub(crate) profile: &'p Profile,
    pub(crate) tenant: &'p TenantId,
}

impl Policy {
    pub fn profile(&self, tenant: &TenantId) -> &Profile {
        self.tenants.get(tenant).unwrap_or(&self.base)
    }

    /// What the ledger keeps of it while it is in force.
    pub fn activation(&self) -> Activation {
        Activation { version: self.version, notifies: !self.channels.is_empty() }
    }

    pub fn tool_count(&self) -> usize {
        self.tools.len()
    }

    /// Whether any rule can see the status of an earlier call.
    pub fn reads_history(&self) -> bool {
        self.reads_history
    }

    pub fn offers<'p>(&'p self, tenant: &'p TenantId) -> impl Iterator<Item = Offer<'p>> {
        let profile = self.profile(tenant);
        self.tools
            .values()
            .map(move |tool| Offer { tool, policy: self, profile, tenant })
            .filter(Offer::is_open)
    }

    pub fn offer<'p>(&'p self, tenant: &'p TenantId, name: &str) -> Result<Offer<'p>, Denial> {
        let offer = self.tools.get(name).map(|tool| Offer {
            tool,
            policy: self,
            profile: self.profile(tenant),
            tenant,
        });
        let message = match offer {
            Some(offer) if offer.is_open() => return Ok(offer),
            Some(offer) if offer.is_listed() => {
                "This tool's backend does not serve this tenant. The policy key `backends.<name>.tenants` says whom \
                 it serves."
                    .to_owned()
            }
            _ => {
                let names = self.offers(tenant).take(MOST_SUGGESTED).map(|offer| offer.tool.name.as_str());
                format!("There is no such tool ({}).", suggest(name, names))
            }
        };
        Err(Denial::new(Code::UnknownTool, Layer::Schema, message))
    }

    /// Where a stored call goes, provided that its backend is still the same one.
    pub fn endpoint_of(&self, tenant: &TenantId, call: &Call) -> Option<Arc<Endpoint>> {
        let index = self.backends.iter().position(|backend| backend.name == call.backend)?;
        Some(self.endpoint(index, self.profile(tenant), tenant))
            .filter(|endpoint| endpoint.identity == call.identity)
    }

    pub(crate) fn endpoint(&self, index: usize, profile: &Profile, tenant: &TenantId) -> Arc<Endpoint> {
        let backend = &self.backends[index];
        profile.access.get(&index).unwrap_or(&backend.access).endpoint(&backend.name, backend.timeout, tenant)
    }

    /// A digest of each address of a backend with its credentials.
    pub fn recipes(&self) -> BTreeSet<Digest> {
        let own = self.tenants.values().flat_map(|profile| profile.access.values());
        self.backends.iter().map(|backend| &backend.access).chain(own).map(Access::recipe).collect()
    }

    /// Terms for a model call, or for a tool that does not exist: only the limits matter.
    pub fn bare_terms(&self, tenant: &TenantId) -> Terms {
        let profile = self.profile(tenant);
        Terms {
            policy: self.version,
            limits: profile.limits,
            zone: profile.zone.clone(),
            definition: Digest::default(),
            backend: Name::default(),
            caps: Arc::default(),
            price: None,
            timeout: Duration::ZERO,
            facts_time: Duration::ZERO,
            judges_time: Duration::ZERO,
            only_proposes: false,
            reads_history: false,
            has_handoffs: self.conversation.is_some(),
            is_hosted: false,
            key_lifetime: None,
        }
    }

    /// Whether any tenant at all can be served by `request` without meeting another's data.
    pub(crate) fn tells_tenants_apart(&self, request: &RequestPlan) -> bool {
        let access = &self.backends[request.backend].access;
        request.names_tenant || access.is_mock() || access.is_client() || access.names_tenant()
    }
}

impl<'p> Offer<'p> {
    pub fn tenant(&self) -> &'p TenantId {
        self.tenant
    }

    pub fn policy(&self) -> &'p Policy {
        self.policy
    }

    fn is_listed(&self) -> bool {
        self.profile.tools.as_ref().is_none_or(|tools| tools.contains(&self.tool.name))
    }

    pub(crate) fn is_open(&self) -> bool {
        self.is_listed() && self.tool.requests().all(|request| self.is_served(request))
    }

    fn is_served(&self, request: &RequestPlan) -> bool {
        self.profile.access.contains_key(&request.backend)
            || match &self.policy.backends[request.backend].tenants {
                Tenants::All => true,
                Tenants::Listed(tenants) => tenants.contains(self.tenant),
                Tenants::Unlisted => {
                    *self.tenant == TenantId::DEFAULT || self.policy.tells_tenants_apart(request)
                }
            }
    }

    pub(crate) fn backend(&self) -> &Backend {
        &self.policy.backends[self.tool.execute.backend]
    }

    /// Whether calls to the tool go to a mock.
    pub fn is_mock(&self) -> bool {
        self.backend().access.is_mock()
    }

    /// Whether any of its requests leaves the gateway.
    pub fn reaches_out(&self) -> bool {
        self.tool.requests().any(|request| !self.policy.backends[request.backend].access.is_inside())
    }

    /// Whether its results are an MCP server's.
    pub fn is_mcp(&self) -> bool {
        self.backend().access.mcp().is_some()
    }

    /// Whether the application supplies any of its facts.
    pub fn needs_host_facts(&self) -> bool {
        self.tool
            .stages
            .iter()
            .flatten()
            .any(|fact| self.policy.backends[fact.request.backend].access.is_client())
    }

    /// The pinned MCP tools that a call may use, each with its server.
    pub fn pinned_calls(&self) -> impl Iterator<Item = (Arc<Endpoint>, &'p str)> {
        self.tool.requests().filter_map(|request| {
            self.policy.backends[request.backend].access.mcp()?.pins.as_ref()?;
            Some((self.policy.endpoint(request.backend, self.profile, self.tenant), request.callee()?))
        })
    }

    pub fn terms(&self) -> Terms {
        let backend = self.backend();
        Terms {
            definition: self.tool.definition,
            backend: backend.name.clone(),
            caps: backend.caps.clone(),
            price: self.tool.price,
            timeout: backend.timeout,
            facts_time: self.tool.facts_time,
            judges_time: if self.tool.criteria.is_some() {
                self.policy.judges.time()
            } else {
                Duration::ZERO
            },
            only_proposes: self.tool.only_proposes(),
            reads_history: self.tool.reads_history(),
            is_hosted: backend.access.is_client(),
            key_lifetime: backend.key_lifetime,
            ..self.policy.bare_terms(self.tenant)
        }
    }
}
