//! What the guards on free text leave in the audit chain: the check, and never the text.

use crate::audit::{Event, Kind};
use crate::run::Thread;
use crate::{PolicyVersion, RunId, Stop, ThreadId, Txn};

#[derive(Clone, Copy, Debug)]
pub enum Stopped {
    Message,
    Reply,
    /// It went out with the quoted price in the place of another.
    Price,
    /// It was let through, and its thread's later writes go to a person.
    Result,
}

pub fn record(txn: &mut Txn<'_>, stopped: Stopped, check: &str, run: Option<RunId>, policy: PolicyVersion) {
    let kind = match stopped {
        Stopped::Message => Kind::MessageBlocked,
        Stopped::Reply => Kind::ReplyBlocked,
        Stopped::Price => Kind::ReplyRewritten,
        Stopped::Result => Kind::ResultFlagged,
    };
    txn.emit(Event { run, rule: Some(check.into()), policy: Some(policy), ..Event::new(kind) });
}

/// For good: nothing takes a result back out of a model's context.
pub fn suspect(txn: &mut Txn<'_>, thread: &ThreadId) -> Result<(), Stop> {
    let mut stored = txn.get_or_default::<Thread>(thread)?;
    stored.is_suspect = true;
    txn.put(thread.clone(), stored);
    Ok(())
}

pub fn is_suspect(txn: &Txn<'_>, thread: &ThreadId) -> Result<bool, Stop> {
    Ok(txn.find::<Thread>(thread)?.is_some_and(|thread| thread.is_suspect))
}
