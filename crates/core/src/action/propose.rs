//! From a model's call to its first decision.

use compact_str::{ToCompactString, format_compact};
use serde_json::value::RawValue;

use super::life::{GRACE, Life, about};
use super::marks::is_repeat_of;
use super::tally::Tally;
use super::{
    Action, Approval, Code, Content, Decision, Denial, Dossier, Effect, Layer, Mark, Marks, Permit, Plan,
    Previous, Ruling, Shadowed, Status, Verdict, Waiver, claim, timers,
};
use crate::activation::{check_policy, is_in_force};
use crate::audit::{Event, Kind};
use crate::json::Raw;
use crate::metering::tool::{self as priced, Fit};
use crate::run::{CallKind, Run, append, has_mock_subject, subject_of};
use crate::{ActionId, Digest, Name, RunId, Stop, Subject, Terms, ThreadId, Timestamp, Txn, caps, handoff};

/// No limit bounds the calls that are refused for being over one, so large arguments of theirs are not kept.
const MOST_UNCOUNTED_BYTES: usize = 4096;

#[derive(Clone, Debug)]
pub struct Proposal {
    pub id: ActionId,
    pub run: RunId,
    /// The subject that the hash and the verdict assume.
    pub subject: Option<Subject>,
    /// `Err` holds the model's name for a tool that does not exist.
    pub tool: Result<Name, String>,
    pub effect: Effect,
    pub arguments: Raw,
    /// The action's hash while nothing has been computed from facts.
    pub hash: Digest,
    /// Where to look for repeats. Calls that run at once and change nothing have no marks.
    pub marks: Marks,
    pub is_repeatable: bool,
    pub dry_run: bool,
    pub mock: bool,
    /// Some request of the tool's, if only a lookup, goes to a real backend.
    pub reaches_out: bool,
    /// The application makes the call itself, and so is there to carry out a hosted read at once.
    pub is_from_host: bool,
    /// The verdict, if it needs no lookup. The call is then opened and decided in one commit.
    pub verdict: Option<Verdict>,
}

impl Marks {
    pub fn of_call(thread: &ThreadId, subject: Option<&Subject>, tool: &str, arguments: &Raw) -> Self {
        let call = Digest::of_parts(&[tool, arguments.get()]).to_string();
        Self {
            repeat: Some(Digest::of_parts(&["repeat", thread.as_str(), &call])),
            duplicate: subject.map(|subject| Digest::of_parts(&["duplicate", subject.as_str(), &call])),
            ..Self::default()
        }
    }
}

#[derive(Debug)]
pub enum Opened {
    /// The thread has gained a subject since the proposal was made. Make it again.
    Identified(Subject),
    Repeat(ActionId),
    /// The call has been counted. Fetch its facts, then [`decide`].
    Undecided,
    /// With a permit, it is a read that may be sent now.
    Decided(Box<Dossier>, Option<Permit>),
}

/// Counts the call against its run before any lookup is made for it, so limits bound the lookups too.
pub fn open(txn: &mut Txn<'_>, proposal: &Proposal, terms: &Terms) -> Result<Opened, Stop> {
    check_policy(txn, terms.policy)?;
    let now = txn.now();
    let mut run = txn.get::<Run>(&proposal.run)?.clone();
    run.subject = subject_of(txn, &run)?;
    if let Some(subject) = run.subject.as_ref().filter(|_| proposal.subject.is_none()) {
        return Ok(Opened::Identified(subject.clone()));
    }

    let mut refusal = run.closed(now);
    if refusal.is_none() {
        if let Some(first) = Mark::follow(txn, proposal.marks.repeat)?
            && (first.is_open() || first.mock == proposal.mock)
            && is_repeat_of(txn, first, proposal.is_repeatable)?
        {
            let (id, event) = (first.id, Event { run: Some(run.id), ..about(first, Kind::Repeated) });
            txn.emit(event);
            return Ok(Opened::Repeat(id));
        }
        refusal = run.over_limit(CallKind::Tool, &terms.limits, now);
    }
    let mut arguments = proposal.arguments.clone();
    if refusal.is_none() {
        run.tool_calls += 1;
        refusal = match terms.has_handoffs && handoff::is_muted(txn, &run.thread)? {
            true => Some(handoff::muted()),
            false => obstacle(txn, proposal, &run)?,
        };
    } else if arguments.get().len() > MOST_UNCOUNTED_BYTES {
        arguments = RawValue::NULL.to_owned().into();
    }

    let previous = append(txn, &mut run, proposal.id)?;
    let action = new_action(proposal, &run, previous, terms, txn.now());
    txn.put(run.id, run);
    let unknown_tool = proposal.tool.clone().err();
    txn.put(proposal.id, Content { unknown_tool, ..Content::new(arguments) });
    let mut life = Life::new(txn, action);
    if let Some(denial) = refusal {
        life.deny(&denial)?;
        return answer(txn, proposal.id, None);
    }
    let is_denied = proposal.verdict.as_ref().is_some_and(|verdict| verdict.plan.is_err());
    if !proposal.dry_run && !is_denied {
        life.action.marks = proposal.marks;
        for mark in [proposal.marks.repeat, proposal.marks.duplicate].into_iter().flatten() {
            life.txn.put(mark, Mark { action: proposal.id });
        }
    }
    if let Some(verdict) = &proposal.verdict {
        let permit = conclude(life, verdict, terms, proposal.is_from_host)?;
        return answer(txn, proposal.id, permit);
    }
    life.enter(Status::Proposed, Event::default())?;
    life.lease_for(terms.facts_time + terms.judges_time + GRACE);
    life.store();
    Ok(Opened::Undecided)
}

