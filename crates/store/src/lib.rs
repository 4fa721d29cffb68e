//! Loads, locks and writes rows for `checkrein-core`. It holds no business rule.
//!
//! Commands queue. A writer takes all that are waiting, applies them in order, commits once, and only then
//! answers. That keeps a busy tenant fast with every acknowledged write on disk.

mod clock;
mod driver;
mod error;
mod memory;
mod postgres;
mod queries;
mod sqlite;
mod tables;
mod threads;
mod transfer;
mod writer;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::sync::Arc;

use checkrein_core::ledger::{Address, Books, Key};
use checkrein_core::{Stop, TenantId, Timestamp, Txn};
pub use clock::{Clock, SystemClock};
use driver::Reader;
pub use error::Error;
pub use postgres::roles::{Grant, grant};
pub use queries::{Among, EventFilter, Page, StoredEvent};
use threads::{Threads, Writers};
use tokio::sync::mpsc;
pub use transfer::{backup, move_to_postgres};
pub use writer::{Command, Committed, Receipt};
use writer::{Job, LINGER, Outlet, UNHEALTHY_FOR};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Creates the database if need be, and keeps a second server away from a SQLite file.
    Serve,
    /// Creates the database if need be, and works beside a server.
    Set,
    /// Refuses a database that does not exist, so that a mistyped path is not taken for an empty ledger.
    Inspect,
    /// A SQLite file that is about to be thrown away, and so is never flushed.
    Scratch,
}

#[derive(Clone)]
pub struct Options {
    pub purpose: Purpose,
    /// For SQLite. On PostgreSQL the time is the database's.
    pub clock: Arc<dyn Clock>,
    /// Does all work on the caller's runtime, with no thread of its own, so that a test can control time.
    pub is_inline: bool,
}

impl From<Purpose> for Options {
    fn from(purpose: Purpose) -> Self {
        Self { purpose, clock: Arc::new(SystemClock), is_inline: false }
    }
}

pub fn is_postgres(location: &str) -> bool {
    location.starts_with("postgres://") || location.starts_with("postgresql://")
}

#[derive(Clone)]
pub struct Store {
    reader: Arc<dyn Reader>,
    /// One for each writer. A tenant always uses the same one, so its commands keep their order.
    queues: Arc<[mpsc::Sender<Box<dyn Job>>]>,
    outlet: Arc<Outlet>,
    is_shared: bool,
    /// Dropped last, when the closed queues have told the writers to finish.
    _threads: Arc<Threads>,
}

impl Store {
    /// Opens a SQLite file or a `postgres://` URL, and brings its tables up to date.
    pub async fn open(location: &str, options: impl Into<Options>) -> Result<Self, Error> {
        let (options, outlet, is_shared) = (options.into(), Arc::<Outlet>::default(), is_postgres(location));
        let mut writers = Writers::new(outlet.clone(), options.is_inline);
        let reader: Arc<dyn Reader> = if is_shared {
            let (reader, connections) = postgres::open(location, options.purpose).await?;
            connections.into_iter().try_for_each(|connection| writers.start(connection))?;
            Arc::new(reader)
        } else if location.contains("://") || location.contains("password=") {
            // It is not echoed: it may hold a password.
            return Err(Error::CannotOpen(
                "the database is a file's path, or a URL that starts with postgres://".into(),
            ));
        } else {
            let (reader, connection) = sqlite::open(Path::new(location), &options)?;
            writers.start(connection)?;
            Arc::new(reader)
        };
        Ok(Self {
            reader,
            queues: writers.queues.into(),
            outlet,
            is_shared,
            _threads: Arc::new(writers.threads),
        })
    }

    /// Whether other gateways may be writing too. [`on_commit`](Self::on_commit) does not hear of their commits.
    pub fn is_shared(&self) -> bool {
        self.is_shared
    }

