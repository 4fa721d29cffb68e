//! What callers are shown.

use std::fmt::Write;

use checkrein_core::action::{
    Action, Code, Content, Dossier, Effect, Layer, Opinion, Request, Shadowed, Shown, Status,
};
use checkrein_core::identity::{ApiKey, Member};
use checkrein_core::json::Raw;
use checkrein_core::run::{Run, RunStatus};
use checkrein_core::{
    ActionId, Digest, KeyId, Money, Name, PolicyVersion, Role, RunId, Subject, Timestamp, UserId,
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::actions::Claim;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Audience {
    /// Sees what the model may see: nothing that the gateway looked up, and no names of people.
    Agent,
    Reader,
}

fn is_false(value: &bool) -> bool {
    !value
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Action)]
pub struct ActionView {
    pub id: ActionId,
    pub run: RunId,
    pub tool: String,
    pub effect: Effect,
    pub status: Status,
    /// Send this with an approval.
    pub hash: Digest,
    /// The status in plain words, for the model.
    pub message: String,
    /// The layer that decided, or that has to.
    pub decided_by: Option<Layer>,
    /// The backend's answer. That of a read which ran at once is not stored, so only the call itself returns it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Value>)]
    pub result: Option<Raw>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<ReasonView>,
    /// Absent once retention has erased them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Value>)]
    pub arguments: Option<Raw>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amount: Option<Money>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<ApprovalView>,
    /// The exception that waived the person.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub exception: Option<Name>,
    /// What each judge that was asked has said.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub judges: Vec<Opinion>,
    /// Who would have decided it, had its tool been live.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub if_live: Option<Layer>,
    /// What the person who rejected or resolved it wrote.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// The same call was made before, and this is that first action.
    #[serde(default, skip_serializing_if = "is_false")]
    pub repeat: bool,
    /// Nothing was or will be sent; `status` is what the call would have got.
    #[serde(default, skip_serializing_if = "is_false")]
    pub dry_run: bool,
    /// The backend is a mock.
    #[serde(default, skip_serializing_if = "is_false")]
    pub mock: bool,
    /// The application carries it out: once it is approved, claim it.
    #[serde(default, skip_serializing_if = "is_false")]
    pub hosted: bool,
    /// Only in the answer to the one request that claimed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim: Option<Claim>,
    /// The outcome is unknown and nothing automatic is likely to settle it.
    #[serde(default, skip_serializing_if = "is_false")]
    pub needs_person: bool,
    pub policy: PolicyVersion,
    pub created_at: String,
    /// Not shown to agents.
    #[serde(flatten)]
    pub card: Option<Card>,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Reason)]
pub struct ReasonView {
    pub code: Code,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub rule: Option<Name>,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Approval)]
pub struct ApprovalView {
    /// `person`, or `subject` for the customer.
    pub by: Layer,
    pub role: Role,
    /// How many distinct people must approve.
    pub count: u32,
    /// How many have.
    pub given: usize,
    pub expires_at: String,
    /// The `else: person` rules that failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>)]
    pub escalated_by: Vec<Name>,
}

/// What an approver decides on.
#[derive(Debug, Serialize, ToSchema)]
pub struct Card {
    pub subject: Option<Subject>,
    pub thread: String,
    pub updated_at: String,
    /// One line, written by code, to show to the approver or the customer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shown: Vec<Shown>,
    /// Exactly what is sent to the backend.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<Request>,
    /// What the gateway itself looked up. Lists leave it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Value>)]
    pub facts: Option<Raw>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approved_by: Vec<UserId>,
    pub attempts: u32,
    /// The large judge's own words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub judges_reason: Option<String>,
    /// The rules on trial that it broke.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shadowed: Vec<Shadowed>,
    /// The latest other actions on the same resource, while this one is unfinished. Lists leave it out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub related: Vec<Related>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Related {
    pub id: ActionId,
    pub tool: String,
    pub status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amount: Option<Money>,
    pub updated_at: String,
}

impl From<&Action> for Related {
    fn from(action: &Action) -> Self {
        let (tool, updated_at) = (action.tool.to_string(), action.updated_at.to_string());
        Self { id: action.id, tool, status: action.status, amount: action.amount, updated_at }
    }
}

impl ActionView {
    pub(crate) fn of(dossier: Dossier, audience: Audience) -> Self {
        let needs_person = dossier.action.needs_person();
        let card = (audience == Audience::Reader).then(|| Card::of(&dossier));
        let Dossier { mut action, content, approvals } = dossier;
        // A score to climb would help whoever steers the agent.
        action
            .opinions
            .iter_mut()
            .filter(|_| audience == Audience::Agent)
            .for_each(|opinion| opinion.confidence = None);
        let message = plain_words(&action, content.as_ref());
        let (arguments, unknown_tool, note, result) = content.map_or_else(Default::default, |kept| {
            (Some(kept.arguments), kept.unknown_tool, kept.note, kept.result)
        });
        let decider = action.decided_by.filter(|layer| matches!(layer, Layer::Person | Layer::Subject));
        Self {
            id: action.id,
            run: action.run,
            tool: unknown_tool.unwrap_or_else(|| action.tool.into()),
            effect: action.effect,
            status: action.status,
            hash: action.hash,
            decided_by: action.decided_by,
            reason: action.reason.map(|reason| ReasonView {
                code: reason.code,
                message: message.clone(),
                rule: reason.rule,
            }),
            amount: action.amount,
            approval: action.approval.zip(decider).map(|(approval, by)| ApprovalView {
                by,
                role: approval.needs.role,
                count: approval.needs.count,
                given: approvals.given.len(),
                expires_at: approval.expires_at.to_string(),
                escalated_by: approval.needs.escalated_by,
            }),
            exception: action.exception,
            judges: action.opinions,
            if_live: action.if_live,
            repeat: false,
            dry_run: action.dry_run,
            mock: action.mock,
            hosted: action.hosted,
            claim: None,
            needs_person,
            policy: action.policy,
            created_at: action.created_at.to_string(),
            message,
            result,
            arguments,
            note,
            card,
        }
    }
}

