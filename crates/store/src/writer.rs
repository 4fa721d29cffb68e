//! The batching writer.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use checkrein_core::action::Work;
use checkrein_core::ledger::{Address, Books, Change, Key, Row};
use checkrein_core::{ActionId, Stop, TenantId, Timestamp, Txn};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use crate::driver::Connection;
use crate::memory::Memory;
use crate::{Error, tables};

const MOST_PER_BATCH: usize = 512;
/// After a batch with this many callers, more are surely on their way. A lone command is never made to wait.
const CROWD: usize = 8;
/// With fewer callers than this, a commit's fixed cost outweighs theirs.
const FULL_ENOUGH: usize = 28;
const GATHER_PAUSE: Duration = Duration::from_micros(150);
const GATHER_PAUSES: usize = 3;
/// How often in one batch the later commands are tried out to see which rows they will ask for.
const MOST_SCOUTINGS: u8 = 12;
/// How long a failed write counts against the store's health.
pub(crate) const UNHEALTHY_FOR: Duration = Duration::from_secs(2);
/// How long commands that nobody waits for may wait for one that somebody does, to share its flush.
pub(crate) const LINGER: Duration = Duration::from_millis(3);

pub(crate) type Listener = Box<dyn Fn(Committed) + Send + Sync>;

/// What a commit means for the rest of the gateway.
pub struct Committed {
    pub actions_at_rest: Vec<ActionId>,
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
    /// The first row that `run` would ask for, without changing anything.
    fn scout(&self, books: &Books, now: Timestamp) -> Option<Address>;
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

    fn scout(&self, books: &Books, now: Timestamp) -> Option<Address> {
        let view = AssertUnwindSafe(|| books.view(&self.command.tenant, now, &self.command.transition));
        if let Ok(Err(Stop::Missing(address))) = catch_unwind(view) { Some(address) } else { None }
    }

    fn fail(&mut self, error: Error) {
        self.result = Err(error);
    }

    fn answer(self: Box<Self>) {
        // The caller may have stopped waiting.
        drop(self.reply.send(self.result));
    }
}

/// What the writers of one store share.
#[derive(Default)]
pub(crate) struct Outlet {
    pub listener: OnceLock<Listener>,
    /// When a batch was last lost to a database that could not take it.
    pub failed_at: Mutex<Option<Instant>>,
}

pub(crate) async fn run(
    mut connection: impl Connection,
    mut queue: mpsc::Receiver<Box<dyn Job>>,
    outlet: Arc<Outlet>,
) {
    let (mut batch, mut memory, mut last_hurried) = (Vec::new(), Memory::default(), 0);
    while queue.recv_many(&mut batch, MOST_PER_BATCH).await > 0 {
        if hurried(&batch) == 0 {
            let until_hurried = async {
                while batch.len() < MOST_PER_BATCH
                    && queue.recv_many(&mut batch, MOST_PER_BATCH).await > 0
                    && hurried(&batch) == 0
                {}
            };
            drop(tokio::time::timeout(LINGER, until_hurried).await);
        }
        if last_hurried >= CROWD {
            gather(&mut batch, &mut queue);
        }
        last_hurried = hurried(&batch);
        // One command's row may be to blame, and it must not fail its neighbours. Or another gateway created the
        // same tenant first, and a second try finds it there.
        if let Err(Error::Rejected(_)) = write(&mut connection, &mut memory, &mut batch, &outlet).await {
            for job in &mut batch {
                drop(write(&mut connection, &mut memory, std::slice::from_mut(job), &outlet).await);
            }
        }
        batch.drain(..).for_each(Job::answer);
    }
}

fn hurried(batch: &[Box<dyn Job>]) -> usize {
    batch.iter().filter(|job| job.is_hurried()).count()
}

/// Gives a crowd a moment to fill the batch. The pauses are shorter than the runtime's timers can be.
fn gather(batch: &mut Vec<Box<dyn Job>>, queue: &mut mpsc::Receiver<Box<dyn Job>>) {
    for _ in 0..GATHER_PAUSES {
        if hurried(batch) >= FULL_ENOUGH {
            return;
        }
        std::thread::sleep(GATHER_PAUSE);
        let room = MOST_PER_BATCH.saturating_sub(batch.len());
        batch.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(room));
    }
}

