//! Making stored calls again under another policy.
//!
//! A scratch ledger follows the real one event by event: it is asked what the agents asked, with the facts of that
//! time, and its people answer as the real ones did. So caps, limits, `once_per` and `run.history` work as they would have.

mod timeline;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use checkrein_core::action::{Action, Code, Content, Dossier, Effect, Layer, Status, rehearse};
use checkrein_core::audit::Kind;
use checkrein_core::ledger::Key;
use checkrein_core::run::{self, RunContent};
use checkrein_core::{ActionId, Name, RunId, Subject, TenantId, ThreadId, Timestamp, Txn, guard};
use checkrein_policy::Policy;
use checkrein_policy::cases::{Fate, Setting, Step};
use checkrein_store::Store;
use serde::Serialize;
use serde_json::json;

use self::timeline::{Event, Timeline};
use crate::fakes::{Conduct, Scene};
use crate::outcome::{Outcome, fate_of};
use crate::scratch::{Run, Scratch};

#[derive(Serialize)]
pub struct Change {
    pub action: ActionId,
    pub tenant: TenantId,
    pub tool: Name,
    pub at: String,
    /// How the real one ended, or stands.
    pub status: Status,
    pub was: Outcome,
    pub would_be: Outcome,
}

#[derive(Default, Serialize)]
pub struct Report {
    pub compared: usize,
    pub changes: Vec<Change>,
    /// How many calls broke each rule on trial, by `tool/rule`.
    pub shadowed: BTreeMap<String, usize>,
    /// How many could not be compared, by the reason.
    pub skipped: BTreeMap<String, usize>,
}

struct Original {
    action: Action,
    content: Content,
    /// The thread's, even if it was identified only later.
    subject: Option<Subject>,
}

/// A copy that waits for what its original's people did.
struct Waiting {
    copy: ActionId,
    scene: Scene,
}

struct Replay<'s> {
    store: &'s Store,
    scratch: Scratch,
    runs: HashMap<RunId, Run>,
    /// Originals whose first verdict has been seen, and which may have further events.
    decided: HashSet<ActionId>,
    waiting: HashMap<ActionId, Waiting>,
    report: Report,
}

/// Its verdict came from the state of the gateway, of which the policy is no part.
fn is_circumstantial(action: &Action, content: &Content) -> bool {
    use Code::{Budget, Changed, FactsUnavailable, HandedOff, Limit, Paused, RunClosed, Withheld};
    match action.reason.as_ref().filter(|_| action.approval.is_none()).map(|reason| reason.code) {
        Some(Limit) => content.message.as_ref().is_some_and(|message| message.contains("active_time")),
        code => matches!(
            code,
            Some(Budget | Changed | FactsUnavailable | HandedOff | Paused | RunClosed | Withheld)
        ),
    }
}

impl Original {
    /// `layer` is from its first verdict, which a recheck may have replaced since.
    fn outcome(&self, layer: Option<Layer>) -> Outcome {
        let action = &self.action;
        let denial =
            action.reason.as_ref().filter(|_| action.status == Status::Denied && action.approval.is_none());
        let layer = if denial.is_some() { action.if_live } else { layer };
        let denial = denial.filter(|_| layer.is_none());
        let flags = action.approval.iter().flat_map(|approval| approval.needs.escalated_by.clone());
        Outcome {
            fate: fate_of(layer, !action.opinions.is_empty()),
            code: denial.map(|reason| reason.code),
            rules: denial.and_then(|reason| reason.rule.clone()).into_iter().chain(flags).collect(),
            amount: action.amount,
        }
    }

    fn scene(&self, policy: &Policy, tenant: &TenantId, was_sent: bool) -> Result<Scene> {
        let own = self.subject.as_ref().zip(policy.offer(tenant, &self.action.tool).ok());
        let stored =
            self.content.result.as_ref().map(|result| serde_json::from_str(result.get())).transpose()?;
        let is_missing = self.action.reason.as_ref().is_some_and(|reason| reason.code == Code::NotFound);
        Ok(Scene {
            facts: self
                .content
                .facts
                .as_ref()
                .map_or(Ok(serde_json::Map::new()), |facts| serde_json::from_str(facts.get()))?,
            // A record that was missing or someone else's is not stored.
            are_facts_complete: is_missing && !was_sent,
            is_real: true,
            conduct: match self.action.status {
                _ if is_missing && self.action.effect == Effect::Read => Conduct::Missing,
                Status::Failed => Conduct::Refused,
                _ => Conduct::Given(
                    stored
                        .or(own.map(|(subject, offer)| offer.tool.result_for(subject)))
                        .unwrap_or(json!({})),
                ),
            },
        })
    }
}

