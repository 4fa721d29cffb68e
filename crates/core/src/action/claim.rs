//! The last checks before sending, made in the transaction that records the intent to send.

use std::time::Duration;

use super::approve::{needs_people, standing_approvers};
use super::life::{GRACE, Life};
use super::propose::full_inbox;
use super::{
    Approval, Approvals, Call, Code, Content, Denial, Effect, Layer, Mark, Plan, Sending, Status, Verdict,
    Waiver, outcome,
};
use crate::activation::check_policy;
use crate::audit::{Event, Kind};
use crate::caps::{self, Share};
use crate::metering::tool::{self as priced, Fit};
use crate::{ActionId, Digest, PolicyVersion, Stop, Terms, Timestamp, Txn, UserId};

/// A backend may go on working on a request after we have stopped waiting for it.
const MOST_LINGER: Duration = Duration::from_secs(5);
const RECHECK_PAUSE: Duration = Duration::from_millis(500);

/// Leave to make one attempt. Only a claim constructs it, and the store hands it out only after the commit.
#[derive(Debug)]
pub struct Permit {
    action: ActionId,
    lease: u32,
    call: Call,
    claimed_at: Timestamp,
    timeout: Duration,
}

impl Permit {
    pub fn action(&self) -> ActionId {
        self.action
    }

    pub fn call(&self) -> &Call {
        &self.call
    }

    /// How long an attempt that starts `now` may take. `None` if it is too late to start.
    pub fn time_left(&self, now: Timestamp) -> Option<Duration> {
        self.timeout.checked_sub(now.since(self.claimed_at)).filter(|left| *left >= self.timeout / 2)
    }

    pub(super) fn lease(&self) -> u32 {
        self.lease
    }
}

pub(crate) fn paused() -> Denial {
    Denial::new(Code::Paused, Layer::Limits, "An administrator has paused all calls.")
}

pub(super) fn not_live() -> Denial {
    let message = "This tool is on trial: the call has been recorded, and nothing was or will be done. Do not retry, and do \
                   not say that it is done.";
    Denial::new(Code::NotLive, Layer::Stage, message)
}

fn changed(layer: Layer, message: &str) -> Denial {
    Denial::new(Code::Changed, layer, format!("Things have changed since this was proposed. {message}"))
}

/// Moves an approved action to `executing`, given the verdict of a recheck that was made under `lease`.
pub fn claim(
    txn: &mut Txn<'_>,
    id: ActionId,
    lease: u32,
    verdict: &Verdict,
    terms: &Terms,
) -> Result<Option<Permit>, Stop> {
    check_policy(txn, terms.policy)?;
    let mut life = Life::load(txn, id)?;
    if life.action.status != Status::Approved || life.action.lease != lease {
        return Ok(None);
    }
    life.action.policy = terms.policy;
    if life.run()?.is_cancelled() {
        return life.end(Status::Cancelled, Event::default()).map(|()| None);
    }
    if life.is_expired() {
        return life.end(Status::Expired, Event::default()).map(|()| None);
    }
    let history = terms.reads_history.then(|| Digest::of_parts(&["history", life.action.thread.as_str()]));
    if is_history_stale(&life, history)? {
        return Ok(recheck_soon(life));
    }
    let plan = match rechecked(&life, verdict)? {
        _ if terms.only_proposes => return life.deny(&not_live()).map(|()| None),
        Ok(plan) => plan,
        Err(denial)
            if denial.code == Code::FactsUnavailable
                && life.action.failed_rechecks < terms.limits.retries =>
        {
            life.action.failed_rechecks += 1;
            life.lease_for(RECHECK_PAUSE * life.action.failed_rechecks);
            life.store();
            return Ok(None);
        }
        Err(denial) => return life.deny(&denial).map(|()| None),
    };
    let mut shares = match caps::try_caps(life.txn, terms, &life.action, None)? {
        Ok(shares) => shares,
        Err(denial) => return life.deny(&denial).map(|()| None),
    };
    let Some(allowance_shares) = authority(&mut life, plan, terms)? else {
        // One that people had approved only takes back the place that it had.
        return match full_inbox(life.txn, terms)?.filter(|_| !needs_people(life.action.decided_by)) {
            Some(denial) => life.deny(&denial).map(|()| None),
            None => back_to_pending(life, plan).map(|()| None),
        };
    };
    // A person's approval is not thrown away for the sake of a hold that may be gone in a moment.
    let may_wait = needs_people(life.action.decided_by)
        || life.txn.now().since(life.action.updated_at) < terms.limits.budget_wait;
    match priced::fit(life.txn, &life.action, terms, may_wait)? {
        Fit::Fits => {}
        Fit::Busy => return Ok(recheck_soon(life)),
        Fit::Denied(denial) => return life.deny(&denial).map(|()| None),
    }
    shares.extend(allowance_shares);
    if let Some(mark) = history {
        life.txn.put(mark, Mark { action: id });
    }
    life.edit_content(|content| {
        content.facts.clone_from(&verdict.facts);
        content.call = Some(plan.call.clone());
        content.lookup.clone_from(&plan.lookup);
    })?;
    send(life, plan, terms, shares).map(Some)
}

