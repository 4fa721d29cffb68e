//! What happens when an action's time is up, and the work that transitions hand to the engine.

use std::time::Duration;

use super::life::{GRACE, Life};
use super::outcome::{become_unknown, no_answer};
use super::{Code, Denial, Effect, Layer, Resource, Status, host};
use crate::audit::Event;
use crate::{ActionId, Stop, TenantId, Txn};

/// How often an action looks at a resource that it is waiting for, in case it is not woken.
const RESOURCE_POLL: Duration = Duration::from_secs(2);

/// A step that the engine takes after the commit, under the lease that the commit granted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Work {
    pub tenant: TenantId,
    pub action: ActionId,
    pub lease: u32,
    pub step: Step,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Fetch the facts again, rerun the rules, then [`claim`](super::claim).
    Recheck,
    /// [`claim_again`](super::claim_again).
    Retry,
    /// Ask the backend, then [`record_lookup`](super::record_lookup).
    Lookup,
}

fn assign(life: &mut Life<'_, '_>, step: Step, span: Duration) {
    life.lease_for(span + GRACE);
    let tenant = life.txn.tenant_id().clone();
    life.txn.schedule(Work { tenant, action: life.action.id, lease: life.action.lease, step });
}

/// Takes the resource before the facts are fetched again, so that they cannot go stale through our own writes.
pub(super) fn start_recheck(life: &mut Life<'_, '_>) -> Result<(), Stop> {
    if life.action.hosted {
        host::await_claim(life)?;
    } else if Resource::take(life.txn, &life.action)? {
        assign(life, Step::Recheck, life.action.facts_time);
    } else {
        life.lease_for(RESOURCE_POLL);
    }
    Ok(())
}

/// Gives a waiter the resource that has just come free.
pub(super) fn wake(txn: &mut Txn<'_>, id: ActionId) -> Result<(), Stop> {
    let mut life = Life::load(txn, id)?;
    if life.action.status == Status::Approved {
        start_recheck(&mut life)?;
        life.store();
    }
    Ok(())
}

/// Does what is due, if anything is. Safe to call at any time, from any gateway.
pub fn advance(txn: &mut Txn<'_>, id: ActionId) -> Result<(), Stop> {
    let mut life = Life::load(txn, id)?;
    if life.action.due_at.is_none_or(|due| life.txn.now() < due) {
        return Ok(());
    }
    let sending = life.action.sending.clone();
    match life.action.status {
        status if !status.is_sent() && life.run()?.is_cancelled() => {
            return life.end(Status::Cancelled, Event::default());
        }
        Status::Proposed => {
            let message = "The call was interrupted before it could be checked. You may try again.";
            return life.deny(&Denial::new(Code::FactsUnavailable, Layer::Facts, message));
        }
        Status::Pending | Status::Approved if life.is_expired() => {
            return life.end(Status::Expired, Event::default());
        }
        Status::Approved => start_recheck(&mut life)?,
        Status::Executing if life.action.effect == Effect::Read => {
            return life.end_because(Status::Failed, &no_answer(), Event::default());
        }
        Status::Executing if sending.as_ref().is_some_and(|sending| sending.awaits_retry) => {
            assign(&mut life, Step::Retry, Duration::ZERO);
        }
        Status::Executing => return become_unknown(life, Event::default()),
        Status::Unknown => {
            let millis = sending.and_then(|sending| sending.lookup_millis).unwrap_or_default();
            assign(&mut life, Step::Lookup, Duration::from_millis(millis));
        }
        _ => return Ok(()),
    }
    life.store();
    Ok(())
}
