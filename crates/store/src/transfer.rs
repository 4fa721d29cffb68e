//! Copying a SQLite database: into a backup file, or into PostgreSQL for good.

use std::fs::File;
use std::path::Path;

use checkrein_core::Digest;

use crate::driver::{Cell, Connection, Reader};
use crate::tables::{EVENTS, ROW_TABLES, Table};
use crate::{Error, Purpose, is_postgres, postgres, sqlite};

const ROWS_PER_PAGE: usize = 1000;
/// One of these can be megabytes long.
const CONTENTS_PER_PAGE: usize = 50;

fn sqlite_path(location: &str, otherwise: &str) -> Result<std::path::PathBuf, Error> {
    if is_postgres(location) { Err(Error::CannotOpen(otherwise.into())) } else { Ok(location.into()) }
}

/// Writes a consistent copy of a database that may be in use. `to` appears whole or not at all, and must be new.
pub fn backup(from: &str, to: &Path) -> Result<(), Error> {
    let from =
        sqlite_path(from, "this backs up a SQLite file; for PostgreSQL use `pg_dump --schema=checkrein`")?;
    let cannot_write =
        |error: std::io::Error| Error::CannotOpen(format!("cannot write {}: {error}", to.display()));
    if to.exists() {
        return Err(cannot_write(std::io::ErrorKind::AlreadyExists.into()));
    }
    let (_, source) = sqlite::open(&from, &Purpose::Inspect.into())?;
    let folder = to.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let copy = tempfile::NamedTempFile::new_in(folder).map_err(cannot_write)?;
    source.copy_into(copy.path())?;
    copy.as_file().sync_all().map_err(cannot_write)?;
    copy.persist_noclobber(to).map_err(|failed| cannot_write(failed.error))?;
    File::open(folder).and_then(|folder| folder.sync_all()).map_err(cannot_write)
}

/// Copies every row into an empty PostgreSQL database, reads them all back, and commits only if they are the
/// same. Returns each table's number of rows. The file is left as it is, but no gateway will serve it again.
pub async fn move_to_postgres(from: &str, to: &str) -> Result<Vec<(&'static str, usize)>, Error> {
    let from = sqlite_path(from, "the database to move must be a SQLite file")?;
    if !is_postgres(to) {
        return Err(Error::CannotOpen("the destination must be a postgres:// URL".into()));
    }
    let (source, mut guard) = sqlite::open(&from, &Purpose::Inspect.into())?;
    guard.keep_servers_away()?;
    // The write lock keeps the command line away too.
    guard.begin(&[], &[]).await?;
    let (_, mut writers) = postgres::open(to, Purpose::Set).await?;
    let target = writers.first_mut().ok_or_else(Error::writer_stopped)?;
    target.begin_bulk().await?;
    if !target.query("SELECT tenant_id FROM agent_tenants LIMIT 1", Vec::new()).await?.is_empty() {
        return Err(Error::CannotOpen(
            "the PostgreSQL database already has tenants; nothing was moved".into(),
        ));
    }

    let mut counts = Vec::new();
    // The settings say only which policy is in force, which the next gateway says anew.
    for table in ROW_TABLES.iter().filter(|table| table.name != "agent_settings").chain([&EVENTS]) {
        let (mut sent, mut stored) = (Scan::of(table), Scan::of(table));
        while let Some(rows) = sent.next(async |sql, after| source.query(sql, after).await).await? {
            target.insert(table, rows).await?;
        }
        while stored.next(async |sql, after| target.query(&sql, after).await).await?.is_some() {}
        if (sent.count, sent.digest) != (stored.count, stored.digest) {
            return Err(Error::Corrupt(format!(
                "{} did not read back as it was written; nothing was moved",
                table.name
            )));
        }
        counts.push((table.name, sent.count));
    }
    // Before the commit: with both databases in service, an approved action would be sent from each.
    guard.mark_moved()?;
    target.query("COMMIT", Vec::new()).await?;
    Ok(counts)
}

/// Reads a table in key order, and keeps a digest of all that it has read.
struct Scan {
    table: &'static Table,
    after: Vec<Cell>,
    count: usize,
    digest: Digest,
}

impl Scan {
    fn of(table: &'static Table) -> Self {
        Self { table, after: Vec::new(), count: 0, digest: Digest::default() }
    }

    async fn next(
        &mut self,
        query: impl AsyncFnOnce(String, Vec<Cell>) -> Result<Vec<Vec<Cell>>, Error>,
    ) -> Result<Option<Vec<Vec<Cell>>>, Error> {
        let Table { name, columns, .. } = self.table;
        let (key, limit) = (
            columns[..2].join(", "),
            if *name == "agent_contents" { CONTENTS_PER_PAGE } else { ROWS_PER_PAGE },
        );
        let rest = if self.after.is_empty() { String::new() } else { format!("WHERE ({key}) > ($1, $2)") };
        let sql = format!("SELECT {} FROM {name} {rest} ORDER BY {key} LIMIT {limit}", columns.join(", "));
        let rows = query(sql, self.after.clone()).await?;
        let Some(last) = rows.last() else { return Ok(None) };
        self.after = last[..2].to_vec();
        self.count += rows.len();
        for text in rows.iter().flatten().cloned().map(Cell::into_text) {
            self.digest =
                self.digest.chain(&[text.is_some().into()]).chain(text.unwrap_or_default().as_bytes());
        }
        Ok(Some(rows))
    }
}
