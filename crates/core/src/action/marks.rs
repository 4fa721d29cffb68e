//! The rows through which actions find each other: repeats, duplicates, `once_per`, and resources.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Action, Code, Effect, Status};
use crate::{ActionId, Digest, Stop, Txn};

pub const REPEAT_WINDOW: Duration = Duration::from_hours(1);

/// Waiters beyond this many are not woken; they find the resource free when their timer runs out.
const MOST_WAITERS: usize = 64;

/// Points at the latest action with some property. The action's own status says whether that still matters.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mark {
    pub action: ActionId,
}

impl Mark {
    pub(super) fn follow<'t>(txn: &'t Txn<'_>, mark: Option<Digest>) -> Result<Option<&'t Action>, Stop> {
        let Some(mark) = mark else { return Ok(None) };
        txn.find::<Self>(&mark)?.map(|mark| txn.get(&mark.action)).transpose()
    }

    /// Removes the mark unless a later action has taken it over.
    pub(crate) fn remove(txn: &mut Txn<'_>, mark: Digest, action: ActionId) -> Result<(), Stop> {
        if txn.find::<Self>(&mark)?.is_some_and(|found| found.action == action) {
            txn.delete::<Self>(&mark);
        }
        Ok(())
    }
}

/// Something that actions change, one at a time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Resource {
    holder: Option<ActionId>,
    waiting: VecDeque<ActionId>,
    /// The position in the audit chain of the last write that succeeded.
    written_seq: u64,
}

impl Resource {
    /// Takes the action's resource, or joins the queue for it. The application cannot be woken, so it asks again.
    pub(super) fn take(txn: &mut Txn<'_>, action: &Action) -> Result<bool, Stop> {
        // A draft has no outside consequence, so one whose outcome is unknown must not block the next.
        let Some(id) = action.marks.resource.filter(|_| action.effect > Effect::Draft) else {
            return Ok(true);
        };
        let mut resource = txn.get_or_default::<Self>(&id)?;
        let is_ours = *resource.holder.get_or_insert(action.id) == action.id;
        resource.waiting.retain(|waiter| *waiter != action.id || !is_ours);
        if !is_ours
            && !action.hosted
            && !resource.waiting.contains(&action.id)
            && resource.waiting.len() < MOST_WAITERS
        {
            resource.waiting.push_back(action.id);
        }
        txn.put(id, resource);
        Ok(is_ours)
    }

    /// Lets go of the resource, or leaves its queue. Returns the action whose turn it now is.
    pub(super) fn leave(txn: &mut Txn<'_>, action: &Action) -> Result<Option<ActionId>, Stop> {
        let Some(id) = action.marks.resource else { return Ok(None) };
        let mut resource = txn.get_or_default::<Self>(&id)?;
        resource.waiting.retain(|waiter| *waiter != action.id);
        resource.holder = resource.holder.filter(|holder| *holder != action.id);
        if action.status == Status::Succeeded {
            resource.written_seq = action.ended_seq;
        }
        let next = if resource.holder.is_none() { resource.waiting.pop_front() } else { None };
        txn.put(id, resource);
        Ok(next)
    }
}

/// Whether the same call, made again, is answered with `first`.
pub(super) fn is_repeat_of(txn: &Txn<'_>, first: &Action, is_repeatable: bool) -> Result<bool, Stop> {
    // However old it is and whatever happened meanwhile: a twin of an unfinished action could double its effect.
    if first.is_open() {
        return Ok(true);
    }
    let still_stands = match first.status {
        Status::Rejected => true,
        // Or an agent could ask until chance gives it another answer.
        Status::Denied => first.reason.as_ref().is_some_and(|reason| reason.code == Code::Judge),
        Status::Succeeded => !is_repeatable,
        _ => false,
    };
    if !still_stands || txn.now().since(first.updated_at) >= REPEAT_WINDOW {
        return Ok(false);
    }
    let Some(resource) = first.marks.resource else { return Ok(true) };
    Ok(txn.find::<Resource>(&resource)?.is_none_or(|resource| resource.written_seq <= first.ended_seq))
}