async fn write(
    connection: &mut impl Connection,
    memory: &mut Memory,
    batch: &mut [Box<dyn Job>],
    outlet: &Outlet,
) -> Result<(), Error> {
    match transact(connection, memory, batch).await {
        Ok(committed) => {
            if let Some(listener) = outlet.listener.get() {
                listener(committed);
            }
            Ok(())
        }
        Err(error) => {
            connection.roll_back().await;
            if matches!(error, Error::Unavailable(_)) {
                let before = outlet.failed_at.lock().replace(Instant::now());
                // One line for an outage, however many batches it costs.
                if before.is_none_or(|before| before.elapsed() > UNHEALTHY_FOR) {
                    tracing::error!(%error, "writes are failing");
                }
            }
            batch.iter_mut().for_each(|job| job.fail(error.clone()));
            Err(error)
        }
    }
}

/// Puts the rows into the books. One that cannot be read is left out, and fails only the commands that ask for it.
fn enter(
    books: &mut Books,
    addresses: Vec<Address>,
    docs: Vec<Option<String>>,
    unreadable: &mut Vec<(Address, Error)>,
) {
    for (address, doc) in addresses.into_iter().zip(docs) {
        match tables::decode(&address, doc.as_deref()) {
            Ok(row) => books.load(address, row),
            Err(error) => unreadable.push((address, error)),
        }
    }
}

fn distinct(addresses: impl IntoIterator<Item = Address>) -> Vec<Address> {
    let mut addresses: Vec<_> = addresses.into_iter().collect();
    addresses.sort_unstable();
    addresses.dedup();
    addresses
}

async fn transact<C: Connection>(
    connection: &mut C,
    memory: &mut Memory,
    batch: &mut [Box<dyn Job>],
) -> Result<Committed, Error> {
    let tenants: BTreeSet<_> = batch.iter().map(|job| job.tenant().clone()).collect();
    let own_rows = tenants.iter().map(|tenant| Address::new(tenant, Key::Tenant(tenant.clone())));
    let hinted =
        batch.iter().flat_map(|job| job.needs().iter().map(|key| Address::new(job.tenant(), key.clone())));
    let (remembered, wanted): (Vec<_>, _) =
        distinct(own_rows.chain(hinted)).into_iter().partition(|address| memory.has(address));
    let (now, docs) = connection.begin(&tenants.iter().collect::<Vec<_>>(), &wanted).await?;
    let (mut books, mut unreadable) = (Books::with_capacity(wanted.len() + 3 * batch.len()), Vec::new());
    enter(&mut books, wanted, docs, &mut unreadable);
    tenants.iter().for_each(|tenant| memory.check(tenant, &books));
    let outdated: Vec<_> =
        remembered.into_iter().filter_map(|address| memory.recall(address, &mut books).err()).collect();
    if !outdated.is_empty() {
        let docs = connection.load(&outdated).await?;
        enter(&mut books, outdated, docs, &mut unreadable);
    }

    let (mut rest, mut scoutings_left) = (batch, if C::IS_REMOTE { MOST_SCOUTINGS } else { 0 });
    while let [job, later @ ..] = rest {
        while let Some(missing) = job.run(&mut books, now) {
            let Err(missing) = memory.recall(missing, &mut books) else { continue };
            if let Some((_, error)) = unreadable.iter().find(|(address, _)| *address == missing) {
                job.fail(error.clone());
                break;
            }
            let scouts = if scoutings_left > 0 { &later[..] } else { &[] };
            scoutings_left = scoutings_left.saturating_sub(1);
            let wanted = distinct(
                scouts
                    .iter()
                    .filter_map(|job| job.scout(&books, now))
                    .filter(|address| !memory.has(address))
                    .chain([missing]),
            );
            let docs = connection.load(&wanted).await?;
            enter(&mut books, wanted, docs, &mut unreadable);
        }
        rest = later;
    }

    let changes = books.into_changes();
    connection.commit(&changes).await?;
    let actions_at_rest = changes.rows.iter().filter_map(|change| match change {
        Change::Update(_, Row::Action(action)) if action.is_at_rest() => Some(action.id),
        _ => None,
    });
    let committed = Committed { actions_at_rest: actions_at_rest.collect(), work: changes.work };
    memory.keep(changes.rows);
    Ok(committed)
}
