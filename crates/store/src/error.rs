use checkrein_core::Refusal;

/// No variant quotes a stored row, so each is safe to log.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// If this comes from a commit, the commit may or may not have happened.
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    /// The database refused a write, and nothing of its batch was stored.
    #[error("the database refused a write: {0}")]
    Rejected(String),
    #[error("a stored row cannot be read: {0}")]
    Corrupt(String),
    #[error("{0}")]
    CannotOpen(String),
    #[error("a command failed on a fault in the gateway and changed nothing")]
    Panicked,
}

impl Error {
    /// The message without the words that say what kind of error it is.
    pub(crate) fn cause(&self) -> String {
        match self {
            Self::Unavailable(cause) | Self::Rejected(cause) => cause.clone(),
            other => other.to_string(),
        }
    }

    pub(crate) fn writer_stopped() -> Self {
        Self::Unavailable("the writer has stopped".into())
    }

    pub(crate) fn newer_format(found: usize, known: usize) -> Self {
        Self::CannotOpen(format!(
            "the database has format {found}, from a newer release; this one reads up to format {known}"
        ))
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::CannotOpen(error.to_string())
    }
}
