//! Runs and the threads that they belong to.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::action::{Code, Denial, Layer, Previous};
use crate::audit::{Event, Kind};
use crate::json::Raw;
use crate::metering::Balance;
use crate::text_form::keywords;
use crate::time::as_millis;
use crate::{
    ActionId, Conflict, Digest, KeyId, Limits, Refusal, RunId, Stop, Subject, ThreadId, Timestamp, Txn,
    UserId,
};

keywords! {
    RunStatus {
        Active = "active",
        Finished = "finished",
        Cancelled = "cancelled",
        Expired = "expired",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub id: RunId,
    pub thread: ThreadId,
    /// A copy of the thread's subject, which never changes once it is set.
    pub subject: Option<Subject>,
    /// The application named no subject, so any that it has is its thread's word.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    began_anonymous: bool,
    pub started_by: UserId,
    /// The key that started it, whose budgets it draws on.
    #[serde(default)]
    pub key: Option<KeyId>,
    pub origin: Origin,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    ended: Option<RunStatus>,
    pub tool_calls: u64,
    #[serde(default)]
    pub model_calls: u64,
    #[serde(default)]
    pub spend: Balance,
    /// Actions that are not final yet.
    pub open_actions: u64,
    stopwatch: Stopwatch,
    /// Each action names the one before it, so this leads to them all. An index would cost a page of its own for
    /// each run at each commit.
    pub last_action: Option<ActionId>,
    /// The same for events.
    pub last_event: Option<u64>,
    pub(crate) events: u64,
}

/// The credential that makes a run's calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// The hash of the run token.
    Token(Digest),
    AgentKey(KeyId),
}

/// Runs while at least one call is in flight, so calls that overlap are counted once.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Stopwatch {
    #[serde(with = "as_millis")]
    total: Duration,
    calls: u32,
    since: Timestamp,
}

/// The customer's words and the application's attributes: erased with the rest of the content.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunContent {
    pub request: Option<String>,
    pub attributes: Option<Raw>,
    /// The message that led to a hand-off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handed_off: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Thread {
    pub subject: Option<Subject>,
    /// Not kept for a run's own thread, where it is the run's.
    last_action: Option<ActionId>,
    /// The run in which it went to a person, while it is with them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handed_off_in: Option<RunId>,
    /// A tool's result has tried to give its agent orders.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_suspect: bool,
    /// Its subject came from a mock's answer, which proves nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_identified_by_mock: bool,
}

/// The run that an agent key's own name for it stands for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunName {
    pub run: RunId,
}

impl RunName {
    pub fn id(key: KeyId, name: &str) -> Digest {
        Digest::of_parts(&["run", &key.to_string(), name])
    }
}

/// Finds a run by the start of its subject or its thread. It is written once, where an index on the runs would be
/// touched by every call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunLabel {
    pub run: RunId,
}

impl RunLabel {
    /// What every id begins with that a search for `text` finds.
    pub fn start(text: &str) -> String {
        text.chars().flat_map(char::to_lowercase).collect()
    }

    pub(crate) fn id(text: &str, run: RunId) -> String {
        format!("{}\t{run}", Self::start(text))
    }
}

#[derive(Clone, Debug)]
pub struct NewRun {
    pub id: RunId,
    pub thread: ThreadId,
    pub subject: Option<Subject>,
    pub started_by: UserId,
    pub key: Option<KeyId>,
    pub origin: Origin,
    pub lifetime: Duration,
    pub content: RunContent,
}

#[derive(Clone, Copy)]
pub(crate) enum CallKind {
    Tool,
    Model,
}

impl Run {
    pub fn status(&self, now: Timestamp) -> RunStatus {
        self.ended.unwrap_or(if now < self.expires_at { RunStatus::Active } else { RunStatus::Expired })
    }

    pub fn is_cancelled(&self) -> bool {
        self.ended == Some(RunStatus::Cancelled)
    }

    pub fn active_time(&self, now: Timestamp) -> Duration {
        let Stopwatch { total, calls, since } = self.stopwatch;
        if calls == 0 { total } else { total + now.since(since) }
    }

    pub(crate) fn call_began(&mut self, now: Timestamp) {
        if self.stopwatch.calls == 0 {
            self.stopwatch.since = now;
        }
        self.stopwatch.calls += 1;
    }

    pub(crate) fn call_ended(&mut self, at: Timestamp) {
        self.stopwatch.total = self.active_time(at);
        self.stopwatch.since = self.stopwatch.since.max(at);
        self.stopwatch.calls = self.stopwatch.calls.saturating_sub(1);
    }

    /// Why the run takes no more calls, if it has ended.
    pub(crate) fn closed(&self, now: Timestamp) -> Option<Denial> {
        let status = Some(self.status(now)).filter(|status| *status != RunStatus::Active)?;
        Some(Denial::new(Code::RunClosed, Layer::Limits, format!("This run is {status}.")))
    }

    /// Why the run may not make another call of this kind, if it is over a limit.
    pub(crate) fn over_limit(&self, kind: CallKind, limits: &Limits, now: Timestamp) -> Option<Denial> {
        let (made, most, key) = match kind {
            CallKind::Tool => (self.tool_calls, limits.tool_calls, "tool_calls"),
            CallKind::Model => (self.model_calls, limits.model_calls, "model_calls"),
        };
        let (used, key) = if made >= most {
            (format!("{most} {}", key.replace('_', " ")), key)
        } else if self.active_time(now) >= limits.active_time {
            (format!("{:?} of active time", limits.active_time), "active_time")
        } else {
            return None;
        };
        let message =
            format!("This run has used its {used}. The policy key `limits.run.{key}` raises the limit.");
        Some(Denial::new(Code::Limit, Layer::Limits, message))
    }
}

