//! Waiting for an action to change.

use std::sync::Arc;
use std::time::Duration;

use checkrein_core::action::{Action, Dossier};
use checkrein_core::{ActionId, TenantId};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::dossier_keys;
use crate::{Engine, Error};

#[derive(Default)]
pub(crate) struct Watchers(Mutex<HashMap<ActionId, (Arc<Notify>, usize)>>);

struct Watch<'a> {
    watchers: &'a Watchers,
    id: ActionId,
    changes: Arc<Notify>,
}

impl Watchers {
    pub fn wake(&self, changed: &[ActionId]) {
        let watched = self.0.lock();
        changed.iter().filter_map(|id| watched.get(id)).for_each(|(changes, _)| changes.notify_waiters());
    }

    fn watch(&self, id: ActionId) -> Watch<'_> {
        let mut watched = self.0.lock();
        let (changes, count) = watched.entry(id).or_default();
        *count += 1;
        Watch { watchers: self, id, changes: changes.clone() }
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let mut watched = self.watchers.0.lock();
        match watched.get_mut(&self.id) {
            Some((_, count)) if *count > 1 => *count -= 1,
            _ => drop(watched.remove(&self.id)),
        }
    }
}

impl Engine {
    pub(super) async fn dossier(&self, tenant: &TenantId, id: ActionId) -> Result<Dossier, Error> {
        Ok(self.store.read(tenant, dossier_keys(id), |txn| Dossier::read(txn, id)).await?)
    }

    /// The action once `is_settled` holds, or as it is when `patience` runs out or the gateway stops.
    pub(super) async fn dossier_when(
        &self,
        tenant: &TenantId,
        id: ActionId,
        patience: Duration,
        is_settled: impl Fn(&Action) -> bool,
    ) -> Result<Dossier, Error> {
        let (watch, deadline) = (self.watchers.watch(id), Instant::now() + patience);
        loop {
            // Made before the read, so that a commit in between is not missed.
            let changed = watch.changes.notified();
            let dossier = self.dossier(tenant, id).await?;
            if is_settled(&dossier.action) || Instant::now() >= deadline || self.stopping.is_cancelled() {
                return Ok(dossier);
            }
            tokio::select! {
                biased;
                () = changed => {}
                () = sleep_until(deadline) => {}
                () = self.stopping.cancelled() => {}
            }
        }
    }
}
