//! The batching writer.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use checkrein_core::action::Work;
use checkrein_core::ledger::{Address, Books, Change, Key};
use checkrein_core::{ActionId, Stop, TenantId, Timestamp, Txn};
use tokio::sync::{mpsc, oneshot};

use crate::driver::Connection;
use crate::{Error, tables};

const MOST_PER_BATCH: usize = 512;
/// How long commands that nobody waits for may wait for one that somebody does, to share its flush.
const LINGER: Duration = Duration::from_millis(3);

pub(crate) type Listener = Box<dyn Fn(Committed) + Send + Sync>;

/// What a commit means for the rest of the gateway.
pub struct Committed {
    pub changed_actions: Vec<ActionId>,
    pub work: Vec<Work>,
}

pub struct Command<F> {
    tenant: TenantId,
    needs: Vec<Key>,
    is_hurried: bool,
    transition: F,
}

impl<F> Command<F> {
    pub fn new<T>(tenant: &TenantId, needs: Vec<Key>, transition: F) -> Self
    where
        F: Fn(&mut Txn<'_>) -> Result<T, Stop>,
    {
        Self { tenant: tenant.clone(), needs, is_hurried: true, transition }
    }

    /// For a write that no reply waits for, and whose loss in a crash is safe.
    #[must_use]
    pub fn unhurried(self) -> Self {
        Self { is_hurried: false, ..self }
    }

    pub(crate) fn into_job<T>(self) -> (Box<dyn Job>, Receipt<T>)
    where
        T: Send + 'static,
        F: Fn(&mut Txn<'_>) -> Result<T, Stop> + Send + 'static,
    {
        let (reply, receipt) = oneshot::channel();
        (Box::new(Queued { command: self, result: Err(Error::Panicked), reply }), Receipt(receipt))
    }
}

pub struct Receipt<T>(oneshot::Receiver<Result<T, Error>>);

impl<T> Receipt<T> {
    pub async fn wait(self) -> Result<T, Error> {
        self.0.await.map_err(|_| Error::writer_stopped())?
    }
}

pub(crate) trait Job: Send {
    fn tenant(&self) -> &TenantId;
    fn needs(&self) -> &[Key];
    fn is_hurried(&self) -> bool;
    /// Keeps the result for `answer`, unless it returns a row that has to be loaded first.
    fn run(&mut self, books: &mut Books, now: Timestamp) -> Option<Address>;
    fn fail(&mut self, error: Error);
    fn answer(self: Box<Self>);
}

struct Queued<T, F> {
    command: Command<F>,
    result: Result<T, Error>,
    reply: oneshot::Sender<Result<T, Error>>,
}

impl<T: Send, F: Fn(&mut Txn<'_>) -> Result<T, Stop> + Send> Job for Queued<T, F> {
    fn tenant(&self) -> &TenantId {
        &self.command.tenant
    }

    fn needs(&self) -> &[Key] {
        &self.command.needs
    }

    fn is_hurried(&self) -> bool {
        self.command.is_hurried
    }

    fn run(&mut self, books: &mut Books, now: Timestamp) -> Option<Address> {
        // The books take a transition's writes only after it has returned, so a panic leaves them whole.
        let apply = AssertUnwindSafe(|| books.apply(&self.command.tenant, now, &self.command.transition));
        self.result = match catch_unwind(apply) {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(Stop::Missing(address))) => return Some(address),
            Ok(Err(Stop::Refused(refusal))) => Err(refusal.into()),
            Err(_) => Err(Error::Panicked),
        };
        None
    }

    fn fail(&mut self, error: Error) {
        self.result = Err(error);
    }

    fn answer(self: Box<Self>) {
        // The caller may have stopped waiting.
        drop(self.reply.send(self.result));
    }
}

pub(crate) async fn run(
    mut connection: impl Connection,
    mut queue: mpsc::Receiver<Box<dyn Job>>,
    listener: Arc<OnceLock<Listener>>,
) {
    let mut batch = Vec::new();
    while queue.recv_many(&mut batch, MOST_PER_BATCH).await > 0 {
        if !batch.iter().any(|job| job.is_hurried()) {
            let until_hurried = async {
                while batch.len() < MOST_PER_BATCH
                    && queue.recv_many(&mut batch, MOST_PER_BATCH).await > 0
                    && !batch.iter().any(|job| job.is_hurried())
                {}
            };
            drop(tokio::time::timeout(LINGER, until_hurried).await);
        }
        match write(&mut connection, &mut batch, &listener).await {
            // One command's row may be to blame, and it must not fail its neighbours.
            Err(Error::Rejected(_)) if batch.len() > 1 => {
                for job in &mut batch {
                    drop(write(&mut connection, std::slice::from_mut(job), &listener).await);
                }
            }
            _ => {}
        }
        batch.drain(..).for_each(Job::answer);
    }
}

async fn write(
    connection: &mut impl Connection,
    batch: &mut [Box<dyn Job>],
    listener: &OnceLock<Listener>,
) -> Result<(), Error> {
    match transact(connection, batch).await {
        Ok(committed) => {
            if let Some(listener) = listener.get() {
                listener(committed);
            }
            Ok(())
        }
        Err(error) => {
            connection.roll_back().await;
            tracing::error!(commands = batch.len(), %error, "a batch was not stored");
            batch.iter_mut().for_each(|job| job.fail(error.clone()));
            Err(error)
        }
    }
}

async fn transact(connection: &mut impl Connection, batch: &mut [Box<dyn Job>]) -> Result<Committed, Error> {
    let tenants: BTreeSet<_> = batch.iter().map(|job| job.tenant().clone()).collect();
    let mut wanted: Vec<_> =
        tenants.iter().map(|tenant| Address::new(tenant, Key::Tenant(tenant.clone()))).collect();
    wanted.extend(
        batch.iter().flat_map(|job| job.needs().iter().map(|key| Address::new(job.tenant(), key.clone()))),
    );
    wanted.sort_unstable();
    wanted.dedup();
    let (now, docs) = connection.begin(&tenants.iter().collect::<Vec<_>>(), &wanted).await?;

    let mut books = Books::default();
    for (address, doc) in wanted.into_iter().zip(docs) {
        // A row that cannot be read fails only the commands that go on to ask for it.
        if let Ok(row) = tables::decode(&address, doc.as_deref()) {
            books.load(address, row);
        }
    }
    for job in batch {
        while let Some(address) = job.run(&mut books, now) {
            match tables::decode(&address, connection.load(&address).await?.as_deref()) {
                Ok(row) => books.load(address, row),
                Err(error) => {
                    job.fail(error);
                    break;
                }
            }
        }
    }

    let changes = books.into_changes();
    connection.commit(&changes).await?;
    let changed_actions = changes.rows.iter().filter_map(|change| match change {
        Change::Update(Address { key: Key::Action(id), .. }, _) => Some(*id),
        _ => None,
    });
    Ok(Committed { changed_actions: changed_actions.collect(), work: changes.work })
}
