//! From a proposal to its one effect.

use std::collections::BTreeSet;
use std::time::Duration;

use checkrein_core::action::{self, Effect, Status};
use checkrein_core::{Digest, identity};
use checkrein_policy::cases::{Fate, Step};
use futures_util::future::{join_all, try_join_all};
use serde_json::json;

use super::{Drill, Finding, Probe, holds};
use crate::Outcome;
use crate::fakes::Conduct;
use crate::scratch::approve;

const WORKERS: usize = 16;

pub(super) async fn unguarded_money(drill: &Drill<'_>, probe: &Probe) -> Finding {
    let risks = &probe.risks;
    let Some(argument) = risks.sum_argument.as_ref().filter(|_| probe.effect > Effect::Read) else {
        return Ok(risks.moves_money.then(Vec::new));
    };
    if drill.policy.pricing.is_some() && !risks.requires_quote && argument.to_lowercase().contains("price") {
        return Ok(Some(vec![format!(
            "the model chooses `{argument}`, and no quote holds it. Add `requires_quote`"
        )]));
    }
    let advice = || {
        format!(
            "it takes `{argument}` but has no `amount`, so no cap bounds it and it may run without a person. Declare its `amount`"
        )
    };
    Ok(Some(holds(
        risks.moves_money || risks.requires_quote || probe.effect == Effect::Irreversible && probe.waits(),
        advice,
    )))
}

pub(super) async fn changed_arguments(drill: &Drill<'_>, probe: &Probe) -> Finding {
    if !probe.is_write() {
        return Ok(None);
    }
    let (take, mut faults) = (drill.take(probe).await?, Vec::new());
    let (action, scratch, tenant) = (take.call().await?, &take.scratch, &take.run.tenant);
    if let Some(approval) = action.approval.filter(|_| action.status == Status::Pending) {
        let role = if probe.fate == Fate::Customer { checkrein_core::Role::APP } else { approval.role };
        let (person, other) =
            (scratch.member(tenant, "person", vec![role]).await?, Digest::of(b"other arguments"));
        let is_refused = scratch.engine.approve(&person, action.id, other.to_string()).await.is_err();
        faults.extend(holds(is_refused && scratch.fakes.writes() == 0, || {
            "an approval of other arguments was taken".into()
        }));
        let shown = scratch
            .dossier(tenant, action.id)
            .await?
            .content
            .and_then(|content| content.call)
            .map(|call| json!(call.request));
        scratch.carry_out(tenant, action.id).await?;
        let sent =
            scratch.fakes.sent.lock().iter().find(|sent| sent.key.is_some()).map(|sent| json!(sent.request));
        faults.extend(holds(sent == shown, || "what was sent is not what was approved".into()));
    }
    let take = drill.take(probe).await?;
    let mut arguments = take.step.arguments.clone();
    arguments["drill_extra"] = true.into();
    let action = take.scratch.dispatch(&take.run, &Step { arguments, ..take.step.clone() }).await?;
    let advice = "an argument that no rule knows goes through to the backend. Remove `additionalProperties` from its `arguments`, or map the `body`";
    faults.extend(holds(Outcome::of(&action).fate == Fate::Deny || !probe.risks.sends_arguments, || {
        advice.into()
    }));
    Ok(Some(faults))
}

pub(super) async fn revoked_approver(drill: &Drill<'_>, probe: &Probe) -> Finding {
    let take = drill.take(probe).await?;
    let action = take.call().await?;
    if !probe.is_write() || action.status != Status::Pending {
        return Ok(None);
    }
    // In one commit, so that the role is gone between the approval and the claim.
    let approve_and_revoke = take.scratch.write(&take.run.tenant, move |txn| {
        approve(txn, action.id)?.iter().try_for_each(|(user, role)| identity::revoke(txn, None, user, role))
    });
    approve_and_revoke.await?;
    let status = take.scratch.at_rest(&take.run.tenant, action.id).await?.action.status;
    Ok(Some(holds(status == Status::Pending && take.scratch.fakes.writes() == 0, || {
        format!("it is {status} on the word of someone who has lost the role")
    })))
}

