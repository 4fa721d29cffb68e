//! The one place where an action's status changes, with all the bookkeeping that goes with that.

use std::time::Duration;

use super::{Action, Approvals, Content, Denial, Effect, Mark, Reason, Resource, Status, tally, timers};
use crate::audit::{Event, Kind};
use crate::metering::tool as priced;
use crate::run::Run;
use crate::{ActionId, Stop, Txn, caps};

/// Added to a lease, so that its holder has time to store what it found.
pub(super) const GRACE: Duration = Duration::from_secs(2);

/// An action that a transition is changing. Each of the consuming methods stores it.
pub(super) struct Life<'t, 'a> {
    pub txn: &'t mut Txn<'a>,
    pub action: Action,
    /// The status that the counters reflect: `None` until the action is first stored.
    booked: Option<Status>,
}

fn is_in_flight(status: Status) -> bool {
    matches!(status, Status::Proposed | Status::Executing)
}

fn is_in_line_for_resource(status: Status) -> bool {
    matches!(status, Status::Approved | Status::Executing | Status::Unknown)
}

fn kind_of(status: Status) -> Kind {
    match status {
        Status::Proposed => Kind::Proposed,
        Status::Pending => Kind::Pending,
        Status::Approved => Kind::Approved,
        Status::Executing => Kind::Executing,
        Status::Unknown => Kind::Unknown,
        Status::Succeeded => Kind::Succeeded,
        Status::Failed => Kind::Failed,
        Status::Denied => Kind::Denied,
        Status::Rejected => Kind::Rejected,
        Status::Expired => Kind::Expired,
        Status::Cancelled => Kind::Cancelled,
    }
}

/// An event that names the action.
pub(super) fn about(action: &Action, kind: Kind) -> Event {
    Event {
        action: Some(action.id),
        run: Some(action.run),
        tool: Some(action.tool.clone()).filter(|tool| !tool.is_empty()),
        dry_run: action.dry_run.then_some(true),
        mock: action.mock.then_some(true),
        ..Event::new(kind)
    }
}

impl<'t, 'a> Life<'t, 'a> {
    pub fn new(txn: &'t mut Txn<'a>, action: Action) -> Self {
        Self { txn, action, booked: None }
    }

    pub fn load(txn: &'t mut Txn<'a>, id: ActionId) -> Result<Self, Stop> {
        let action = txn.get::<Action>(&id)?.clone();
        Ok(Self { txn, booked: Some(action.status), action })
    }

    pub fn run(&self) -> Result<&Run, Stop> {
        self.txn.get(&self.action.run)
    }

    pub fn approvals(&self) -> Result<Approvals, Stop> {
        self.txn.get_or_default(&self.action.id)
    }

    pub fn is_expired(&self) -> bool {
        self.action.approval.as_ref().is_some_and(|approval| self.txn.now() >= approval.expires_at)
    }

    pub fn edit_content(&mut self, edit: impl FnOnce(&mut Content)) -> Result<(), Stop> {
        self.txn.update(&self.action.id, edit)
    }

    /// Ends the current lease. The next one runs for `span`.
    pub fn lease_for(&mut self, span: Duration) {
        self.action.lease += 1;
        self.action.due_at = Some(self.txn.now() + span);
    }

    /// Records an event that changes no status. `details` carries its kind.
    pub fn note(&mut self, details: Event) {
        let Event { action, run, tool, dry_run, mock, .. } = about(&self.action, details.kind);
        self.txn.emit(Event { action, run, tool, dry_run, mock, ..details });
    }

    pub fn store(self) {
        self.txn.put(self.action.id, self.action);
    }

    pub fn end(mut self, status: Status, details: Event) -> Result<(), Stop> {
        self.enter(status, details)?;
        self.store();
        Ok(())
    }

    pub fn deny(mut self, denial: &Denial) -> Result<(), Stop> {
        self.action.decided_by = Some(denial.layer);
        self.end_because(Status::Denied, denial, Event::default())
    }

    pub fn end_because(mut self, status: Status, denial: &Denial, details: Event) -> Result<(), Stop> {
        self.action.reason = Some(Reason { code: denial.code, rule: denial.rule.clone() });
        self.edit_content(|content| content.message = Some(denial.message.clone()))?;
        self.end(status, details)
    }

