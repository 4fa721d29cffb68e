//! What the passing of time does, a case at a time.

use std::time::Duration;

use checkrein_core::action::{Code, Status};
use checkrein_engine::views::ActionView;
use serde_json::json;
use tokio::time::{advance, sleep};

use crate::stage::{Desk, NOON, Run, Stage};
use crate::world::Fault;

const TENANT: &str = "tokyo";

async fn begin() -> (Stage, Desk, Run) {
    let stage = Stage::new(1, NOON, 1).await;
    let desk = stage.desk(0);
    let run = new_run(&desk).await;
    (stage, desk, run)
}

async fn new_run(desk: &Desk) -> Run {
    desk.start_run(TENANT, "app", "customer-0", "chat").await.unwrap()
}

async fn refund(desk: &Desk, run: &Run, payment: u64, amount: u64) -> ActionView {
    desk.call(run, "refund", &json!({ "payment": payment, "amount": amount })).await.unwrap()
}

async fn after(desk: &Desk, action: &ActionView, jump: Duration) -> ActionView {
    advance(jump).await;
    sleep(Duration::from_secs(2)).await;
    desk.action(TENANT, action.id).await.unwrap()
}

async fn approved(desk: &Desk, action: &ActionView) -> ActionView {
    assert_eq!(desk.approve(TENANT, "approver-1", action.id, action.hash, true).await, Some(true));
    after(desk, action, Duration::ZERO).await
}

fn code(action: &ActionView) -> Option<Code> {
    action.reason.as_ref().map(|reason| reason.code)
}

#[tokio::test(start_paused = true)]
async fn a_repeat_is_the_first_action_for_an_hour() {
    let (_stage, desk, run) = begin().await;
    let first = approved(&desk, &refund(&desk, &run, 0, 1000).await).await;
    advance(Duration::from_mins(59)).await;
    assert_eq!(refund(&desk, &run, 0, 1000).await.id, first.id);
    advance(Duration::from_mins(1)).await;
    assert_eq!(refund(&desk, &run, 0, 1000).await.status, Status::Pending);
}

#[tokio::test(start_paused = true)]
async fn an_unknown_outcome_keeps_its_repeats_its_resource_and_its_content() {
    let (stage, desk, run) = begin().await;
    stage.world.lock().script = [Fault::LosesRequest; 3].into();
    let unknown = approved(&desk, &refund(&desk, &run, 0, 1000).await).await;
    let unknown = after(&desk, &unknown, Duration::from_hours(48)).await;
    assert_eq!(
        (unknown.status, unknown.needs_person, unknown.arguments.is_some()),
        (Status::Unknown, true, true)
    );

    let run = new_run(&desk).await;
    assert_eq!(refund(&desk, &run, 0, 1000).await.id, unknown.id);
    let next = approved(&desk, &refund(&desk, &run, 0, 2000).await).await;
    assert_eq!(next.status, Status::Approved);
    desk.resolve(TENANT, "approver-1", unknown.id).await;
    assert_eq!(after(&desk, &next, Duration::ZERO).await.status, Status::Succeeded);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_sent_again_once_the_backend_may_have_forgotten_the_key() {
    let (stage, desk, run) = begin().await;
    stage.world.lock().script = [Fault::Hangs].into();
    let action = refund(&desk, &run, 0, 1000).await;
    desk.approve(TENANT, "approver-1", action.id, action.hash, true).await;
    sleep(Duration::from_secs(1)).await;
    let action = after(&desk, &action, Duration::from_secs(28)).await;
    assert_eq!(
        (action.status, action.needs_person, action.card.unwrap().attempts),
        (Status::Unknown, true, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_tenants_cap_and_allowance_start_anew_at_its_own_midnight() {
    let (_stage, desk, run) = begin().await;
    let mut statuses = Vec::new();
    for payment in 0..4 {
        statuses.push(refund(&desk, &run, 2 * payment, 500).await.status);
    }
    assert_eq!(statuses, [Status::Succeeded, Status::Succeeded, Status::Succeeded, Status::Pending]);
    for payment in 10..19 {
        approved(&desk, &refund(&desk, &new_run(&desk).await, 2 * payment, 5000).await).await;
    }
    advance(Duration::from_mins(179)).await;
    assert_eq!(code(&refund(&desk, &new_run(&desk).await, 100, 5000).await), Some(Code::Cap));
    advance(Duration::from_mins(1)).await;
    let run = new_run(&desk).await;
    assert_eq!(refund(&desk, &run, 100, 5000).await.status, Status::Pending);
    assert_eq!(refund(&desk, &run, 102, 500).await.status, Status::Succeeded);
}

#[tokio::test(start_paused = true)]
async fn waiting_is_free_and_a_run_ends_with_its_lifetime() {
    let (_stage, desk, run) = begin().await;
    let (pending, id) = (refund(&desk, &run, 0, 1000).await, run.id);
    assert_eq!(after(&desk, &pending, Duration::from_mins(100)).await.status, Status::Expired);
    let view = desk
        .as_user(TENANT, "app", async move |engine, app| engine.run(&app, id).await)
        .await
        .unwrap()
        .unwrap();
    assert!((1..100).contains(&view.active_ms), "{}", view.active_ms);
    advance(Duration::from_mins(20)).await;
    assert_eq!(code(&refund(&desk, &run, 0, 1000).await), Some(Code::RunClosed));
}

#[tokio::test(start_paused = true)]
async fn content_is_erased_after_the_retention_and_the_action_stays() {
    let (_stage, desk, run) = begin().await;
    let done = approved(&desk, &refund(&desk, &run, 0, 1000).await).await;
    assert!(after(&desk, &done, Duration::from_mins(179)).await.arguments.is_some());
    let erased = after(&desk, &done, Duration::from_mins(12)).await;
    assert!(erased.arguments.is_none() && erased.result.is_none());
    assert_eq!((erased.status, erased.hash, erased.amount), (Status::Succeeded, done.hash, done.amount));
}
