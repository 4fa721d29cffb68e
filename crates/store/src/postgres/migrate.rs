use std::time::Duration;

use tokio_postgres::Client;

use super::connect::Link;
use crate::{Error, Purpose};

const MIGRATIONS: [&str; 4] = [
    include_str!("../../migrations/postgres/0001_ledger.sql"),
    include_str!("../../migrations/postgres/0002_usage.sql"),
    include_str!("../../migrations/postgres/0003_console.sql"),
    include_str!("../../migrations/postgres/0004_handoffs.sql"),
];
const OLDEST_SERVER: i32 = 150_000;
const PATIENCE: Duration = Duration::from_mins(10);
/// Gateways that start together take turns. The number is "CKRN".
pub(super) const BEGIN_LOCKED: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0; SELECT pg_advisory_xact_lock(1129009742)";
const CREATE_LIST: &str = "CREATE TABLE checkrein.migrations (number bigint PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now())";

/// How many migrations the database has had, or `None` if it lacks even our schema.
async fn format_of(client: &Client) -> Result<Option<usize>, tokio_postgres::Error> {
    let sql = "SELECT EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relname = 'migrations')
               FROM pg_namespace n WHERE nspname = 'checkrein'";
    match client.query_typed_opt(sql, &[]).await?.map(|row| row.try_get(0)).transpose()? {
        Some(true) => {
            let newest = client
                .query_typed_one("SELECT coalesce(max(number), 0) FROM checkrein.migrations", &[])
                .await?;
            Ok(Some(newest.try_get::<_, i64>(0)? as usize))
        }
        has_schema => Ok(has_schema.map(|_| 0)),
    }
}

pub(super) async fn prepare(link: &mut Link, purpose: Purpose) -> Result<(), Error> {
    let facts = link.start(PATIENCE, async |client| {
        let sql = "SELECT current_setting('server_version_num')::int, current_setting('server_encoding')";
        let server = client.query_typed_one(sql, &[]).await?;
        Ok((server.try_get::<_, i32>(0)?, server.try_get::<_, String>(1)?, format_of(client).await?))
    });
    let refuse = |why: &str| Err(Error::CannotOpen(why.into()));
    let format = match facts.await? {
        (version, ..) if version < OLDEST_SERVER => return refuse("it needs PostgreSQL 15 or later"),
        (_, encoding, _) if encoding != "UTF8" && encoding != "SQL_ASCII" => {
            return refuse("its encoding must be UTF8");
        }
        (.., None | Some(0)) if purpose == Purpose::Inspect => return refuse("it holds no Checkrein tables"),
        (.., Some(format)) if format >= MIGRATIONS.len() => format,
        _ => link.resume(PATIENCE, migrate).await?,
    };
    if format > MIGRATIONS.len() { Err(Error::newer_format(format, MIGRATIONS.len())) } else { Ok(()) }
}

/// Returns the format that the database had once it was our turn.
async fn migrate(client: &Client) -> Result<usize, tokio_postgres::Error> {
    client.batch_execute(BEGIN_LOCKED).await?;
    let found = format_of(client).await?;
    // An administrator may have made the schema for a role that cannot make one.
    if found.is_none() {
        client.batch_execute("CREATE SCHEMA checkrein").await?;
    }
    let format = found.unwrap_or(0);
    if format == 0 {
        client.batch_execute(CREATE_LIST).await?;
    }
    for (index, migration) in MIGRATIONS.iter().enumerate().skip(format) {
        client
            .batch_execute(&format!("{migration}; INSERT INTO checkrein.migrations VALUES ({})", index + 1))
            .await?;
    }
    client.batch_execute("COMMIT").await.map(|()| format)
}
