//! Gathers what a tool's rules need, and runs them. Proposals and rechecks both come here.

use bytes::Bytes;
use checkrein_core::action::{Action, Call, Code, Content, Denial, Effect, Layer, Verdict};
use checkrein_core::json::Raw;
use checkrein_core::ledger::Key;
use checkrein_core::run::RunContent;
use checkrein_core::{ActionId, RunId, Subject, TenantId, ThreadId, guard};
use checkrein_policy::{Answer, Context, Conversation, Evaluation, Offer, PastCall, Transport};
use checkrein_store::{Among, Page};
use futures_util::future::Either;
use futures_util::{StreamExt, stream};
use tokio::time::Instant;

use super::HostFacts;
use super::send::as_answer;
use crate::{Engine, Error};

const LOOKUPS_AT_ONCE: usize = 16;
const MOST_FACT_BYTES: usize = 16 << 20;
/// A rule cannot be shown part of a history: what is left out might be the very call that it looks for.
const LONGEST_HISTORY: usize = 5000;
const HISTORY_PER_READ: usize = 32;

pub(super) struct Occasion<'a> {
    pub action: ActionId,
    pub run: RunId,
    pub thread: &'a ThreadId,
    pub subject: Option<&'a Subject>,
    /// `Some` if it is the application that asks.
    pub host: Option<&'a HostFacts>,
}

impl Engine {
    pub(super) async fn evaluate(
        &self,
        offer: Offer<'_>,
        occasion: &Occasion<'_>,
        arguments: Raw,
    ) -> Result<Verdict, Error> {
        let (tenant, run) = (offer.tenant(), occasion.run);
        let mut attributes = None;
        if offer.tool.reads_attributes() {
            let content = self
                .store
                .read(tenant, vec![Key::RunContent(run)], |txn| Ok(txn.find::<RunContent>(&run)?.cloned()));
            attributes = Box::pin(content).await?.and_then(|content| content.attributes);
        }
        let history = if offer.tool.reads_history() {
            Box::pin(self.history(tenant, occasion)).await?
        } else {
            Some(Vec::new())
        };
        let screens = offer.policy().conversation.as_ref().is_some_and(Conversation::screens_any);
        let is_suspect = screens && offer.tool.effect > Effect::Draft && {
            let needs = vec![Key::Thread(occasion.thread.clone())];
            Box::pin(self.store.read(tenant, needs, |txn| guard::is_suspect(txn, occasion.thread))).await?
        };
        let context = Context {
            is_suspect,
            action: occasion.action,
            run,
            thread: occasion.thread,
            subject: occasion.subject,
            attributes: attributes.as_ref(),
            history: history.as_deref().unwrap_or_default(),
            now: self.store.now(),
        };
        let mut evaluation = offer.evaluate(&context, arguments.clone());
        let lookups = match history {
            Some(_) if !offer.tool.has_facts() => Ok(()),
            Some(_) => Box::pin(self.look_up_facts(offer, &mut evaluation, occasion)).await?,
            None => {
                let message = format!(
                    "This thread has over {LONGEST_HISTORY} calls or {} MiB of arguments, too much for a rule to read.",
                    MOST_FACT_BYTES >> 20
                );
                Err(Denial::new(Code::Limit, Layer::Limits, message))
            }
        };
        let mut verdict = evaluation.verdict(lookups);
        if offer.tool.reply.is_some()
            && verdict.plan.is_ok()
            && let Some(denial) =
                Box::pin(self.refuse_reply(offer, (occasion.thread, run), arguments.get())).await?
        {
            verdict.plan = Err(denial);
        }
        Ok(verdict)
    }

