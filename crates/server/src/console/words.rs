//! The English for the engine's codes. Each goes through [`Language::say`](super::language::Language::say).

use checkrein_core::action::{Code, Effect, Layer, Said, Status, Would};
use checkrein_core::audit::{Kind, Topic};
use checkrein_core::caps::Pool;
use checkrein_core::metering::Budget;
use checkrein_core::run::RunStatus;

pub(super) fn status(status: Status) -> &'static str {
    match status {
        Status::Proposed => "Being checked",
        Status::Pending => "Waiting",
        Status::Approved => "Approved",
        Status::Executing => "Being sent",
        Status::Unknown => "Checking with the provider",
        Status::Succeeded => "Done",
        Status::Failed => "Failed",
        Status::Denied => "Denied",
        Status::Rejected => "Rejected",
        Status::Expired => "Expired",
        Status::Cancelled => "Cancelled",
    }
}

/// What a status means for whoever has just opened the card.
pub(super) fn outcome(status: Status) -> &'static str {
    match status {
        Status::Proposed => "The gateway is fetching the facts. Nothing has been sent.",
        Status::Pending => "Nothing has been sent yet.",
        Status::Approved => "The facts and the rules are being checked once more before sending.",
        Status::Executing => "The request is on its way.",
        Status::Unknown => {
            "The request was sent, and no clear answer came. It may or may not have taken effect."
        }
        Status::Succeeded => "It has taken effect.",
        Status::Failed => "It has not taken effect.",
        Status::Denied => "The gateway stopped it.",
        Status::Rejected => "A person rejected it, and nothing was sent.",
        Status::Expired => "Its time ran out, and nothing was sent.",
        Status::Cancelled => "Its run was cancelled, and nothing was sent.",
    }
}

pub(super) fn run_status(status: RunStatus) -> &'static str {
    match status {
        RunStatus::Active => "Active",
        RunStatus::Finished => "Finished",
        RunStatus::Cancelled => "Cancelled",
        RunStatus::Expired => "Expired",
    }
}

pub(super) fn effect(effect: Effect) -> &'static str {
    match effect {
        Effect::Read => "Read",
        Effect::Draft => "Draft",
        Effect::Reversible => "Reversible",
        Effect::Irreversible => "Irreversible",
    }
}

pub(super) fn layer(layer: Layer) -> &'static str {
    match layer {
        Layer::Schema => "Schema",
        Layer::Limits => "Limits",
        Layer::Facts => "Facts",
        Layer::Rules => "Rules",
        Layer::Caps => "Caps",
        Layer::Exception => "Exception",
        Layer::SmallJudge => "The small judge",
        Layer::LargeJudge => "The large judge",
        Layer::Stage => "Not live yet",
        Layer::Person => "A person",
        Layer::Subject => "The customer",
    }
}

pub(super) fn code(code: Code) -> &'static str {
    match code {
        Code::UnknownTool => "No such tool",
        Code::InvalidArguments => "Invalid arguments",
        Code::NotFound => "Not this customer's record",
        Code::FactsUnavailable => "Facts unavailable",
        Code::Rule => "Broke a rule",
        Code::RuleError => "Error in a rule",
        Code::Judge => "Refused by a judge",
        Code::NotLive => "Not live yet",
        Code::Cap => "Over a cap",
        Code::Limit => "Over a limit",
        Code::Budget => "Over a budget",
        Code::Duplicate => "Duplicate",
        Code::RunClosed => "Run closed",
        Code::Paused => "Paused",
        Code::HandedOff => "With a person",
        Code::Changed => "Changed since proposed",
        Code::Withheld => "Tool changed on its server",
        Code::BackendRefused => "Refused by the backend",
        Code::BackendUnavailable => "Backend unavailable",
        Code::BadResponse => "Unreadable answer",
    }
}

pub(super) fn said(answer: Said) -> &'static str {
    match answer {
        Said::Allow => "Allow",
        Said::Escalate => "Ask a person",
        Said::Deny => "Deny",
        Said::Unsure => "Unsure",
        Said::Error => "No usable answer",
        Said::TimedOut => "No answer in time",
        Said::CutOff => "Its answer was cut off",
        Said::NoBudget => "No budget left",
        Said::TooLarge => "The case is too large",
    }
}

