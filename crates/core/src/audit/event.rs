use serde::Serialize;

use crate::action::{Code, Confidence, Layer, Said, Would};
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
        Judged = "action.judged",
        Shadowed = "action.shadowed",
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
        LookupPending = "action.lookup_pending",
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
        MessageBlocked = "guard.message_blocked",
        ReplyBlocked = "guard.reply_blocked",
        ReplyRewritten = "guard.reply_rewritten",
        ResultFlagged = "guard.result_flagged",
        HandedOff = "thread.handed_off",
        HandedBack = "thread.handed_back",
        RoleGranted = "role.granted",
        RoleRevoked = "role.revoked",
        KeyCreated = "key.created",
        KeyRevoked = "key.revoked",
        LinkCreated = "session.link_created",
        SessionStarted = "session.started",
        SessionEnded = "session.ended",
        NotificationFailed = "notification.failed",
        TenantPaused = "tenant.paused",
        TenantResumed = "tenant.resumed",
        ContentErased = "content.erased",
        #[default]
        Checkpoint = "checkpoint",
    }
}

keywords! {
    /// What a reader of the log may be looking for. The routine of calls that went well has none.
    Topic {
        Approvals = "approvals",
        Denials = "denials",
        Problems = "problems",
        Budgets = "budgets",
        Access = "access",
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
            #[serde(skip_serializing_if = "Option::is_none")]
            pub(crate) would: Option<Would>,
            /// Whether it goes into the outbox too.
            #[serde(skip)]
            pub(crate) is_announced: bool,
        }
    };
}

event! {
    action: ActionId,
    action_hash: Digest,
    actor: UserId,
    amount_minor: u64,
    answer: Said,
    approvers: Vec<UserId>,
    at: String,
    attempt: u32,
    budget: Budget,
    channel: Name,
    code: Code,
    confidence: Confidence,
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
    /// The position of the event that could not be announced.
    notice: u64,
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

    pub(super) fn topic(&self) -> Option<Topic> {
        use Kind as K;
        Some(match self.kind {
            K::Pending | K::ApprovalGiven | K::Rejected | K::Expired | K::HandedOff | K::HandedBack => {
                Topic::Approvals
            }
            K::Approved if self.decided_by != Some(Layer::Rules) => Topic::Approvals,
            K::Denied
            | K::Shadowed
            | K::MessageBlocked
            | K::ReplyBlocked
            | K::ReplyRewritten
            | K::ResultFlagged => Topic::Denials,
            K::Unknown | K::NeedsPerson | K::Failed | K::LateSuccess | K::NotificationFailed => {
                Topic::Problems
            }
            K::Succeeded if self.actor.is_some() => Topic::Problems,
            K::BudgetThreshold | K::UsageRefused | K::UsageUnresolved => Topic::Budgets,
            K::UsageSettled if self.overrun.is_some() || self.settled_by != Some(Settler::Reply) => {
                Topic::Budgets
            }
            K::RoleGranted
            | K::RoleRevoked
            | K::KeyCreated
            | K::KeyRevoked
            | K::TenantPaused
            | K::TenantResumed => Topic::Access,
            K::LinkCreated | K::SessionStarted | K::SessionEnded => Topic::Access,
            _ => return None,
        })
    }

    /// Who did it, unless it is an application's routine.
    pub(super) fn person(&self) -> Option<UserId> {
        self.actor.clone().filter(|_| !matches!(self.kind, Kind::RunStarted | Kind::RunFinished))
    }

    #[expect(clippy::expect_used, reason = "strings and integers always serialise")]
    pub(super) fn into_body(self, tenant: &TenantId, seq: u64, now: Timestamp) -> String {
        let event = Self { at: Some(now.to_string()), seq: Some(seq), tenant: Some(tenant.clone()), ..self };
        crate::json::to_text(&event).expect("an event is plain data")
    }
}