fn recheck_soon(mut life: Life<'_, '_>) -> Option<Permit> {
    life.lease_for(RECHECK_PAUSE);
    life.store();
    None
}

/// A thread's writes that read its history go one at a time, whatever their resources, and each must have read
/// the outcome of the one before. Otherwise two could pass a limit together that each keeps alone.
fn is_history_stale(life: &Life<'_, '_>, mark: Option<Digest>) -> Result<bool, Stop> {
    let read_after = life.action.due_at.unwrap_or_default().before(life.action.facts_time + GRACE);
    Ok(Mark::follow(life.txn, mark)?
        .is_some_and(|before| before.is_open() || before.updated_at >= read_after))
}

/// The plan, if the recheck arrived at the very action that was approved.
fn rechecked<'v>(life: &Life<'_, '_>, verdict: &'v Verdict) -> Result<Result<&'v Plan, Denial>, Stop> {
    let action = &life.action;
    Ok(match &verdict.plan {
        _ if life.txn.tenant()?.paused => Err(paused()),
        Err(denial) if matches!(denial.code, Code::FactsUnavailable | Code::RuleError) => Err(denial.clone()),
        Err(denial) => Err(Denial { rule: denial.rule.clone(), ..changed(denial.layer, &denial.message) }),
        Ok(plan)
            if (verdict.hash, plan.resource, plan.once)
                == (action.hash, action.marks.resource, action.marks.once) =>
        {
            Ok(plan)
        }
        Ok(_) => Err(changed(Layer::Rules, "What would be sent now is not what was approved.")),
    })
}

/// `Some` if whoever cleared the action still does, with the shares that it takes of an exception's allowance.
fn authority(life: &mut Life<'_, '_>, plan: &Plan, terms: &Terms) -> Result<Option<Vec<Share>>, Stop> {
    if !needs_people(life.action.decided_by) {
        return match &plan.waiver {
            Some(Waiver::Harmless) => Ok(Some(Vec::new())),
            Some(Waiver::Exception(allowance)) => {
                caps::try_allowance(life.txn, terms, &life.action, allowance)
            }
            Some(Waiver::Judges) => {
                Ok(matches!(life.action.decided_by, Some(Layer::SmallJudge | Layer::LargeJudge))
                    .then(Vec::new))
            }
            None => Ok(None),
        };
    }
    // A rule that has started to fail since is something that the approvers have not seen.
    let seen = life.action.approval.as_ref().map_or(&[][..], |approval| &approval.needs.escalated_by);
    if !plan.needs.escalated_by.iter().all(|rule| seen.contains(rule)) {
        life.approvals()?;
        life.txn.put(life.action.id, Approvals::default());
        return Ok(None);
    }
    Ok(approvers(life)?.map(|_| Vec::new()))
}

/// The approvers, if enough of them still have the role.
fn approvers(life: &mut Life<'_, '_>) -> Result<Option<Vec<UserId>>, Stop> {
    let needed = life.action.approval.as_ref().map_or(usize::MAX, |approval| approval.needs.count as usize);
    Ok(Some(standing_approvers(life)?).filter(|standing| standing.len() >= needed))
}

fn back_to_pending(mut life: Life<'_, '_>, plan: &Plan) -> Result<(), Stop> {
    let expires_at = life.action.approval.as_ref().map_or(life.txn.now(), |approval| approval.expires_at);
    // Approvals that still stand were given under the stored requirement, so that one stays.
    if life.approvals()?.given.is_empty() {
        life.action.approval = Some(Approval { needs: plan.needs.clone(), expires_at });
        life.action.decided_by = Some(plan.needs.layer());
        life.edit_content(|content| {
            content.message.clone_from(&plan.escalation);
            content.passed = plan.passed();
        })?;
    }
    life.action.exception = None;
    life.enter(
        Status::Pending,
        Event { rule: plan.needs.escalated_by.first().cloned(), ..Event::default() },
    )?;
    life.action.due_at = Some(expires_at);
    life.store();
    Ok(())
}