/// Starts a run. One that names no subject takes its thread's.
pub fn start(txn: &mut Txn<'_>, new: &NewRun) -> Result<Run, Stop> {
    // A run's own thread gets a row only when it gains a subject later.
    let is_own_thread = new.thread.own_run().is_some();
    if let (Some(subject), false) = (&new.subject, is_own_thread)
        && !adopt(txn, &new.thread, subject)?
    {
        let message = "this thread belongs to another subject".to_owned();
        return Err(Refusal::Conflict(Conflict::OtherSubject, message).into());
    }
    let run = Run {
        id: new.id,
        thread: new.thread.clone(),
        subject: if is_own_thread { new.subject.clone() } else { thread_subject(txn, &new.thread)? },
        began_anonymous: new.subject.is_none(),
        started_by: new.started_by.clone(),
        key: new.key,
        origin: new.origin,
        created_at: txn.now(),
        expires_at: txn.now() + new.lifetime,
        ended: None,
        tool_calls: 0,
        model_calls: 0,
        spend: Balance::default(),
        open_actions: 0,
        stopwatch: Stopwatch::default(),
        last_action: None,
        last_event: None,
        events: 0,
    };
    txn.put(new.id, run.clone());
    for text in [run.subject.as_ref().map(Subject::as_str), run.thread.given_name()].into_iter().flatten() {
        txn.put(RunLabel::id(text, run.id), RunLabel { run: run.id });
    }
    if new.content.request.is_some() || new.content.attributes.is_some() {
        txn.put(new.id, new.content.clone());
    }
    txn.emit(run_event(Kind::RunStarted, new.id, &new.started_by));
    Ok(run)
}

/// Finds the run that an agent key calls `name`, or starts `new` under that name.
pub fn start_named(txn: &mut Txn<'_>, name: Digest, new: &NewRun) -> Result<Run, Stop> {
    if let Some(named) = txn.find::<RunName>(&name)? {
        return txn.get(&named.run).cloned();
    }
    txn.put(name, RunName { run: new.id });
    start(txn, new)
}

/// Closes the run to new calls. Its pending actions stay alive.
pub fn finish(txn: &mut Txn<'_>, id: RunId, actor: &UserId) -> Result<(), Stop> {
    match txn.get::<Run>(&id)?.ended {
        None => end(txn, id, RunStatus::Finished, run_event(Kind::RunFinished, id, actor)),
        Some(RunStatus::Finished) => Ok(()),
        Some(status) => Err(Refusal::Conflict(Conflict::WrongState, format!("the run is {status}")).into()),
    }
}

/// From here on no action of the run can be approved or claimed.
pub fn cancel(txn: &mut Txn<'_>, id: RunId, actor: &UserId) -> Result<(), Stop> {
    if txn.get::<Run>(&id)?.is_cancelled() {
        return Ok(());
    }
    end(txn, id, RunStatus::Cancelled, run_event(Kind::RunCancelled, id, actor))
}

fn end(txn: &mut Txn<'_>, id: RunId, status: RunStatus, event: Event) -> Result<(), Stop> {
    txn.emit(event);
    txn.update(&id, |run: &mut Run| run.ended = Some(status))
}

fn run_event(kind: Kind, id: RunId, actor: &UserId) -> Event {
    Event { run: Some(id), actor: Some(actor.clone()), ..Event::new(kind) }
}

/// The run's subject, or the one that its thread has gained since.
pub fn subject_of(txn: &Txn<'_>, run: &Run) -> Result<Option<Subject>, Stop> {
    run.subject.clone().map_or_else(|| thread_subject(txn, &run.thread), |subject| Ok(Some(subject)))
}

/// Whether only a mock vouches for the run's subject.
pub(crate) fn has_mock_subject(txn: &Txn<'_>, run: &Run) -> Result<bool, Stop> {
    Ok(run.began_anonymous
        && txn.find::<Thread>(&run.thread)?.is_some_and(|thread| thread.is_identified_by_mock))
}

fn thread_subject(txn: &Txn<'_>, thread: &ThreadId) -> Result<Option<Subject>, Stop> {
    Ok(txn.find::<Thread>(thread)?.and_then(|thread| thread.subject.clone()))
}

/// The newest action of a thread.
pub fn last_in_thread(txn: &Txn<'_>, thread: &ThreadId) -> Result<Option<ActionId>, Stop> {
    Ok(match thread.own_run() {
        Some(run) => txn.get::<Run>(&run)?.last_action,
        None => txn.find::<Thread>(thread)?.and_then(|thread| thread.last_action),
    })
}

/// Makes `action` the newest of `run` and of its thread. Returns the ones that were.
pub(crate) fn append(txn: &mut Txn<'_>, run: &mut Run, action: ActionId) -> Result<Previous, Stop> {
    let in_run = run.last_action.replace(action);
    if run.thread.own_run().is_some() {
        return Ok(Previous { in_run, in_thread: in_run });
    }
    let mut thread = txn.get_or_default::<Thread>(&run.thread)?;
    let in_thread = thread.last_action.replace(action);
    txn.put(run.thread.clone(), thread);
    Ok(Previous { in_run, in_thread })
}

/// Gives the thread its subject if it has none. False if it has another.
pub(crate) fn adopt(txn: &mut Txn<'_>, thread: &ThreadId, subject: &Subject) -> Result<bool, Stop> {
    if let Some(known) = thread_subject(txn, thread)? {
        return Ok(known == *subject);
    }
    let stored = txn.get_or_default::<Thread>(thread)?;
    txn.put(thread.clone(), Thread { subject: Some(subject.clone()), ..stored });
    Ok(true)
}
