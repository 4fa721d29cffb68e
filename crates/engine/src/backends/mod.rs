//! How requests reach backends.

mod http;
pub mod mcp;
mod mock;
mod reply;
mod secrets;
mod stripe;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use checkrein_core::ActionId;
use checkrein_core::action::{Call, Permit, Request};
use checkrein_policy::{Answer, Definitions, Endpoint, McpServer, Policy, Transport};

pub use self::http::{HttpClient, NoReply, http_client};
pub(crate) use self::http::{client_keeping_idle, head, json_request, request_id, retry_after};
pub use self::mock::record_for;
pub use self::reply::{Reply, Response, Sense};
pub(crate) use self::secrets::without_secrets;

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

    /// The same request for another address, for backends that stand in for the real ones.
    pub fn redirected<'b>(&self, endpoint: &'b Endpoint) -> Outgoing<'b>
    where
        'a: 'b,
    {
        Outgoing { endpoint, ..*self }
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

#[async_trait]
pub trait Backends: Send + Sync {
    /// Makes exactly one attempt, and returns within the request's time-out.
    async fn exchange(&self, outgoing: Outgoing<'_>) -> Reply;

    /// For a rehearsal: the answer for a fact, or for an item of one, in the place of a lookup.
    fn stand_in(&self, _fact: (&str, Option<usize>), _call: &Call) -> Option<Answer<Bytes>> {
        None
    }

    /// An MCP server's tools as it defined them at most `age` ago, if it tells within `patience`.
    async fn definitions(
        &self,
        _: &McpServer,
        _age: Duration,
        _patience: Duration,
    ) -> Option<Arc<Definitions>> {
        None
    }

    /// Lets go of whatever is kept for backends that `policy` does not name.
    fn retain(&self, _policy: &Policy) {}

    async fn close(&self) {}
}

/// The backends that a policy names.
pub struct Live {
    client: HttpClient,
    servers: mcp::Servers,
}

impl Live {
    pub fn new() -> Result<Self, rustls::Error> {
        http_client().map(|client| Self { servers: mcp::Servers::new(client.clone(), false), client })
    }
}

#[async_trait]
impl Backends for Live {
    async fn exchange(&self, outgoing: Outgoing<'_>) -> Reply {
        match &outgoing.endpoint.transport {
            Transport::Http(address) => http::send(&self.client, address, &outgoing).await,
            Transport::Stripe(address) => Box::pin(stripe::send(&self.client, address, &outgoing)).await,
            Transport::Mcp(server) => Box::pin(self.servers.send(server, &outgoing)).await,
            Transport::Client | Transport::Pricing(_) => Reply::NeverConnected,
            Transport::Mock(records) => Reply::Answered(mock::answer(records, &outgoing)),
        }
    }

    async fn definitions(
        &self,
        server: &McpServer,
        age: Duration,
        patience: Duration,
    ) -> Option<Arc<Definitions>> {
        self.servers.definitions(server, age, patience).await.ok()
    }

    fn retain(&self, policy: &Policy) {
        self.servers.retain(policy);
    }

    async fn close(&self) {
        self.servers.close().await;
    }
}
