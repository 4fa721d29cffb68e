//! A batch is two round trips: begin, lock and load; then write and commit.
//!
//! Locks are always taken in one order, so gateways cannot deadlock: the tenants' rows by id, then the one lock
//! for the counters that tenants share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use checkrein_core::ledger::{Address, Change, Changes, Key};
use checkrein_core::{TenantId, Timestamp};
use futures_util::try_join;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::clock::DatabaseClock;
use super::connect::Link;
use super::sql::{self, Statement, Verb};
use crate::Error;
use crate::driver::{Cell, Connection};
use crate::tables::{self, EVENTS, ROW_TABLES, Table, table_of};

const PATIENCE: Duration = Duration::from_secs(15);
const BULK_PATIENCE: Duration = Duration::from_mins(10);
/// A gateway that freezes while it holds locks is cut off before the others give up waiting for them, also
/// if it stops in the middle of reading an answer. A commit is flushed even where the database is set not to.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '3s'; SET LOCAL statement_timeout = '12s';
    SET LOCAL tcp_user_timeout = '3s'; SET LOCAL enable_seqscan = off; SET LOCAL jit = off;
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'";
const LOCK_TENANTS: &str = "SELECT tenant_id, doc FROM checkrein.agent_tenants WHERE tenant_id = ANY($1) ORDER BY tenant_id FOR UPDATE";
const LOCK_SHARED: &str =
    "SELECT FROM checkrein.agent_settings WHERE tenant_id = '*' AND id = 'shared_lock' FOR UPDATE";

pub(crate) struct Writer {
    link: Link,
    clock: Arc<DatabaseClock>,
}

/// The load is a statement of its own, so it sees what was committed while the lock was waited for.
async fn lock_and_load(
    client: &Client,
    addresses: &[Address],
) -> Result<(i64, Vec<Option<String>>), tokio_postgres::Error> {
    let is_shared = addresses.iter().any(|address| matches!(address.key, Key::SharedCounter(_)));
    let lock = async { if is_shared { client.batch_execute(LOCK_SHARED).await } else { Ok(()) } };
    let load = Statement::load(addresses);
    let ((), rows) = try_join!(lock, load.run(client))?;
    sql::loaded(&rows, addresses.len())
}

#[async_trait]
impl Connection for Writer {
    const IS_REMOTE: bool = true;

    async fn begin(
        &mut self,
        tenants: &[&TenantId],
        addresses: &[Address],
    ) -> Result<(Timestamp, Vec<Option<String>>), Error> {
        let mut lock = Statement::new(LOCK_TENANTS.into(), Vec::new());
        lock.bind(tenants.iter().map(ToString::to_string).collect::<Vec<_>>(), Type::TEXT_ARRAY);
        let is_tenant = |address: &&Address| matches!(address.key, Key::Tenant(_));
        let others: Vec<_> = addresses.iter().filter(|address| !is_tenant(address)).cloned().collect();
        let begun = self.link.start(PATIENCE, async |client| {
            let asked = Instant::now();
            let ((), locked, loaded) =
                try_join!(client.batch_execute(BEGIN), lock.run(client), lock_and_load(client, &others))?;
            let locked = locked.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?)));
            Ok((asked, locked.collect::<Result<BTreeMap<String, String>, _>>()?, loaded))
        });
        let (asked, mut locked, (now, docs)) = begun.await?;
        let (now, mut docs) = (Timestamp::from_millis(now), docs.into_iter());
        self.clock.observe(asked, now);
        // A tenant that was created a moment too late to be locked must read as missing.
        let doc = |address| {
            if is_tenant(&address) { locked.remove(address.tenant.as_str()) } else { docs.next().flatten() }
        };
        Ok((now, addresses.iter().map(doc).collect()))
    }

    async fn load(&mut self, addresses: &[Address]) -> Result<Vec<Option<String>>, Error> {
        Ok(self.link.resume(PATIENCE, async |client| lock_and_load(client, addresses).await).await?.1)
    }

    async fn commit(&mut self, changes: &Changes) -> Result<(), Error> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for change in &changes.rows {
            let (verb, address, cells) = match change {
                Change::Insert(address, row) => (Verb::Insert, address, tables::row_cells(address, row)?),
                Change::Update(address, row) => (Verb::Update, address, tables::row_cells(address, row)?),
                Change::Delete(address) => (Verb::Delete, address, tables::key_cells(address)),
            };
            groups.entry((table_of(&address.key), verb)).or_default().push(cells);
        }
        let rows = groups.into_iter().map(|((table, verb), rows)| (&ROW_TABLES[table], verb, rows));
        let events =
            (&EVENTS, Verb::Insert, changes.events.iter().map(tables::event_cells).collect::<Vec<_>>());
        let write = Statement::write(rows.chain([events]).filter(|(.., rows)| !rows.is_empty()));
        // If the write fails, PostgreSQL turns the COMMIT that follows it into a rollback.
        let committed = self
            .link
            .resume(PATIENCE, async |client| try_join!(write.run(client), client.batch_execute("COMMIT")));
        committed.await.map(drop)
    }

    async fn roll_back(&mut self) {
        self.link.close();
    }
}

impl Writer {
    pub(super) fn new(link: Link, clock: Arc<DatabaseClock>) -> Self {
        Self { link, clock }
    }

    /// Begins one long transaction that no gateway can write beside.
    pub async fn begin_bulk(&mut self) -> Result<(), Error> {
        let sql = "BEGIN; SET LOCAL statement_timeout = 0; SET LOCAL synchronous_commit = on;
                   LOCK TABLE checkrein.agent_tenants IN EXCLUSIVE MODE";
        self.link.start(BULK_PATIENCE, async |client| client.batch_execute(sql).await).await
    }

    pub async fn insert(&mut self, table: &'static Table, rows: Vec<Vec<Cell>>) -> Result<(), Error> {
        self.run(&Statement::write([(table, Verb::Insert, rows)])).await.map(drop)
    }

    pub async fn query(&mut self, sql: &str, parameters: Vec<Cell>) -> Result<Vec<Vec<Cell>>, Error> {
        self.run(&Statement::new(sql::qualified(sql), parameters)).await
    }

    async fn run(&mut self, statement: &Statement) -> Result<Vec<Vec<Cell>>, Error> {
        self.link
            .resume(BULK_PATIENCE, async |client| {
                statement.run(client).await?.iter().map(sql::cells).collect()
            })
            .await
    }
}
