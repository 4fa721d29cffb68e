use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use checkrein_core::caps::Cap;
use checkrein_core::json::Raw;
use checkrein_core::{Digest, Name, TenantId};
use http::{HeaderMap, HeaderName, HeaderValue};
use regex::Regex;

use crate::mcp::{McpLink, McpServer, McpSettings};
use crate::pricing::Pricing;
use crate::stripe;

pub(crate) const TENANT: &str = "{tenant}";
/// A header or a variable whose name holds one of these carries a credential.
const CREDENTIAL_WORDS: [&str; 9] =
    ["auth", "key", "token", "secret", "cookie", "passw", "signature", "credential", "_pat_"];
/// Anything shorter would also be found in honest answers.
const SHORTEST_SECRET: usize = 8;

pub(crate) struct Backend {
    pub name: Name,
    pub timeout: Duration,
    /// `Some` if a repeated `Idempotency-Key` has no second effect, and for how long.
    pub key_lifetime: Option<Duration>,
    pub caps: Arc<[Cap]>,
    pub tenants: Tenants,
    /// What it answers as a mock.
    pub records: Arc<BTreeMap<String, Raw>>,
    pub access: Access,
}

pub(crate) enum Tenants {
    /// Those whom a request can tell apart, and `default`.
    Unlisted,
    Listed(BTreeSet<TenantId>),
    All,
}

impl Tenants {
    pub fn listed(&self) -> impl Iterator<Item = &TenantId> {
        (if let Self::Listed(tenants) = self { Some(tenants) } else { None }).into_iter().flatten()
    }
}

/// A backend's type, with what all tenants share of it.
#[derive(Clone, Default)]
pub(crate) enum Wire {
    #[default]
    Http,
    Stripe,
    Mcp(Arc<McpSettings>),
    Client,
    Pricing(Arc<Pricing>),
    Mock(Arc<BTreeMap<String, Raw>>),
}

/// An address and credentials, in which `{tenant}` is still to be filled in.
#[derive(Clone, Default)]
pub(crate) struct Access {
    pub wire: Wire,
    pub url: String,
    pub headers: Vec<(HeaderName, String)>,
    /// The environment of an MCP server that the gateway starts.
    pub env: BTreeMap<String, String>,
    /// The endpoint itself, where it is the same for every tenant.
    pub fixed: Option<Arc<Endpoint>>,
}

/// A backend as one tenant reaches it. It holds credentials, so it has no `Debug`.
pub struct Endpoint {
    pub name: Name,
    /// A digest of the type and the address, without the credentials.
    pub identity: Digest,
    pub timeout: Duration,
    pub transport: Transport,
    /// Its credentials, to be struck from whatever it echoes.
    pub secrets: Vec<String>,
}

pub enum Transport {
    Http(Address),
    Stripe(Address),
    Mcp(McpServer),
    /// The application's own functions. The gateway sends nothing.
    Client,
    /// The gateway itself, which prices and signs quotes.
    Pricing(Arc<Pricing>),
    /// Answers from the policy file and does nothing.
    Mock(Arc<BTreeMap<String, Raw>>),
}

#[derive(Clone)]
pub struct Address {
    pub url: String,
    pub headers: HeaderMap,
}

fn is_credential(name: &str, written: &str) -> bool {
    let name = format!("_{}_", name.to_ascii_lowercase());
    // A project's key, such as `PLATFORM`, is a name.
    let is_name =
        written == TENANT || name.ends_with("_key_") && written.bytes().all(|byte| byte.is_ascii_uppercase());
    CREDENTIAL_WORDS.iter().any(|word| name.contains(word)) && !is_name
}

/// The credentials that show by their place in a text: a URL's password, a bearer token, a parameter such as `api_key=`.
pub fn credentials_in(text: &str) -> impl Iterator<Item = &str> {
    #[expect(clippy::unwrap_used, reason = "a constant pattern")]
    static PLACE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r#"(?i)://[^/@:\s]*:([^/@\s]+)@|(?:bearer |(?:api.?key|token|secret|password)=)([^\s"'&;]+)"#,
        )
        .unwrap()
    });
    PLACE.captures_iter(text).filter_map(|found| Some(found.get(1).or(found.get(2))?.as_str()))
}

fn filled(text: &str, tenant: &TenantId) -> String {
    text.replace(TENANT, tenant.as_str())
}

impl Access {
    pub(crate) fn is_inside(&self) -> bool {
        matches!(self.wire, Wire::Mock(_) | Wire::Pricing(_))
    }

    pub fn is_mock(&self) -> bool {
        matches!(self.wire, Wire::Mock(_))
    }

