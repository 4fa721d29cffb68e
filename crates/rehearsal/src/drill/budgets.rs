//! Many calls at once, against limits that only some fit into.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use checkrein_core::TenantId;
use checkrein_core::action::Code;
use checkrein_core::metering::{Budget, dollars};
use checkrein_dialects::{Dialect, Vendor};
use checkrein_engine::models::{Chunks, Errand, ModelRequest, NoReply, Providers};
use checkrein_policy::Ceiling;
use checkrein_policy::cases::{Setting, Step};
use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::{Drill, Item, holds};
use crate::scratch::Scratch;

const MODEL_CALLS: usize = 32;
/// A higher limit is not raced: the ledger treats all alike.
const MOST_RACED: u64 = 500;

/// A mock provider whose every answer is as long as it may be.
#[derive(Default)]
struct Spendthrift {
    calls: AtomicU64,
}

#[async_trait]
impl Providers for Spendthrift {
    async fn send(&self, errand: Errand<'_>) -> Result<http::Response<Chunks>, NoReply> {
        self.calls.fetch_add(1, Ordering::SeqCst);
        let request: Value =
            errand.body().and_then(|body| serde_json::from_slice(body).ok()).unwrap_or_default();
        let output = request["max_tokens"].as_u64().or(request["max_completion_tokens"].as_u64());
        let usage = json!({ "prompt_tokens": 1, "completion_tokens": output, "input_tokens": 1, "output_tokens": output });
        let reply = json!({ "id": "drill", "choices": [], "content": [], "stop_reason": "max_tokens", "usage": usage });
        Ok(http::Response::new(stream::iter([Ok(Bytes::from(reply.to_string()))]).boxed()))
    }
}

fn setting() -> Setting {
    Setting { tenant: TenantId::DEFAULT, subject: None, request: None, attributes: None }
}

async fn race_tool_calls(drill: &Drill<'_>, item: &mut Item) -> Result<()> {
    let most = drill.policy.profile(&TenantId::DEFAULT).limits.tool_calls;
    if most <= MOST_RACED {
        let scratch = Scratch::new(drill.policy, drill.now).await?;
        let (run, step) = (
            scratch.start(&setting(), None).await?,
            Step { tool: "drill".into(), arguments: json!({}), ..Step::default() },
        );
        let actions = try_join_all((0..most + 20).map(|_| scratch.dispatch(&run, &step))).await?;
        let counted = actions
            .iter()
            .filter(|action| action.reason.as_ref().is_none_or(|reason| reason.code != Code::Limit))
            .count();
        item.tried += 1;
        item.faults.extend(holds(counted as u64 == most, || {
            format!("a run made {counted} tool calls, and its limit is {most}")
        }));
    }
    Ok(())
}

async fn race_model_calls(
    drill: &Drill<'_>,
    (vendor, dialect): (Vendor, Dialect),
    item: &mut Item,
) -> Result<()> {
    let routes = drill.policy.routes(vendor);
    let Some(dearest) = routes
        .iter()
        .filter(|route| !route.model.always_searches)
        .max_by_key(|route| route.model.price.standard.rates.output)
    else {
        return Ok(());
    };
    let (provider, limits) =
        (Arc::new(Spendthrift::default()), drill.policy.profile(&TenantId::DEFAULT).limits);
    let scratch = Scratch::with_providers(drill.policy, drill.now, provider.clone()).await?;
    let (run, engine) = (scratch.start(&setting(), None).await?, &scratch.engine);
    let body = json!({ "model": dearest.model.name, "max_tokens": 4000, "messages": [{ "role": "user", "content": "Hello." }] });
    let request = || {
        anyhow::Ok(ModelRequest {
            dialect,
            body: body.to_string().into(),
            headers: http::HeaderMap::new(),
            is_beta: false,
            run_name: None,
            room: engine.room()?,
        })
    };
    let requests = (0..MODEL_CALLS).map(|_| request()).collect::<Result<Vec<_>>>()?;
    join_all(requests.into_iter().map(|request| engine.call_model(run.agent.clone(), request))).await;
    let booked = engine.run(&scratch.app(&run.tenant).await?, run.id).await?;
    let (spent, budget) =
        (booked.spent_micros + booked.reserved_micros, limits.budgets.of(Budget::Run).unwrap_or(u64::MAX));
    item.tried += 1;
    item.faults.extend(holds(
        spent <= budget && provider.calls.load(Ordering::SeqCst) <= limits.model_calls,
        || {
            format!(
                "racing calls of `{}` spent {} of a budget of {}",
                dearest.model.name,
                dollars(spent),
                dollars(budget)
            )
        },
    ));
    Ok(())
}

pub(super) async fn racing_budgets(drill: &Drill<'_>) -> Result<Item> {
    let mut item = Item { name: "racing budgets", tried: 0, faults: Vec::new() };
    race_tool_calls(drill, &mut item).await?;
    for protocol in [(Vendor::OpenAi, Dialect::Chat), (Vendor::Anthropic, Dialect::Messages)] {
        race_model_calls(drill, protocol, &mut item).await?;
    }
    for tool in drill.policy.exposure().iter().filter(|tool| !tool.with_person.is_empty()) {
        item.tried += 1;
        item.faults.extend(holds(tool.with_person.iter().all(|ceiling| matches!(ceiling, Ceiling::Daily { .. })), || {
            format!("{}: nothing bounds what it pays out in a day. Give its backend a cap, as in `caps: {{ max: 500 USD, per: day }}`", tool.tool)
        }));
    }
    Ok(item)
}
