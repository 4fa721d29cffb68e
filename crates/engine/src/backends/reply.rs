//! What came back from a backend, in terms that every type of backend shares.

use std::time::Duration;

use bytes::Bytes;
use checkrein_core::Name;

use super::NoReply;

#[derive(Debug)]
pub enum Reply {
    Answered(Response),
    /// No byte of the request has left, and none will.
    NeverConnected,
    /// The connection broke before a status came.
    Broken,
    TimedOut,
}

impl From<NoReply> for Reply {
    fn from(cause: NoReply) -> Self {
        match cause {
            NoReply::NeverConnected => Self::NeverConnected,
            NoReply::Broken => Self::Broken,
            NoReply::TimedOut => Self::TimedOut,
        }
    }
}

/// What an answer proves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sense {
    Done,
    /// There is no such record, and nothing was done.
    Missing,
    /// Nothing was done.
    Refused,
    /// Nothing was done, and the request may be made again.
    Busy,
    /// The request may have been carried out.
    Doubtful,
    /// An MCP tool ran and reported an error, which may have come after its effect.
    Erred,
    /// The backend has the request, and has not finished with it.
    Underway,
    /// The backend took the request, and it came to nothing.
    Undone,
    /// Nothing was sent, because the MCP tool is no longer the one that was pinned.
    Withheld,
}

#[derive(Debug)]
pub struct Response {
    pub sense: Sense,
    /// `None` for the answer of an MCP tool or of the application, as against an HTTP server's.
    pub status: Option<u16>,
    pub request_id: Option<Name>,
    pub retry_after: Option<Duration>,
    /// `Err` says why it could not be read whole.
    pub body: Result<Bytes, &'static str>,
    /// What rules read, where the body only wraps that.
    pub record: Option<Bytes>,
}

impl Response {
    pub fn new(status: u16, body: impl Into<Bytes>) -> Self {
        let sense = match status {
            200..300 => Sense::Done,
            404 | 410 => Sense::Missing,
            429 => Sense::Busy,
            // A time-out or a conflict can mean that this very request is, or was, being carried out.
            408 | 409 => Sense::Doubtful,
            400..500 => Sense::Refused,
            _ => Sense::Doubtful,
        };
        Self { status: Some(status), ..Self::meaning(sense, body) }
    }

    pub(crate) fn meaning(sense: Sense, body: impl Into<Bytes>) -> Self {
        Self { sense, status: None, request_id: None, retry_after: None, body: Ok(body.into()), record: None }
    }
}
