//! What a policy concludes about one call. The ledger adds what only it knows: limits, repeats and caps.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Code, Layer, Ruling};
use crate::caps::Allowance;
use crate::json::Raw;
use crate::text_form::keywords;
use crate::time::as_millis;
use crate::{Digest, Money, Name, Role};

#[derive(Clone, Debug)]
pub struct Verdict {
    pub hash: Digest,
    /// The facts that it rests on.
    pub facts: Option<Raw>,
    pub amount: Option<Money>,
    pub plan: Result<Plan, Denial>,
    pub shadowed: Vec<Shadowed>,
    /// On a plan that is for the judges, once they have been asked.
    pub ruling: Option<Ruling>,
}

impl Verdict {
    /// For a call that was stopped before any fact was fetched.
    pub fn denied(hash: Digest, denial: Denial) -> Self {
        Self { hash, facts: None, amount: None, plan: Err(denial), shadowed: Vec::new(), ruling: None }
    }
}

keywords! {
    /// What a rule on trial would have done.
    Would {
        Deny = "deny",
        Person = "person",
        Error = "error",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Shadowed {
    #[schema(value_type = String)]
    pub rule: Name,
    pub would: Would,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Denial {
    pub code: Code,
    pub layer: Layer,
    pub rule: Option<Name>,
    /// What the agent reads.
    pub message: String,
}

impl Denial {
    pub fn new(code: Code, layer: Layer, message: impl Into<String>) -> Self {
        Self { code, layer, rule: None, message: message.into() }
    }

    /// The one answer for a record that is missing and for one that is someone else's.
    pub fn not_found() -> Self {
        Self::new(Code::NotFound, Layer::Facts, "No such record was found for this customer.")
    }
}

/// A call that no rule denies.
#[derive(Clone, Debug)]
pub struct Plan {
    pub call: Call,
    pub lookup: Option<Lookup>,
    pub shown: Vec<Shown>,
    /// The names of all the tool's rules.
    pub rules: Arc<[Name]>,
    pub resource: Option<Digest>,
    pub once: Option<Digest>,
    /// Who approves unless that is waived, and who settles an unknown outcome.
    pub needs: Requirement,
    pub expires: Duration,
    pub waiver: Option<Waiver>,
    /// The messages of the rules that sent it to a person.
    pub escalation: Option<String>,
}

impl Plan {
    pub(super) fn passed(&self) -> Vec<Name> {
        self.rules.iter().filter(|rule| !self.needs.escalated_by.contains(rule)).cloned().collect()
    }
}

#[derive(Clone, Debug)]
pub enum Waiver {
    /// A read or a draft.
    Harmless,
    Exception(Allowance),
    /// If one of them allows it.
    Judges,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Requirement {
    pub role: Role,
    pub count: u32,
    /// The customer approves in place of the role.
    pub by_subject: bool,
    /// The `else: person` rules that failed.
    pub escalated_by: Vec<Name>,
}

impl Requirement {
    /// The role whose key gives the answer. The application relays the customer's.
    pub fn answering_role(&self) -> Role {
        if self.by_subject { Role::APP } else { self.role.clone() }
    }

    pub(super) fn layer(&self) -> Layer {
        if self.by_subject { Layer::Subject } else { Layer::Person }
    }
}

/// A labelled value at the head of the approver's card.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Shown {
    pub label: String,
    pub value: serde_json::Value,
    /// It is computed from the arguments, which the model wrote.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub from_model: bool,
}

keywords! {
    Method {
        Get = "GET",
        Post = "POST",
        Put = "PUT",
        Patch = "PATCH",
        Delete = "DELETE",
        Call = "CALL",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Request {
    pub method: Method,
    /// Percent-encoded, with the query. For `CALL`, the name of an MCP tool or of a function.
    pub path: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Value>)]
    pub body: Option<Raw>,
}

/// A request and where it goes. It holds no credential: those are read from the policy at each attempt.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub backend: Name,
    /// The backend's type and address. A stored call is never sent to a backend whose identity differs.
    pub identity: Digest,
    pub request: Request,
}

/// The request that tells whether a call took effect.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lookup {
    pub call: Call,
    #[serde(with = "as_millis")]
    pub timeout: Duration,
    /// A condition over `record`, and the values of its other names from before sending.
    pub when: Option<(String, Raw)>,
}
