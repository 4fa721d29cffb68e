//! Lists, in SQL that every database understands. They find rows; what the rows mean is decided elsewhere.

use std::fmt::{Display, Write};
use std::str::FromStr;

use checkrein_core::action::{Action, Status};
use checkrein_core::audit::{MILESTONE_EVERY, Topic};
use checkrein_core::handoff::Handoff;
use checkrein_core::identity::{ApiKey, Member};
use checkrein_core::ledger::{Address, Key, Record};
use checkrein_core::metering::Usage;
use checkrein_core::run::{self, Run, RunLabel};
use checkrein_core::{ActionId, Digest, RunId, SessionId, TenantId, ThreadId, Timestamp, UsageId, UserId};

use crate::driver::Cell;
use crate::{Error, Store};

/// Up to `limit` rows that follow the one with the id `after`.
#[derive(Clone, Debug)]
pub struct Page {
    pub after: Option<String>,
    pub limit: usize,
}

impl Page {
    pub fn first(limit: usize) -> Self {
        Self { after: None, limit }
    }
}

#[derive(Clone, Debug)]
pub enum Among {
    Tenant,
    /// The tenant's actions in one status, apart from dry runs and reads in flight. Not `succeeded` or `denied`,
    /// which are most of them and have no index.
    Status(Status),
    Resource(Digest),
    Thread(ThreadId),
    Run(RunId),
}

#[derive(Clone, Debug, Default)]
pub struct EventFilter {
    pub topic: Option<Topic>,
    pub person: Option<UserId>,
}

#[derive(Clone, Debug)]
pub struct StoredEvent {
    pub seq: u64,
    pub run: Option<String>,
    pub body: String,
    pub hash: String,
}

struct Select {
    sql: String,
    parameters: Vec<Cell>,
}

impl Select {
    fn new(sql: impl Into<String>) -> Self {
        Self { sql: sql.into(), parameters: Vec::new() }
    }

    fn of(columns: &str, table: &str, tenant: &TenantId) -> Self {
        Self::new(format!("SELECT {columns} FROM {table} WHERE")).with("tenant_id =", Cell::text(tenant))
    }

    fn with(mut self, sql: &str, parameter: Cell) -> Self {
        self.parameters.push(parameter);
        let _ = write!(self.sql, " {sql} ${}", self.parameters.len());
        self
    }

    fn and(self, test: &str, value: Option<impl Display>) -> Self {
        match value {
            Some(value) => self.with(&format!("AND {test}"), Cell::text(value)),
            None => self,
        }
    }

    fn page(self, page: &Page) -> Self {
        self.and("id >", page.after.as_ref()).with("ORDER BY id LIMIT", Cell::int(page.limit))
    }

    fn page_backwards(self, page: &Page) -> Self {
        self.and("id <", page.after.as_ref()).with("ORDER BY id DESC LIMIT", Cell::int(page.limit))
    }
}

fn corrupt() -> Error {
    Error::Corrupt("a listed row is not in the expected form".into())
}

fn parsed<T: FromStr>(cell: Option<Cell>) -> Result<T, Error> {
    cell.and_then(Cell::into_text).and_then(|text| text.parse().ok()).ok_or_else(corrupt)
}

impl Store {
    async fn rows<T>(
        &self,
        select: Select,
        read: impl Fn(&mut std::vec::IntoIter<Cell>) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let rows = self.reader.query(select.sql, select.parameters).await?;
        rows.into_iter().map(|row| read(&mut row.into_iter())).collect()
    }

    async fn docs<R: Record>(&self, select: Select) -> Result<Vec<R>, Error> {
        self.rows(select, |row| serde_json::from_str(&parsed::<String>(row.next())?).map_err(|_| corrupt()))
            .await
    }

    /// Newest first.
    pub async fn runs(&self, tenant: &TenantId, page: &Page) -> Result<Vec<Run>, Error> {
        self.docs(Select::of("doc", "agent_runs", tenant).page_backwards(page)).await
    }

