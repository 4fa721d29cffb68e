//! Putting a reversible call before the judges.

use std::sync::Arc;
use std::time::Duration;

use checkrein_core::action::{Decision, Opinion, Ruling, Said};
use checkrein_core::json::Raw;
use checkrein_core::ledger::Key;
use checkrein_core::run::RunContent;
use checkrein_dialects::{Question, Reply};
use checkrein_policy::{Policy, Tool};
use serde_json::{Value, json};
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout};

use crate::auth::RunContext;
use crate::{Engine, Error};

/// It fits a decision model's context. A case is never cut short: what is left out might be what speaks against it.
const LARGEST_CASE: usize = 24 << 10;

impl Engine {
    /// Judges get nothing else: not the agent's words, and no result of a tool.
    async fn case(
        &self,
        run: &RunContext,
        tool: &Tool,
        arguments: &Raw,
        facts: Option<&Raw>,
    ) -> Result<Value, Error> {
        let request = self.store.read(&run.tenant, vec![Key::RunContent(run.id)], |txn| {
            Ok(txn.find::<RunContent>(&run.id)?.and_then(|content| content.request.clone()))
        });
        Ok(
            json!({ "customer_request": request.await?, "call": { "tool": tool.name, "arguments": arguments }, "facts": facts }),
        )
    }

    pub(crate) async fn judge(
        self: &Arc<Self>,
        (policy, tool): (&Arc<Policy>, &Tool),
        run: &Arc<RunContext>,
        arguments: &Raw,
        facts: Option<&Raw>,
    ) -> Result<Ruling, Error> {
        let case = self.case(run, tool, arguments, facts).await?;
        let mut ruling = Ruling { decision: Decision::Person, opinions: Vec::new(), reason: None };
        for (seat, judge) in policy.judges.bench.iter().enumerate() {
            let (criteria, started) = (tool.criteria.as_deref().unwrap_or_default(), Instant::now());
            let question = Question {
                model: &judge.model_name,
                criteria,
                case: &case,
                output_tokens: judge.output_tokens,
            };
            let (Reply { answer, confidence, reason }, cost_micros) =
                match case.to_string().len() > LARGEST_CASE {
                    true => (Said::TooLarge.into(), 0),
                    false => self.hear((policy, seat), run, &question, judge.timeout).await,
                };
            let latency_ms = started.elapsed().as_millis().try_into().unwrap_or(u64::MAX);
            let opinion = Opinion { judge: judge.layer, answer, confidence, cost_micros, latency_ms };
            ruling.opinions.push(opinion);
            ruling.reason = reason;
            if let Some(decision) = opinion.decision(policy.judges.thresholds) {
                return Ok(Ruling { decision, ..ruling });
            }
        }
        Ok(ruling)
    }

    /// The call goes on in a task of its own, so an answer that comes too late is still settled at its true cost.
    async fn hear(
        self: &Arc<Self>,
        (policy, seat): (&Arc<Policy>, usize),
        run: &Arc<RunContext>,
        question: &Question<'_>,
        patience: Duration,
    ) -> (Reply, u64) {
        let judge = &policy.judges.bench[seat];
        let route = policy.route_of(judge);
        let (Ok(request), Ok(room)) = (judge.protocol.ask(question, route.model, route.tariff), self.room())
        else {
            return (Said::Error.into(), 0);
        };
        let ((cost, costs), (answer, answered)) = (watch::channel(0), oneshot::channel());
        let (engine, policy, run) = (self.clone(), policy.clone(), run.clone());
        self.tasks.spawn(async move {
            let _room = room;
            drop(
                answer
                    .send(engine.call_judge(&policy, &policy.judges.bench[seat], &run, request, &cost).await),
            );
        });
        let reply = timeout(patience, answered).await.unwrap_or(Ok(Said::TimedOut.into()));
        (reply.unwrap_or(Said::Error.into()), *costs.borrow())
    }
}