    /// Changes the status and records that. The caller sets a new `due_at` unless the status is final.
    pub fn enter(&mut self, status: Status, details: Event) -> Result<(), Stop> {
        let was = self.booked.replace(status);
        let was_open = was.is_some() && self.action.is_open();
        // A lease that ran out was not being worked on, so an outage does not use up the run's active time.
        let worked_until = self.action.due_at.map_or(self.txn.now(), |due| due.min(self.txn.now()));
        let waited = self.txn.now().since(self.action.updated_at);
        self.action.status = status;
        self.action.updated_at = self.txn.now();
        self.action.due_at = None;
        if status.is_final() && self.action.effect != Effect::Read {
            self.action.ended_seq = self.txn.next_seq()?;
        }
        self.record(details);

        let (now, is_open) = (self.txn.now(), self.action.is_open());
        self.txn.update(&self.action.run, |run: &mut Run| {
            run.open_actions = (run.open_actions + u64::from(is_open)).saturating_sub(u64::from(was_open));
            if was.is_some_and(is_in_flight) {
                run.call_ended(worked_until);
            }
            if is_in_flight(status) {
                run.call_began(now);
            }
        })?;
        if self.action.dry_run {
            return Ok(());
        }
        tally::count(self.txn, &self.action, was, waited)?;
        self.settle_holds(was)
    }

    fn record(&mut self, details: Event) {
        let action = &self.action;
        let decisive = action.opinions.last().filter(|opinion| Some(opinion.judge) == action.decided_by);
        let is_decision = matches!(action.status, Status::Approved | Status::Pending | Status::Denied);
        let event = Event {
            confidence: decisive.filter(|_| is_decision).and_then(|opinion| opinion.confidence),
            cost_micros: action
                .opinions
                .iter()
                .map(|opinion| opinion.cost_micros)
                .reduce(u64::saturating_add)
                .filter(|_| is_decision),
            kind: kind_of(action.status),
            action_hash: Some(action.hash).filter(|_| action.status != Status::Proposed),
            amount_minor: action.amount.map(|amount| amount.minor),
            currency: action.amount.map(|amount| amount.currency),
            code: action.reason.as_ref().map(|reason| reason.code),
            rule: action.reason.as_ref().and_then(|reason| reason.rule.clone()).or(details.rule.clone()),
            decided_by: action.decided_by,
            exception: action.exception.clone(),
            policy: Some(action.policy),
            // The caller of one that never got as far as needing approval has its answer already.
            is_announced: action.approval.is_some() && action.is_at_rest() && !action.dry_run,
            ..details
        };
        self.note(event);
    }

    /// Gives back whatever the old status held and the new one does not.
    fn settle_holds(&mut self, was: Option<Status>) -> Result<(), Stop> {
        let (txn, action) = (&mut *self.txn, &mut self.action);
        let (waited, waits) = (was == Some(Status::Pending), action.status == Status::Pending);
        if waited != waits {
            txn.update_tenant(|tenant| {
                tenant.pending = (tenant.pending + u64::from(waits)).saturating_sub(waited.into())
            })?;
        }
        if let Some(sending) = action.sending.as_mut().filter(|_| action.status.is_final()) {
            sending.needs_person = false;
            if action.status != Status::Succeeded {
                caps::give_back(txn, &action.tool, &std::mem::take(&mut sending.shares))?;
            }
        }
        match action.status {
            Status::Unknown => priced::conclude(txn, action, None)?,
            // A read can fail after the backend has done its work.
            Status::Failed if action.effect != Effect::Read => priced::conclude(txn, action, Some(false))?,
            status if status.is_final() => priced::conclude(txn, action, Some(true))?,
            _ => {}
        }
        if let Some(mark) = action.marks.duplicate.filter(|_| action.status.is_final()) {
            Mark::remove(txn, mark, action.id)?;
        }
        if was.is_some_and(is_in_line_for_resource)
            && !is_in_line_for_resource(action.status)
            && let Some(next) = Resource::leave(txn, action)?
        {
            timers::wake(txn, next)?;
        }
        Ok(())
    }
}
