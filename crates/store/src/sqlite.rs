//! SQLite: one file, write-ahead logging, a flush at every commit, and one server at a time.

use std::fs::{File, OpenOptions, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_trait::async_trait;
use checkrein_core::ledger::{Address, Change, Changes};
use checkrein_core::{TenantId, Timestamp};
use parking_lot::Mutex;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{ErrorCode, OpenFlags, OptionalExtension, ToSql, params_from_iter};

use crate::driver::{Cell, Connection, Reader};
use crate::tables::{self, EVENTS, ROW_TABLES, Table, table_of};
use crate::{Clock, Error, Options, Purpose};

const MIGRATIONS: [&str; 4] = [
    include_str!("../migrations/sqlite/0001_ledger.sql"),
    include_str!("../migrations/sqlite/0002_usage.sql"),
    include_str!("../migrations/sqlite/0003_console.sql"),
    include_str!("../migrations/sqlite/0004_handoffs.sql"),
];
/// "CKRN", in the file's header.
const APPLICATION_ID: i32 = 0x434b_524e;
/// A busy server lets go of the write lock only for moments, so another process has to ask often.
const BUSY_PAUSE: Duration = Duration::from_micros(250);
const BUSY_TRIES: i32 = 40_000;
/// The extension of the file that marks a database as moved.
const MOVED: &str = "moved";
const MOST_IDLE_READERS: usize = 8;

struct Statements {
    select: String,
    insert: String,
    update: String,
    delete: String,
}

static ROW_SQL: LazyLock<Vec<Statements>> = LazyLock::new(|| ROW_TABLES.iter().map(Statements::of).collect());
static EVENT_SQL: LazyLock<Statements> = LazyLock::new(|| Statements::of(&EVENTS));

impl Statements {
    fn of(table: &Table) -> Self {
        let (name, key) = (table.name, "tenant_id = ?1 AND id = ?2");
        let changes: Vec<_> =
            table.changing().map(|(place, column)| format!("{column} = ?{}", place + 1)).collect();
        let blanks = vec!["?"; table.columns.len()].join(", ");
        Self {
            select: format!("SELECT doc FROM {name} WHERE {key}"),
            // With the default, ABORT, SQLite keeps a journal to undo each statement. A failed batch is undone whole.
            insert: format!("INSERT OR FAIL INTO {name} ({}) VALUES ({blanks})", table.columns.join(", ")),
            update: format!("UPDATE OR FAIL {name} SET {} WHERE {key}", changes.join(", ")),
            delete: format!("DELETE FROM {name} WHERE {key}"),
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::ConstraintViolation | ErrorCode::TooBig) => Self::Rejected(error.to_string()),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

impl ToSql for Cell {
    fn to_sql(&self, place: Assign<'_>) -> rusqlite::Result<()> {
        match self {
            Self::Int(number) => number.to_sql(place),
            Self::Text(text) => text.to_sql(place),
        }
    }
}

pub(crate) fn open(path: &Path, options: &Options) -> Result<(Readers, Writer), Error> {
    let opened = || {
        // Closing any handle on the file drops this process's locks on it, so an existing file is left to SQLite.
        if options.purpose != Purpose::Inspect && !path.exists() {
            private_file(path)?;
        }
        let path = path.canonicalize()?;
        let marker = path.with_added_extension(MOVED);
        if options.purpose != Purpose::Inspect && marker.exists() {
            let undo =
                format!("to go back to this file, stop those gateways and delete {}", marker.display());
            return Err(Error::CannotOpen(format!("it has been moved to PostgreSQL; {undo}")));
        }
        let server_lock = (options.purpose == Purpose::Serve).then(|| lock(&path)).transpose()?;
        let connection = connect(&path)?;
        if options.purpose == Purpose::Scratch {
            connection.execute_batch("PRAGMA synchronous = OFF")?;
        }
        prepare(&connection)?;
        let (clock, is_inline) = (options.clock.clone(), options.is_inline);
        let pool = Arc::new(Pool { path: path.clone(), idle: Mutex::default() });
        Ok((
            Readers { pool, clock: clock.clone(), is_inline },
            Writer { connection, path, clock, server_lock },
        ))
    };
    opened().map_err(|error| Error::CannotOpen(format!("cannot open {}: {}", path.display(), error.cause())))
}

/// The database holds customers' text, so only its owner may read it. SQLite gives its other files the same mode.
fn private_file(path: &Path) -> std::io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true).append(true).open(path)
}

fn lock(database: &Path) -> Result<File, Error> {
    let file = private_file(&database.with_added_extension("lock"))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Error::CannotOpen("another server is using this file".into())),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

fn wait_while_busy(tries: i32) -> bool {
    std::thread::sleep(BUSY_PAUSE);
    tries < BUSY_TRIES
}

fn connect(path: &Path) -> Result<rusqlite::Connection, Error> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let mut connection = rusqlite::Connection::open_with_flags(path, flags)?;
    connection.busy_handler(Some(wait_while_busy))?;
    connection.set_prepared_statement_cache_capacity(128);
    // `fullfsync` is what makes a flush reach the disk on macOS.
    connection
        .execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY")?;
    Ok(connection)
}

