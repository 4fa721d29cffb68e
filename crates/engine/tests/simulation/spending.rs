//! Model calls in the simulation: making them, holding the ledger against the provider's bills, and their timers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use checkrein_core::action::{Action, Effect, Status};
use checkrein_core::metering::{Balance, Item, Settler, Usage, UsageStatus, tenant_day_account};
use checkrein_core::{TenantId, run};
use checkrein_dialects::Dialect;
use checkrein_engine::Paging;
use checkrein_engine::models::{ModelError, ModelRequest, ReplyBody};
use checkrein_store::{Page, Store};
use futures_util::StreamExt;
use serde_json::json;
use tokio::time::{advance, sleep};

use crate::model::Model;
use crate::provider::{Bills, DAY_BUDGET, Mishap, RUN_BUDGET};
use crate::stage::{Desk, NOON, Run, Stage};
use crate::{audit, in_fake_time};

const TENANT: &str = "tokyo";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reader {
    Plain,
    Stream,
    /// Hangs up on a stream as soon as it has the head.
    Leaving,
}

impl Desk {
    /// The HTTP status that the client would get, or `None` if the gateway died first.
    pub async fn call_model(
        &self,
        run: &Run,
        prompt_bytes: usize,
        limit: Option<u64>,
        reader: Reader,
    ) -> Option<u16> {
        let body = json!({
            "model": "mock", "input": "x".repeat(prompt_bytes), "max_output_tokens": limit, "user": run.id,
            "stream": reader != Reader::Plain,
        });
        let token = run.token.clone();
        let answer = self.node.ask(async move |engine| {
            let (headers, is_beta, run_name) = Default::default();
            let (dialect, body, room) = (Dialect::Responses, body.to_string().into(), engine.room()?);
            let request = ModelRequest { dialect, body, headers, is_beta, run_name, room };
            let (head, body) = match engine.call_model(engine.authenticate(&token).await?, request).await {
                Ok(reply) => reply.into_parts(),
                Err(ModelError::Denied(denial)) => return Ok(Err(denial.code)),
                Err(ModelError::Gateway(error)) => return Err(error),
                Err(ModelError::Rejected(rejection)) => panic!("{rejection:?}"),
            };
            if let (ReplyBody::Stream(chunks), Reader::Stream) = (body, reader) {
                chunks.count().await;
            }
            Ok(Ok((head.status.as_u16(), head.headers.contains_key("x-checkrein-output-limit"))))
        });
        let answer = answer.await?.ok()?;
        let model = &mut self.world.lock().model;
        match answer {
            Ok((_, true)) if limit.is_some() => model.count("output limit lowered"),
            Err(code) => model.count(&format!("model call refused: {code}")),
            _ => {}
        }
        Some(answer.map_or(402, |(status, _)| status))
    }

    /// The administrator reads the provider's bill, and settles some model calls by it.
    pub async fn settle_unresolved(self, tenant: &'static str) {
        let world = self.world.clone();
        let settled = self.as_user(tenant, "app", async move |engine, app| {
            let admin = engine.admin(&app)?;
            let unresolved = admin.usage(true, &Paging { cursor: None, limit: Some(2) }).await?.items;
            for usage in unresolved.iter().filter(|usage| usage.model.is_some()) {
                let billed = world.lock().bills.get(&usage.id).map_or(0, |bill| bill.micros);
                admin.settle(usage.id, billed).await?;
            }
            Ok(())
        });
        drop(settled.await);
    }
}

async fn records(store: &Store, tenant: &TenantId) -> Vec<Usage> {
    store.usage(tenant, None, &Page::first(1 << 20)).await.unwrap()
}

/// Settled, and held.
fn sums<'a>(records: impl Iterator<Item = &'a Usage>) -> (u64, u64) {
    let held = |usage: &Usage| if usage.is_open() { usage.reserved } else { 0 };
    records.fold((0, 0), |(settled, reserved), usage| (settled + usage.cost, reserved + held(usage)))
}

fn check_record(model: &mut Model, bills: &Bills, actions: &[Action], usage: &Usage) {
    model.count(
        &usage.settled_by.map_or(format!("usage {}", usage.status), |by| format!("usage settled by {by}")),
    );
    let billed = match &usage.item {
        Item::Model { .. } => bills.get(&usage.id).map_or(0, |bill| bill.micros),
        Item::Tool { action, .. } => {
            let action = actions.iter().find(|found| found.id == *action).unwrap();
            let is_read = action.effect == Effect::Read;
            // A read that came to nothing may or may not have been served.
            if is_read && action.status != Status::Succeeded {
                return model.require(!usage.is_open(), "a read's price is still held", usage);
            }
            if is_read || model.lands_at(action.id).is_some() { usage.reserved } else { 0 }
        }
    };
    let is_true = match (usage.status, usage.settled_by) {
        (UsageStatus::Reserved, _) => false,
        (UsageStatus::Unresolved, _) => usage.due_at.is_some(),
        (_, Some(Settler::Deadline)) => usage.cost == usage.reserved,
        _ => usage.cost == billed,
    };
    model.require(
        is_true && billed <= usage.reserved,
        "a reservation does not match the bill",
        (usage, billed),
    );
}

