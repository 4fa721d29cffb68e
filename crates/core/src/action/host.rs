//! Actions that the application's own functions carry out. The application comes for them, and has one attempt.

use super::life::{GRACE, Life};
use super::outcome::{fail, settle};
use super::{Action, Attempt, Outcome, Resource, Status, timers};
use crate::audit::Event;
use crate::identity::has_role;
use crate::{ActionId, Conflict, Refusal, Role, Stop, Txn, UserId};

fn wrong_state(message: String) -> Stop {
    Refusal::Conflict(Conflict::WrongState, message).into()
}

fn load<'t, 'a>(txn: &'t mut Txn<'a>, id: ActionId, user: &UserId) -> Result<Life<'t, 'a>, Stop> {
    let life = Life::load(txn, id)?;
    if !has_role(life.txn, user, &Role::APP)? {
        return Err(Refusal::Forbidden(format!("this needs the role `{}`", Role::APP)).into());
    }
    match life.action {
        Action { hosted: false, .. } => Err(wrong_state("the gateway sends this action itself".into())),
        Action { dry_run: true, .. } => Err(wrong_state("a dry run is never carried out".into())),
        _ => Ok(life),
    }
}

/// Lets an approved action wait for the application. It holds nothing meanwhile, since that may never come.
pub(super) fn await_claim(life: &mut Life<'_, '_>) -> Result<(), Stop> {
    life.action.lease += 1;
    life.action.due_at = life.action.approval.as_ref().map(|approval| approval.expires_at);
    if life.action.claim_lease.take().is_some()
        && let Some(next) = Resource::leave(life.txn, &life.action)?
    {
        timers::wake(life.txn, next)?;
    }
    Ok(())
}

/// Takes the resource, and returns the lease under which the facts are fetched again for a
/// [`claim`](super::claim). Claimers that overlap share the lease, and the first to finish wins.
pub fn begin_claim(txn: &mut Txn<'_>, id: ActionId, user: &UserId) -> Result<u32, Stop> {
    let mut life = load(txn, id, user)?;
    let Action { status, lease, claim_lease, due_at, .. } = life.action;
    if status != Status::Approved {
        return Err(wrong_state(format!("the action is {status}, not approved")));
    }
    if claim_lease == Some(lease) && due_at.is_some_and(|due| life.txn.now() < due) {
        return Ok(lease);
    }
    if !Resource::take(life.txn, &life.action)? {
        return Err(Refusal::busy().into());
    }
    life.lease_for(life.action.facts_time + GRACE);
    let lease = *life.action.claim_lease.insert(life.action.lease);
    life.store();
    Ok(lease)
}

/// Records what the application says of its attempt. Saying it again changes nothing.
pub fn report(txn: &mut Txn<'_>, id: ActionId, user: &UserId, attempt: &Attempt) -> Result<(), Stop> {
    let life = load(txn, id, user)?;
    let details = Event { actor: Some(user.clone()), ..Event::default() };
    match (&attempt.outcome, life.action.status) {
        (_, status @ (Status::Proposed | Status::Pending | Status::Approved)) => {
            Err(wrong_state(format!("the action is {status}, so nobody has claimed it")))
        }
        // There was no other attempt, so this one's failure is the action's, however late it is told.
        (Outcome::Failed { denial, result }, Status::Unknown) => fail(life, denial, result.as_ref(), details),
        (Outcome::Ambiguous { .. }, Status::Unknown) => Ok(()),
        _ => {
            let lease = life.action.lease;
            settle(life, lease, attempt, details, 0)
        }
    }
}
