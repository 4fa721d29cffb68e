//! Passing a provider's answer on to the client, and reading its cost on the way.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use checkrein_core::metering::Ending;
use checkrein_dialects::{Censored, Dialect, Events, Meter};
use checkrein_policy::Endpoint;
use futures_util::{Stream, StreamExt};
use http::header::CONTENT_TYPE;
use http::response::Parts;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::coalesce::coalesced;
use super::hold::Hold;
use super::{Chunks, ModelReply, NoReply, ReplyBody, Room};
use crate::backends::without_secrets;
use crate::conversation::Checker;

/// Of a whole answer, or of one event.
const MOST_BYTES: usize = 64 << 20;
const LONGEST_CALL: Duration = Duration::from_hours(2);
/// A client that reads nothing for this long is left behind, so that it cannot keep a reservation held.
const LONGEST_STALL: Duration = Duration::from_secs(30);
const CHUNKS_AHEAD: usize = 4;
const PASSED_HEADERS: [&str; 8] = [
    "content-type",
    "x-request-id",
    "request-id",
    "retry-after",
    "x-should-retry",
    "x-ratelimit-",
    "anthropic-ratelimit-",
    "openai-processing-ms",
];

/// A provider's answer, with a limit on each silence and on the whole.
pub(super) struct Incoming<'a> {
    chunks: Chunks,
    endpoint: &'a Endpoint,
    deadline: Instant,
}

impl<'a> Incoming<'a> {
    /// Also returns the head, as the client may see it.
    pub fn of(response: Response<Chunks>, endpoint: &'a Endpoint) -> (Parts, Self) {
        let (mut head, chunks) = response.into_parts();
        let is_passed = |name: &str| PASSED_HEADERS.iter().any(|start| name.starts_with(start));
        let is_secret = |value: &HeaderValue| {
            endpoint
                .secrets
                .iter()
                .any(|secret| memchr::memmem::find(value.as_bytes(), secret.as_bytes()).is_some())
        };
        let passed =
            head.headers.iter().filter(|(name, value)| is_passed(name.as_str()) && !is_secret(value));
        head.headers = passed.map(|(name, value)| (name.clone(), value.clone())).collect();
        head.extensions.clear();
        head.version = http::Version::default();
        (head, Self { chunks, endpoint, deadline: Instant::now() + LONGEST_CALL })
    }

    async fn next(&mut self) -> Result<Option<Bytes>, NoReply> {
        let now = Instant::now();
        if now >= self.deadline {
            return Err(NoReply::TimedOut);
        }
        let next = timeout_at(self.deadline.min(now + self.endpoint.timeout), self.chunks.next()).await;
        next.map_err(|_| NoReply::TimedOut)?.transpose()
    }

    pub async fn whole(&mut self) -> Result<Bytes, NoReply> {
        let mut whole = BytesMut::new();
        while let Some(chunk) = self.next().await? {
            if whole.len() + chunk.len() > MOST_BYTES {
                return Err(NoReply::Broken);
            }
            whole.extend_from_slice(&chunk);
        }
        Ok(without_secrets(whole.freeze(), &self.endpoint.secrets))
    }
}

pub(super) fn is_stream(headers: &HeaderMap) -> bool {
    let start = b"text/event-stream";
    headers
        .get(CONTENT_TYPE)
        .and_then(|kind| kind.as_bytes().get(..start.len()))
        .is_some_and(|kind| kind.eq_ignore_ascii_case(start))
}

/// Whether an error status may be the word of a proxy that lost a reply, and not the provider's own.
fn may_hide_a_reply(status: StatusCode, body: &[u8]) -> bool {
    let has_error =
        || serde_json::from_slice::<serde_json::Value>(body).is_ok_and(|body| body["error"].is_object());
    matches!(status.as_u16(), 502 | 504 | 520..=524) && !has_error()
}

fn explain(cause: NoReply) -> (StatusCode, &'static str, &'static str) {
    match cause {
        NoReply::NeverConnected => (
            StatusCode::BAD_GATEWAY,
            "provider_unavailable",
            "The provider cannot be reached at its address.",
        ),
        NoReply::Broken => (StatusCode::BAD_GATEWAY, "reply_lost", "The provider's answer was cut off."),
        NoReply::TimedOut => {
            (StatusCode::GATEWAY_TIMEOUT, "reply_lost", "The provider did not answer in time.")
        }
    }
}

pub(super) fn no_reply(dialect: Dialect, cause: NoReply) -> ModelReply {
    let (status, code, message) = explain(cause);
    let body = dialect.vendor().error(status.as_u16(), code, message, None).to_string();
    let mut reply = Response::new(ReplyBody::Whole(body.into()));
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    reply
}

