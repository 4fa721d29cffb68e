//! The one function that every tool call goes through.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use checkrein_core::action::tally::Tally;
use checkrein_core::action::{
    self, Action, Code, Denial, Dossier, Effect, Layer, Marks, Opened, Outcome, Permit, Proposal, Status,
    Verdict, Waiver,
};
use checkrein_core::activation::Activation;
use checkrein_core::json::{self, Raw};
use checkrein_core::ledger::Key;
use checkrein_core::run::{self, NewRun};
use checkrein_core::{ActionId, Role, RunId, Terms};
use checkrein_policy::{Offer, Policy};
use checkrein_store::Command;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::HostFacts;
use super::evaluate::Occasion;
use super::finishing::Finishing;
use super::offers::withheld;
use crate::auth::RunContext;
use crate::views::{ActionView, Audience};
use crate::{Caller, Engine, Error};

/// How much longer than its lookups and its request a call that runs at once keeps its caller waiting.
const SLACK: Duration = Duration::from_secs(3);
/// Larger arguments count as several calls against the limit on calls in flight, which so bounds memory too.
const BYTES_PER_CALL: usize = 16 << 10;
const LONGEST_NAME: usize = 256;

#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ToolCall {
    pub tool: String,
    #[serde(default = "no_arguments")]
    #[schema(value_type = Object)]
    pub arguments: Value,
    /// Decide the call, but neither queue it nor send it.
    #[serde(default)]
    pub dry_run: bool,
    /// With an `app` key: one of its own runs, in which the application makes the call.
    pub run: Option<RunId>,
    /// With `run`: the answers to the lookups of a `facts_needed` problem.
    pub facts: Option<HostFacts>,
    /// For a door whose clients do not wait: how soon a call that may need a person is answered, finished or not.
    #[serde(skip)]
    pub answer_within: Option<Duration>,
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
    /// The action, once it is stored, if the caller may stop waiting.
    opened: Option<Arc<OnceLock<ActionId>>>,
}

impl Engine {
    /// Decides a call and, if it needs nobody, carries it out. A denial is an action like any other.
    ///
    /// `call.arguments` should come from [`json::parse_strict`]. `run_name` is an agent key's name for its run.
    pub async fn dispatch(
        self: &Arc<Self>,
        caller: Caller,
        run_name: Option<&str>,
        mut call: ToolCall,
    ) -> Result<ActionView, Error> {
        self.check_running()?;
        if call.tool.len() > LONGEST_NAME {
            return Err(Error::Invalid(format!("a tool's name is at most {LONGEST_NAME} bytes")));
        }
        let canonical: Raw = RawValue::from_string(json::canonical(&call.arguments)?)?.into();
        let weight = u32::try_from(1 + canonical.get().len() / BYTES_PER_CALL).unwrap_or(u32::MAX);
        let overloaded = |_| Error::Unavailable("the gateway has too many calls in flight".into());
        let room = self.calls.clone().try_acquire_many_owned(weight).map_err(overloaded)?;
        let (run, starts) = match (call.run, &call.facts) {
            (None, None) => self.run_for(caller, run_name).await?,
            _ => (Box::pin(self.run_of_host(&caller, &mut call)).await?, None),
        };
        // The result of a read is not stored, so its caller has to stay for it.
        let may_need_person = |_: &_| {
            self.policy().offer(&run.tenant, &call.tool).is_ok_and(|offer| offer.tool.effect > Effect::Draft)
        };
        let hurry =
            call.answer_within.filter(may_need_person).map(|within| (within, run.clone(), Arc::default()));
        let opened = hurry.as_ref().map(|(.., opened)| Arc::clone(opened));
        let (engine, incoming) = (self.clone(), Incoming { run, starts, call, canonical, opened });
        let carried = async move {
            let _room = room;
            engine.carry(incoming).await
        };
        let mut carried = Finishing::new(&self.tasks, carried);
        if let Some((within, run, opened)) = hurry {
            if let Ok(answer) = tokio::time::timeout(within, &mut carried).await {
                return answer;
            }
            if let Some(id) = opened.get() {
                drop(carried);
                return Ok(ActionView::of(Box::pin(self.dossier(&run.tenant, *id)).await?, Audience::Agent));
            }
        }
        carried.await
    }

    async fn run_of_host(&self, caller: &Caller, call: &mut ToolCall) -> Result<Arc<RunContext>, Error> {
        let user = caller.with_role(&Role::APP)?;
        let run = call.run.ok_or_else(|| Error::Invalid("`facts` come with a `run`".into()))?;
        call.facts.get_or_insert_default();
        self.own_run(caller.tenant(), user, run).await
    }

