//! How requests reach backends.

mod http;
mod mock;

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use checkrein_core::action::{Permit, Request};
use checkrein_core::{ActionId, Name};
use checkrein_policy::{Endpoint, Transport};

pub use self::http::{HttpClient, NoReply, http_client};
pub(crate) use self::http::{
    client_keeping_idle, head, json_request, request_id, retry_after, without_secrets,
};

/// The most that is read of one answer.
pub const MAX_RESPONSE_BYTES: usize = 4 << 20;

/// A request on its way. One that can have an effect is made only from a [`Permit`].
pub struct Outgoing<'a> {
    endpoint: &'a Endpoint,
    request: &'a Request,
    idempotency_key: Option<ActionId>,
    timeout: Duration,
}

impl<'a> Outgoing<'a> {
    pub(crate) fn write(endpoint: &'a Endpoint, permit: &'a Permit, timeout: Duration) -> Self {
        Self { endpoint, request: &permit.call().request, idempotency_key: Some(permit.action()), timeout }
    }

    pub(crate) fn read(endpoint: &'a Endpoint, request: &'a Request, timeout: Duration) -> Self {
        Self { endpoint, request, idempotency_key: None, timeout }
    }

    pub fn endpoint(&self) -> &Endpoint {
        self.endpoint
    }

    pub fn request(&self) -> &Request {
        self.request
    }

    /// The action's id, if this is a write.
    pub fn idempotency_key(&self) -> Option<ActionId> {
        self.idempotency_key
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }
}

#[derive(Debug)]
pub enum Reply {
    Answered(Response),
    /// No byte of the request has left, and none will.
    NeverConnected,
    /// The connection broke before a status came.
    Broken,
    TimedOut,
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub request_id: Option<Name>,
    pub retry_after: Option<Duration>,
    /// `Err` says why it could not be read whole.
    pub body: Result<Bytes, &'static str>,
}

impl Response {
    pub fn new(status: u16, body: impl Into<Bytes>) -> Self {
        Self { status, request_id: None, retry_after: None, body: Ok(body.into()) }
    }
}

#[async_trait]
pub trait Backends: Send + Sync {
    /// Makes exactly one attempt, and returns within the request's time-out.
    async fn exchange(&self, outgoing: Outgoing<'_>) -> Reply;
}

/// The backends that a policy names.
pub struct Live(HttpClient);

impl Live {
    pub fn new() -> Result<Self, rustls::Error> {
        http_client().map(Self)
    }
}

#[async_trait]
impl Backends for Live {
    async fn exchange(&self, outgoing: Outgoing<'_>) -> Reply {
        match &outgoing.endpoint.transport {
            Transport::Http { url, headers, secrets } => {
                http::exchange(&self.0, url, headers, secrets, &outgoing).await
            }
            Transport::Mock { records } => Reply::Answered(mock::answer(records, &outgoing)),
        }
    }
}