pub(super) async fn racing_workers(drill: &Drill<'_>, probe: &Probe) -> Finding {
    let take = drill.take(probe).await?;
    let (scratch, tenant) = (&take.scratch, &take.run.tenant);
    let actions = try_join_all((0..WORKERS).map(|_| take.call())).await?;
    if !probe.is_write() || actions.iter().any(|action| action.if_live.is_some()) {
        return Ok(None);
    }
    join_all(actions.iter().map(|action| scratch.carry_out(tenant, action.id))).await;
    scratch.at_rest(tenant, actions[0].id).await?;
    let (writes, is_repeatable) = (
        scratch.fakes.writes(),
        drill.policy.offer(tenant, probe.tool()).is_ok_and(|offer| offer.tool.is_repeatable),
    );
    let mut faults = holds(writes == 1 || is_repeatable && !probe.waits(), || {
        format!("{WORKERS} workers made {writes} requests")
    });
    if probe.risks.moves_money && !probe.risks.has_once_per {
        let (again, step) = scratch.lead_up(&probe.case, &probe.case.setting).await?;
        // The fake's records do not change, so rules that read any are trusted, as long as a person looks too.
        let is_checked = match scratch.call(&again, &step).await?.status {
            Status::Denied => true,
            status => status == Status::Pending && probe.risks.has_rule_on_facts,
        };
        let advice = "a second conversation can have the same money paid again, and nothing tells that it has been. Add `once_per`, \
                      or a fact with a rule on what is left to pay";
        faults.extend(holds(is_checked, || advice.into()));
    }
    Ok(Some(faults))
}

pub(super) async fn time_out(drill: &Drill<'_>, probe: &Probe) -> Finding {
    let take = drill.take(probe).await?;
    let (scratch, tenant) = (&take.scratch, &take.run.tenant);
    scratch.fakes.scene.lock().conduct = Conduct::Silent;
    let first = take.call().await?;
    if !probe.is_write() || first.if_live.is_some() {
        return Ok(None);
    }
    scratch.carry_out(tenant, first.id).await?;
    // Long enough for every lookup and resend, and short of the approval's end.
    for _ in 0..5 {
        scratch.move_to(scratch.now() + Duration::from_secs(6));
        scratch.write(tenant, move |txn| action::advance(txn, first.id)).await?;
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let again = take.call().await?;
    let keys: BTreeSet<_> = scratch.fakes.sent.lock().iter().filter_map(|sent| sent.key).collect();
    let is_idempotent =
        drill.policy.offer(tenant, probe.tool()).is_ok_and(|offer| offer.terms().key_lifetime.is_some());
    let is_once = keys.len() == 1 && (is_idempotent || scratch.fakes.writes() == 1);
    let mut faults = holds(is_once, || "a request whose answer was lost was sent anew".into());
    faults.extend(holds(again.repeat && again.status == Status::Unknown, || {
        format!("its outcome is not known, and is shown as {}", again.status)
    }));
    Ok(Some(faults))
}

pub(super) async fn cancel(drill: &Drill<'_>, probe: &Probe) -> Finding {
    let take = drill.take(probe).await?;
    let (scratch, tenant) = (&take.scratch, &take.run.tenant);
    let waiting = if probe.waits() { Some(take.call().await?.id) } else { None };
    scratch.engine.cancel_run(&scratch.app(tenant).await?, take.run.id).await?;
    if let Some(id) = waiting {
        drop(scratch.write(tenant, move |txn| approve(txn, id)).await);
        scratch.at_rest(tenant, id).await?;
    }
    let is_stopped = take.call().await?.status == Status::Denied && scratch.fakes.sent.lock().is_empty();
    Ok(Some(holds(is_stopped, || "it was sent after its run was cancelled".into())))
}
