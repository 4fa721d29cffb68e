//! A reservation whose call is in flight: keeping its lease alive, and storing how it ends.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use checkrein_core::ledger::Key;
use checkrein_core::metering::{self, Ending, LEASE, Reservation, Trace};
use checkrein_core::{TenantId, Txn};
use checkrein_store::{Command, Error};
use tokio::time::{Instant, sleep, timeout_at};

use crate::Engine;

const RENEW_EVERY: Duration = LEASE.checked_div(3).unwrap();
/// An ending that cannot be stored leaves its reservation unresolved, so storing it is worth a few tries.
const STORE_TRIES: u32 = 8;
const STORE_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Hold<'a> {
    engine: &'a Arc<Engine>,
    tenant: &'a TenantId,
    pub reservation: Reservation,
    /// What the audit log will say about the exchange.
    pub trace: Trace,
    started: Instant,
    /// `None` once it has ended.
    renew_at: Option<Instant>,
}

impl<'a> Hold<'a> {
    pub fn new(engine: &'a Arc<Engine>, tenant: &'a TenantId, reservation: Reservation) -> Self {
        let started = Instant::now();
        Self {
            engine,
            tenant,
            reservation,
            trace: Trace::default(),
            started,
            renew_at: Some(started + RENEW_EVERY),
        }
    }

    /// Waits for `future`, and meanwhile tells the ledger that this gateway is alive.
    pub async fn during<T>(&mut self, future: impl Future<Output = T>) -> T {
        let (mut future, id) = (pin!(future), self.reservation.id());
        while let Some(renew_at) = self.renew_at {
            // A future that is always ready would never let the timer be looked at.
            if Instant::now() < renew_at
                && let Ok(value) = timeout_at(renew_at, &mut future).await
            {
                return value;
            }
            self.renew_at = Some(Instant::now() + RENEW_EVERY);
            let renewal =
                Command::new(self.tenant, vec![Key::Usage(id)], move |txn| metering::renew(txn, id));
            // If this fails the lease runs out, and the reply still settles the reservation.
            drop(self.engine.store.submit(renewal.unhurried()).await);
        }
        future.await
    }

    /// Queues the first ending that it is given, ahead of whatever the client asks next. Nobody waits for the commit:
    /// if a crash loses it, the reservation stays held.
    pub async fn end(&mut self, ending: Ending) {
        if self.renew_at.take().is_none() {
            return;
        }
        let (id, keys) = (self.reservation.id(), self.reservation.keys());
        let trace = Trace { latency: self.started.elapsed(), ..std::mem::take(&mut self.trace) };
        let ended = Arc::new((ending, trace));
        let conclude = move |txn: &mut Txn<'_>| metering::conclude(txn, id, &ended.0, &ended.1);
        let command = Command::new(self.tenant, keys.clone(), conclude.clone()).unhurried();
        let (queued, engine, tenant) =
            (self.engine.store.submit(command).await, self.engine.clone(), self.tenant.clone());
        self.engine.tasks.spawn(async move {
            let mut stored = async { queued?.wait().await }.await;
            for tries in 1..STORE_TRIES {
                if !matches!(stored, Err(Error::Unavailable(_))) || engine.stopping.is_cancelled() {
                    break;
                }
                sleep(STORE_PAUSE * tries).await;
                stored = engine.store.write(&tenant, keys.clone(), conclude.clone()).await;
            }
            if let Err(error) = stored {
                tracing::warn!(usage = %id, %error, "a settlement was not stored, so its reservation stays held");
            }
        });
    }
}