pub(super) fn would(would: Would) -> &'static str {
    match would {
        Would::Deny => "On trial: would deny",
        Would::Person => "On trial: would ask a person",
        Would::Error => "On trial: would fail with an error",
    }
}

pub(super) fn budget(budget: Budget) -> &'static str {
    match budget {
        Budget::Run => "Spending in a run",
        Budget::TenantDay => "Spending in a day",
        Budget::TenantMonth => "Spending in a month",
        Budget::KeyDay => "A key's spending in a day",
        Budget::KeyMonth => "A key's spending in a month",
        Budget::SubjectDay => "Spending on a customer in a day",
        Budget::SubjectMonth => "Spending on a customer in a month",
    }
}

pub(super) fn daily_cap(pool: Pool) -> &'static str {
    match pool {
        Pool::All => "{} a day, for all tenants together",
        Pool::Tenant => "{} a day",
        Pool::Subject => "{} a day for each customer",
    }
}

pub(super) fn topic(topic: Topic) -> &'static str {
    match topic {
        Topic::Approvals => "Approvals",
        Topic::Denials => "Denials",
        Topic::Problems => "Failures and unknown outcomes",
        Topic::Budgets => "Budgets",
        Topic::Access => "Access",
    }
}

pub(super) fn event(kind: Kind) -> &'static str {
    match kind {
        Kind::RunStarted => "Run started",
        Kind::RunFinished => "Run finished",
        Kind::RunCancelled => "Run cancelled",
        Kind::ThreadIdentified => "Customer identified",
        Kind::Proposed => "Proposed",
        Kind::Repeated => "Asked for again",
        Kind::Judged => "Judged",
        Kind::Shadowed => "Broke a rule on trial",
        Kind::Denied => "Denied",
        Kind::Pending => "Sent for approval",
        Kind::ApprovalGiven => "One approval given",
        Kind::Approved => "Approved",
        Kind::Rejected => "Rejected",
        Kind::Expired => "Expired",
        Kind::Cancelled => "Cancelled",
        Kind::Executing => "Sent",
        Kind::NotSent => "Could not be sent",
        Kind::Retried => "Sent again",
        Kind::Unknown => "Checking with the provider",
        Kind::LookupEmpty => "Not found at the provider",
        Kind::LookupFailed => "The provider could not be asked",
        Kind::LookupPending => "Pending at the provider",
        Kind::LookupFound => "Found at the provider",
        Kind::NeedsPerson => "Needs a person",
        Kind::Succeeded => "Done",
        Kind::Failed => "Failed",
        Kind::LateSuccess => "Took effect after all",
        Kind::UsageReserved => "Cost reserved",
        Kind::UsageSettled => "Cost settled",
        Kind::UsageReleased => "Reservation released",
        Kind::UsageUnresolved => "Cost unknown",
        Kind::UsageRefused => "Model call refused",
        Kind::BudgetThreshold => "Budget threshold reached",
        Kind::MessageBlocked => "Message blocked",
        Kind::ReplyBlocked => "Reply blocked",
        Kind::ReplyRewritten => "Price in a reply corrected",
        Kind::ResultFlagged => "Result flagged",
        Kind::HandedOff => "Handed to a person",
        Kind::HandedBack => "Handed back to the agent",
        Kind::RoleGranted => "Role given",
        Kind::RoleRevoked => "Role taken away",
        Kind::KeyCreated => "Key made",
        Kind::KeyRevoked => "Key revoked",
        Kind::LinkCreated => "Sign-in link made",
        Kind::SessionStarted => "Signed in",
        Kind::SessionEnded => "Signed out",
        Kind::NotificationFailed => "Notification given up",
        Kind::TenantPaused => "Paused",
        Kind::TenantResumed => "Resumed",
        Kind::ContentErased => "Old text erased",
        Kind::Checkpoint => "Chain signed",
    }
}
