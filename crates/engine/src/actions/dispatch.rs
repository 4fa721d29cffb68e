//! The one function that every tool call goes through.

use std::sync::Arc;
use std::time::Duration;

use checkrein_core::action::tally::Tally;
use checkrein_core::action::{
    self, Action, Code, Denial, Dossier, Effect, Layer, Marks, Opened, Outcome, Permit, Proposal, Status,
    Verdict,
};
use checkrein_core::activation::Activation;
use checkrein_core::json::{self, Raw};
use checkrein_core::ledger::Key;
use checkrein_core::run::{self, NewRun};
use checkrein_core::{ActionId, Terms};
use checkrein_policy::{Offer, Policy};
use checkrein_store::Command;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::evaluate::Occasion;
use super::finishing::Finishing;
use crate::auth::RunContext;
use crate::views::{ActionView, Audience};
use crate::{Caller, Engine, Error};

/// How much longer than its lookups and its request a call that runs at once keeps its caller waiting.
const SLACK: Duration = Duration::from_secs(3);
/// Larger arguments count as several calls against the limit on calls in flight, which so bounds memory too.
const BYTES_PER_CALL: usize = 16 << 10;
const LONGEST_NAME: usize = 256;

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ToolCall {
    pub tool: String,
    #[serde(default = "no_arguments")]
    #[schema(value_type = Object)]
    pub arguments: Value,
    /// Decide the call, but neither queue it nor send it.
    #[serde(default)]
    pub dry_run: bool,
}

fn no_arguments() -> Value {
    Value::Object(serde_json::Map::new())
}

/// A call in its run.
struct Incoming {
    run: Arc<RunContext>,
    /// The run, if it starts with this call.
    starts: Option<Box<NewRun>>,
    call: ToolCall,
    canonical: Raw,
}

impl Engine {
    /// Decides a call and, if it needs nobody, carries it out. A denial is an action like any other.
    ///
    /// `call.arguments` should come from [`json::parse_strict`]. `run_name` is an agent key's name for its run.
    pub async fn dispatch(
        self: &Arc<Self>,
        caller: Caller,
        run_name: Option<&str>,
        call: ToolCall,
    ) -> Result<ActionView, Error> {
        self.check_running()?;
        if call.tool.len() > LONGEST_NAME {
            return Err(Error::Invalid(format!("a tool's name is at most {LONGEST_NAME} bytes")));
        }
        let canonical: Raw = RawValue::from_string(json::canonical(&call.arguments)?)?.into();
        let weight = u32::try_from(1 + canonical.get().len() / BYTES_PER_CALL).unwrap_or(u32::MAX);
        let overloaded = |_| Error::Unavailable("the gateway has too many calls in flight".into());
        let room = self.calls.clone().try_acquire_many_owned(weight).map_err(overloaded)?;
        let (run, starts) = self.run_for(caller, run_name).await?;
        let (engine, incoming) = (self.clone(), Incoming { run, starts, call, canonical });
        let carried = async move {
            let _room = room;
            engine.carry(incoming).await
        };
        Finishing::new(&self.tasks, carried).await
    }

