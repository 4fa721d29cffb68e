//! What an attempt or a lookup means for its action.

use std::time::Duration;

use super::life::Life;
use super::{Code, Denial, Effect, Layer, Permit, Status, ToldFigure};
use crate::audit::{Event, Kind};
use crate::json::Raw;
use crate::metering::tool as priced;
use crate::run::{Run, RunLabel, Thread, adopt, subject_of};
use crate::{ActionId, Name, Stop, Subject, Txn};

const FIRST_RETRY_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(30);
/// An outcome that lookups have not settled by then goes to a person, while the lookups go on.
const PATIENCE: Duration = Duration::from_mins(1);
const LOOK_FOR: Duration = Duration::from_hours(7 * 24);

#[derive(Clone, Debug)]
pub enum Outcome {
    Succeeded {
        result: Option<Raw>,
        /// Whom an `identifies` tool found.
        identified: Option<Subject>,
    },
    /// The backend answered that it did nothing, or a read came to nothing.
    Failed { denial: Denial, result: Option<Raw> },
    /// A read whose record is missing or someone else's.
    Withheld,
    /// The request provably did not run: no connection, or 429.
    NotSent { retry_after: Option<Duration> },
    /// It may or may not have run, or has not ended. `result` is what the backend said, if that is worth keeping.
    Ambiguous { result: Option<Raw> },
}

#[derive(Clone, Debug)]
pub struct Attempt {
    pub outcome: Outcome,
    /// The backend was never reached, or turned the request away with a 4xx.
    pub is_turned_away: bool,
    pub http_status: Option<u16>,
    pub request_id: Option<Name>,
    pub latency: Duration,
    /// Of a success.
    pub figures: Vec<ToldFigure>,
}

#[derive(Clone, Debug)]
pub enum Finding {
    Found(Option<Raw>),
    /// The backend has the request, and has not finished with it.
    Underway(Option<Raw>),
    /// The backend has the request, and says that it came to nothing.
    Undone(Option<Raw>),
    Nothing,
    Unavailable,
}

impl Denial {
    pub fn undone() -> Self {
        let message = "The backend took the call, and reports that it failed. Nothing was done.";
        Self::new(Code::BackendRefused, Layer::Rules, message)
    }
}

pub(super) fn no_answer() -> Denial {
    Denial::new(
        Code::BackendUnavailable,
        Layer::Facts,
        "The backend gave no answer. You may try again later.",
    )
}

/// Records how the attempt that `permit` allowed has ended.
pub fn record_attempt(
    txn: &mut Txn<'_>,
    permit: &Permit,
    attempt: &Attempt,
    retries: u32,
) -> Result<(), Stop> {
    let details = Event { latency_ms: attempt.latency.as_millis().try_into().ok(), ..Event::default() };
    settle(Life::load(txn, permit.action())?, permit.lease(), attempt, details, retries)
}

pub(super) fn settle(
    mut life: Life<'_, '_>,
    lease: u32,
    attempt: &Attempt,
    details: Event,
    retries: u32,
) -> Result<(), Stop> {
    let attempts = life.action.sending.as_ref().map_or(1, |sending| sending.attempts);
    let details = Event {
        attempt: Some(attempts),
        http_status: attempt.http_status,
        request_id: attempt.request_id.clone(),
        ..details
    };
    let is_read = life.action.effect == Effect::Read;
    match (&attempt.outcome, life.action.status) {
        // Success is evidence whenever it arrives, also after the lease has run out.
        (Outcome::Succeeded { result, identified }, Status::Executing | Status::Unknown) => {
            if let Some(subject) = identified
                && !identify(&mut life, subject)?
            {
                return life.deny(&Denial::not_found());
            }
            if !attempt.figures.is_empty() {
                life.edit_content(|content| content.figures.clone_from(&attempt.figures))?;
            }
            succeed(life, result.as_ref(), details)
        }
        (Outcome::Succeeded { .. }, Status::Failed) if !is_read => {
            life.note(Event { kind: Kind::LateSuccess, ..details });
            Ok(())
        }
        (_, status) if status.is_final() || life.action.lease != lease => Ok(()),
        (_, Status::Unknown) => {
            life.note(Event { kind: Kind::Unknown, ..details });
            keep_looking(life, false)
        }
        (Outcome::Withheld, _) => life.deny(&Denial::not_found()),
        (Outcome::Failed { denial, result }, _) => {
            if attempt.is_turned_away {
                priced::conclude(life.txn, &life.action, Some(false))?;
            }
            fail(life, denial, result.as_ref(), details)
        }
        _ if is_read => life.end_because(Status::Failed, &no_answer(), details),
        (Outcome::NotSent { .. }, _) if attempts > retries => {
            let message = "The backend could not be reached. Nothing was done.";
            life.end_because(
                Status::Failed,
                &Denial::new(Code::BackendUnavailable, Layer::Limits, message),
                details,
            )
        }
        (Outcome::NotSent { retry_after }, _) => {
            life.note(Event { kind: Kind::NotSent, ..details });
            let backoff = FIRST_RETRY_PAUSE.saturating_mul(4u32.saturating_pow(attempts - 1));
            life.lease_for(backoff.max(retry_after.unwrap_or_default()).min(LONGEST_RETRY_PAUSE));
            if let Some(sending) = &mut life.action.sending {
                sending.awaits_retry = true;
            }
            life.store();
            Ok(())
        }
        (Outcome::Ambiguous { result: Some(result) }, _) => {
            life.edit_content(|content| content.result = Some(result.clone()))?;
            become_unknown(life, details)
        }
        _ => become_unknown(life, details),
    }
}