/// The file's format, which is the number of migrations that it has had.
fn format_of(connection: &rusqlite::Connection) -> Result<usize, Error> {
    let sql = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
               FROM pragma_application_id, pragma_user_version";
    let read = |row: &rusqlite::Row<'_>| {
        Ok((row.get::<_, i32>(0)?, row.get::<_, u32>(1)? as usize, row.get::<_, u32>(2)?))
    };
    match connection.query_one(sql, [], read)? {
        (APPLICATION_ID, format, _) if format > MIGRATIONS.len() => {
            Err(Error::newer_format(format, MIGRATIONS.len()))
        }
        (APPLICATION_ID, format, _) => Ok(format),
        (0, 0, 0) => Ok(0),
        _ => Err(Error::CannotOpen("it is some other program's database".into())),
    }
}

fn prepare(connection: &rusqlite::Connection) -> Result<(), Error> {
    let format = format_of(connection)?;
    // Switching to WAL can report "busy" without asking the busy handler.
    let mut tries = 0;
    while let Err(error) = connection.execute_batch("PRAGMA journal_mode = WAL") {
        tries += 1;
        if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || !wait_while_busy(tries) {
            return Err(error.into());
        }
    }
    connection.execute_batch(
        "PRAGMA secure_delete = ON; PRAGMA cache_size = -4096; PRAGMA wal_autocheckpoint = 4096;
         PRAGMA journal_size_limit = 67108864",
    )?;
    if format < MIGRATIONS.len() {
        connection.execute_batch("BEGIN IMMEDIATE")?;
        MIGRATIONS[format_of(connection)?..]
            .iter()
            .try_for_each(|migration| connection.execute_batch(migration))?;
        let stamp =
            format!("PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {}", MIGRATIONS.len());
        connection.execute_batch(&format!("{stamp}; COMMIT"))?;
    }
    Ok(())
}

fn fetch(connection: &rusqlite::Connection, addresses: &[Address]) -> Result<Vec<Option<String>>, Error> {
    let doc = |address: &Address| {
        let mut select = connection.prepare_cached(&ROW_SQL[table_of(&address.key)].select)?;
        select.query_row((address.tenant.as_str(), address.key.to_string()), |row| row.get(0)).optional()
    };
    Ok(addresses.iter().map(doc).collect::<Result<_, _>>()?)
}

fn execute(connection: &rusqlite::Connection, sql: &str) -> Result<(), Error> {
    connection.prepare_cached(sql)?.execute([])?;
    Ok(())
}

pub(crate) struct Writer {
    connection: rusqlite::Connection,
    path: PathBuf,
    clock: Arc<dyn Clock>,
    server_lock: Option<File>,
}

impl Writer {
    pub fn keep_servers_away(&mut self) -> Result<(), Error> {
        self.server_lock = Some(lock(&self.path)?);
        Ok(())
    }

    pub fn mark_moved(&self) -> Result<(), Error> {
        Ok(private_file(&self.path.with_added_extension(MOVED))?.sync_all()?)
    }

    /// Copies one snapshot into an empty file, without holding up a server's writes.
    pub fn copy_into(&self, file: &Path) -> Result<(), Error> {
        self.connection.execute("VACUUM INTO ?1", [file.to_string_lossy()])?;
        Ok(())
    }
}

#[async_trait]
impl Connection for Writer {
    const IS_REMOTE: bool = false;

    async fn begin(
        &mut self,
        _: &[&TenantId],
        addresses: &[Address],
    ) -> Result<(Timestamp, Vec<Option<String>>), Error> {
        // One lock covers the whole file, and so every tenant.
        execute(&self.connection, "BEGIN IMMEDIATE")?;
        Ok((self.clock.now(), fetch(&self.connection, addresses)?))
    }