/// Takes the shares and the price, and records the first attempt.
pub(super) fn send(
    mut life: Life<'_, '_>,
    plan: &Plan,
    terms: &Terms,
    shares: Vec<Share>,
) -> Result<Permit, Stop> {
    let now = life.txn.now();
    let approvers = if needs_people(life.action.decided_by) { approvers(&mut life)? } else { None };
    life.enter(Status::Executing, Event { approvers, attempt: Some(1), ..Event::default() })?;
    priced::reserve(life.txn, &mut life.action, terms)?;
    if life.action.effect != Effect::Read {
        caps::take(life.txn, &life.action.tool, &shares)?;
        life.action.sending = Some(Sending {
            definition: terms.definition,
            attempts: 0,
            first_at: now,
            quiet_at: now,
            awaits_retry: false,
            resend_until: terms.key_lifetime.map(|lifetime| now + lifetime),
            lookup_millis: plan.lookup.as_ref().and_then(|lookup| lookup.timeout.as_millis().try_into().ok()),
            needs_person: false,
            shares,
        });
    }
    Ok(permit(life, plan.call.clone(), terms.timeout))
}

fn quiet_at(now: Timestamp, timeout: Duration) -> Timestamp {
    now + timeout + timeout.min(MOST_LINGER)
}

fn permit(mut life: Life<'_, '_>, call: Call, timeout: Duration) -> Permit {
    let claimed_at = life.txn.now();
    if let Some(sending) = &mut life.action.sending {
        sending.attempts += 1;
        sending.awaits_retry = false;
        sending.quiet_at = sending.quiet_at.max(quiet_at(claimed_at, timeout));
    }
    life.lease_for(timeout + GRACE);
    let permit = Permit { action: life.action.id, lease: life.action.lease, call, claimed_at, timeout };
    life.store();
    permit
}

/// Claims another attempt with the frozen request: after one that provably did not run, or after a lookup
/// that found nothing. `terms` is `None` if the policy in force has dropped the tool or moved its backend.
pub fn claim_again(
    txn: &mut Txn<'_>,
    id: ActionId,
    lease: u32,
    policy: PolicyVersion,
    terms: Option<&Terms>,
) -> Result<Option<Permit>, Stop> {
    check_policy(txn, policy)?;
    let mut life = Life::load(txn, id)?;
    let Some(sending) = life.action.sending.clone().filter(|_| life.action.lease == lease) else {
        return Ok(None);
    };
    let is_unknown = life.action.status == Status::Unknown;
    if !(is_unknown || life.action.status == Status::Executing && sending.awaits_retry) {
        return Ok(None);
    }
    let call = life.txn.get::<Content>(&id)?.call.clone();
    let cleared = match (terms.filter(|terms| terms.definition == sending.definition), call) {
        (Some(terms), Some(call)) => {
            obstacle_to_retry(&mut life, &sending, terms)?.map_or(Ok((terms, call)), Err)
        }
        _ => Err(changed(Layer::Rules, "The policy now defines this tool differently.")),
    };
    match cleared {
        Ok((terms, call)) => {
            let attempt = Some(sending.attempts + 1);
            life.note(Event { attempt, policy: Some(policy), ..Event::new(Kind::Retried) });
            Ok(Some(permit(life, call, terms.timeout)))
        }
        // After an ambiguous attempt no obstacle proves that nothing happened.
        Err(_) if is_unknown => outcome::keep_looking(life, true).map(|()| None),
        Err(denial) => life.end_because(Status::Failed, &denial, Event::default()).map(|()| None),
    }
}

fn obstacle_to_retry(
    life: &mut Life<'_, '_>,
    sending: &Sending,
    terms: &Terms,
) -> Result<Option<Denial>, Stop> {
    let unavailable = |why: &str| {
        let message = format!("The backend could not be reached, and {why}. Nothing was done.");
        Some(Denial::new(Code::BackendUnavailable, Layer::Limits, message))
    };
    let is_deduplicated = terms.key_lifetime.is_some_and(|lifetime| {
        let done_by = quiet_at(life.txn.now(), terms.timeout);
        sending.resend_until.is_some_and(|until| done_by < until.min(sending.first_at + lifetime))
    });
    Ok(
        if sending.attempts > terms.limits.retries
            || life.action.status == Status::Unknown && !is_deduplicated
        {
            unavailable("no retry is left")
        } else if life.is_expired() {
            unavailable("the approval has expired")
        } else if life.run()?.is_cancelled() {
            Some(Denial::new(Code::RunClosed, Layer::Limits, "This run is cancelled."))
        } else if life.txn.tenant()?.paused {
            Some(paused())
        } else if terms.only_proposes {
            Some(not_live())
        } else if needs_people(life.action.decided_by) && approvers(life)?.is_none() {
            Some(changed(Layer::Person, "An approver has lost the role."))
        } else {
            caps::try_caps(life.txn, terms, &life.action, Some(&sending.shares))?.err()
        },
    )
}

/// Gives a lease back unused, so that the step is taken up again after `pause`, here or on another gateway.
pub fn postpone(txn: &mut Txn<'_>, id: ActionId, lease: u32, pause: Duration) -> Result<(), Stop> {
    let mut life = Life::load(txn, id)?;
    if life.action.is_open() && life.action.lease == lease {
        life.lease_for(pause);
        life.store();
    }
    Ok(())
}