    /// Those of the oldest runs first.
    pub async fn handoffs(&self, tenant: &TenantId, page: &Page) -> Result<Vec<Handoff>, Error> {
        self.docs(Select::of("doc", "agent_handoffs", tenant).page(page)).await
    }

    pub async fn members(&self, tenant: &TenantId, page: &Page) -> Result<Vec<Member>, Error> {
        self.docs(Select::of("doc", "agent_members", tenant).page(page)).await
    }

    pub async fn keys(&self, tenant: &TenantId, page: &Page) -> Result<Vec<ApiKey>, Error> {
        self.docs(Select::of("doc", "agent_keys", tenant).page(page)).await
    }

    /// Newest first.
    pub async fn actions(&self, tenant: &TenantId, among: &Among, page: &Page) -> Result<Vec<Action>, Error> {
        let listed = Select::of("doc", "agent_actions", tenant);
        let (column, owner, link) = match among {
            Among::Thread(thread) => ("thread", Cell::text(thread), "previous_in_thread"),
            Among::Run(run) => ("run_id", Cell::text(run), "previous_in_run"),
            Among::Resource(resource) => {
                return self.docs(listed.and("resource =", Some(resource)).page_backwards(page)).await;
            }
            Among::Tenant => return self.docs(listed.page_backwards(page)).await,
            Among::Status(status) => {
                let mut select = listed.and("status =", Some(status));
                // Spelt as in the partial index, so that the planner can use it.
                select
                    .sql
                    .push_str(" AND status <> 'succeeded' AND status <> 'denied' AND status <> 'reading'");
                return self.docs(select.page_backwards(page)).await;
            }
        };
        let newest = self.read(tenant, Vec::new(), |txn| match among {
            Among::Thread(thread) => run::last_in_thread(txn, thread),
            Among::Run(run) => Ok(txn.get::<Run>(run)?.last_action),
            _ => Ok(None),
        });
        let (start, first) = match &page.after {
            Some(after) => (Cell::text(after), link),
            None => (Cell::maybe(newest.await?), "id"),
        };
        // Subqueries and not joins, so that every step is a lookup by key, whatever a planner believes. The first
        // step checks the owner, because a cursor can name any action.
        let of_step =
            |column| format!("(SELECT {column} FROM agent_actions WHERE tenant_id = $1 AND id = walk.step)");
        let sql = format!(
            "WITH RECURSIVE walk(step) AS (
                 SELECT {first} FROM agent_actions WHERE tenant_id = $1 AND id = $2 AND {column} = $3
                 UNION ALL SELECT {} FROM walk WHERE step IS NOT NULL)
             SELECT {} FROM walk WHERE step IS NOT NULL",
            of_step(link),
            of_step("doc"),
        );
        let select = Select { sql, parameters: vec![Cell::text(tenant), start, owner] };
        self.docs(select.with("LIMIT", Cell::int(page.limit))).await
    }

    /// The actions that wait for a member, soonest to expire first, from after the one with this expiry and id.
    pub async fn inbox(
        &self,
        tenant: &TenantId,
        after: Option<(Timestamp, ActionId)>,
        limit: usize,
    ) -> Result<Vec<Action>, Error> {
        let (until, id) =
            after.map_or((Timestamp::default(), String::new()), |(until, id)| (until, id.to_string()));
        let select = Select::of("doc", "agent_actions", tenant)
            .with("AND inbox_until IS NOT NULL AND (inbox_until, id) > (", Cell::int(until.millis()))
            .with(",", Cell::text(id));
        self.docs(select.with(") ORDER BY inbox_until, id LIMIT", Cell::int(limit))).await
    }

    /// How many actions wait for a member, counted up to `most`.
    pub async fn inbox_size(&self, tenant: &TenantId, most: usize) -> Result<usize, Error> {
        let select = Select::of("id", "agent_actions", tenant);
        let select =
            select.with("AND inbox_until IS NOT NULL ORDER BY inbox_until, id LIMIT", Cell::int(most));
        Ok(self.rows(select, |_| Ok(())).await?.len())
    }

    /// The runs with a subject or a thread that begins with `text`, each with its cursor. Those of one name come newest first.
    pub async fn labelled_runs(
        &self,
        tenant: &TenantId,
        text: &str,
        page: &Page,
    ) -> Result<Vec<(String, RunId)>, Error> {
        let start = RunLabel::start(text);
        let end = format!("{start}{}", char::MAX);
        let page = Page { after: page.after.clone().filter(|after| *after < end).or(Some(end)), ..*page };
        let select =
            Select::of("id, doc", "agent_labels", tenant).and("id >=", Some(start)).page_backwards(&page);
        self.rows(select, |row| {
            let (id, doc) = (parsed(row.next())?, parsed::<String>(row.next())?);
            Ok((id, serde_json::from_str::<RunLabel>(&doc).map_err(|_| corrupt())?.run))
        })
        .await
    }

    /// Those of these actions that exist and can be read, in one query.
    pub async fn actions_by_id(&self, ids: &[(TenantId, ActionId)]) -> Result<Vec<Action>, Error> {
        let addresses: Vec<_> =
            ids.iter().map(|(tenant, id)| Address::new(tenant, Key::Action(*id))).collect();
        let docs = self.reader.fetch(&addresses).await?;
        Ok(docs.into_iter().filter_map(|doc| serde_json::from_str(&doc?).ok()).collect())
    }

    /// Actions of any tenant whose timers had run out `by` then, most overdue first.
    pub async fn due_actions(&self, by: Timestamp, limit: usize) -> Result<Vec<(TenantId, ActionId)>, Error> {
        self.due("agent_actions", by, limit).await
    }

    /// The same for reservations.
    pub async fn due_usage(&self, by: Timestamp, limit: usize) -> Result<Vec<(TenantId, UsageId)>, Error> {
        self.due("agent_usage", by, limit).await
    }

    /// The same for notices, each by the position of its event.
    pub async fn due_notices(&self, by: Timestamp, limit: usize) -> Result<Vec<(TenantId, u64)>, Error> {
        self.due("agent_notices", by, limit).await
    }

    pub async fn expired_sessions(
        &self,
        by: Timestamp,
        limit: usize,
    ) -> Result<Vec<(TenantId, SessionId)>, Error> {
        self.due("agent_sessions", by, limit).await
    }

    async fn due<Id: FromStr>(
        &self,
        table: &str,
        by: Timestamp,
        limit: usize,
    ) -> Result<Vec<(TenantId, Id)>, Error> {
        let select = Select::new(format!("SELECT tenant_id, id FROM {table} WHERE"))
            .with("due_at <=", Cell::int(by.millis()))
            .with("ORDER BY due_at LIMIT", Cell::int(limit));
        self.rows(select, |row| Ok((parsed(row.next())?, parsed(row.next())?))).await
    }

    /// Newest first, down to the id `oldest`.
    pub async fn usage(
        &self,
        tenant: &TenantId,
        oldest: Option<UsageId>,
        page: &Page,
    ) -> Result<Vec<Usage>, Error> {
        self.docs(Select::of("doc", "agent_usage", tenant).and("id >=", oldest).page_backwards(page)).await
    }

    /// Newest first.
    pub async fn unresolved_usage(&self, tenant: &TenantId, page: &Page) -> Result<Vec<Usage>, Error> {
        let mut select = Select::of("doc", "agent_usage", tenant);
        // Spelt as in the partial index, so that the planner can use it.
        select.sql.push_str(" AND status = 'unresolved'");
        self.docs(select.page_backwards(page)).await
    }

    /// The ids between `after` and `before` that still have content. Runs' and actions' ids share the table.
    pub async fn content_ids<T>(
        &self,
        tenant: &TenantId,
        after: T,
        before: T,
        limit: usize,
    ) -> Result<Vec<T>, Error>
    where
        T: FromStr + Display,
    {
        let page = Page { after: Some(after.to_string()), limit };
        let select = Select::of("id", "agent_contents", tenant).and("id <", Some(before)).page(&page);
        self.rows(select, |row| parsed(row.next())).await
    }

    /// A tenant's events from position `after` on.
    pub async fn events(
        &self,
        tenant: &TenantId,
        after: u64,
        limit: usize,
    ) -> Result<Vec<StoredEvent>, Error> {
        let select =
            Select::of("seq, run_id, body, hash", "agent_events", tenant).with("AND seq >", Cell::int(after));
        self.stored_events(select.with("ORDER BY seq LIMIT", Cell::int(limit))).await
    }

    /// A tenant's events before position `before`, newest first.
    pub async fn events_before(
        &self,
        tenant: &TenantId,
        filter: &EventFilter,
        before: u64,
        limit: usize,
    ) -> Result<Vec<StoredEvent>, Error> {
        let (test, value) = match (&filter.person, filter.topic) {
            (Some(person), _) => ("person =", Some(person.to_string())),
            (None, topic) => ("topic =", topic.map(|topic| topic.to_string())),
        };
        let select = Select::of("seq, run_id, body, hash", "agent_events", tenant)
            .and(test, value)
            // Not as a plain comparison, which could use the topic's index in place of the person's.
            .and("topic || '' =", filter.topic.filter(|_| filter.person.is_some()))
            .with("AND seq <", Cell::int(before));
        self.stored_events(select.with("ORDER BY seq DESC LIMIT", Cell::int(limit))).await
    }

    /// A run's events from position `after` on. It walks back from the first milestone beyond the page.
    pub async fn run_events(
        &self,
        tenant: &TenantId,
        run: &Run,
        after: u64,
        limit: usize,
    ) -> Result<Vec<StoredEvent>, Error> {
        let sql = format!(
            "WITH RECURSIVE walk(step) AS (
                 SELECT coalesce((SELECT seq FROM agent_events WHERE tenant_id = $1 AND milestone_of = $2 AND seq > $3
                                  ORDER BY seq LIMIT 1 OFFSET $4), $5)
                 UNION ALL SELECT (SELECT previous_seq FROM agent_events WHERE tenant_id = $1 AND seq = walk.step)
                 FROM walk WHERE step > $3)
             SELECT step, {} FROM walk WHERE step > $3 ORDER BY step LIMIT $6",
            ["run_id", "body", "hash"].map(|column| format!("(SELECT {column} FROM agent_events WHERE tenant_id = $1 AND seq = walk.step)")).join(", ")
        );
        let numbers =
            [after, (limit as u64).div_ceil(MILESTONE_EVERY), run.last_event.unwrap_or(0), limit as u64];
        let parameters =
            [Cell::text(tenant), Cell::text(run.id)].into_iter().chain(numbers.map(Cell::int)).collect();
        self.stored_events(Select { sql, parameters }).await
    }

    async fn stored_events(&self, select: Select) -> Result<Vec<StoredEvent>, Error> {
        self.rows(select, |row| {
            let (seq, run) = (parsed(row.next())?, row.next().and_then(Cell::into_text));
            Ok(StoredEvent { seq, run, body: parsed(row.next())?, hash: parsed(row.next())? })
        })
        .await
    }

    pub async fn tenants(&self) -> Result<Vec<TenantId>, Error> {
        self.tenant_ids("SELECT tenant_id FROM agent_tenants ORDER BY tenant_id").await
    }

    /// Also those whose own row has been removed, which an audit must not overlook.
    pub async fn tenants_with_traces(&self) -> Result<Vec<TenantId>, Error> {
        let tables = ["agent_tenants", "agent_members", "agent_events"];
        let all = tables.map(|table| format!("SELECT DISTINCT tenant_id FROM {table}")).join(" UNION ");
        self.tenant_ids(&format!("{all} ORDER BY 1")).await
    }

    /// Those with events after their newest checkpoint.
    pub async fn unsigned_tenants(&self) -> Result<Vec<TenantId>, Error> {
        self.tenant_ids("SELECT tenant_id FROM agent_tenants WHERE unsigned_events > 0 ORDER BY tenant_id")
            .await
    }

    async fn tenant_ids(&self, sql: &str) -> Result<Vec<TenantId>, Error> {
        self.rows(Select::new(sql), |row| parsed(row.next())).await
    }
}
