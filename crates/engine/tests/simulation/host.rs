//! The application behind a `client` backend. It is slow with its facts, races with itself, and reports late or never.

use std::sync::Arc;

use checkrein_core::ActionId;
use checkrein_engine::backends::{Reply, Response, Sense};
use checkrein_engine::views::ActionView;
use checkrein_engine::{Caller, Engine, Error};
use serde_json::{Value, json};

use crate::model::Write;
use crate::stage::Desk;

pub const HOSTED_TOOL: &str = "payout";

impl Desk {
    /// Sends a request as the application, with the facts that the gateway asks for.
    pub async fn as_host<F>(
        &self,
        (tenant, user): (&'static str, &'static str),
        mut body: Value,
        request: impl Fn(Arc<Engine>, Caller, Value) -> F + Clone + Send + 'static,
    ) -> Option<ActionView>
    where
        F: Future<Output = Result<ActionView, Error>> + Send + 'static,
    {
        for _ in 0..4 {
            let (request, sent) = (request.clone(), body.clone());
            let needed =
                match self.as_user(tenant, user, move |engine, app| request(engine, app, sent)).await? {
                    Err(Error::FactsNeeded(needed)) => serde_json::to_value(needed).unwrap(),
                    answer => return answer.ok(),
                };
            if body.get("lease").is_some_and(|lease| *lease != needed["lease"]) {
                self.world.lock().model.count("facts too old for a claim");
            }
            let lookup = &needed["lookups"][0];
            let pause = {
                let mut world = self.world.lock();
                let record = world.payment(tenant, lookup["arguments"]["id"].as_u64().unwrap());
                body["facts"] = json!({ lookup["id"].as_str().unwrap(): { "record": record } });
                if world.chance(0.15) { world.millis(3000..9000) } else { world.millis(1..200) }
            };
            if let Some(lease) = needed.get("lease") {
                body["lease"] = lease.clone();
            }
            tokio::time::sleep(pause).await;
        }
        None
    }

    pub async fn carry_out(self, tenant: &'static str, id: ActionId) -> Option<()> {
        let claim = move |engine: Arc<Engine>, app, body| async move {
            engine.claim(&app, id, serde_json::from_value(body).unwrap()).await
        };
        let claim =
            serde_json::to_value(self.as_host((tenant, "app"), json!({}), claim).await?.claim?).unwrap();
        let (delay, reply) = {
            let mut world = self.world.lock();
            world.model.count("claim");
            let delay = world.millis(1..1500);
            let (delay, reply) = world.write(Write::new(id, tenant, HOSTED_TOOL, &claim["arguments"]), delay);
            (
                delay.saturating_add(if world.chance(0.2) {
                    world.millis(3000..8000)
                } else {
                    Default::default()
                }),
                reply,
            )
        };
        let outcome = match reply {
            Reply::TimedOut => return None,
            Reply::Answered(Response { sense: Sense::Done, .. }) => "succeeded",
            Reply::NeverConnected | Reply::Answered(Response { sense: Sense::Refused | Sense::Busy, .. }) => {
                "failed"
            }
            _ => "unknown",
        };
        tokio::time::sleep(delay).await;
        let report = serde_json::from_value(json!({ "outcome": outcome })).unwrap();
        self.as_user(tenant, "app", async move |engine, app| engine.report(&app, id, report).await)
            .await
            .map(drop)
    }
}
