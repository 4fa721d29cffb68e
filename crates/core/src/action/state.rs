//! What is stored about an action. [`Action`] holds no free text; all of that is in [`Content`].

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Call, Lookup, Opinion, Requirement, Shadowed, Shown};
use crate::caps::Share;
use crate::json::Raw;
use crate::text_form::keywords;
use crate::time::as_millis;
use crate::{
    ActionId, Digest, Money, Name, PolicyVersion, Role, RunId, Stop, Subject, ThreadId, Timestamp, Txn,
    UsageId, UserId,
};

keywords! {
    Status {
        Proposed = "proposed",
        Pending = "pending",
        Approved = "approved",
        Executing = "executing",
        Unknown = "unknown",
        Succeeded = "succeeded",
        Failed = "failed",
        Denied = "denied",
        Rejected = "rejected",
        Expired = "expired",
        Cancelled = "cancelled",
    }
}

impl Status {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Proposed | Self::Pending | Self::Approved | Self::Executing | Self::Unknown)
    }

    /// Whether a request has left, or may have left, for the backend and is not known to have failed.
    pub fn is_sent(self) -> bool {
        matches!(self, Self::Executing | Self::Unknown | Self::Succeeded)
    }
}

keywords! {
    Effect {
        Read = "read",
        Draft = "draft",
        Reversible = "reversible",
        Irreversible = "irreversible",
    }
}

keywords! {
    /// Why an action was denied or failed.
    Code {
        UnknownTool = "unknown_tool",
        InvalidArguments = "invalid_arguments",
        NotFound = "not_found",
        FactsUnavailable = "facts_unavailable",
        Rule = "rule",
        RuleError = "rule_error",
        Judge = "judge",
        NotLive = "not_live",
        Cap = "cap",
        Limit = "limit",
        Budget = "budget",
        Duplicate = "duplicate",
        RunClosed = "run_closed",
        Paused = "paused",
        HandedOff = "handed_off",
        Changed = "changed",
        Withheld = "withheld",
        BackendRefused = "backend_refused",
        BackendUnavailable = "backend_unavailable",
        BadResponse = "bad_response",
    }
}

keywords! {
    /// The part of the funnel that decided.
    Layer {
        Schema = "schema",
        Limits = "limits",
        Facts = "facts",
        Rules = "rules",
        Caps = "caps",
        Exception = "exception",
        SmallJudge = "small_judge",
        LargeJudge = "large_judge",
        Stage = "stage",
        Person = "person",
        Subject = "subject",
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Action {
    pub id: ActionId,
    pub run: RunId,
    pub thread: ThreadId,
    pub subject: Option<Subject>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub previous: Previous,
    /// Empty for a tool that the policy lacks: that name is the model's text and is kept with the content.
    pub tool: Name,
    pub effect: Effect,
    pub status: Status,
    pub hash: Digest,
    pub policy: PolicyVersion,
    pub created_at: Timestamp,
    /// The tenant's day at that time, under which it is tallied.
    #[serde(default)]
    pub day: Name,
    /// When the status last changed.
    pub updated_at: Timestamp,
    /// When [`advance`](super::advance) next has something to do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub due_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub lease: u32,
    /// How long the tool's lookups may take, which is the length of a lease for a recheck.
    #[serde(default, with = "as_millis", skip_serializing_if = "is_default")]
    pub facts_time: Duration,
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed_rechecks: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub dry_run: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub mock: bool,
    /// The application carries it out, through a `client` backend.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hosted: bool,
    /// The lease under which the application last began a claim.
    #[serde(default, skip_serializing_if = "is_default")]
    pub claim_lease: Option<u32>,
    /// The reservation of its price.
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: Option<UsageId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub decided_by: Option<Layer>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Option<Reason>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub amount: Option<Money>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub exception: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub opinions: Vec<Opinion>,
    /// The rules on trial that it broke.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shadowed: Vec<Shadowed>,
    /// Who would have decided it, had its tool been live.
    #[serde(default, skip_serializing_if = "is_default")]
    pub if_live: Option<Layer>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval: Option<Approval>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub marks: Marks,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sending: Option<Sending>,
    /// The position in the audit chain at which a write became final.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ended_seq: u64,
}

impl Action {
    /// Whether its caller can be answered: it has ended, or waits for something that may take long.
    pub fn is_at_rest(&self) -> bool {
        !self.is_open() || matches!(self.status, Status::Pending | Status::Unknown) || self.awaits_claim()
    }

    pub fn awaits_claim(&self) -> bool {
        self.hosted && self.status == Status::Approved
    }

    /// When it expires, if it waits for a member's answer and not for the customer's.
    pub fn in_inbox_until(&self) -> Option<Timestamp> {
        let approval = self.approval.as_ref().filter(|_| self.status == Status::Pending && !self.dry_run)?;
        (!approval.needs.by_subject).then_some(approval.expires_at)
    }

    pub fn needs_person(&self) -> bool {
        self.sending.as_ref().is_some_and(|sending| sending.needs_person)
    }

    /// Whether anything can still happen to it. A dry run ends with its verdict, whatever that is.
    pub fn is_open(&self) -> bool {
        if self.dry_run { self.status == Status::Proposed } else { !self.status.is_final() }
    }
}

/// The actions that came just before one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Previous {
    pub in_run: Option<ActionId>,
    pub in_thread: Option<ActionId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reason {
    pub code: Code,
    pub rule: Option<Name>,
}

/// Who has to agree, and until when the action may be sent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Approval {
    pub needs: Requirement,
    pub expires_at: Timestamp,
}

/// The approvals given so far.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Approvals {
    pub given: Vec<Grant>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    pub user: UserId,
    pub role: Role,
    pub hash: Digest,
    pub at: Timestamp,
}

