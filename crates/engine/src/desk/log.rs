//! Reading, verifying and exporting the audit chain from the console.

use std::sync::Arc;

use checkrein_core::audit::{self, Topic, with_hash};
use checkrein_core::{Day, RunId, TenantId, Timestamp, UserId};
use checkrein_store::{EventFilter, Page, StoredEvent};
use foldhash::HashMap;
use futures_util::{Stream, stream};
use serde_json::Value;
use tokio::sync::Semaphore;

use super::Desk;
use crate::audit::Verdict;
use crate::{Engine, Error, List};

const EVENTS_PER_PAGE: usize = 50;
const EVENTS_PER_CHUNK: usize = 1000;

#[derive(Clone, Debug, Default)]
pub struct LogQuery {
    pub topic: Option<Topic>,
    pub person: Option<UserId>,
    /// Only this run's events, oldest first, whatever else is asked.
    pub run: Option<RunId>,
    pub last_day: Option<Day>,
    pub cursor: Option<u64>,
}

#[derive(Clone)]
pub struct Verification {
    pub at: Timestamp,
    pub verdict: Verdict,
}

pub(crate) struct Verifications {
    /// Verifying reads a whole chain, so a gateway does only a few at a time.
    room: Semaphore,
    latest: parking_lot::Mutex<HashMap<TenantId, Verification>>,
}

impl Default for Verifications {
    fn default() -> Self {
        Self { room: Semaphore::new(2), latest: parking_lot::Mutex::default() }
    }
}

fn parsed(event: &StoredEvent) -> Value {
    serde_json::from_str(&event.body).unwrap_or_default()
}

impl Desk<'_> {
    /// Newest first.
    pub async fn events(&self, query: &LogQuery) -> Result<List<Value>, Error> {
        let (store, page) = (&self.engine.store, Page::first(EVENTS_PER_PAGE + 1));
        let events = match (query.run, query.cursor, query.last_day) {
            (Some(run), after, _) => {
                store.run_events(self.tenant, &self.run(run).await?, after.unwrap_or(0), page.limit).await?
            }
            (None, cursor, last_day) => {
                let before = match (cursor, last_day) {
                    (None, Some(day)) => self.first_after(day).await?,
                    _ => cursor.unwrap_or(u64::MAX),
                };
                let filter = EventFilter { topic: query.topic, person: query.person.clone() };
                store.events_before(self.tenant, &filter, before, page.limit).await?
            }
        };
        Ok(List::of(events, &page, |event| event.seq).map(|event| parsed(&event)))
    }

    /// The position of the first event of a later day. The chain is in the order of time, so halving finds it.
    async fn first_after(&self, day: Day) -> Result<u64, Error> {
        let end = Timestamp::at_end_of(day, &self.engine.policy().profile(self.tenant).zone).to_string();
        let (mut low, mut high) = (1, self.tenant().await?.chain.seq + 1);
        while low < high {
            let middle = low.midpoint(high);
            let event = self.engine.store.events(self.tenant, middle - 1, 1).await?.first().map(parsed);
            let is_earlier =
                event.is_some_and(|event| event["at"].as_str().is_some_and(|at| at < end.as_str()));
            (low, high) = if is_earlier { (middle + 1, high) } else { (low, middle) };
        }
        Ok(low)
    }

    /// Checks the whole chain, with its checkpoints against this gateway's key.
    pub async fn verify(&self) -> Result<(), Error> {
        let (engine, busy) = (self.engine, |_| Error::Unavailable("other chains are being verified".into()));
        let _room = engine.verifications.room.try_acquire().map_err(busy)?;
        let verdict =
            crate::audit::verify(&engine.store, self.tenant, &[engine.signing_key.public()]).await?;
        engine
            .verifications
            .latest
            .lock()
            .insert(self.tenant.clone(), Verification { at: self.now(), verdict });
        Ok(())
    }

    /// The last one that this gateway has made since it started.
    pub fn verification(&self) -> Option<Verification> {
        self.engine.verifications.latest.lock().get(self.tenant).cloned()
    }

    /// The chain as JSON Lines. It ends at a checkpoint made for it, so all of it verifies.
    pub async fn export(
        &self,
        engine: Arc<Engine>,
    ) -> Result<impl Stream<Item = Result<String, Error>> + use<>, Error> {
        let (tenant, key) = (self.tenant.clone(), engine.signing_key.clone());
        engine.store.write(&tenant, Vec::new(), move |txn| audit::checkpoint(txn, &key)).await?;
        let end = self.tenant().await?.signed_seq;
        Ok(stream::try_unfold(0, move |after| {
            let (engine, tenant) = (engine.clone(), tenant.clone());
            async move {
                let mut events = engine.store.events(&tenant, after, EVENTS_PER_CHUNK).await?;
                events.retain(|event| event.seq <= end);
                let lines = events.iter().map(|event| with_hash(&event.body, &event.hash) + "\n").collect();
                Ok(events.last().map(|last| (lines, last.seq)))
            }
        }))
    }
}
