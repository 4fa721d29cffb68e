//! Erasing arguments, results and notes once they are old enough. Events and hashes stay.

use std::time::Duration;

use crate::action::{Action, Content, Mark, REPEAT_WINDOW};
use crate::audit::{Event, Kind};
use crate::run::{Run, RunContent, RunStatus};
use crate::{ActionId, RunId, Stop, Txn};

/// Given ids that have content, erases that of those which have been over for the given time. Returns how many.
pub type Eraser<Id> = fn(&mut Txn<'_>, &[Id], Duration) -> Result<u64, Stop>;

pub fn erase_actions(txn: &mut Txn<'_>, ids: &[ActionId], retention: Duration) -> Result<u64, Stop> {
    let mut count = 0;
    for id in ids {
        let action = txn.get::<Action>(id)?;
        let (age, repeat_mark) = (txn.now().since(action.updated_at), action.marks.repeat);
        if action.is_open() || age < retention {
            continue;
        }
        txn.delete::<Content>(id);
        count += 1;
        if let Some(mark) = repeat_mark.filter(|_| age >= REPEAT_WINDOW) {
            Mark::remove(txn, mark, *id)?;
        }
    }
    Ok(record(txn, count))
}

pub fn erase_runs(txn: &mut Txn<'_>, ids: &[RunId], retention: Duration) -> Result<u64, Stop> {
    let mut count = 0;
    for id in ids {
        // Rules read a run's attributes for as long as it can make calls or have one rechecked.
        let run = txn.get::<Run>(id)?;
        let is_over = run.status(txn.now()) != RunStatus::Active && run.open_actions == 0;
        if is_over && txn.now().since(run.created_at) >= retention {
            txn.delete::<RunContent>(id);
            count += 1;
        }
    }
    Ok(record(txn, count))
}

fn record(txn: &mut Txn<'_>, count: u64) -> u64 {
    if count > 0 {
        txn.emit(Event { count: Some(count), ..Event::new(Kind::ContentErased) });
    }
    count
}