/// A stream's bytes for the client. It ends in an error if the client was left behind.
pub struct Relayed {
    chunks: mpsc::Receiver<Bytes>,
    is_complete: Arc<AtomicBool>,
}

impl Stream for Relayed {
    type Item = std::io::Result<Bytes>;

    fn poll_next(mut self: std::pin::Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        Poll::Ready(match ready!(self.chunks.poll_recv(context)) {
            Some(chunk) => Some(Ok(chunk)),
            None if self.is_complete.swap(true, Ordering::AcqRel) => None,
            None => Some(Err(std::io::ErrorKind::TimedOut.into())),
        })
    }
}

/// The other end of [`Relayed`].
pub(super) struct Outlet {
    /// `None` once the client has left, or has been left.
    chunks: Option<mpsc::Sender<Bytes>>,
    is_complete: Arc<AtomicBool>,
}

impl Outlet {
    pub fn new() -> (Self, Relayed) {
        let ((sender, chunks), is_complete) = (mpsc::channel(CHUNKS_AHEAD), Arc::<AtomicBool>::default());
        (Self { chunks: Some(sender), is_complete: is_complete.clone() }, Relayed { chunks, is_complete })
    }

    pub fn close(self) {
        self.is_complete.store(self.chunks.is_some(), Ordering::Release);
    }

    /// A slow client slows the reading of the provider, so nothing piles up here.
    async fn send(&mut self, bytes: Bytes, endpoint: &Endpoint) {
        if let (Some(chunks), false) = (&self.chunks, bytes.is_empty()) {
            let sent = chunks
                .send_timeout(without_secrets(bytes, &endpoint.secrets), endpoint.timeout.min(LONGEST_STALL));
            if sent.await.is_err() {
                self.chunks = None;
            }
        }
    }
}

/// Reads a stream to its end, with or without a client.
pub(super) async fn pump(
    dialect: Dialect,
    (incoming, mut outlet): (Incoming<'_>, Outlet),
    (mut meter, mut censored): (Meter<'_>, Option<&mut Censored<Checker<'_>>>),
    hold: &mut Hold<'_>,
    room: &mut Room,
) -> Outlet {
    let mut pass = |event: &[u8], passed: &mut BytesMut| match &mut censored {
        Some(censored) => passed.extend_from_slice(censored.event(event).as_bytes()),
        None => passed.extend_from_slice(event),
    };
    let mut incoming = Incoming { chunks: coalesced(incoming.chunks), ..incoming };
    let (mut events, endpoint) = (Events::default(), incoming.endpoint);
    let cause = loop {
        match hold.during(incoming.next()).await {
            Ok(Some(chunk)) => events.push(&chunk),
            Ok(None) => break NoReply::Broken,
            Err(cause) => break cause,
        }
        let mut passed = BytesMut::new();
        while let Some(event) = events.pop() {
            if meter.event(&event) {
                pass(&event, &mut passed);
            }
        }
        // Before the client has the closing event, on which it may call again.
        if meter.has_ended() {
            hold.end(meter.ending()).await;
        }
        hold.during(outlet.send(passed.freeze(), endpoint)).await;
        if events.pending() > MOST_BYTES || room.grow_to(events.pending()).is_err() {
            break NoReply::Broken;
        }
    };
    // Some servers leave out the last blank line. Half an event, though, would garble the error that follows it.
    let (rest, mut last) = (events.rest(), BytesMut::new());
    if meter.event(&rest) && meter.is_conclusive() {
        pass(&rest, &mut last);
    }
    if !meter.is_conclusive() {
        let (_, code, message) = explain(cause);
        last.extend_from_slice(dialect.error_event(code, message).as_bytes());
    }
    hold.end(meter.ending()).await;
    outlet.send(last.freeze(), endpoint).await;
    outlet
}

/// What a call comes to whose answer is no stream.
pub(super) fn ending_of(status: StatusCode, body: &[u8], mut meter: Meter<'_>) -> Ending {
    if status.is_success() {
        meter.whole(body);
        meter.ending()
    } else if may_hide_a_reply(status, body) {
        Ending::Lost { reply_id: None }
    } else {
        Ending::Free
    }
}

/// What a call comes to that ended in `cause` before any status came.
pub(super) fn ending_without_reply(cause: NoReply) -> Ending {
    if cause == NoReply::NeverConnected { Ending::Free } else { Ending::Lost { reply_id: None } }
}

/// A redirect is not followed, and not passed on either: the client would take its own credential there.
pub(super) fn whole_reply(dialect: Dialect, head: Parts, body: Result<Bytes, NoReply>) -> ModelReply {
    match body {
        _ if head.status.is_redirection() => no_reply(dialect, NoReply::NeverConnected),
        Ok(body) => Response::from_parts(head, ReplyBody::Whole(body)),
        Err(cause) => no_reply(dialect, cause),
    }
}
