use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use checkrein_core::Timestamp;
use checkrein_core::ledger::Address;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_postgres::Row;

use super::clock::DatabaseClock;
use super::connect::{Link, Server};
use super::sql::{self, Statement};
use crate::Error;
use crate::driver::{Cell, Reader};

/// For lookups by key, and as many again for lists, so that slow lists cannot keep credentials from being checked.
const CONNECTIONS: usize = 3;
/// Lookups by key come before every call, so they give up soon when the database has gone quiet.
const FETCH_PATIENCE: Duration = Duration::from_secs(5);
const QUERY_PATIENCE: Duration = Duration::from_mins(2);

pub(crate) struct Readers {
    server: Arc<Server>,
    idle: Mutex<Vec<Link>>,
    fetches: Semaphore,
    queries: Semaphore,
    clock: Arc<DatabaseClock>,
}

impl Readers {
    pub(super) async fn open(server: &Arc<Server>) -> Result<Self, Error> {
        let clock = Arc::new(DatabaseClock::new(Instant::now(), Timestamp::default()));
        let readers = Self {
            server: server.clone(),
            idle: Mutex::default(),
            fetches: Semaphore::new(CONNECTIONS),
            queries: Semaphore::new(CONNECTIONS),
            clock,
        };
        // Every fetch sets the clock.
        readers.fetch(&[]).await?;
        Ok(readers)
    }

    pub(super) fn clock(&self) -> Arc<DatabaseClock> {
        self.clock.clone()
    }

    /// The rows, and the moment at which they were asked for.
    async fn run(
        &self,
        turns: &Semaphore,
        statement: &Statement,
        patience: Duration,
    ) -> Result<(Instant, Vec<Row>), Error> {
        let turn = tokio::time::timeout(FETCH_PATIENCE, turns.acquire()).await;
        let _turn = turn.map_err(|_| Error::Unavailable("all its connections are busy".into()))?;
        let mut link = self.idle.lock().pop().unwrap_or_else(|| Link::new(&self.server));
        let rows =
            link.start(patience, async |client| Ok((Instant::now(), statement.run(client).await?))).await;
        self.idle.lock().push(link);
        rows
    }
}

#[async_trait]
impl Reader for Readers {
    fn now(&self) -> Timestamp {
        self.clock.now()
    }

    async fn fetch(&self, addresses: &[Address]) -> Result<Vec<Option<String>>, Error> {
        let (asked, rows) = self.run(&self.fetches, &Statement::load(addresses), FETCH_PATIENCE).await?;
        let (now, docs) = sql::loaded(&rows, addresses.len())?;
        self.clock.observe(asked, Timestamp::from_millis(now));
        Ok(docs)
    }

    async fn query(&self, sql: String, parameters: Vec<Cell>) -> Result<Vec<Vec<Cell>>, Error> {
        let (_, rows) = self
            .run(&self.queries, &Statement::new(sql::qualified(&sql), parameters), QUERY_PATIENCE)
            .await?;
        Ok(rows.iter().map(sql::cells).collect::<Result<_, _>>()?)
    }

    /// PostgreSQL drops old row versions by its own vacuuming.
    async fn scrub(&self) -> Result<(), Error> {
        Ok(())
    }
}
