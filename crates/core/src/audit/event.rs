use serde::Serialize;

use crate::action::{Code, Layer};
use crate::metering::{Budget, Settler};
use crate::text_form::keywords;
use crate::{
    ActionId, Currency, Digest, KeyId, Name, PolicyVersion, Role, RunId, TenantId, Timestamp, UsageId, UserId,
};

keywords! {
    #[derive(Default)]
    Kind {
        RunStarted = "run.started",
        RunFinished = "run.finished",
        RunCancelled = "run.cancelled",
        ThreadIdentified = "thread.identified",
        Proposed = "action.proposed",
        Repeated = "action.repeated",
        Denied = "action.denied",
        Pending = "action.pending",
        ApprovalGiven = "action.approval_given",
        Approved = "action.approved",
        Rejected = "action.rejected",
        Expired = "action.expired",
        Cancelled = "action.cancelled",
        Executing = "action.executing",
        NotSent = "action.not_sent",
        Retried = "action.retried",
        Unknown = "action.unknown",
        LookupEmpty = "action.lookup_empty",
        LookupFailed = "action.lookup_failed",
        LookupFound = "action.lookup_found",
        NeedsPerson = "action.needs_person",
        Succeeded = "action.succeeded",
        Failed = "action.failed",
        LateSuccess = "action.late_success",
        UsageReserved = "usage.reserved",
        UsageSettled = "usage.settled",
        UsageReleased = "usage.released",
        UsageUnresolved = "usage.unresolved",
        UsageRefused = "usage.refused",
        BudgetThreshold = "budget.threshold",
        RoleGranted = "role.granted",
        RoleRevoked = "role.revoked",
        KeyCreated = "key.created",
        KeyRevoked = "key.revoked",
        TenantPaused = "tenant.paused",
        TenantResumed = "tenant.resumed",
        ContentErased = "content.erased",
        #[default]
        Checkpoint = "checkpoint",
    }
}

macro_rules! event {
    ($($(#[$meta:meta])* $field:ident: $type:ty,)+) => {
        /// Ids, hashes, amounts and names from the policy. No field may hold a customer's or a model's text.
        ///
        /// The fields are in alphabetical order, which makes their plain JSON the RFC 8785 form.
        #[derive(Clone, Debug, Default, Serialize)]
        pub struct Event {
            $($(#[$meta])* #[serde(skip_serializing_if = "Option::is_none")] pub(crate) $field: Option<$type>,)+
            #[serde(rename = "type")]
            pub(crate) kind: Kind,
            #[serde(skip_serializing_if = "Option::is_none")]
            pub(crate) usage: Option<UsageId>,
        }
    };
}

event! {
    action: ActionId,
    action_hash: Digest,
    actor: UserId,
    amount_minor: u64,
    approvers: Vec<UserId>,
    at: String,
    attempt: u32,
    budget: Budget,
    code: Code,
    cost_micros: u64,
    count: u64,
    currency: Currency,
    decided_by: Layer,
    dry_run: bool,
    exception: Name,
    http_status: u16,
    key: KeyId,
    latency_ms: u64,
    limit_micros: u64,
    member: UserId,
    mock: bool,
    model: Name,
    overrun: bool,
    percent: u8,
    policy: PolicyVersion,
    provider: Name,
    public_key: String,
    /// The backend's or the provider's id for the request.
    request_id: Name,
    reserved_micros: u64,
    role: Role,
    rule: Name,
    run: RunId,
    seq: u64,
    settled_by: Settler,
    signature: String,
    tenant: TenantId,
    tool: Name,
}

impl Event {
    pub(crate) fn new(kind: Kind) -> Self {
        Self { kind, ..Self::default() }
    }

    #[expect(clippy::expect_used, reason = "strings and integers always serialise")]
    pub(super) fn into_body(self, tenant: &TenantId, seq: u64, now: Timestamp) -> String {
        let event = Self { at: Some(now.to_string()), seq: Some(seq), tenant: Some(tenant.clone()), ..self };
        crate::json::to_text(&event).expect("an event is plain data")
    }
}