    /// The thread's earlier calls, oldest first, or `None` if there are too many. With them are the writes that
    /// came later and were sent first, which a recheck must know of.
    async fn history(
        &self,
        tenant: &TenantId,
        occasion: &Occasion<'_>,
    ) -> Result<Option<Vec<PastCall>>, Error> {
        let (thread, page) = (Among::Thread(occasion.thread.clone()), Page::first(LONGEST_HISTORY + 1));
        let mut actions = self.store.actions(tenant, &thread, &page).await?;
        if actions.len() > LONGEST_HISTORY {
            return Ok(None);
        }
        actions.reverse();
        let mut is_later = false;
        actions.retain(|action| {
            is_later |= action.id == occasion.action;
            let counts = !is_later || action.sending.is_some() && action.status.is_sent();
            counts && !action.dry_run && !action.tool.is_empty()
        });
        let (mut calls, mut bytes) = (Vec::new(), 0);
        // A few at a time, because their arguments are stored together with facts that may be large.
        for some in actions.chunks(HISTORY_PER_READ) {
            let needs = some.iter().map(|action| Key::Content(action.id)).collect();
            let arguments = self.store.read(tenant, needs, |txn| {
                let of = |action: &Action| {
                    Ok(txn.find::<Content>(&action.id)?.map(|content| content.arguments.clone()))
                };
                some.iter().map(of).collect::<Result<Vec<_>, _>>()
            });
            for (action, arguments) in some.iter().zip(arguments.await?) {
                bytes += arguments.as_ref().map_or(0, |arguments| arguments.get().len());
                let (tool, at) = (action.tool.clone(), action.created_at);
                calls.push(PastCall {
                    id: action.id,
                    tool,
                    arguments,
                    status: action.status,
                    amount: action.amount,
                    at,
                });
            }
            if bytes > MOST_FACT_BYTES {
                return Ok(None);
            }
            tokio::task::consume_budget().await;
        }
        Ok(Some(calls))
    }

    async fn look_up_facts(
        &self,
        offer: Offer<'_>,
        evaluation: &mut Evaluation<'_>,
        occasion: &Occasion<'_>,
    ) -> Result<Result<(), Denial>, Error> {
        let mut bytes_left = MOST_FACT_BYTES;
        loop {
            let calls = match evaluation.lookups() {
                Ok(Some(calls)) => calls,
                ended => return Ok(ended.map(drop)),
            };
            if let Some(host) = occasion.host {
                let endpoint = |call| offer.policy().endpoint_of(offer.tenant(), call);
                host.require(calls.iter().filter(|call| {
                    endpoint(call).is_some_and(|at| matches!(at.transport, Transport::Client))
                }))?;
            }
            let answers = self.look_up_stage(offer, (evaluation, &calls), occasion, &mut bytes_left).await;
            if let Err(denial) = answers.and_then(|answers| evaluation.supply(&answers)) {
                return Ok(Err(denial));
            }
        }
    }

    async fn look_up_stage(
        &self,
        offer: Offer<'_>,
        (evaluation, calls): (&Evaluation<'_>, &[Call]),
        occasion: &Occasion<'_>,
        bytes_left: &mut usize,
    ) -> Result<Vec<Answer<Bytes>>, Denial> {
        let started = Instant::now();
        let look_up = |(place, call)| match evaluation
            .purpose_of(place)
            .and_then(|fact| self.backends.stand_in(fact, call))
        {
            Some(answer) => Either::Left(std::future::ready(answer)),
            None => Either::Right(self.look_up(offer, call, occasion, started)),
        };
        let lookups: Vec<_> = calls.iter().enumerate().map(look_up).collect();
        let (mut lookups, mut answers) = (stream::iter(lookups).buffered(LOOKUPS_AT_ONCE), Vec::new());
        while let Some(answer) = lookups.next().await {
            if let Answer::Found(body) = &answer {
                *bytes_left = bytes_left.checked_sub(body.len()).ok_or_else(too_much)?;
            }
            answers.push(answer);
        }
        Ok(answers)
    }

    /// The backend's time-out runs from the start of the stage, so a long list takes no longer than its lease.
    async fn look_up(
        &self,
        offer: Offer<'_>,
        call: &Call,
        occasion: &Occasion<'_>,
        started: Instant,
    ) -> Answer<Bytes> {
        let Some(endpoint) = offer.policy().endpoint_of(offer.tenant(), call) else {
            return Answer::Unavailable("its backend is gone".into());
        };
        if matches!(endpoint.transport, Transport::Client) {
            let unsupplied = || {
                Answer::Unavailable(
                    "only the application knows it, so the call must be made through the application".into(),
                )
            };
            return occasion.host.and_then(|host| host.answer(call)).unwrap_or_else(unsupplied);
        }
        if let Transport::Pricing(pricing) = &endpoint.transport {
            let asked =
                self.ask_pricing(pricing, offer.tenant(), occasion.thread, occasion.action, &call.request);
            return Box::pin(asked).await;
        }
        let retries = offer.policy().profile(offer.tenant()).limits.retries;
        as_answer(self.fetch(&endpoint, &call.request, started + endpoint.timeout, retries).await)
    }
}

fn too_much() -> Denial {
    let message = format!("The facts of this call are larger than {} MiB together.", MOST_FACT_BYTES >> 20);
    Denial::new(Code::FactsUnavailable, Layer::Facts, message)
}
