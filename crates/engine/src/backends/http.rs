//! The `http` backend. It follows no redirect, uses no proxy and never sends a request twice by itself.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use checkrein_core::action::{Method, Request};
use checkrein_core::{ActionId, Name};
use checkrein_policy::Address;
use http::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::{HeaderMap, HeaderValue};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{HttpConnector, capture_connection};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::time::{Instant, timeout_at};

use super::{MAX_RESPONSE_BYTES, Outgoing, Reply, Response, without_secrets};

/// Below the idle limit of common servers (2 s in Gunicorn, 5 s in Node.js and Uvicorn). A write on a
/// connection that the server is just closing would end as `unknown`.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);
const JSON: HeaderValue = HeaderValue::from_static("application/json");
const AGENT: HeaderValue = HeaderValue::from_static(concat!("checkrein/", env!("CARGO_PKG_VERSION")));

pub type HttpClient = Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

/// A client that trusts the system's certificates, or those in `SSL_CERT_FILE`.
pub fn http_client() -> Result<HttpClient, rustls::Error> {
    client_keeping_idle(IDLE_TIMEOUT)
}

pub(crate) fn client_keeping_idle(idle_timeout: Duration) -> Result<HttpClient, rustls::Error> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let tls =
        rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let connector =
        HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().wrap_connector(tcp);
    Ok(Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(idle_timeout)
        .build(connector))
}

/// Why no status came, or no more of a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoReply {
    /// No byte of the request has left, and none will.
    NeverConnected,
    Broken,
    TimedOut,
}

/// Sends the request and waits for its answer's head. Only for one that `has_effect` is a time-out while connecting
/// told from a later one.
pub(crate) async fn head(
    client: &HttpClient,
    mut request: http::Request<Full<Bytes>>,
    deadline: Instant,
    has_effect: bool,
) -> Result<http::Response<hyper::body::Incoming>, NoReply> {
    let connection = has_effect.then(|| capture_connection(&mut request));
    match timeout_at(deadline, client.request(request)).await {
        Ok(Ok(response)) => Ok(response),
        Ok(Err(error)) if error.is_connect() => Err(NoReply::NeverConnected),
        Ok(Err(_)) => Err(NoReply::Broken),
        // The request has been dropped, so a connection that completes later does not carry it.
        Err(_) if connection.is_some_and(|given| given.connection_metadata().is_none()) => {
            Err(NoReply::NeverConnected)
        }
        Err(_) => Err(NoReply::TimedOut),
    }
}

pub(super) struct Message<'a> {
    pub method: Method,
    pub path: &'a str,
    pub headers: HeaderMap,
    pub body: Option<Bytes>,
    /// The action's id, if this is a write.
    pub key: Option<ActionId>,
}

pub(super) async fn send(client: &HttpClient, address: &Address, outgoing: &Outgoing<'_>) -> Reply {
    let Request { method, path, body } = outgoing.request();
    let body = body.as_ref().map(|body| Bytes::copy_from_slice(body.get().as_bytes()));
    let message = Message {
        method: *method,
        path,
        headers: address.headers.clone(),
        body,
        key: outgoing.idempotency_key(),
    };
    let (secrets, deadline) = (&outgoing.endpoint().secrets, Instant::now() + outgoing.timeout());
    exchange(client, &address.url, message, secrets, deadline).await.map_or_else(Reply::from, Reply::Answered)
}

pub(super) async fn exchange(
    client: &HttpClient,
    url: &str,
    message: Message<'_>,
    secrets: &[String],
    deadline: Instant,
) -> Result<Response, NoReply> {
    let has_effect = message.key.is_some();
    let request = build(url, message).map_err(|_| NoReply::NeverConnected)?;
    let (head, body) = head(client, request, deadline, has_effect).await?.into_parts();
    let body = match timeout_at(deadline, Limited::new(body, MAX_RESPONSE_BYTES).collect()).await {
        Ok(Ok(whole)) => Ok(without_secrets(whole.to_bytes(), secrets)),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err("the answer is larger than 4 MiB"),
        Ok(Err(_)) => Err("the answer was cut off"),
        Err(_) => Err("the answer did not end in time"),
    };
    Ok(Response {
        request_id: request_id(&head.headers, secrets),
        retry_after: retry_after(&head.headers),
        body,
        ..Response::new(head.status.as_u16(), "")
    })
}

pub(crate) fn json_request(
    method: &str,
    address: [&str; 2],
    mut headers: HeaderMap,
    body: Option<Bytes>,
) -> http::Result<http::Request<Full<Bytes>>> {
    headers.entry(ACCEPT).or_insert(JSON);
    headers.entry(USER_AGENT).or_insert(AGENT);
    if body.is_some() {
        headers.entry(CONTENT_TYPE).or_insert(JSON);
    }
    let mut request = http::Request::builder()
        .method(method)
        .uri(address.concat())
        .body(Full::new(body.unwrap_or_default()))?;
    *request.headers_mut() = headers;
    Ok(request)
}

fn build(
    url: &str,
    Message { method, path, mut headers, body, key }: Message<'_>,
) -> http::Result<http::Request<Full<Bytes>>> {
    if let Some(key) = key {
        headers.insert("idempotency-key", key.to_string().try_into()?);
    }
    json_request(method.as_str(), [url, path], headers, body)
}

pub(crate) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    headers.get(RETRY_AFTER)?.to_str().ok()?.parse().ok().map(Duration::from_secs)
}

/// It goes into the audit log, which holds no free text.
pub(crate) fn request_id(headers: &HeaderMap, secrets: &[String]) -> Option<Name> {
    let text = headers.get("x-request-id").or_else(|| headers.get("request-id"))?.to_str().ok()?;
    let is_id = text.len() <= 128
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:=".contains(&byte));
    (is_id && !secrets.iter().any(|secret| text.contains(secret))).then(|| text.into())
}
