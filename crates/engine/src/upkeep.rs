//! What the gateway does unasked: timers, notices, checkpoints and retention. Any number of gateways may do it at once.

use std::sync::Arc;
use std::time::Duration;

use checkrein_core::ledger::Key;
use checkrein_core::{ActionId, RunId, TenantId, Timestamp, action, audit, retention};
use checkrein_store::Command;

use crate::{Engine, Error};

const TIMER_TICK: Duration = Duration::from_millis(100);
const USAGE_TICK: Duration = Duration::from_millis(500);
const SESSION_TICK: Duration = Duration::from_mins(1);
const CHECKPOINT_EVERY: Duration = Duration::from_secs(5);
const LEFT_LYING: Duration = Duration::from_secs(3);
const DUE_PER_ROUND: usize = 256;
const ERASED_PER_COMMAND: usize = 100;

pub(crate) fn start(engine: &Arc<Engine>) {
    repeat(engine, "timers", |engine| async move {
        let is_behind = engine.advance_due().await?;
        Ok(if is_behind { Duration::ZERO } else { TIMER_TICK })
    });
    repeat(engine, "reservations", |engine| async move {
        let is_behind = engine.advance_usage().await?;
        Ok(if is_behind { Duration::ZERO } else { USAGE_TICK })
    });
    repeat(engine, "notices", |engine| async move { engine.empty_outbox().await });
    repeat(engine, "removals of old sessions", |engine| async move {
        engine.remove_expired_sessions().await.map(|()| SESSION_TICK)
    });
    if engine.store.is_shared() {
        repeat(engine, "signs of life", |engine| async move { engine.show_presence().await });
        repeat(engine, "wake-ups", |engine| async move { engine.poll_watched().await });
    }
    repeat(
        engine,
        "checkpoints",
        |engine| async move { engine.sign_chains().await.map(|()| CHECKPOINT_EVERY) },
    );
    repeat(engine, "retention", |engine| async move {
        let policy = engine.policy();
        engine.erase_old_content(policy.retention).await?;
        let pause = (policy.retention / 10).clamp(Duration::from_millis(500), Duration::from_mins(10));
        // A reload may shorten the retention, so it ends the pause.
        let until = tokio::time::Instant::now() + pause;
        while tokio::time::Instant::now() < until && engine.policy().retention == policy.retention {
            tokio::time::sleep(pause.min(Duration::from_secs(1))).await;
        }
        Ok(Duration::ZERO)
    });
}

/// Runs `round` until the gateway stops. A round says how long to pause after it.
fn repeat<F>(engine: &Arc<Engine>, name: &'static str, round: fn(Arc<Engine>) -> F)
where
    F: Future<Output = Result<Duration, Error>> + Send + 'static,
{
    let (engine, stopping) = (engine.clone(), engine.stopping.clone());
    engine.tasks.clone().spawn(stopping.run_until_cancelled_owned(async move {
        let mut is_failing = false;
        loop {
            let outcome = round(engine.clone()).await;
            if let (Err(error), false) = (&outcome, is_failing) {
                tracing::warn!(%error, "{name} are on hold");
            }
            is_failing = outcome.is_err();
            tokio::time::sleep(outcome.unwrap_or(Duration::from_secs(1))).await;
        }
    }));
}

impl Engine {
    /// True if more is due than one round takes on.
    async fn advance_due(&self) -> Result<bool, Error> {
        let room = self.steps.available_permits().min(DUE_PER_ROUND);
        let mut due = self.store.due_actions(self.store.now(), room).await?;
        if due.is_empty() {
            return Ok(false);
        }
        // A gateway that may claim nothing takes up only what those that may have left lying.
        if self.check_policy().await.is_err() {
            due = self.store.due_actions(self.store.now().before(LEFT_LYING), room).await?;
        }
        let mut receipts = Vec::new();
        for (tenant, id) in due {
            let command = Command::new(&tenant, vec![Key::Action(id)], move |txn| action::advance(txn, id));
            receipts.push(self.store.submit(command).await?);
        }
        let is_behind = receipts.len() == DUE_PER_ROUND;
        for receipt in receipts {
            receipt.wait().await?;
        }
        Ok(is_behind)
    }

    pub(crate) async fn sign_chains(&self) -> Result<(), Error> {
        for tenants in self.store.unsigned_tenants().await?.chunks(DUE_PER_ROUND) {
            let mut receipts = Vec::new();
            for tenant in tenants {
                let key = self.signing_key.clone();
                receipts.push(
                    self.store
                        .submit(Command::new(tenant, Vec::new(), move |txn| audit::checkpoint(txn, &key)))
                        .await?,
                );
            }
            for receipt in receipts {
                receipt.wait().await?;
            }
        }
        Ok(())
    }

    async fn erase_old_content(&self, keep_for: Duration) -> Result<(), Error> {
        let mut outcomes = Vec::new();
        for tenant in self.store.tenants().await? {
            outcomes.push(
                self.erase(&tenant, keep_for, ActionId::new, Key::Action, retention::erase_actions).await,
            );
            outcomes.push(self.erase(&tenant, keep_for, RunId::new, Key::Run, retention::erase_runs).await);
        }
        if outcomes.iter().flatten().any(|erased| *erased > 0) {
            self.store.scrub().await?;
        }
        // One tenant's trouble has not kept the others' text alive.
        outcomes.into_iter().try_for_each(|outcome| outcome.map(drop))
    }

    /// Offers every row that is old enough to `erase`, which decides.
    async fn erase<Id>(
        &self,
        tenant: &TenantId,
        keep_for: Duration,
        id_at: fn(Timestamp, u128) -> Id,
        key: fn(Id) -> Key,
        erase: retention::Eraser<Id>,
    ) -> Result<u64, Error>
    where
        Id: Copy + std::fmt::Display + std::str::FromStr + Send + 'static,
    {
        let (mut after, before) =
            (id_at(Timestamp::default(), 0), id_at(self.store.now().before(keep_for), 0));
        let mut erased = 0;
        loop {
            let ids = self.store.content_ids(tenant, after, before, ERASED_PER_COMMAND).await?;
            let Some(last) = ids.last() else { return Ok(erased) };
            after = *last;
            let needs = ids.iter().copied().map(key).collect();
            erased += self.store.write(tenant, needs, move |txn| erase(txn, &ids, keep_for)).await?;
        }
    }
}
