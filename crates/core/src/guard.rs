//! What the guards on free text leave in the audit chain: the check, and never the text.

use crate::audit::{Event, Kind};
use crate::{PolicyVersion, RunId, Txn};

#[derive(Clone, Copy, Debug)]
pub enum Stopped {
    Message,
    Reply,
    /// It went out with the quoted price in the place of another.
    Price,
}

pub fn record(txn: &mut Txn<'_>, stopped: Stopped, check: &str, run: Option<RunId>, policy: PolicyVersion) {
    let kind = match stopped {
        Stopped::Message => Kind::MessageBlocked,
        Stopped::Reply => Kind::ReplyBlocked,
        Stopped::Price => Kind::ReplyRewritten,
    };
    txn.emit(Event { run, rule: Some(check.into()), policy: Some(policy), ..Event::new(kind) });
}