/// The keys under which other calls find this one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    /// This tool and these arguments in this thread.
    pub repeat: Option<Digest>,
    /// This tool and these arguments for this subject, in any thread.
    pub duplicate: Option<Digest>,
    pub once: Option<Digest>,
    pub resource: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sending {
    /// The tool's definition at the claim. Under any other, nothing is sent again.
    pub definition: Digest,
    pub attempts: u32,
    pub first_at: Timestamp,
    /// From then on no attempt can still be under way.
    pub quiet_at: Timestamp,
    /// The last attempt provably did not run, and the next is waiting for its turn.
    #[serde(default, skip_serializing_if = "is_default")]
    pub awaits_retry: bool,
    /// Until when the backend deduplicates the first attempt's key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resend_until: Option<Timestamp>,
    /// How long a lookup may take, if there is one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lookup_millis: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs_person: bool,
    /// The first three, if there is an amount, are of the caps, in the order of [`Pool`](crate::caps::Pool).
    #[serde(default, skip_serializing_if = "is_default")]
    pub shares: Vec<Share>,
}

/// Everything about an action that may hold a customer's or a model's words. Retention erases it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Content {
    pub arguments: Raw,
    /// The name that the model used, if the policy has no such tool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unknown_tool: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub facts: Option<Raw>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shown: Vec<Shown>,
    /// The rules that held.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub passed: Vec<Name>,
    /// What will be sent. The claim freezes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<Call>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lookup: Option<Lookup>,
    /// Why it was denied, failed, or sent to a person.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// What the person who rejected or resolved it wrote.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// What the large judge gave as its reason.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub judges_reason: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Raw>,
    /// What the tool's `figures` came to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub figures: Vec<ToldFigure>,
}

/// A figure of a result that a reply may state.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToldFigure {
    Money(Money),
    /// A decimal number.
    Percent(String),
}

impl Content {
    pub fn new(arguments: Raw) -> Self {
        Self {
            arguments,
            unknown_tool: None,
            facts: None,
            shown: Vec::new(),
            passed: Vec::new(),
            call: None,
            lookup: None,
            message: None,
            note: None,
            judges_reason: None,
            result: None,
            figures: Vec::new(),
        }
    }
}

/// An action with everything that is stored beside it.
#[derive(Clone, Debug)]
pub struct Dossier {
    pub action: Action,
    /// `None` once retention has erased it.
    pub content: Option<Content>,
    pub approvals: Approvals,
}

impl Dossier {
    pub fn read(txn: &Txn<'_>, id: ActionId) -> Result<Self, Stop> {
        let action = txn.get::<Action>(&id)?.clone();
        let approvals =
            if action.approval.is_some() { txn.get_or_default(&id)? } else { Approvals::default() };
        Ok(Self { content: txn.find(&id)?.cloned(), action, approvals })
    }
}