pub(super) fn fail(
    mut life: Life<'_, '_>,
    denial: &Denial,
    result: Option<&Raw>,
    details: Event,
) -> Result<(), Stop> {
    life.edit_content(|content| content.result = result.cloned())?;
    life.end_because(Status::Failed, denial, details)
}

/// False if the thread is another subject's.
fn identify(life: &mut Life<'_, '_>, subject: &Subject) -> Result<bool, Stop> {
    if let Some(known) = &life.run()?.subject {
        return Ok(known == subject);
    }
    let is_first = subject_of(life.txn, life.run()?)?.is_none();
    let is_adopted = adopt(life.txn, &life.action.thread, subject)?;
    if is_first && life.action.mock {
        life.txn.update(&life.action.thread, |thread: &mut Thread| thread.is_identified_by_mock = true)?;
    }
    if is_adopted {
        life.txn.update(&life.action.run, |run: &mut Run| run.subject = Some(subject.clone()))?;
        let label = RunLabel::id(subject.as_str(), life.action.run);
        life.txn.find::<RunLabel>(&label)?;
        life.txn.put(label, RunLabel { run: life.action.run });
        life.note(Event::new(Kind::ThreadIdentified));
    }
    Ok(is_adopted)
}

fn succeed(mut life: Life<'_, '_>, result: Option<&Raw>, details: Event) -> Result<(), Stop> {
    // A read that ran at once hands its result straight to the caller. One that waited has no other way back.
    if life.action.approval.is_some() {
        life.edit_content(|content| content.result = result.cloned())?;
    }
    life.end(Status::Succeeded, details)
}

pub(super) fn become_unknown(mut life: Life<'_, '_>, details: Event) -> Result<(), Stop> {
    life.enter(Status::Unknown, details)?;
    keep_looking(life, false)
}

/// Schedules the next lookup, and puts the action before a person once nothing automatic is likely to settle it.
pub(super) fn keep_looking(mut life: Life<'_, '_>, is_stuck: bool) -> Result<(), Stop> {
    let age = life.txn.now().since(life.action.updated_at);
    let has_lookup = life.action.sending.as_ref().is_some_and(|sending| sending.lookup_millis.is_some());
    let longest = if age < PATIENCE { Duration::from_secs(5) } else { Duration::from_mins(30) };
    life.lease_for((age / 2).clamp(FIRST_RETRY_PAUSE, longest));
    if !has_lookup || age >= LOOK_FOR {
        life.action.due_at = None;
    }
    if let Some(sending) = life.action.sending.as_mut().filter(|sending| !sending.needs_person)
        && (is_stuck || !has_lookup || age >= PATIENCE)
    {
        sending.needs_person = true;
        life.note(Event { is_announced: true, ..Event::new(Kind::NeedsPerson) });
    }
    life.store();
    Ok(())
}

/// Records a lookup made under `lease`. True if it found nothing, in which case the lease is still the
/// caller's and [`claim_again`](super::claim_again) comes next.
pub fn record_lookup(txn: &mut Txn<'_>, id: ActionId, lease: u32, finding: &Finding) -> Result<bool, Stop> {
    let mut life = Life::load(txn, id)?;
    match (finding, life.action.status) {
        (Finding::Found(record), Status::Unknown) => {
            life.note(Event::new(Kind::LookupFound));
            succeed(life, record.as_ref(), Event::default())?;
        }
        (Finding::Found(_), Status::Failed) => life.note(Event::new(Kind::LateSuccess)),
        (_, status) if status != Status::Unknown || life.action.lease != lease => {}
        (Finding::Undone(record), _) => {
            life.note(Event::new(Kind::LookupFound));
            fail(life, &Denial::undone(), record.as_ref(), Event::default())?;
        }
        (Finding::Underway(record), _) => {
            life.note(Event::new(Kind::LookupPending));
            life.edit_content(|content| content.result.clone_from(record))?;
            keep_looking(life, false)?;
        }
        (Finding::Nothing, _) => {
            life.note(Event::new(Kind::LookupEmpty));
            return Ok(true);
        }
        _ => {
            life.note(Event::new(Kind::LookupFailed));
            keep_looking(life, false)?;
        }
    }
    Ok(false)
}
