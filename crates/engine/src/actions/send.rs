//! Making one attempt, and reading what the backend's reply proves.

use std::time::Duration;

use bytes::Bytes;
use checkrein_core::action::{Action, Attempt, Code, Denial, Effect, Layer, Outcome, Permit, Request};
use checkrein_core::json::Raw;
use checkrein_core::{Subject, TenantId};
use checkrein_policy::{Answer, Endpoint, Offer, Policy, Transport, Unreadable};
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::offers::withheld;
use crate::Engine;
use crate::backends::mcp::only_the_empty_list;
use crate::backends::{Outgoing, Reply, Response, Sense};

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
        let reply = match (
            policy.endpoint_of(tenant, permit.call()).as_deref(),
            permit.time_left(self.store.now()),
        ) {
            (Some(endpoint), Some(_)) if let Transport::Pricing(pricing) = &endpoint.transport => {
                self.issue_quote(pricing, tenant, permit)
            }
            (Some(endpoint), Some(left)) if is_read => {
                // Each attempt at a priced read could be billed.
                let retries = if action.usage.is_some() { 0 } else { policy.profile(tenant).limits.retries };
                self.fetch(endpoint, &permit.call().request, started + left, retries).await
            }
            (Some(endpoint), Some(left)) => {
                self.backends.exchange(Outgoing::write(endpoint, permit, left)).await
            }
            _ => Reply::NeverConnected,
        };
        let mut attempt = judge(policy, tenant, action, reply, started.elapsed());
        self.screen_attempt(policy, tenant, action, &mut attempt).await;
        attempt
    }

    pub(super) async fn screen_attempt(
        &self,
        policy: &Policy,
        tenant: &TenantId,
        action: &Action,
        attempt: &mut Attempt,
    ) {
        if let Outcome::Succeeded { result, .. }
        | Outcome::Failed { result, .. }
        | Outcome::Ambiguous { result } = &mut attempt.outcome
        {
            self.screen_answer(policy, tenant, action, result).await;
        }
    }

    /// It comes before the outcome is stored, so no agent reads a result before its thread is marked. If the mark
    /// cannot be stored, the result is dropped.
    pub(super) async fn screen_answer(
        &self,
        policy: &Policy,
        tenant: &TenantId,
        action: &Action,
        result: &mut Option<Raw>,
    ) {
        if let Some(text) = result
            .as_ref()
            .filter(|_| policy.conversation.as_ref().is_some_and(|own| own.screens(&action.tool)))
            && Box::pin(self.screen_result(policy, (tenant, &action.thread, Some(action.run)), text.get()))
                .await
                .is_err()
        {
            *result = None;
        }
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
                Reply::Answered(Response { sense: Sense::Busy, retry_after, .. }) => *retry_after,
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
    let Response { sense, status, body, record, .. } = match reply {
        Reply::Answered(response) => response,
        Reply::NeverConnected => return Answer::Unavailable("the backend cannot be reached".into()),
        Reply::Broken => {
            return Answer::Unavailable("the backend broke off without an answer".into());
        }
        Reply::TimedOut => return Answer::Unavailable("the backend did not answer in time".into()),
    };
    match (sense, status, body) {
        (Sense::Done, _, Ok(body)) => Answer::Found(record.unwrap_or(body)),
        (Sense::Missing, ..) => Answer::Missing,
        (Sense::Withheld, ..) => {
            Answer::Unavailable("its tool has changed on the server, and is withheld".into())
        }
        (Sense::Done, _, Err(why)) | (_, None, Err(why)) => Answer::Unavailable(why.into()),
        (_, Some(status), _) => Answer::Unavailable(format!("the backend answered with status {status}")),
        (_, None, Ok(_)) => Answer::Error,
    }
}