    async fn load(&mut self, addresses: &[Address]) -> Result<Vec<Option<String>>, Error> {
        fetch(&self.connection, addresses)
    }

    async fn commit(&mut self, changes: &Changes) -> Result<(), Error> {
        // Changes come sorted by table, so each statement is looked up once for many rows.
        let by_table = |a: &Change, b: &Change| table_of(&a.address().key) == table_of(&b.address().key);
        for changes in changes.rows.chunk_by(by_table) {
            let sql = &ROW_SQL[table_of(&changes[0].address().key)];
            let [insert, update] = [&sql.insert, &sql.update].map(|sql| self.connection.prepare_cached(sql));
            let (mut insert, mut update) = (insert?, update?);
            for change in changes {
                match change {
                    Change::Insert(address, row) => {
                        insert.execute(params_from_iter(tables::row_cells(address, row)?))?
                    }
                    Change::Update(address, row) => {
                        update.execute(params_from_iter(tables::row_cells(address, row)?))?
                    }
                    Change::Delete(address) => self
                        .connection
                        .prepare_cached(&sql.delete)?
                        .execute(params_from_iter(tables::key_cells(address)))?,
                };
            }
        }
        let mut insert = self.connection.prepare_cached(&EVENT_SQL.insert)?;
        for event in &changes.events {
            insert.execute(params_from_iter(tables::event_cells(event)))?;
        }
        execute(&self.connection, "COMMIT")
    }

    async fn roll_back(&mut self) {
        // Some errors have ended the transaction already.
        drop(self.connection.execute_batch("ROLLBACK"));
    }
}

struct Pool {
    path: PathBuf,
    idle: Mutex<Vec<rusqlite::Connection>>,
}

impl Pool {
    fn with<T>(&self, work: impl FnOnce(&mut rusqlite::Connection) -> Result<T, Error>) -> Result<T, Error> {
        let idle = self.idle.lock().pop();
        let mut connection = idle.map_or_else(|| connect(&self.path), Ok)?;
        let value = work(&mut connection)?;
        let mut idle = self.idle.lock();
        if idle.len() < MOST_IDLE_READERS {
            idle.push(connection);
        }
        Ok(value)
    }
}

pub(crate) struct Readers {
    pool: Arc<Pool>,
    clock: Arc<dyn Clock>,
    is_inline: bool,
}

impl Readers {
    /// For work that may take longer than a task should hold its thread.
    async fn aside<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut rusqlite::Connection) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        if self.is_inline {
            return self.pool.with(work);
        }
        let pool = self.pool.clone();
        tokio::task::spawn_blocking(move || pool.with(work)).await.map_err(|_| Error::Panicked)?
    }
}

fn cell(value: ValueRef<'_>) -> Cell {
    match value {
        ValueRef::Integer(number) => Cell::Int(Some(number)),
        ValueRef::Text(bytes) => Cell::text(String::from_utf8_lossy(bytes)),
        _ => Cell::Text(None),
    }
}

#[async_trait]
impl Reader for Readers {
    fn now(&self) -> Timestamp {
        self.clock.now()
    }

    /// A few lookups by key take less time than handing them to another thread would.
    async fn fetch(&self, addresses: &[Address]) -> Result<Vec<Option<String>>, Error> {
        self.pool.with(|connection| {
            execute(connection, "BEGIN")?;
            let docs = fetch(connection, addresses)?;
            execute(connection, "COMMIT").map(|()| docs)
        })
    }

    async fn query(&self, sql: String, parameters: Vec<Cell>) -> Result<Vec<Vec<Cell>>, Error> {
        self.aside(move |connection| {
            let mut select = connection.prepare_cached(&sql.replace('$', "?"))?;
            let width = select.column_count();
            let cells =
                |row: &rusqlite::Row<'_>| (0..width).map(|column| row.get_ref(column).map(cell)).collect();
            Ok(select.query_map(params_from_iter(parameters), cells)?.collect::<Result<_, _>>()?)
        })
        .await
    }

    async fn scrub(&self) -> Result<(), Error> {
        self.aside(|connection| {
            // The writer is held up for as long as this waits for readers, so it does not wait long.
            connection.busy_timeout(Duration::from_millis(200))?;
            connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
            Ok(connection.busy_handler(Some(wait_while_busy))?)
        })
        .await
    }
}