    async fn carry(&self, mut incoming: Incoming) -> Result<ActionView, Error> {
        loop {
            let policy = self.policy();
            match self.try_under(&policy, &incoming).await {
                Ok(Ok(view)) => return Ok(view),
                Ok(Err(run)) => {
                    self.runs.insert(run.name, run.clone());
                    incoming.run = run;
                }
                Err(error) if self.can_retry_under_new_policy(&error, &policy).await => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// The inner `Err` is the run with the subject that its thread has gained meanwhile.
    async fn try_under(
        &self,
        policy: &Policy,
        incoming: &Incoming,
    ) -> Result<Result<ActionView, Arc<RunContext>>, Error> {
        let Incoming { run, call, canonical, .. } = incoming;
        let (tenant, id) = (&run.tenant, self.ids.next(self.store.now(), ActionId::new));
        let offer = policy.offer(tenant, &call.tool);
        let terms = offer.as_ref().map_or_else(|_| policy.bare_terms(tenant), Offer::terms);
        let occasion =
            Occasion { action: id, run: run.id, thread: &run.thread, subject: run.subject.as_ref() };

        let proposal = self.propose(policy, incoming, &occasion, &offer).await?;
        let mut opened = self.open(incoming, proposal, terms.clone()).await?;
        if let (Opened::Undecided, Ok(offer)) = (&opened, &offer) {
            let verdict = self.evaluate(*offer, &occasion, canonical.clone()).await?;
            let mut needs = vec![Key::Action(id), Key::Content(id), Key::Run(run.id)];
            needs.extend(plan_keys(id, &verdict));
            let terms = terms.clone();
            opened =
                self.store.write(tenant, needs, move |txn| action::decide(txn, id, &verdict, &terms)).await?;
        }

        let patience = terms.facts_time + terms.timeout + SLACK;
        let (dossier, repeat) = match (opened, offer) {
            (Opened::Identified(subject), _) => {
                return Ok(Err(Arc::new(RunContext { subject: Some(subject), ..RunContext::clone(run) })));
            }
            (Opened::Decided(dossier, Some(permit)), Ok(offer)) => {
                (self.read_now(policy, offer, dossier, permit).await?, false)
            }
            (Opened::Decided(dossier, _), _) if dossier.action.is_at_rest() => (*dossier, false),
            (Opened::Repeat(first), _) => {
                (Box::pin(self.dossier_when(tenant, first, patience, Action::is_at_rest)).await?, true)
            }
            _ => (Box::pin(self.dossier_when(tenant, id, patience, Action::is_at_rest)).await?, false),
        };
        Ok(Ok(ActionView { repeat, ..ActionView::of(dossier, Audience::Agent) }))
    }

    async fn propose(
        &self,
        policy: &Policy,
        Incoming { run, call, canonical, .. }: &Incoming,
        occasion: &Occasion<'_>,
        offer: &Result<Offer<'_>, Denial>,
    ) -> Result<Box<Proposal>, Error> {
        let bare_hash = || policy.bare_hash(&run.tenant, run.id, occasion.subject, &call.tool, canonical);
        let verdict = match offer.clone().and_then(|offer| admit(offer, run, &call.arguments)) {
            Err(denial) => Some(Verdict { hash: bare_hash(), facts: None, amount: None, plan: Err(denial) }),
            Ok(offer) if offer.tool.has_facts() || offer.tool.reads_history() => None,
            Ok(offer) => Some(self.evaluate(offer, occasion, canonical.clone()).await?),
        };
        let tool = offer.as_ref().ok().map(|offer| offer.tool);
        let can_linger = tool.is_some_and(|tool| tool.effect != Effect::Read || tool.escalates());
        Ok(Box::new(Proposal {
            id: occasion.action,
            run: run.id,
            subject: run.subject.clone(),
            tool: tool.map(|tool| tool.name.clone()).ok_or_else(|| call.tool.clone()),
            effect: tool.map_or(Effect::Irreversible, |tool| tool.effect),
            arguments: canonical.clone(),
            hash: verdict.as_ref().map_or_else(bare_hash, |verdict| verdict.hash),
            marks: if can_linger {
                Marks::of_call(&run.thread, occasion.subject, &call.tool, canonical)
            } else {
                Marks::default()
            },
            is_repeatable: tool.is_some_and(|tool| tool.is_repeatable || tool.effect == Effect::Read),
            dry_run: call.dry_run,
            mock: offer.as_ref().is_ok_and(Offer::is_mock),
            verdict,
        }))
    }

    async fn open(
        &self,
        incoming: &Incoming,
        proposal: Box<Proposal>,
        terms: Terms,
    ) -> Result<Opened, Error> {
        let (run, starts) = (&incoming.run, incoming.starts.clone());
        let mut needs = vec![Key::Run(run.id), Key::Activation(Activation::ID)];
        needs.push(Key::Counter(Tally::Funnel.counter(self.store.now().day(&terms.zone))));
        let uses_thread = run.subject.is_none() || run.thread.own_run().is_none();
        needs.extend(uses_thread.then(|| Key::Thread(run.thread.clone())));
        needs.extend([proposal.marks.repeat, proposal.marks.duplicate].into_iter().flatten().map(Key::Mark));
        if let (Some(verdict), true) = (&proposal.verdict, proposal.effect != Effect::Read) {
            needs.extend(plan_keys(proposal.id, verdict));
        }
        let opened = self.store.write(&run.tenant, needs, move |txn| {
            if let Some(new) = &starts {
                run::start(txn, new)?;
            }
            action::open(txn, &proposal, &terms)
        });
        Ok(opened.await?)
    }

    /// Sends a read and returns it with its result, which is not stored.
    async fn read_now(
        &self,
        policy: &Policy,
        offer: Offer<'_>,
        mut dossier: Box<Dossier>,
        permit: Permit,
    ) -> Result<Dossier, Error> {
        let (tenant, id) = (offer.tenant(), dossier.action.id);
        let attempt = self.send(policy, tenant, &dossier.action, &permit).await;
        let (result, is_plain_success) = match &attempt.outcome {
            Outcome::Succeeded { result, identified } => (result.clone(), identified.is_none()),
            _ => (None, false),
        };
        let needs = vec![Key::Action(id), Key::Run(dossier.action.run)];
        if is_plain_success && !policy.reads_history() {
            // No later decision depends on this outcome, so the answer need not wait for its commit.
            let record =
                Command::new(tenant, needs, move |txn| action::record_attempt(txn, &permit, &attempt, 0));
            self.store.submit(record.unhurried()).await?;
            dossier.action.status = Status::Succeeded;
        } else {
            let recorded = self.store.write(tenant, [needs, vec![Key::Content(id)]].concat(), move |txn| {
                action::record_attempt(txn, &permit, &attempt, 0)?;
                Dossier::read(txn, id)
            });
            *dossier = recorded.await?;
        }
        if let (Status::Succeeded, Some(content)) = (dossier.action.status, &mut dossier.content) {
            content.result = result;
        }
        Ok(*dossier)
    }
}

fn admit<'p>(offer: Offer<'p>, run: &RunContext, arguments: &Value) -> Result<Offer<'p>, Denial> {
    if offer.tool.identifies() && run.thread.is_shared_by_key() {
        // The first customer to be identified would become the subject of everyone else's calls.
        let message = "A customer can be identified only in a named run. Send the header `X-Checkrein-Run`.";
        return Err(Denial::new(Code::UnknownTool, Layer::Schema, message));
    }
    offer.check_arguments(arguments).map(|()| offer)
}

fn plan_keys(id: ActionId, verdict: &Verdict) -> impl Iterator<Item = Key> {
    verdict.plan.iter().flat_map(move |plan| plan.once.map(Key::Mark).into_iter().chain([Key::Approvals(id)]))
}
