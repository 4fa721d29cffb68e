//! Waiting for an action to change.

use std::sync::Arc;
use std::time::Duration;

use checkrein_core::action::{Action, Dossier, Status};
use checkrein_core::{ActionId, TenantId, Timestamp};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::dossier_keys;
use crate::{Engine, Error};

const POLL_PAUSE: Duration = Duration::from_millis(20);
/// Added to the pause for each watched action, so that many long polls do not become a load on the database.
const POLL_PAUSE_EACH: Duration = Duration::from_micros(200);

#[derive(Default)]
pub(crate) struct Watchers(Mutex<HashMap<ActionId, Watched>>);

struct Watched {
    tenant: TenantId,
    changes: Arc<Notify>,
    watchers: usize,
    /// When the action came to rest, as the last poll saw it, and in which status.
    seen: Option<(Timestamp, Status)>,
}

struct Watch<'a> {
    watchers: &'a Watchers,
    id: ActionId,
    changes: Arc<Notify>,
}

impl Watchers {
    pub fn wake(&self, at_rest: &[ActionId]) {
        let all = self.0.lock();
        at_rest.iter().filter_map(|id| all.get(id)).for_each(|watched| watched.changes.notify_waiters());
    }

    fn watch(&self, tenant: &TenantId, id: ActionId) -> Watch<'_> {
        let mut all = self.0.lock();
        let unwatched =
            || Watched { tenant: tenant.clone(), changes: Arc::default(), watchers: 0, seen: None };
        let watched = all.entry(id).or_insert_with(unwatched);
        watched.watchers += 1;
        Watch { watchers: self, id, changes: watched.changes.clone() }
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let mut all = self.watchers.0.lock();
        match all.get_mut(&self.id) {
            Some(watched) if watched.watchers > 1 => watched.watchers -= 1,
            _ => drop(all.remove(&self.id)),
        }
    }
}

impl Engine {
    /// Wakes those who wait for an action that another gateway has changed. Returns the pause before the next poll.
    pub(crate) async fn poll_watched(&self) -> Result<Duration, Error> {
        let actions: Vec<_> =
            self.watchers.0.lock().iter().map(|(id, watched)| (watched.tenant.clone(), *id)).collect();
        if !actions.is_empty() {
            let found = self.store.actions_by_id(&actions).await?;
            let mut all = self.watchers.0.lock();
            for action in found.into_iter().filter(Action::is_at_rest) {
                if let Some(watched) = all
                    .get_mut(&action.id)
                    .filter(|watched| watched.seen != Some((action.updated_at, action.status)))
                {
                    watched.seen = Some((action.updated_at, action.status));
                    watched.changes.notify_waiters();
                }
            }
        }
        Ok(POLL_PAUSE + POLL_PAUSE_EACH.saturating_mul(actions.len().try_into().unwrap_or(u32::MAX)))
    }

    pub(crate) async fn dossier(&self, tenant: &TenantId, id: ActionId) -> Result<Dossier, Error> {
        Ok(self.store.read(tenant, dossier_keys(id), |txn| Dossier::read(txn, id)).await?)
    }

    /// The action once `is_settled` holds, or as it is when `patience` runs out or the gateway stops. It is looked
    /// at again only when it has come to rest.
    pub async fn dossier_when(
        &self,
        tenant: &TenantId,
        id: ActionId,
        patience: Duration,
        is_settled: impl Fn(&Action) -> bool,
    ) -> Result<Dossier, Error> {
        let (watch, deadline) = (self.watchers.watch(tenant, id), Instant::now() + patience);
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