impl Replay<'_> {
    fn skip(&mut self, why: impl Into<String>) {
        *self.report.skipped.entry(why.into()).or_default() += 1;
    }

    async fn recall(&mut self, tenant: &TenantId, id: ActionId, run: RunId, event: &Event) -> Result<()> {
        let needs =
            vec![Key::Action(id), Key::Content(id), Key::Approvals(id), Key::Run(run), Key::RunContent(run)];
        let read = self.store.read(tenant, needs, |txn| {
            let subject = run::subject_of(txn, txn.get(&run)?)?;
            Ok((Dossier::read(txn, id)?, subject, txn.find::<RunContent>(&run)?.cloned().unwrap_or_default()))
        });
        let (Dossier { action, content, .. }, subject, run) = read.await?;
        let run = self.run_for(tenant, &action, &run).await?;
        let why = match content {
            None => "its content has been erased",
            Some(_) if action.dry_run => "a dry run",
            Some(ref content) if is_circumstantial(&action, content) => {
                "stopped by the gateway's state, such as a pause or an outage"
            }
            Some(content) => return self.ask_again(&run, Original { action, content, subject }, event).await,
        };
        self.skip(why);
        let take_over = move |txn: &mut Txn<'_>| rehearse::take_over(txn, run.id, &action, content.as_ref());
        Ok(self.scratch.write(tenant, take_over).await?)
    }

    async fn run_for(&mut self, tenant: &TenantId, action: &Action, run: &RunContent) -> Result<Run> {
        if let Some(run) = self.runs.get(&action.run) {
            return Ok(run.clone());
        }
        let attributes =
            run.attributes.as_ref().map(|attributes| serde_json::from_str(attributes.get())).transpose()?;
        let setting = Setting {
            tenant: tenant.clone(),
            subject: action.subject.clone(),
            request: run.request.clone(),
            attributes,
        };
        let copy = self.scratch.start(&setting, Some(action.thread.name().into())).await?;
        Ok(self.runs.entry(action.run).or_insert(copy).clone())
    }

    async fn ask_again(&mut self, run: &Run, original: Original, event: &Event) -> Result<()> {
        let (tenant, Original { action, content, .. }) = (&run.tenant, &original);
        let scene = original.scene(&self.scratch.engine.policy(), tenant, event.kind == Kind::Executing)?;
        *self.scratch.fakes.scene.lock() = scene.clone();
        let tool = content.unknown_tool.clone().unwrap_or_else(|| action.tool.to_string());
        let step =
            Step { tool, arguments: serde_json::from_str(content.arguments.get())?, ..Step::default() };
        let copy = self.scratch.dispatch(run, &step).await?;
        let (id, wanted) = (copy.id, self.scratch.fakes.wanted.lock().take());
        self.scratch.fakes.sent.lock().clear();
        match wanted {
            Some(fact) => {
                self.skip(format!("`{}` needs the fact `{fact}`, which was not recorded", step.tool))
            }
            None if copy.repeat => self.skip("it would have been answered as a repeat"),
            None => self.compare(tenant, &original, event, Outcome::of(&copy)),
        }
        for shadowed in
            self.scratch.dossier(tenant, id).await?.action.shadowed.iter().filter(|_| !copy.repeat)
        {
            *self.report.shadowed.entry(format!("{}/{}", step.tool, shadowed.rule)).or_default() += 1;
        }
        match (copy.status, event.kind) {
            _ if copy.repeat => {}
            // Nobody was asked, so nobody's answer is known.
            (Status::Pending, Kind::Denied) => {
                self.scratch.write(tenant, move |txn| rehearse::end(txn, id, Status::Expired)).await?
            }
            (Status::Pending, _) => drop(self.waiting.insert(action.id, Waiting { copy: id, scene })),
            (Status::Succeeded, _) if action.effect > Effect::Read || !content.figures.is_empty() => {
                let figures = content.figures.clone();
                self.scratch.write(tenant, move |txn| rehearse::tell(txn, id, &figures)).await?;
            }
            _ => {}
        }
        Ok(())
    }

    fn compare(&mut self, tenant: &TenantId, original: &Original, event: &Event, would_be: Outcome) {
        let (action, was) = (&original.action, original.outcome(event.decided_by));
        self.report.compared += 1;
        if was.fate != would_be.fate || was.fate != Fate::Deny && was.amount != would_be.amount {
            let (tenant, tool, at) = (tenant.clone(), action.tool.clone(), action.created_at.to_string());
            self.report.changes.push(Change {
                action: action.id,
                tenant,
                tool,
                at,
                status: action.status,
                was,
                would_be,
            });
        }
    }

    /// Does to a waiting copy what was done to its original.
    async fn follow(&mut self, tenant: &TenantId, id: ActionId, kind: Kind) -> Result<()> {
        let ended = match kind {
            Kind::Executing => None,
            Kind::Rejected => Some(Status::Rejected),
            Kind::Expired | Kind::Cancelled | Kind::Denied => Some(Status::Expired),
            _ => return Ok(()),
        };
        let Some(Waiting { copy, scene }) = self.waiting.remove(&id) else { return Ok(()) };
        *self.scratch.fakes.scene.lock() = scene;
        // Under the new policy its approval may have run out by now.
        if ended.is_some() || self.scratch.carry_out(tenant, copy).await.is_err() {
            self.scratch
                .write(tenant, move |txn| rehearse::end(txn, copy, ended.unwrap_or(Status::Expired)))
                .await?;
        }
        Ok(())
    }

    async fn take(&mut self, tenant: &TenantId, event: &Event) -> Result<()> {
        let (run, id) = match (event.run, event.action, event.kind) {
            (Some(run), Some(id), _) => (run, id),
            (Some(run), _, Kind::ResultFlagged) => {
                let thread = self
                    .store
                    .read(tenant, Vec::new(), |txn| Ok(txn.get::<run::Run>(&run)?.thread.name().to_owned()))
                    .await?;
                let (thread, _) = (ThreadId::named(&thread)?, self.scratch.app(tenant).await?);
                return Ok(self.scratch.write(tenant, move |txn| guard::suspect(txn, &thread)).await?);
            }
            (Some(run), _, Kind::RunFinished | Kind::RunCancelled) => {
                self.runs.remove(&run);
                return Ok(());
            }
            _ => return Ok(()),
        };
        if matches!(event.kind, Kind::Denied | Kind::Pending | Kind::Approved | Kind::Executing)
            && self.decided.insert(id)
        {
            self.recall(tenant, id, run, event).await?;
        }
        self.follow(tenant, id, event.kind).await?;
        if matches!(
            event.kind,
            Kind::Denied | Kind::Succeeded | Kind::Failed | Kind::Rejected | Kind::Expired | Kind::Cancelled
        ) {
            self.decided.remove(&id);
        }
        Ok(())
    }
}

/// Replays the tenants' calls from `since` on. The real ledger is only read. `tick` is called for each event.
pub async fn run(
    policy: &Arc<Policy>,
    store: &Store,
    tenants: &[TenantId],
    since: Timestamp,
    tick: impl Fn(),
) -> Result<Report> {
    let (mut timeline, scratch) = (Timeline::new(store, tenants).await?, Scratch::new(policy, since).await?);
    let mut replay = Replay {
        store,
        scratch,
        runs: HashMap::new(),
        decided: HashSet::new(),
        waiting: HashMap::new(),
        report: Report::default(),
    };
    // A gateway that is running goes on adding events.
    let until = store.now();
    while let Some((at, tenant, event)) = timeline.next().await?.filter(|(at, ..)| *at <= until) {
        if event.action.map_or(at, Timestamp::from) >= since {
            replay.scratch.move_to(at);
            replay.take(&tenant, &event).await?;
        }
        tick();
    }
    replay.scratch.close().await?;
    Ok(replay.report)
}