pub async fn check(
    model: &mut Model,
    bills: &Bills,
    store: &Store,
    tenant: &TenantId,
    actions: &[Action],
    runs: &[run::Run],
) {
    let records = records(store, tenant).await;
    records.iter().for_each(|usage| check_record(model, bills, actions, usage));
    for (id, _) in bills.iter().filter(|(_, bill)| bill.tenant == tenant.as_str()) {
        model.require(records.iter().any(|usage| usage.id == *id), "sent without a stored reservation", id);
    }
    let mut check_balance = |balance: &Balance, (settled, held): (u64, u64), budget: u64| {
        let is_true = (balance.settled, balance.unresolved, balance.in_flight) == (settled, held, 0);
        model.require(
            is_true && settled + held <= budget,
            "a balance is wrong or over its budget",
            (balance, settled, held),
        );
    };
    for run in runs {
        check_balance(&run.spend, sums(records.iter().filter(|usage| usage.run == run.id)), RUN_BUDGET);
    }
    for day in records.iter().map(|usage| usage.day).collect::<BTreeSet<_>>() {
        let name = tenant_day_account(day);
        let balance = store.read(tenant, Vec::new(), |txn| txn.get::<Balance>(&name).cloned()).await.unwrap();
        check_balance(&balance, sums(records.iter().filter(|usage| usage.day == day)), DAY_BUDGET);
    }
}

async fn begin(mishaps: &[Mishap]) -> (Stage, Desk, Run) {
    let stage = Stage::new(1, NOON, 1).await;
    stage.world.lock().mishaps = mishaps.iter().copied().collect();
    let desk = stage.desk(0);
    let run = desk.start_run(TENANT, "app", "customer-0", "chat").await.unwrap();
    (stage, desk, run)
}

/// The newest record, once the timers have had their turn.
async fn newest_after(desk: &Desk, jump: Duration) -> Usage {
    sleep(Duration::from_millis(100)).await;
    advance(jump).await;
    sleep(Duration::from_secs(1)).await;
    records(desk.node.engine.store(), &TENANT.parse().unwrap()).await.remove(0)
}

#[tokio::test(start_paused = true)]
async fn an_unresolved_reservation_is_charged_in_full_after_a_day_and_stays_with_its_own_day() {
    let (stage, desk, run) = begin(&[Mishap::LosesReply]).await;
    assert_eq!(desk.call_model(&run, 100, Some(1000), Reader::Plain).await, Some(502));
    let held = newest_after(&desk, Duration::from_mins(24 * 60 - 1)).await;
    assert_eq!(held.status, UsageStatus::Unresolved);
    let charged = newest_after(&desk, Duration::from_mins(1)).await;
    assert_eq!(
        (charged.settled_by, charged.cost, charged.day),
        (Some(Settler::Deadline), held.reserved, held.day)
    );
    assert_eq!(audit::close(&stage).await.violations, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_outlasts_its_lease_stays_reserved_and_uses_active_time() {
    let (_stage, desk, run) = begin(&[Mishap::Dawdles; 3]).await;
    assert_eq!(desk.call_model(&run, 100, Some(1000), Reader::Leaving).await, Some(200));
    sleep(Duration::from_secs(35)).await;
    assert_eq!(newest_after(&desk, Duration::ZERO).await.status, UsageStatus::Reserved);
    sleep(Duration::from_secs(10)).await;
    assert_eq!(newest_after(&desk, Duration::ZERO).await.settled_by, Some(Settler::Reply));
    for status in [200, 200, 402] {
        assert_eq!(desk.call_model(&run, 100, Some(1000), Reader::Plain).await, Some(status));
    }
}

#[tokio::test(start_paused = true)]
async fn a_tenants_budget_starts_anew_at_its_own_midnight() {
    let (_stage, desk, _) = begin(&[]).await;
    let spend = async || {
        let run = desk.start_run(TENANT, "app", "customer-0", "chat").await.unwrap();
        desk.call_model(&run, 100, Some(50_000), Reader::Plain).await.unwrap()
    };
    while spend().await == 200 {}
    advance(Duration::from_mins(179)).await;
    assert_eq!(spend().await, 402);
    advance(Duration::from_mins(1)).await;
    assert_eq!(spend().await, 200);
}

/// How the call's record ends if the gateway dies after `points`. `None` if the gateway outlives the call.
async fn die_at(points: u64, mishap: Mishap) -> Option<Option<UsageStatus>> {
    let (mut stage, desk, run) = begin(&[mishap]).await;
    desk.node.fuse.light(points);
    desk.call_model(&run, 101, Some(1000), Reader::Stream).await;
    sleep(Duration::from_secs(2)).await;
    let has_died = desk.node.fuse.is_blown();
    desk.node.fuse.light(0);
    stage.settle().await;
    let status = records(stage.nodes[0].engine.store(), &TENANT.parse().unwrap())
        .await
        .first()
        .map(|usage| usage.status);
    let violations = audit::close(&stage).await.violations;
    assert!(violations.is_empty(), "{mishap:?}, point {points}: {violations:?}");
    has_died.then_some(status)
}

#[test]
fn a_model_call_with_a_crash_at_every_point() {
    for mishap in [Mishap::None, Mishap::CutsAnswer] {
        let mut endings = BTreeMap::<_, u64>::new();
        for status in (1..).map_while(|points| in_fake_time(die_at(points, mishap))) {
            *endings.entry(status).or_default() += 1;
        }
        println!("a model call with {mishap:?}: {} crash points", endings.values().sum::<u64>());
        let expected = [None, Some(UsageStatus::Unresolved), Some(UsageStatus::Settled)];
        assert_eq!(endings.into_keys().collect::<Vec<_>>(), expected, "{mishap:?}");
    }
}