/// What `reply` makes of the action's attempt.
pub(super) fn judge(
    policy: &Policy,
    tenant: &TenantId,
    action: &Action,
    reply: Reply,
    latency: Duration,
) -> Attempt {
    let (http_status, request_id, is_turned_away) = match &reply {
        Reply::Answered(Response { sense, status, request_id, .. }) => (
            *status,
            request_id.clone(),
            matches!(sense, Sense::Refused | Sense::Withheld) || matches!(status, Some(400..500)),
        ),
        unanswered => (None, None, matches!(unanswered, Reply::NeverConnected)),
    };
    let figures = match (&reply, policy.offer(tenant, &action.tool)) {
        (Reply::Answered(Response { sense: Sense::Done, body: Ok(body), record, .. }), Ok(offer)) => {
            offer.figures_of(record.as_ref().unwrap_or(body))
        }
        _ => Vec::new(),
    };
    let outcome = match (action.effect == Effect::Read).then(|| policy.offer(tenant, &action.tool)) {
        _ if matches!(reply, Reply::Answered(Response { sense: Sense::Withheld, .. })) => {
            Outcome::Failed { denial: withheld(), result: None }
        }
        None => write_outcome(reply, action.effect),
        Some(Ok(offer)) => read_outcome(reply, offer, action.subject.as_ref()),
        Some(Err(denial)) => Outcome::Failed { denial, result: None },
    };
    Attempt { outcome, is_turned_away, http_status, request_id, latency, figures }
}

fn write_outcome(reply: Reply, effect: Effect) -> Outcome {
    let Response { sense, status, retry_after, body, .. } = match reply {
        Reply::Answered(response) => response,
        Reply::NeverConnected => return Outcome::NotSent { retry_after: None },
        Reply::Broken | Reply::TimedOut => return Outcome::Ambiguous { result: None },
    };
    // The sense alone is the evidence. A body that cannot be read only costs the result.
    let is_kept = |body: &Bytes| sense == Sense::Done || status.is_none() || body.len() <= LONGEST_ERROR_BODY;
    let result = body.ok().filter(is_kept).and_then(|body| as_json(&body));
    match sense {
        Sense::Done => Outcome::Succeeded { result, identified: None },
        Sense::Busy => Outcome::NotSent { retry_after },
        Sense::Doubtful => Outcome::Ambiguous { result: None },
        Sense::Underway => Outcome::Ambiguous { result },
        // A draft has no outside consequence, however far it got.
        Sense::Erred if effect != Effect::Draft => Outcome::Ambiguous { result },
        Sense::Undone => Outcome::Failed { denial: Denial::undone(), result },
        Sense::Missing | Sense::Refused | Sense::Erred | Sense::Withheld => {
            let how = status.map(|status| format!(" with status {status}")).unwrap_or_default();
            let message = format!("The backend refused the call{how}. Nothing was done.");
            Outcome::Failed { denial: Denial::new(Code::BackendRefused, Layer::Rules, message), result }
        }
    }
}

fn read_outcome(reply: Reply, offer: Offer<'_>, subject: Option<&Subject>) -> Outcome {
    let (code, body, is_tools_own) = match &reply {
        Reply::Answered(Response { sense, status, body, .. }) => {
            let code = match (sense, status) {
                (Sense::Done, _) | (Sense::Doubtful, None) => Code::BadResponse,
                (Sense::Refused | Sense::Erred, _) | (_, Some(409)) => Code::BackendRefused,
                _ => Code::BackendUnavailable,
            };
            (code, body.clone().unwrap_or_default(), status.is_none())
        }
        _ => (Code::BackendUnavailable, Bytes::new(), false),
    };
    let failed = |code, why: &str, is_shown: bool| Outcome::Failed {
        denial: Denial::new(code, Layer::Rules, format!("The read failed: {why}.")),
        result: as_json(&body).filter(|_| is_shown),
    };
    let or_null = |json: &Bytes| if json.is_empty() { Bytes::from_static(b"null") } else { json.clone() };
    let record = match as_answer(reply) {
        Answer::Found(record) => or_null(&record),
        // An error's words could tell a stranger's record from a missing one.
        Answer::Missing | Answer::Error if offer.tool.checks_result_owner() || offer.tool.identifies() => {
            return Outcome::Withheld;
        }
        Answer::Missing => return failed(Code::NotFound, "there is no such record", is_tools_own),
        Answer::Error => return failed(code, "the tool reported an error", true),
        Answer::Unavailable(why) => return failed(code, &why, false),
    };
    let is_empty_list = || serde_json::from_slice::<[(); 0]>(&record).is_ok();
    let is_unchecked = offer.is_mcp() && offer.tool.checks_result_owner() && is_empty_list();
    let result = if is_unchecked { only_the_empty_list(&body) } else { or_null(&body) };
    match (offer.admit_result(&record, subject), as_json(&result)) {
        (Err(Unreadable::NotTheirs), _) => Outcome::Withheld,
        (Ok(identified), Some(result)) => Outcome::Succeeded { result: Some(result), identified },
        _ => failed(code, "the answer is not valid JSON", false),
    }
}
