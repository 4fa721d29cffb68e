//! JSON-RPC messages from a server, and the ways in which none comes.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::backends::{NoReply, Reply, Response, Sense};

pub(super) const TOO_LARGE: &str = "the answer is larger than 4 MiB";

#[derive(Deserialize)]
pub(super) struct Message {
    #[serde(default)]
    pub id: Value,
    pub method: Option<String>,
    result: Option<Box<RawValue>>,
    error: Option<RpcError>,
}

#[derive(Debug, Deserialize)]
pub(super) struct RpcError {
    pub code: i64,
    #[serde(default)]
    pub message: String,
}

pub(super) type Answer = Result<Box<RawValue>, RpcError>;

impl Message {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok()
    }

    pub fn into_answer(self) -> Option<Answer> {
        self.error.map(Err).or(self.result.map(Ok)).filter(|_| self.method.is_none())
    }

    /// What to say if this is a request. The gateway lends a server neither its models nor its people.
    pub fn reply(&self) -> Option<String> {
        let (key, value) = match self.method.as_deref().filter(|_| !self.id.is_null())? {
            "ping" => ("result", json!({})),
            _ => ("error", json!({ "code": -32601, "message": "Method not found" })),
        };
        Some(json!({ "jsonrpc": "2.0", "id": self.id, key: value }).to_string())
    }

    pub fn is_list_change(&self) -> bool {
        self.method.as_deref() == Some("notifications/tools/list_changed")
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Lost {
    #[error("{}", match .0 {
        NoReply::NeverConnected => "it cannot be reached",
        NoReply::Broken => "it ended or closed the connection",
        NoReply::TimedOut => "it did not answer in time",
    })]
    NoReply(NoReply),
    /// The server has forgotten the session, and did not run the request.
    #[error("it has forgotten the session")]
    Session,
    #[error("it answered with status {}", .0.status.unwrap_or_default())]
    Status(Box<Response>),
    #[error("{0}")]
    Unreadable(&'static str),
}

impl From<NoReply> for Lost {
    fn from(cause: NoReply) -> Self {
        Self::NoReply(cause)
    }
}

impl From<Lost> for Reply {
    fn from(lost: Lost) -> Self {
        match lost {
            Lost::NoReply(cause) => cause.into(),
            Lost::Session => Self::NeverConnected,
            // It is the address that is missing, not a record.
            Lost::Status(response) if response.sense == Sense::Missing => {
                Self::Answered(Response { sense: Sense::Refused, ..*response })
            }
            Lost::Status(response) => Self::Answered(*response),
            Lost::Unreadable(why) => {
                Self::Answered(Response { body: Err(why), ..Response::meaning(Sense::Doubtful, "") })
            }
        }
    }
}
