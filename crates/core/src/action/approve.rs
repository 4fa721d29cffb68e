//! What people do to an action: approve, reject, resolve, cancel.

use super::life::Life;
use super::{Action, Approval, Grant, Layer, Status, timers};
use crate::audit::{Event, Kind};
use crate::identity::has_role;
use crate::run::{Origin, Run};
use crate::{ActionId, Conflict, Digest, Refusal, Role, Stop, Txn, UserId};

fn conflict<T>(kind: Conflict, message: impl Into<String>) -> Result<T, Stop> {
    Err(Refusal::Conflict(kind, message.into()).into())
}

fn by(user: &UserId) -> Event {
    Event { actor: Some(user.clone()), ..Event::default() }
}

/// Checks that `user` may speak for `role` on this action.
pub fn authorise(
    txn: &Txn<'_>,
    action: &Action,
    user: &UserId,
    role: &Role,
    is_relayed: bool,
) -> Result<(), Stop> {
    if !has_role(txn, user, role)? {
        return Err(Refusal::Forbidden(format!("this needs the role `{role}`")).into());
    }
    // An application may relay its customer's answer on a run that it started. An agent may not.
    let run = txn.get::<Run>(&action.run)?;
    if run.started_by == *user && !(is_relayed && matches!(run.origin, Origin::Token(_))) {
        return Err(Refusal::Forbidden("whoever started a run cannot decide on its actions".into()).into());
    }
    Ok(())
}

fn terms_of(life: &Life<'_, '_>) -> Result<Approval, Stop> {
    match &life.action.approval {
        _ if life.action.dry_run => conflict(Conflict::WrongState, "a dry run waits for nobody"),
        Some(approval) => Ok(approval.clone()),
        None => conflict(Conflict::WrongState, format!("the action is {}", life.action.status)),
    }
}

fn awaiting_answer<'t, 'a>(
    txn: &'t mut Txn<'a>,
    id: ActionId,
    user: &UserId,
) -> Result<(Life<'t, 'a>, Approval), Stop> {
    let life = Life::load(txn, id)?;
    let approval = terms_of(&life)?;
    authorise(life.txn, &life.action, user, &approval.needs.answering_role(), approval.needs.by_subject)?;
    let status = match life.action.status {
        Status::Pending if life.run()?.is_cancelled() => Status::Cancelled,
        Status::Pending if life.is_expired() => Status::Expired,
        Status::Pending => return Ok((life, approval)),
        status => status,
    };
    conflict(Conflict::WrongState, format!("the action is {status}, not pending"))
}

/// Drops the approvals of people who have lost the role since, and returns who is left.
pub(super) fn standing_approvers(life: &mut Life<'_, '_>) -> Result<Vec<UserId>, Stop> {
    let mut approvals = life.approvals()?;
    let mut standing = Vec::new();
    for grant in &approvals.given {
        if grant.hash == life.action.hash && has_role(life.txn, &grant.user, &grant.role)? {
            standing.push(grant.user.clone());
        }
    }
    if standing.len() != approvals.given.len() {
        approvals.given.retain(|grant| standing.contains(&grant.user));
        life.txn.put(life.action.id, approvals);
    }
    Ok(standing)
}

/// Adds one person's approval of the payload whose hash they saw.
pub fn approve(txn: &mut Txn<'_>, id: ActionId, user: &UserId, hash: &str) -> Result<(), Stop> {
    let (mut life, Approval { needs, .. }) = awaiting_answer(txn, id, user)?;
    if hash.parse() != Ok::<Digest, _>(life.action.hash) {
        return conflict(Conflict::WrongHash, "the hash is not this action's; read the action again");
    }
    let mut approvers = standing_approvers(&mut life)?;
    if approvers.contains(user) {
        return conflict(
            Conflict::AlreadyApproved,
            "you have approved this already; it needs another person",
        );
    }
    approvers.push(user.clone());
    let (role, hash) = (needs.answering_role(), life.action.hash);
    let mut approvals = life.approvals()?;
    approvals.given.push(Grant { user: user.clone(), role: role.clone(), hash, at: life.txn.now() });
    life.txn.put(id, approvals);

    let details = Event { role: Some(role), action_hash: Some(hash), ..by(user) };
    if approvers.len() < needs.count as usize {
        life.note(Event { kind: Kind::ApprovalGiven, ..details });
        return Ok(());
    }
    life.enter(Status::Approved, Event { approvers: Some(approvers), ..details })?;
    timers::start_recheck(&mut life)?;
    life.store();
    Ok(())
}

pub fn reject(txn: &mut Txn<'_>, id: ActionId, user: &UserId, note: Option<&str>) -> Result<(), Stop> {
    let (mut life, approval) = awaiting_answer(txn, id, user)?;
    life.edit_content(|content| content.note = note.map(str::to_owned))?;
    life.end(Status::Rejected, Event { role: Some(approval.needs.answering_role()), ..by(user) })
}

/// Ends an unknown outcome on a person's word.
pub fn resolve(
    txn: &mut Txn<'_>,
    id: ActionId,
    user: &UserId,
    took_effect: bool,
    note: Option<&str>,
) -> Result<(), Stop> {
    let mut life = Life::load(txn, id)?;
    let role = terms_of(&life)?.needs.role;
    authorise(life.txn, &life.action, user, &role, false)?;
    let (Status::Unknown, Some(sending)) = (life.action.status, &life.action.sending) else {
        return conflict(Conflict::WrongState, format!("the action is {}, not unknown", life.action.status));
    };
    if !took_effect && life.txn.now() < sending.quiet_at {
        let message =
            format!("an attempt may still take effect until {}; check again after that", sending.quiet_at);
        return conflict(Conflict::AttemptUnderWay, message);
    }
    life.edit_content(|content| {
        content.note = note.map(str::to_owned);
        // What left the outcome in doubt is not the result of a success.
        content.result.take_if(|_| took_effect);
    })?;
    let status = if took_effect { Status::Succeeded } else { Status::Failed };
    life.end(status, Event { role: Some(role), ..by(user) })
}

/// Ends an action of a cancelled run, unless it has been sent.
pub fn cancel(txn: &mut Txn<'_>, id: ActionId, user: &UserId) -> Result<(), Stop> {
    let life = Life::load(txn, id)?;
    if life.action.is_open() && !life.action.status.is_sent() && life.run()?.is_cancelled() {
        life.end(Status::Cancelled, by(user))?;
    }
    Ok(())
}

/// Whether people, as against the policy, cleared the action.
pub(super) fn needs_people(layer: Option<Layer>) -> bool {
    matches!(layer, Some(Layer::Person | Layer::Subject))
}
