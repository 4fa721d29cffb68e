//! How requests reach model providers.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use checkrein_core::UsageId;
use checkrein_core::metering::Reservation;
use checkrein_policy::{Endpoint, Transport};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use http::header::ACCEPT_ENCODING;
use http::{HeaderMap, HeaderValue, Method};
use http_body_util::BodyDataStream;
use tokio::time::Instant;

pub use crate::backends::NoReply;
use crate::backends::{self, HttpClient};

/// A new connection costs a model call a TLS handshake. Model servers keep an idle one for 5 s or more.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// A request on its way to a provider. One that can cost money is made only from a [`Reservation`].
pub struct Errand<'a> {
    endpoint: &'a Endpoint,
    path: String,
    headers: HeaderMap,
    body: Option<Bytes>,
    usage: Option<UsageId>,
}

impl<'a> Errand<'a> {
    pub(super) fn free(
        endpoint: &'a Endpoint,
        path: String,
        headers: HeaderMap,
        body: Option<Bytes>,
    ) -> Self {
        Self { endpoint, path, headers, body, usage: None }
    }

    pub(super) fn paid(
        endpoint: &'a Endpoint,
        path: String,
        headers: HeaderMap,
        body: Bytes,
        paid_by: &Reservation,
    ) -> Self {
        Self { endpoint, path, headers, body: Some(body), usage: Some(paid_by.id()) }
    }

    pub fn endpoint(&self) -> &'a Endpoint {
        self.endpoint
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    /// `None` for a GET.
    pub fn body(&self) -> Option<&Bytes> {
        self.body.as_ref()
    }

    /// The reservation that covers it, unless it is free.
    pub fn usage(&self) -> Option<UsageId> {
        self.usage
    }
}

/// An answer's body as it arrives.
pub type Chunks = BoxStream<'static, Result<Bytes, NoReply>>;

#[async_trait]
pub trait Providers: Send + Sync {
    /// Makes exactly one attempt, and returns within the endpoint's time-out.
    async fn send(&self, errand: Errand<'_>) -> Result<http::Response<Chunks>, NoReply>;
}

/// The providers that a policy names.
pub struct LiveProviders(HttpClient);

impl LiveProviders {
    pub fn new() -> Result<Self, rustls::Error> {
        backends::client_keeping_idle(IDLE_TIMEOUT).map(Self)
    }
}

#[async_trait]
impl Providers for LiveProviders {
    async fn send(&self, errand: Errand<'_>) -> Result<http::Response<Chunks>, NoReply> {
        let Errand { endpoint, path, mut headers, body, .. } = errand;
        let Transport::Http(checkrein_policy::Address { url, headers: own }) = &endpoint.transport else {
            return Err(NoReply::NeverConnected);
        };
        headers.extend(own.iter().map(|(name, value)| (name.clone(), value.clone())));
        // The meter has to read what comes back.
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let request = backends::json_request(method.as_str(), [url, &path], headers, body);
        let request = request.map_err(|_| NoReply::NeverConnected)?;
        let response = backends::head(&self.0, request, Instant::now() + endpoint.timeout, true).await?;
        Ok(response.map(|body| BodyDataStream::new(body).map_err(|_| NoReply::Broken).boxed()))
    }
}
