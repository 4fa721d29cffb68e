//! Making one attempt, and reading what the backend's reply proves.

use std::time::Duration;

use bytes::Bytes;
use checkrein_core::action::{Action, Attempt, Code, Denial, Effect, Layer, Outcome, Permit, Request};
use checkrein_core::json::Raw;
use checkrein_core::{Subject, TenantId};
use checkrein_policy::{Answer, Endpoint, Offer, Policy, Unreadable};
use serde_json::value::RawValue;
use tokio::time::Instant;

use crate::Engine;
use crate::backends::{Outgoing, Reply, Response};

const FIRST_READ_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_ERROR_BODY: usize = 16 << 10;

impl Engine {
    /// Makes the attempt that `permit` allows, unless it is too late for that.
    pub(super) async fn send(
        &self,
        policy: &Policy,
        tenant: &TenantId,
        action: &Action,
        permit: &Permit,
    ) -> Attempt {
        let (started, is_read) = (Instant::now(), action.effect == Effect::Read);
        let reply = match (policy.endpoint_of(tenant, permit.call()), permit.time_left(self.store.now())) {
            (Some(endpoint), Some(left)) if is_read => {
                // Each attempt at a priced read could be billed.
                let retries = if action.usage.is_some() { 0 } else { policy.profile(tenant).limits.retries };
                self.fetch(&endpoint, &permit.call().request, started + left, retries).await
            }
            (Some(endpoint), Some(left)) => {
                self.backends.exchange(Outgoing::write(&endpoint, permit, left)).await
            }
            _ => Reply::NeverConnected,
        };
        let (http_status, request_id) = match &reply {
            Reply::Answered(response) => (Some(response.status), response.request_id.clone()),
            _ => (None, None),
        };
        let is_turned_away = matches!(reply, Reply::NeverConnected) || matches!(http_status, Some(400..500));
        let outcome = match is_read.then(|| policy.offer(tenant, &action.tool)) {
            None => write_outcome(reply),
            Some(Ok(offer)) => read_outcome(reply, offer, action.subject.as_ref()),
            Some(Err(denial)) => Outcome::Failed { denial, result: None },
        };
        Attempt { outcome, is_turned_away, http_status, request_id, latency: started.elapsed() }
    }

    /// A request without effect, so it is safe to repeat when the connection fails or the backend says 429.
    pub(super) async fn fetch(
        &self,
        endpoint: &Endpoint,
        request: &Request,
        deadline: Instant,
        retries: u32,
    ) -> Reply {
        for attempt in 0.. {
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                break;
            }
            let reply = self.backends.exchange(Outgoing::read(endpoint, request, left)).await;
            let asked = match &reply {
                Reply::NeverConnected | Reply::Broken => None,
                Reply::Answered(Response { status: 429, retry_after, .. }) => *retry_after,
                _ => return reply,
            };
            let pause = asked.unwrap_or(FIRST_READ_PAUSE.saturating_mul(4u32.saturating_pow(attempt)));
            if attempt >= retries || pause >= deadline.saturating_duration_since(Instant::now()) {
                return reply;
            }
            tokio::time::sleep(pause).await;
        }
        Reply::TimedOut
    }
}

pub(super) fn as_json(body: &[u8]) -> Option<Raw> {
    serde_json::from_slice::<Box<RawValue>>(body).ok().map(Raw::from)
}

pub(super) fn as_answer(reply: Reply) -> Answer<Bytes> {
    Answer::Unavailable(match reply {
        Reply::Answered(Response { status: 200..300, body: Ok(body), .. }) => return Answer::Found(body),
        Reply::Answered(Response { status: 404 | 410, .. }) => return Answer::Missing,
        Reply::Answered(Response { status: 200..300, body: Err(why), .. }) => why.into(),
        Reply::Answered(Response { status, .. }) => format!("the backend answered with status {status}"),
        Reply::NeverConnected => "the backend cannot be reached".into(),
        Reply::Broken => "the backend closed the connection or did not speak HTTP".into(),
        Reply::TimedOut => "the backend did not answer in time".into(),
    })
}

fn write_outcome(reply: Reply) -> Outcome {
    let Reply::Answered(Response { status, retry_after, body, .. }) = reply else {
        return if matches!(reply, Reply::NeverConnected) {
            Outcome::NotSent { retry_after: None }
        } else {
            Outcome::Ambiguous
        };
    };
    match status {
        // The status alone is the evidence. A body that cannot be read only costs the result.
        200..300 => {
            Outcome::Succeeded { result: body.ok().and_then(|body| as_json(&body)), identified: None }
        }
        429 => Outcome::NotSent { retry_after },
        // A time-out or a conflict can mean that this very request is, or was, being carried out.
        408 | 409 => Outcome::Ambiguous,
        400..500 => {
            let message = format!("The backend refused the call with status {status}. Nothing was done.");
            let result =
                body.ok().filter(|body| body.len() <= LONGEST_ERROR_BODY).and_then(|body| as_json(&body));
            Outcome::Failed { denial: Denial::new(Code::BackendRefused, Layer::Rules, message), result }
        }
        _ => Outcome::Ambiguous,
    }
}

fn read_outcome(reply: Reply, offer: Offer<'_>, subject: Option<&Subject>) -> Outcome {
    let failed = |code, why: &str| Outcome::Failed {
        denial: Denial::new(code, Layer::Rules, format!("The read failed: {why}.")),
        result: None,
    };
    let code = match &reply {
        Reply::Answered(Response { status: 200..300, .. }) => Code::BadResponse,
        Reply::Answered(Response { status, .. })
            if (400..500).contains(status) && !matches!(status, 408 | 429) =>
        {
            Code::BackendRefused
        }
        _ => Code::BackendUnavailable,
    };
    let body = match as_answer(reply) {
        Answer::Found(body) if body.is_empty() => Bytes::from_static(b"null"),
        Answer::Found(body) => body,
        Answer::Missing if offer.tool.checks_result_owner() || offer.tool.identifies() => {
            return Outcome::Withheld;
        }
        Answer::Missing => return failed(Code::NotFound, "there is no such record"),
        Answer::Unavailable(why) => return failed(code, &why),
    };
    match (offer.admit_result(&body, subject), as_json(&body)) {
        (Err(Unreadable::NotTheirs), _) => Outcome::Withheld,
        (Ok(identified), Some(result)) => Outcome::Succeeded { result: Some(result), identified },
        _ => failed(code, "the answer is not valid JSON"),
    }
}
