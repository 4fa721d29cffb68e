//! Once all is quiet, the gateway's books are held against the model's and against themselves.

use std::collections::{BTreeMap, BTreeSet};

use checkrein_core::action::{Action, Effect, Status};
use checkrein_core::caps::{Counter, SharedCounter};
use checkrein_core::identity::Tenant;
use checkrein_core::{Digest, TenantId, Zone};
use checkrein_store::{Among, Page, Store};
use serde_json::Value;

use crate::model::Model;
use crate::node::signing_key;
use crate::spending;
use crate::stage::{Stage, TENANTS};

pub struct Report {
    pub violations: Vec<String>,
    pub seen: BTreeMap<String, u64>,
    pub chain_ends: Vec<Digest>,
}

pub async fn close(stage: &Stage) -> Report {
    for node in &stage.nodes {
        node.engine.stop().await.unwrap();
    }
    let (store, mut model) = (stage.nodes[0].engine.store(), std::mem::take(&mut stage.world.lock().model));
    let bills = std::mem::take(&mut stage.world.lock().bills);
    let (mut all, mut chain_ends) = (Vec::new(), Vec::new());
    for tenant in TENANTS.map(|tenant| tenant.parse::<TenantId>().unwrap()) {
        let page = Page::first(1 << 20);
        let actions = store.actions(&tenant, &Among::Tenant, &page).await.unwrap();
        actions.iter().for_each(|action| check_outcome(&mut model, action));
        let runs = store.runs(&tenant, &page).await.unwrap();
        spending::check(&mut model, &bills, store, &tenant, &actions, &runs).await;
        for run in runs {
            let open =
                actions.iter().filter(|action| action.run == run.id && action.is_open()).count() as u64;
            model.require(
                run.tool_calls <= 12 && run.open_actions == open,
                "a run's counters are wrong",
                &run,
            );
        }
        let row = store.read(&tenant, Vec::new(), |txn| txn.get::<Tenant>(&tenant).cloned()).await.unwrap();
        model.require(row.pending == 0, "the count of pending actions is wrong", &row);
        let zone = if tenant.as_str() == "tokyo" { Zone::get("Asia/Tokyo").unwrap() } else { Zone::UTC };
        check_counters(&mut model, store, &tenant, &actions, &zone, "tenant").await;

        let chain = checkrein_engine::audit::verify(store, &tenant, &[signing_key().public()]).await.unwrap();
        model.require(chain.is_ok(), "the audit chain is broken", &chain);
        let events = store.events(&tenant, 0, 1 << 20).await.unwrap();
        let mut approved = BTreeSet::new();
        for event in events.iter().map(|event| serde_json::from_str::<Value>(&event.body).unwrap()) {
            let action = event["action"].to_string();
            match event["type"].as_str() {
                Some("action.approved") => _ = approved.insert(action),
                Some("action.pending") if approved.contains(&action) => model.count("returned to pending"),
                _ => {}
            }
        }
        chain_ends.push(row.chain.hash);
        all.extend(actions);
    }
    check_counters(&mut model, store, &TenantId::SHARED, &all, &Zone::UTC, "all").await;
    let acknowledged = model.told.keys().copied().chain(model.effects().map(|write| write.key));
    let lost: Vec<_> = acknowledged.filter(|id| !all.iter().any(|action| action.id == *id)).collect();
    model.require(lost.is_empty(), "acknowledged or sent, but not stored", lost);
    Report { violations: model.violations, seen: model.seen, chain_ends }
}

fn check_outcome(model: &mut Model, action: &Action) {
    model.count(action.status.as_str());
    if let (Status::Denied, Some(reason)) = (action.status, &action.reason) {
        model.count(&format!("denied: {}", reason.code));
    }
    let about = (action.id, action.status);
    if action.status == Status::Unknown {
        let is_before_a_person = action.sending.as_ref().is_some_and(|sending| sending.needs_person);
        return model.require(is_before_a_person, "unknown, and nobody has been asked", about);
    }
    model.require(action.status.is_final(), "left unfinished", about);
    let took_effect = model.lands_at(action.id).is_some();
    let is_true = action.effect == Effect::Read || took_effect == (action.status == Status::Succeeded);
    model.require(is_true, "the status is not what happened", about);
}

/// Each day's counter must be the sum of that day's refunds that have, or may have, taken effect.
async fn check_counters(
    model: &mut Model,
    store: &Store,
    tenant: &TenantId,
    actions: &[Action],
    zone: &Zone,
    pool: &str,
) {
    let mut by_day = BTreeMap::<_, u64>::new();
    for action in actions.iter().filter(|action| action.tool == "refund") {
        if let (Some(sending), Some(amount)) = (&action.sending, action.amount) {
            *by_day.entry(sending.first_at.day(zone)).or_default() +=
                if action.status.is_sent() { amount.minor } else { 0 };
        }
    }
    for (day, expected) in by_day {
        let name = format!("{day}/cap/cards/USD/{pool}");
        let counter = store.read(tenant, Vec::new(), |txn| match pool {
            "all" => Ok(txn.get::<SharedCounter>(&name)?.0.clone()),
            _ => txn.get::<Counter>(&name).cloned(),
        });
        let counted = counter.await.ok().map(|counter| counter.used.values().sum());
        model.require(
            counted == Some(expected),
            "a counter differs from the ledger",
            (name, counted, expected),
        );
    }
}
