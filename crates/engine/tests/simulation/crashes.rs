//! One action's life, lived again and again with a crash at each of its points in turn.

use std::collections::BTreeSet;
use std::time::Duration;

use checkrein_core::action::Status;
use serde_json::json;

use crate::stage::{NOON, Stage};
use crate::world::Fault;
use crate::{audit, in_fake_time};

const TENANT: &str = "london";

/// Asks until a living gateway has answered, as a client that retries would.
macro_rules! insist {
    ($stage:ident, $crashed_at:ident, |$desk:ident| $request:expr) => {
        loop {
            let $desk = $stage.desk(0);
            let answer = $request;
            if $desk.node.fuse.is_blown() {
                $stage.revive().await;
                $crashed_at = Some(position(&$stage).await);
            }
            match answer {
                Some(answer) => break answer,
                None => tokio::time::sleep(Duration::from_millis(250)).await,
            }
        }
    };
}

/// How many events there are, apart from checkpoints. Each commit of an action's life adds at least one.
async fn position(stage: &Stage) -> usize {
    let events = stage.nodes[0].engine.store().events(&TENANT.parse().unwrap(), 0, 1000).await.unwrap();
    events.iter().filter(|event| !event.body.contains("checkpoint")).count()
}

/// Returns the position at which the gateway died, or `None` if it outlived the action, and the action's status.
async fn live(tool: &'static str, faults: &[Fault], points: u64) -> (Option<usize>, Status) {
    let mut stage = Stage::new(1, NOON, 1).await;
    stage.world.lock().script = faults.iter().copied().collect();
    let run = stage.desk(0).start_run(TENANT, "app", "customer-0", "chat").await.unwrap();
    let (arguments, mut crashed_at) = (json!({ "note": 1, "payment": 0, "amount": 1000 }), None);
    let start = position(&stage).await;
    stage.nodes[0].fuse.light(points);

    // A call that a crash interrupted is denied, and the agent is told that it may try again.
    let action = insist!(stage, crashed_at, |desk| desk
        .call(&run, tool, &arguments)
        .await
        .filter(|action| action.status == Status::Pending));
    for user in ["approver-1", "approver-2"] {
        insist!(stage, crashed_at, |desk| desk.approve(TENANT, user, action.id, action.hash, true).await);
    }
    let is_over =
        |action: &checkrein_engine::views::ActionView| action.status.is_final() || action.needs_person;
    insist!(stage, crashed_at, |desk| desk.action(TENANT, action.id).await.filter(is_over));
    stage.nodes[0].fuse.light(0);
    stage.settle().await;

    let status = stage.desk(0).action(TENANT, action.id).await.unwrap().status;
    let effects = stage.world.lock().model.effects().count();
    let report = audit::close(&stage).await;
    assert!(
        effects <= 1 && report.violations.is_empty(),
        "{tool} with {faults:?}, point {points}: {:?}",
        report.violations
    );
    (crashed_at.map(|position| position - start), status)
}

/// `commits` is how many the life has that record an event. `endings` are all the statuses that it may end in.
fn crash_everywhere(tool: &'static str, faults: &[Fault], commits: usize, endings: &[Status]) {
    let (mut positions, mut statuses, mut points) = (BTreeSet::new(), BTreeSet::new(), 1);
    while let (Some(position), status) = in_fake_time(live(tool, faults, points)) {
        positions.insert(position);
        statuses.insert(status);
        points += 1;
    }
    println!("{tool} with {faults:?}: {} crash points, around {} commits", points - 1, positions.len() - 1);
    assert_eq!(positions.len(), commits + 1, "a crash must fall before and after each commit: {positions:?}");
    assert_eq!(statuses, endings.iter().copied().collect());
}

#[test]
fn a_refund_that_goes_well() {
    crash_everywhere("refund", &[], 5, &[Status::Succeeded]);
}

#[test]
fn a_refund_whose_reply_is_lost() {
    crash_everywhere("refund", &[Fault::LosesReply], 6, &[Status::Succeeded]);
}

#[test]
fn a_refund_that_is_throttled_then_lost_then_sent_again() {
    crash_everywhere(
        "refund",
        &[Fault::Refuses(429), Fault::LosesRequest],
        10,
        &[Status::Succeeded, Status::Unknown],
    );
}

#[test]
fn a_refund_that_is_refused() {
    crash_everywhere("refund", &[Fault::Refuses(422); 3], 5, &[Status::Failed, Status::Unknown]);
}

#[test]
fn a_wire_that_stalls_at_a_backend_which_does_not_deduplicate() {
    crash_everywhere("wire", &[Fault::Stalls], 7, &[Status::Succeeded, Status::Unknown]);
}

#[test]
fn a_mail_that_cannot_be_looked_up() {
    crash_everywhere("mail", &[], 5, &[Status::Succeeded, Status::Unknown]);
}
