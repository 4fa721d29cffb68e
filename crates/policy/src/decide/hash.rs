//! The hash that an approval is bound to.

use checkrein_core::action::{Request, Shown};
use checkrein_core::json::Raw;
use checkrein_core::{Currency, Digest, RunId, Subject, TenantId};
use serde::Serialize;

use super::Evaluation;
use crate::{Offer, Policy};

/// The members are in alphabetical order and `arguments` is canonical, so the plain JSON is the RFC 8785 form.
/// The request and the shown values go in as JSON text, which keeps an id beyond 2^53 from a fact exact.
#[derive(Serialize)]
struct Hashed<'a> {
    amount: Option<Amount>,
    arguments: &'a Raw,
    backend: Option<Digest>,
    definition: Option<Digest>,
    request: Option<String>,
    run: RunId,
    shown: Option<String>,
    subject: Option<&'a Subject>,
    tenant: &'a TenantId,
    tool: &'a str,
}

#[derive(Serialize)]
struct Amount {
    currency: Currency,
    minor: u64,
}

impl<'a> Hashed<'a> {
    fn new(
        tenant: &'a TenantId,
        run: RunId,
        subject: Option<&'a Subject>,
        tool: &'a str,
        arguments: &'a Raw,
    ) -> Self {
        let (amount, backend, definition, request, shown) = Default::default();
        Self { amount, arguments, backend, definition, request, run, shown, subject, tenant, tool }
    }

    fn of(offer: &Offer<'a>, run: RunId, subject: Option<&'a Subject>, arguments: &'a Raw) -> Self {
        let endpoint = offer.policy.endpoint(offer.tool.execute.backend, offer.profile, offer.tenant);
        Self {
            backend: Some(endpoint.identity),
            definition: Some(offer.tool.definition),
            ..Self::new(offer.tenant, run, subject, &offer.tool.name, arguments)
        }
    }

    fn digest(&self) -> Digest {
        Digest::of(text(self).as_bytes())
    }
}

#[expect(
    clippy::expect_used,
    reason = "a hash over nothing would match any other, so there is no safe fallback"
)]
fn text(value: &(impl Serialize + ?Sized)) -> String {
    checkrein_core::json::to_text(value).expect("strings, integers and JSON values always serialise")
}

impl Policy {
    /// The hash of a call for which nothing has been computed, because it was stopped before that.
    pub fn bare_hash(
        &self,
        tenant: &TenantId,
        run: RunId,
        subject: Option<&Subject>,
        tool: &str,
        arguments: &Raw,
    ) -> Digest {
        match self.tools.get(tool) {
            Some(tool) => {
                let offer = Offer { tool, policy: self, profile: self.profile(tenant), tenant };
                Hashed::of(&offer, run, subject, arguments).digest()
            }
            None => Hashed::new(tenant, run, subject, tool, arguments).digest(),
        }
    }
}

impl Evaluation<'_> {
    pub(super) fn hash(&self, shown: &[Shown], request: Option<&Request>) -> Digest {
        let hashed = Hashed {
            amount: self.amount.map(|amount| Amount { currency: amount.currency, minor: amount.minor }),
            request: request.map(text),
            shown: (!shown.is_empty()).then(|| text(shown)),
            ..Hashed::of(&self.offer, self.run, self.subject.as_ref(), &self.arguments)
        };
        hashed.digest()
    }
}