    async fn carry(self: &Arc<Self>, mut incoming: Incoming) -> Result<ActionView, Error> {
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
        self: &Arc<Self>,
        policy: &Arc<Policy>,
        incoming: &Incoming,
    ) -> Result<Result<ActionView, Arc<RunContext>>, Error> {
        let Incoming { run, call, canonical, .. } = incoming;
        let (tenant, id) = (&run.tenant, self.ids.next(self.store.now(), ActionId::new));
        let offer = policy.offer(tenant, &call.tool);
        let terms = offer.as_ref().map_or_else(|_| policy.bare_terms(tenant), Offer::terms);
        let occasion = Occasion {
            action: id,
            run: run.id,
            thread: &run.thread,
            subject: run.subject.as_ref(),
            host: call.facts.as_ref(),
        };

        let proposal = self.propose(policy, incoming, &occasion, &offer).await?;
        let mut opened = self.open(incoming, proposal, terms.clone()).await?;
        if let Some(stored) = incoming.opened.as_ref().filter(|_| !matches!(opened, Opened::Identified(_))) {
            stored.get_or_init(|| if let Opened::Repeat(first) = opened { first } else { id });
        }
        if let (Opened::Undecided, Ok(offer)) = (&opened, &offer) {
            let mut verdict = self.evaluate(*offer, &occasion, canonical.clone()).await?;
            if verdict.plan.as_ref().is_ok_and(|plan| matches!(plan.waiver, Some(Waiver::Judges))) {
                verdict.ruling = Some(
                    Box::pin(self.judge((policy, offer.tool), run, canonical, verdict.facts.as_ref()))
                        .await?,
                );
            }
            let mut needs = vec![Key::Action(id), Key::Content(id), Key::Run(run.id)];
            needs.extend(plan_keys(id, &verdict));
            let (terms, is_from_host) = (terms.clone(), call.run.is_some());
            opened = self
                .store
                .write(tenant, needs, move |txn| action::decide(txn, id, &verdict, &terms, is_from_host))
                .await?;
        }

        let patience = terms.facts_time + terms.judges_time + terms.timeout + SLACK;
        let (dossier, repeat) = match (opened, offer) {
            (Opened::Identified(subject), _) => {
                return Ok(Err(Arc::new(RunContext { subject: Some(subject), ..RunContext::clone(run) })));
            }
            (Opened::Decided(dossier, Some(permit)), _) if terms.is_hosted => {
                return Ok(Ok(ActionView {
                    claim: self.claim_of(&permit)?,
                    ..ActionView::of(*dossier, Audience::Agent)
                }));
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
        let admitted = match offer {
            Ok(offer) if self.is_withheld(*offer).await => Err(withheld()),
            offer => offer.clone().and_then(|offer| admit(offer, run, &call.arguments)),
        };
        // The application is asked for its facts before anything is stored, so that it can simply call again.
        let mut asks_host = occasion.host.is_some() && admitted.as_ref().is_ok_and(Offer::needs_host_facts);
        if asks_host {
            let limits = &policy.profile(&run.tenant).limits;
            let is_shut = self
                .store
                .read(&run.tenant, vec![Key::Run(run.id)], |txn| action::is_shut(txn, run.id, limits));
            asks_host = !Box::pin(is_shut).await?;
        }
        let verdict = match admitted {
            Err(denial) => Some(Verdict::denied(bare_hash(), denial)),
            // It is counted, and found to be no repeat, before a judge is paid for it.
            Ok(offer) if offer.tool.criteria.is_some() => {
                if asks_host {
                    self.evaluate(offer, occasion, canonical.clone()).await?;
                }
                None
            }
            Ok(offer) if (offer.tool.has_facts() || offer.tool.reads_history()) && !asks_host => None,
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
            reaches_out: offer.as_ref().is_ok_and(Offer::reaches_out),
            is_from_host: call.run.is_some(),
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
        let uses_thread = terms.has_handoffs || run.subject.is_none() || run.thread.own_run().is_none();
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
            Outcome::Succeeded { result, identified } => {
                (result.clone(), identified.is_none() && attempt.figures.is_empty())
            }
            _ => (None, false),
        };
        let needs = vec![Key::Action(id), Key::Run(dossier.action.run)];
        if is_plain_success && offer.tool.price.is_none() && !policy.reads_history() {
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