/// Whether [`open`] would now refuse any new call of the run, whatever its facts.
pub fn is_shut(txn: &Txn<'_>, run: RunId, limits: &crate::Limits) -> Result<bool, Stop> {
    let (run, now) = (txn.get::<Run>(&run)?, txn.now());
    Ok(txn.tenant()?.paused
        || run.closed(now).or_else(|| run.over_limit(CallKind::Tool, limits, now)).is_some())
}

/// Applies the verdict on a call that [`open`] left undecided.
pub fn decide(
    txn: &mut Txn<'_>,
    id: ActionId,
    verdict: &Verdict,
    terms: &Terms,
    is_from_host: bool,
) -> Result<Opened, Stop> {
    let life = Life::load(txn, id)?;
    let mut permit = None;
    if life.action.status == Status::Proposed {
        if life.run()?.is_cancelled() {
            life.end(Status::Cancelled, Event::default())?;
        } else if life.txn.tenant()?.paused {
            life.deny(&claim::paused())?;
        } else if life.action.effect == Effect::Read && !is_in_force(life.txn, terms.policy)? {
            // A write is checked again before it is sent. A read is not.
            life.deny(&Denial::new(
                Code::Changed,
                Layer::Rules,
                "The policy changed during this call. Try again.",
            ))?;
        } else {
            permit = conclude(life, verdict, terms, is_from_host)?;
        }
    }
    answer(txn, id, permit)
}

fn answer(txn: &Txn<'_>, id: ActionId, permit: Option<Permit>) -> Result<Opened, Stop> {
    Ok(Opened::Decided(Box::new(Dossier::read(txn, id)?), permit))
}

fn obstacle(txn: &Txn<'_>, proposal: &Proposal, run: &Run) -> Result<Option<Denial>, Stop> {
    if txn.tenant()?.paused {
        return Ok(Some(claim::paused()));
    }
    if proposal.reaches_out && has_mock_subject(txn, run)? {
        let message = "Only a mock has identified this customer, so no real record is theirs. Start a new conversation.";
        return Ok(Some(Denial::new(Code::NotFound, Layer::Rules, message)));
    }
    let message =
        "The same call is already under way for this customer in another conversation. Do not retry.";
    let twin = Mark::follow(txn, proposal.marks.duplicate)?;
    Ok(twin.filter(|twin| twin.is_open()).map(|_| Denial::new(Code::Duplicate, Layer::Limits, message)))
}

fn new_action(proposal: &Proposal, run: &Run, previous: Previous, terms: &Terms, now: Timestamp) -> Action {
    Action {
        id: proposal.id,
        run: run.id,
        thread: run.thread.clone(),
        subject: proposal.subject.clone(),
        tool: proposal.tool.clone().unwrap_or_default(),
        effect: proposal.effect,
        status: Status::Proposed,
        hash: proposal.hash,
        policy: terms.policy,
        previous,
        created_at: now,
        day: now.day(&terms.zone).to_compact_string(),
        updated_at: now,
        due_at: None,
        lease: 0,
        facts_time: terms.facts_time,
        failed_rechecks: 0,
        dry_run: proposal.dry_run,
        mock: proposal.mock,
        hosted: terms.is_hosted,
        claim_lease: None,
        usage: None,
        decided_by: None,
        reason: None,
        amount: None,
        exception: None,
        opinions: Vec::new(),
        shadowed: Vec::new(),
        if_live: None,
        approval: None,
        marks: Marks::default(),
        sending: None,
        ended_seq: 0,
    }
}

