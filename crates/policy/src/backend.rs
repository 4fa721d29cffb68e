use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use checkrein_core::caps::Cap;
use checkrein_core::json::Raw;
use checkrein_core::{Digest, Name, TenantId};
use http::{HeaderMap, HeaderName, HeaderValue};

pub(crate) const TENANT: &str = "{tenant}";
/// A header whose name holds one of these carries a credential.
const CREDENTIAL_WORDS: [&str; 7] = ["auth", "key", "token", "secret", "cookie", "password", "signature"];
/// Anything shorter would also be found in honest answers.
const SHORTEST_SECRET: usize = 8;

pub(crate) struct Backend {
    pub name: Name,
    pub timeout: Duration,
    /// `Some` if a repeated `Idempotency-Key` has no second effect, and for how long.
    pub key_lifetime: Option<Duration>,
    pub caps: Arc<[Cap]>,
    pub tenants: Tenants,
    pub access: Access,
}

pub(crate) enum Tenants {
    /// Those whom a request can tell apart, and `default`.
    Unlisted,
    Listed(BTreeSet<TenantId>),
    All,
}

/// An address and credentials, in which `{tenant}` is still to be filled in.
#[derive(Clone)]
pub(crate) struct Access {
    pub url: String,
    pub headers: Vec<(HeaderName, String)>,
    /// What a mock answers. `None` for a real backend.
    pub records: Option<Arc<BTreeMap<String, Raw>>>,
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
}

pub enum Transport {
    Http {
        /// Has no trailing slash.
        url: String,
        headers: HeaderMap,
        /// The credentials among the headers, to be struck from whatever the backend echoes.
        secrets: Vec<String>,
    },
    /// Answers from the policy file and does nothing.
    Mock { records: Arc<BTreeMap<String, Raw>> },
}

impl Endpoint {
    pub fn secrets(&self) -> &[String] {
        if let Transport::Http { secrets, .. } = &self.transport { secrets } else { &[] }
    }
}

impl Access {
    pub fn names_tenant(&self) -> bool {
        self.url.contains(TENANT) || self.headers.iter().any(|(_, value)| value.contains(TENANT))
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
        let (identity, transport) = match &self.records {
            Some(records) => {
                (Digest::of_parts(&["mock", name]), Transport::Mock { records: records.clone() })
            }
            None => {
                let url = self.url.replace(TENANT, tenant.as_str());
                let (headers, secrets) = self.headers_for(tenant);
                (Digest::of_parts(&["http", &url]), Transport::Http { url, headers, secrets })
            }
        };
        Arc::new(Endpoint { name: name.clone(), identity, timeout, transport })
    }

    fn headers_for(&self, tenant: &TenantId) -> (HeaderMap, Vec<String>) {
        let (mut headers, mut secrets) = (HeaderMap::new(), Vec::new());
        for (name, written) in &self.headers {
            let text = written.replace(TENANT, tenant.as_str());
            // Loading has checked the text, and a tenant's id is always fit for a header.
            let Ok(mut value) = HeaderValue::from_str(&text) else { continue };
            if CREDENTIAL_WORDS.iter().any(|word| name.as_str().contains(word)) && written != TENANT {
                value.set_sensitive(true);
                let secret = text.rsplit(' ').next().filter(|secret| secret.len() >= SHORTEST_SECRET);
                secrets.extend(secret.map(str::to_owned));
                // Some JSON writers escape slashes.
                secrets.extend(
                    secret.filter(|secret| secret.contains('/')).map(|secret| secret.replace('/', "\\/")),
                );
            }
            headers.insert(name, value);
        }
        (headers, secrets)
    }
}
