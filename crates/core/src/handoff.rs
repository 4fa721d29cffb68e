//! Giving a thread to a person, and back. In between, its agent is muted.

use serde::{Deserialize, Serialize};

use crate::action::{Code, Denial, Layer};
use crate::audit::{Event, Kind};
use crate::run::{Run, RunContent, Thread, subject_of};
use crate::{Conflict, Name, Refusal, RunId, Stop, Subject, ThreadId, Timestamp, Txn, UserId};

/// Stored under the run in which it began, for as long as it lasts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Handoff {
    pub run: RunId,
    pub thread: ThreadId,
    pub subject: Option<Subject>,
    /// The intent, or another name from the policy or the gateway.
    pub reason: Name,
    pub since: Timestamp,
}

pub fn is_muted(txn: &Txn<'_>, thread: &ThreadId) -> Result<bool, Stop> {
    Ok(txn.find::<Thread>(thread)?.is_some_and(|thread| thread.handed_off_in.is_some()))
}

pub(crate) fn muted() -> Denial {
    let message = "A person has taken over this conversation. Make no more calls, and say nothing further.";
    Denial::new(Code::HandedOff, Layer::Limits, message)
}

/// The hand-off that the run's thread is in.
pub fn of_run<'t>(txn: &'t Txn<'_>, run: RunId) -> Result<Option<&'t Handoff>, Stop> {
    let thread = txn.find::<Thread>(&txn.get::<Run>(&run)?.thread)?;
    txn.find(&thread.and_then(|thread| thread.handed_off_in).unwrap_or(run))
}

/// Nothing happens if the thread is with a person already.
pub fn begin(
    txn: &mut Txn<'_>,
    id: RunId,
    reason: &Name,
    message: Option<&str>,
    actor: Option<&UserId>,
) -> Result<(), Stop> {
    if of_run(txn, id)?.is_some() {
        return Ok(());
    }
    let run = txn.get::<Run>(&id)?;
    let (thread, subject) = (run.thread.clone(), subject_of(txn, run)?);
    // Muting that one would silence the agent for all of the key's other customers.
    if !thread.is_shared_by_key() {
        let mut stored = txn.get_or_default::<Thread>(&thread)?;
        stored.handed_off_in = Some(id);
        txn.put(thread.clone(), stored);
    }
    let content = txn.get_or_default::<RunContent>(&id)?;
    txn.put(id, RunContent { handed_off: message.map(String::from), ..content });
    txn.put(id, Handoff { run: id, thread, subject, reason: reason.clone(), since: txn.now() });
    txn.emit(Event { rule: Some(reason.clone()), ..event(Kind::HandedOff, id, actor) });
    Ok(())
}

/// `run` is any run of the thread.
pub fn end(txn: &mut Txn<'_>, run: RunId, actor: &UserId) -> Result<(), Stop> {
    let with_agent = || Refusal::Conflict(Conflict::WrongState, "the thread is not with a person".into());
    let Handoff { run, thread, .. } = of_run(txn, run)?.cloned().ok_or_else(with_agent)?;
    if !thread.is_shared_by_key() {
        txn.update(&thread, |thread: &mut Thread| thread.handed_off_in = None)?;
    }
    txn.delete::<Handoff>(&run);
    txn.emit(event(Kind::HandedBack, run, Some(actor)));
    Ok(())
}

fn event(kind: Kind, run: RunId, actor: Option<&UserId>) -> Event {
    Event { run: Some(run), actor: actor.cloned(), is_announced: true, ..Event::new(kind) }
}