fn conclude(
    mut life: Life<'_, '_>,
    verdict: &Verdict,
    terms: &Terms,
    is_from_host: bool,
) -> Result<Option<Permit>, Stop> {
    life.action.hash = verdict.hash;
    life.action.amount = verdict.amount;
    if verdict.facts.is_some() {
        life.edit_content(|content| content.facts.clone_from(&verdict.facts))?;
    }
    let plan = match &verdict.plan {
        Ok(plan) => plan,
        Err(denial) => return life.deny(denial).map(|()| None),
    };
    note_advice(&mut life, verdict)?;
    let is_affordable_now = match priced::fit(life.txn, &life.action, terms, true)? {
        Fit::Denied(denial) => return life.deny(&denial).map(|()| None),
        fit => matches!(fit, Fit::Fits),
    };
    let status = match route(&mut life, plan, verdict.ruling.as_ref(), terms)? {
        Ok(status) => status,
        Err(denial) => return life.deny(&denial).map(|()| None),
    };
    // A read that has to wait for its budget does so as a write would, between approval and claim.
    if life.action.effect == Effect::Read
        && status == Status::Approved
        && is_affordable_now
        && !life.action.dry_run
        && (is_from_host || !terms.is_hosted)
    {
        return claim::send(life, plan, terms, Vec::new()).map(Some);
    }

    life.edit_content(|content| {
        content.call = Some(plan.call.clone());
        content.shown.clone_from(&plan.shown);
        content.passed = plan.passed();
        content.message.clone_from(&plan.escalation);
    })?;
    if terms.only_proposes {
        (life.action.if_live, life.action.exception) = (life.action.decided_by, None);
        return life.deny(&claim::not_live()).map(|()| None);
    }
    let expires_at = life.txn.now() + plan.expires;
    life.action.approval = Some(Approval { needs: plan.needs.clone(), expires_at });
    life.enter(status, Event { rule: plan.needs.escalated_by.first().cloned(), ..Event::default() })?;
    if !life.action.dry_run {
        life.action.marks.resource = plan.resource;
        life.action.marks.once = plan.once;
        if let Some(once) = plan.once {
            life.txn.put(once, Mark { action: life.action.id });
        }
        match status {
            Status::Pending => life.action.due_at = Some(expires_at),
            _ => timers::start_recheck(&mut life)?,
        }
    }
    life.store();
    Ok(None)
}

/// Records what the rules on trial and the judges have said.
fn note_advice(life: &mut Life<'_, '_>, Verdict { shadowed, ruling, .. }: &Verdict) -> Result<(), Stop> {
    life.action.shadowed.clone_from(shadowed);
    for Shadowed { rule, would } in shadowed {
        life.note(Event { rule: Some(rule.clone()), would: Some(*would), ..Event::new(Kind::Shadowed) });
        if !life.action.dry_run {
            Tally::Shadows.add(life.txn, &life.action, format_compact!("{}/{rule}", life.action.tool))?;
        }
    }
    let Some(Ruling { opinions, reason, .. }) = ruling else { return Ok(()) };
    life.action.opinions.clone_from(opinions);
    for opinion in opinions {
        life.note(Event {
            decided_by: Some(opinion.judge),
            answer: Some(opinion.answer),
            confidence: opinion.confidence,
            cost_micros: Some(opinion.cost_micros),
            latency_ms: Some(opinion.latency_ms),
            ..Event::new(Kind::Judged)
        });
    }
    life.edit_content(|content| content.judges_reason.clone_from(reason))
}

pub(super) fn full_inbox(txn: &Txn<'_>, terms: &Terms) -> Result<Option<Denial>, Stop> {
    let most = terms.limits.pending;
    let message = || {
        format!("{most} actions already wait for a person. The policy key `limits.pending` raises the limit.")
    };
    Ok((txn.tenant()?.pending >= most).then(|| Denial::new(Code::Limit, Layer::Limits, message())))
}

/// Finds who decides a call that passed the rules: `Pending` for a person, `Approved` for nobody.
fn route(
    life: &mut Life<'_, '_>,
    plan: &Plan,
    ruling: Option<&Ruling>,
    terms: &Terms,
) -> Result<Result<Status, Denial>, Stop> {
    if Mark::follow(life.txn, plan.once)?
        .is_some_and(|other| other.is_open() || other.status == Status::Succeeded)
    {
        let message = "This can be done only once, and it has already been done or requested.";
        return Ok(Err(Denial::new(Code::Duplicate, Layer::Limits, message)));
    }
    if let Err(denial) = caps::try_caps(life.txn, terms, &life.action, None)? {
        return Ok(Err(denial));
    }
    // Whatever a policy says, no model decides about money or about what cannot be undone.
    let may_be_judged = life.action.effect == Effect::Reversible && life.action.amount.is_none();
    let (status, layer) = match (&plan.waiver, ruling.filter(|_| may_be_judged).map(|ruling| ruling.decision))
    {
        (Some(Waiver::Harmless), _) => (Status::Approved, Layer::Rules),
        (Some(Waiver::Judges), Some(Decision::Run(judge))) => (Status::Approved, judge),
        (Some(Waiver::Judges), Some(Decision::Deny(judge))) => {
            // Its own words could tell the agent what the facts are.
            let message =
                "A reviewer found that this call does not meet the criteria. Nothing was done. Do not retry.";
            return Ok(Err(Denial::new(Code::Judge, judge, message)));
        }
        (Some(Waiver::Exception(allowance)), _)
            if caps::try_allowance(life.txn, terms, &life.action, allowance)?.is_some() =>
        {
            life.action.exception = Some(allowance.name.clone());
            (Status::Approved, Layer::Exception)
        }
        _ => match full_inbox(life.txn, terms)? {
            Some(denial) => return Ok(Err(denial)),
            None => (Status::Pending, plan.needs.layer()),
        },
    };
    life.action.decided_by = Some(layer);
    Ok(Ok(status))
}