fn plain_words(action: &Action, content: Option<&Content>) -> String {
    let stored = content.and_then(|content| content.message.as_deref());
    let whom = if action.decided_by == Some(Layer::Subject) {
        "the customer's confirmation"
    } else {
        "a person's approval"
    };
    let words = match action.status {
        Status::Denied | Status::Failed if action.reason.is_some() => {
            stored.unwrap_or("The details have been erased.")
        }
        Status::Pending => {
            let why = stored.map(|why| format!(" {why}")).unwrap_or_default();
            return match action.dry_run {
                true => format!("Nothing has run. The real call would wait for {whom}.{why}"),
                false => format!(
                    "Nothing has run yet: this waits for {whom}. Do not retry, and do not say that it is done.{why}"
                ),
            };
        }
        Status::Approved if action.dry_run => "Nothing has run. The real call would run at once.",
        Status::Proposed | Status::Approved | Status::Executing => {
            "This is under way and not done yet. Do not retry."
        }
        Status::Unknown => "It is not known whether this took effect. It is being checked. Do not retry.",
        Status::Succeeded if action.mock => "Done, on a mock backend: nothing real has happened.",
        Status::Succeeded => "Done.",
        Status::Denied | Status::Failed => "A person found that this did not take effect.",
        Status::Rejected => "This was rejected, and nothing has run. Do not propose it again.",
        Status::Expired => "This was not approved and sent in time, and nothing has run.",
        Status::Cancelled => "The run was cancelled, and nothing has run.",
    };
    words.into()
}

impl Card {
    fn of(Dossier { action, content, approvals }: &Dossier) -> Self {
        let content = content.as_ref();
        Self {
            subject: action.subject.clone(),
            thread: action.thread.name().into(),
            updated_at: action.updated_at.to_string(),
            summary: content.filter(|_| action.approval.is_some()).map(|content| summary(action, content)),
            shown: content.map(|content| content.shown.clone()).unwrap_or_default(),
            request: content.and_then(|content| Some(content.call.as_ref()?.request.clone())),
            facts: content.and_then(|content| content.facts.clone()),
            approved_by: approvals.given.iter().map(|grant| grant.user.clone()).collect(),
            attempts: action.sending.as_ref().map_or(0, |sending| sending.attempts),
            judges_reason: content.and_then(|content| content.judges_reason.clone()),
            shadowed: action.shadowed.clone(),
            related: Vec::new(),
        }
    }
}

/// Values are written as JSON, so that a model's text cannot pose as a further part of the summary.
fn summary(action: &Action, content: &Content) -> String {
    let mut line = action.tool.to_string();
    if let Some(amount) = action.amount {
        let _ = write!(line, " of {amount}");
    }
    let parts: Vec<_> =
        content.shown.iter().map(|shown| format!("{}: {}", shown.label, shown.value)).collect();
    let details = if parts.is_empty() { content.arguments.get().to_owned() } else { parts.join(", ") };
    format!("{line} ({details})")
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Run)]
pub struct RunView {
    pub id: RunId,
    /// Hand this, and nothing else, to the agent. It is shown only when the run starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    pub status: RunStatus,
    pub subject: Option<Subject>,
    pub thread: String,
    pub started_by: UserId,
    pub tool_calls: u64,
    pub model_calls: u64,
    pub spent_micros: u64,
    /// Held by calls that are in flight or unresolved.
    pub reserved_micros: u64,
    pub active_ms: u64,
    pub created_at: String,
    pub expires_at: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub attributes: Option<Raw>,
    /// Whether its thread is with a person. Not in lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handed_off: Option<bool>,
}

impl RunView {
    pub(crate) fn of(run: &Run, now: Timestamp) -> Self {
        Self {
            id: run.id,
            token: None,
            status: run.status(now),
            subject: run.subject.clone(),
            thread: run.thread.name().into(),
            started_by: run.started_by.clone(),
            tool_calls: run.tool_calls,
            model_calls: run.model_calls,
            spent_micros: run.spend.settled,
            reserved_micros: run.spend.reserved(),
            active_ms: run.active_time(now).as_millis().try_into().unwrap_or(u64::MAX),
            created_at: run.created_at.to_string(),
            expires_at: run.expires_at.to_string(),
            request: None,
            attributes: None,
            handed_off: None,
        }
    }
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Key)]
pub struct KeyView {
    pub id: KeyId,
    /// Shown only when the key is made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    pub user: UserId,
    pub created_at: String,
    pub revoked_at: Option<String>,
}

impl From<ApiKey> for KeyView {
    fn from(key: ApiKey) -> Self {
        let revoked_at = key.revoked_at.map(|at| at.to_string());
        Self { id: key.id, key: None, user: key.user, created_at: key.created_at.to_string(), revoked_at }
    }
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Member)]
pub struct MemberView {
    pub user: UserId,
    pub roles: Vec<Role>,
}

impl From<Member> for MemberView {
    fn from(member: Member) -> Self {
        Self { user: member.user, roles: member.roles.into_iter().collect() }
    }
}