    /// Fails for a moment after a write has, as on a full disk, where reads go on working.
    pub fn check_writable(&self) -> Result<(), Error> {
        match *self.outlet.failed_at.lock() {
            _ if self.queues.iter().any(mpsc::Sender::is_closed) => Err(Error::writer_stopped()),
            Some(at) if at.elapsed() < UNHEALTHY_FOR => Err(Error::Unavailable("writes are failing".into())),
            _ => Ok(()),
        }
    }

    /// The database's time.
    pub fn now(&self) -> Timestamp {
        self.reader.now()
    }

    /// Has `listener` called after each commit, on the writer. It must not block. Only the first one is kept.
    pub fn on_commit(&self, listener: impl Fn(Committed) + Send + Sync + 'static) {
        self.outlet.listener.get_or_init(|| Box::new(listener));
    }

    /// Queues a command. It runs whether or not anyone waits for the receipt.
    pub async fn submit<T, F>(&self, command: Command<F>) -> Result<Receipt<T>, Error>
    where
        T: Send + 'static,
        F: Fn(&mut Txn<'_>) -> Result<T, Stop> + Send + 'static,
    {
        let (job, receipt) = command.into_job();
        let mut hasher = DefaultHasher::new();
        job.tenant().hash(&mut hasher);
        let queue = &self.queues[hasher.finish() as usize % self.queues.len()];
        queue.send(job).await.map_err(|_| Error::writer_stopped())?;
        Ok(receipt)
    }

    /// Runs a transition and returns its value once its changes are on disk. `needs` lists rows that it is
    /// likely to read, so that a batch can load them together; any other is loaded when it is asked for.
    pub async fn write<T, F>(&self, tenant: &TenantId, needs: Vec<Key>, transition: F) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Fn(&mut Txn<'_>) -> Result<T, Stop> + Send + 'static,
    {
        self.submit(Command::new(tenant, needs, transition)).await?.wait().await
    }

    /// Returns once everything that was queued before this call has been written.
    pub async fn flush(&self) -> Result<(), Error> {
        for queue in self.queues.iter() {
            let (job, receipt) = Command::new(&TenantId::SHARED, Vec::new(), |_| Ok(())).into_job();
            queue.send(job).await.map_err(|_| Error::writer_stopped())?;
            receipt.wait().await?;
        }
        Ok(())
    }

    /// Gives the tenant's unhurried commands time to be written, on whichever gateway they wait. Where
    /// nothing can be written there is nothing to wait for, and reading still works.
    pub async fn catch_up(&self, tenant: &TenantId) {
        if self.is_shared {
            tokio::time::sleep(4 * LINGER).await;
        }
        // It needs the tenant's lock, so it also waits for a batch that another gateway has begun.
        drop(self.write(tenant, Vec::new(), |_| Ok(())).await);
    }

    /// Runs a function over committed rows, without a lock. A row that it reads later may be the newer one.
    pub async fn read<T>(
        &self,
        tenant: &TenantId,
        needs: Vec<Key>,
        view: impl Fn(&Txn<'_>) -> Result<T, Stop>,
    ) -> Result<T, Error> {
        let mut books = Books::default();
        let mut wanted: Vec<_> = needs.into_iter().map(|key| Address::new(tenant, key)).collect();
        loop {
            if !wanted.is_empty() {
                let docs = self.reader.fetch(&wanted).await?;
                for (address, doc) in wanted.drain(..).zip(docs) {
                    let row = tables::decode(&address, doc.as_deref())?;
                    books.load(address, row);
                }
            }
            match books.view(tenant, self.now(), |txn| view(txn)) {
                Ok(value) => return Ok(value),
                Err(Stop::Missing(address)) => wanted.push(address),
                Err(Stop::Refused(refusal)) => return Err(refusal.into()),
            }
        }
    }

    /// Clears erased text out of the places where the database keeps old copies of it, as far as it can.
    pub async fn scrub(&self) -> Result<(), Error> {
        self.reader.scrub().await
    }
}