    pub fn is_client(&self) -> bool {
        matches!(self.wire, Wire::Client)
    }

    pub fn mcp(&self) -> Option<&McpSettings> {
        if let Wire::Mcp(settings) = &self.wire { Some(settings) } else { None }
    }

    fn command(&self) -> &[String] {
        self.mcp().map_or(&[], |settings| &settings.command)
    }

    fn named_values(&self) -> impl Iterator<Item = (&str, &str)> {
        let headers = self.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        headers.chain(self.env.iter().map(|(name, value)| (name.as_str(), value.as_str())))
    }

    fn texts(&self) -> impl Iterator<Item = &str> {
        let address = self.command().iter().chain([&self.url]).map(String::as_str);
        address.chain(self.named_values().flat_map(|(name, value)| [name, value]))
    }

    pub fn names_tenant(&self) -> bool {
        self.texts().any(|text| text.contains(TENANT))
    }

    /// A digest of the address and the credentials.
    pub fn recipe(&self) -> Digest {
        Digest::of_parts(&self.texts().collect::<Vec<_>>())
    }

    pub fn set_header(&mut self, name: HeaderName, value: String) {
        self.headers.retain(|(other, _)| *other != name);
        self.headers.push((name, value));
    }

    /// Works out the endpoint beforehand, where it is the same for every tenant.
    #[must_use]
    pub fn sealed(self, name: &Name, timeout: Duration) -> Self {
        let fixed = (!self.names_tenant()).then(|| self.endpoint(name, timeout, &TenantId::DEFAULT));
        Self { fixed, ..self }
    }

    pub fn endpoint(&self, name: &Name, timeout: Duration, tenant: &TenantId) -> Arc<Endpoint> {
        if let Some(fixed) = &self.fixed {
            return fixed.clone();
        }
        let address = self.address(tenant);
        let (identity, transport) = match &self.wire {
            Wire::Http => (Digest::of_parts(&["http", &address.url]), Transport::Http(address)),
            Wire::Stripe => (stripe::identity(&address), Transport::Stripe(address)),
            Wire::Mcp(settings) => self.mcp_server(name, settings, address, tenant),
            Wire::Client => (Digest::of_parts(&["client", name]), Transport::Client),
            Wire::Pricing(pricing) => (Digest::of_parts(&["pricing"]), Transport::Pricing(pricing.clone())),
            Wire::Mock(records) => (Digest::of_parts(&["mock", name]), Transport::Mock(records.clone())),
        };
        Arc::new(Endpoint { name: name.clone(), identity, timeout, transport, secrets: self.secrets(tenant) })
    }

    fn mcp_server(
        &self,
        name: &Name,
        settings: &Arc<McpSettings>,
        address: Address,
        tenant: &TenantId,
    ) -> (Digest, Transport) {
        let command: Vec<_> = settings.command.iter().map(|word| filled(word, tenant)).collect();
        let parts: Vec<_> =
            ["mcp", &address.url].into_iter().chain(command.iter().map(String::as_str)).collect();
        let (identity, recipe) = (Digest::of_parts(&parts), self.recipe());
        let link = if command.is_empty() {
            McpLink::Http(address)
        } else {
            let env = self.env.iter().map(|(name, value)| (name.clone(), filled(value, tenant))).collect();
            McpLink::Process { command, env, folder: settings.folder.clone() }
        };
        let owner = if self.names_tenant() { tenant.as_str() } else { "" };
        let key = Digest::of_parts(&[name, &recipe.to_string(), owner]);
        (
            identity,
            Transport::Mcp(McpServer {
                backend: name.clone(),
                key,
                recipe,
                link,
                settings: settings.clone(),
            }),
        )
    }

    fn address(&self, tenant: &TenantId) -> Address {
        // Loading has checked the text, and a tenant's id is always fit for a header.
        let headers = self.headers.iter().filter_map(|(name, written)| {
            let mut value = HeaderValue::from_str(&filled(written, tenant)).ok()?;
            value.set_sensitive(is_credential(name.as_str(), written));
            Some((name.clone(), value))
        });
        Address { url: filled(&self.url, tenant), headers: headers.collect() }
    }

    fn secrets(&self, tenant: &TenantId) -> Vec<String> {
        let credentials = self.named_values().filter(|(name, written)| is_credential(name, written));
        let last_words = credentials.filter_map(|(_, written)| written.rsplit(' ').next());
        let placed = self.texts().filter(|_| self.mcp().is_some()).flat_map(credentials_in);
        let all = last_words.chain(placed).map(|word| filled(word, tenant));
        all.filter(|secret| secret.len() >= SHORTEST_SECRET).collect()
    }
}
