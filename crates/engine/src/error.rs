use std::time::Duration;

use checkrein_core::{BadName, Conflict, Refusal};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Unauthenticated(&'static str),
    #[error("too many attempts from this address have failed; wait a minute")]
    TooManyFailures(Duration),
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("run these lookups, and send the request again with their answers as `facts`")]
    FactsNeeded(crate::FactsNeeded),
    /// Worth trying again, here or on another gateway.
    #[error("{0}")]
    Unavailable(String),
    #[error(
        "the policy has `intents`, and their model cannot be loaded: {0}. `checkrein intents fetch` downloads it, and \
         `--model-dir` names a folder that has it"
    )]
    IntentModel(String),
    #[error(transparent)]
    Store(checkrein_store::Error),
}

impl Error {
    pub(crate) fn stopping() -> Self {
        Self::Unavailable("the gateway is shutting down".into())
    }

    pub(crate) fn issuer_unavailable() -> Self {
        Self::Unavailable("the identity provider cannot be reached".into())
    }

    pub(crate) fn forbidden(message: impl Into<String>) -> Self {
        Self::Refused(Refusal::Forbidden(message.into()))
    }

    pub fn is_policy_outdated(&self) -> bool {
        matches!(self, Self::Refused(Refusal::Conflict(Conflict::PolicyOutdated, _)))
    }
}

impl From<checkrein_store::Error> for Error {
    fn from(error: checkrein_store::Error) -> Self {
        match error {
            checkrein_store::Error::Refused(refusal) => Self::Refused(refusal),
            other => Self::Store(other),
        }
    }
}

impl From<BadName> for Error {
    fn from(error: BadName) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Invalid(error.to_string())
    }
}
