use crate::text_form::keywords;

/// Why a command changed nothing. A denied tool call is not one of these: it is stored as an action.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// Also the answer for another tenant's id.
    #[error("no such {0}")]
    NotFound(&'static str),
    #[error("{0}")]
    Forbidden(String),
    #[error("{1}")]
    Conflict(Conflict, String),
}

impl Refusal {
    pub fn busy() -> Self {
        Self::Conflict(Conflict::Busy, "the action cannot be claimed just now; try again shortly".into())
    }
}

keywords! {
    Conflict {
        WrongHash = "wrong_hash",
        WrongState = "wrong_state",
        AlreadyApproved = "already_approved",
        AttemptUnderWay = "attempt_under_way",
        Busy = "busy",
        OtherSubject = "other_subject",
        PolicyOutdated = "policy_outdated",
    }
}
