//! The working set that transitions read and write.
//!
//! A transition that asks for a row which is not loaded stops with [`Stop::Missing`]. The store then loads
//! that row and runs the transition again from its start. Writes are staged, so one that stops leaves no trace.

mod record;

use std::collections::hash_map::Entry;

use foldhash::HashMap;
pub use record::{Key, Record, Row};

use crate::action::Work;
use crate::activation::Activation;
use crate::audit::{Event, MILESTONE_EVERY, Sealed};
use crate::identity::Tenant;
use crate::notice::Notice;
use crate::run::Run;
use crate::{Refusal, TenantId, Timestamp};

#[derive(Debug, PartialEq)]
pub enum Stop {
    Missing(Address),
    Refused(Refusal),
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// Where a row is stored.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    pub key: Key,
    pub tenant: TenantId,
}

impl Address {
    pub fn new(tenant: &TenantId, key: Key) -> Self {
        let tenant = if key.is_shared() { TenantId::SHARED } else { tenant.clone() };
        Self { tenant, key }
    }
}

struct Slot {
    row: Option<Row>,
    is_stored: bool,
    is_changed: bool,
}

pub enum Change {
    Insert(Address, Row),
    Update(Address, Row),
    Delete(Address),
}

impl Change {
    pub fn address(&self) -> &Address {
        let (Self::Insert(address, _) | Self::Update(address, _) | Self::Delete(address)) = self;
        address
    }
}

/// What one batch of transitions did. None of it counts until the store has committed it.
#[derive(Default)]
pub struct Changes {
    pub rows: Vec<Change>,
    pub events: Vec<Sealed>,
    pub work: Vec<Work>,
}

/// The rows that one database transaction has loaded or changed.
#[derive(Default)]
pub struct Books {
    slots: HashMap<Address, Slot>,
    events: Vec<Sealed>,
    work: Vec<Work>,
}

impl Books {
    pub fn with_capacity(rows: usize) -> Self {
        Self { slots: HashMap::with_capacity_and_hasher(rows, Default::default()), ..Self::default() }
    }

    /// Records what the database holds at `address`: `None` for no row.
    pub fn load(&mut self, address: Address, row: Option<Row>) {
        self.slots.entry(address).or_insert(Slot { is_stored: row.is_some(), row, is_changed: false });
    }

    fn txn<'a>(&'a self, tenant: &'a TenantId, now: Timestamp) -> Txn<'a> {
        Txn { books: self, tenant, now, staged: Vec::with_capacity(8), events: Vec::new(), work: Vec::new() }
    }

    /// Runs a function for `tenant` and keeps nothing that it writes.
    pub fn view<T>(
        &self,
        tenant: &TenantId,
        now: Timestamp,
        view: impl FnOnce(&mut Txn<'_>) -> Result<T, Stop>,
    ) -> Result<T, Stop> {
        view(&mut self.txn(tenant, now))
    }

    /// Runs one transition for `tenant` and keeps its writes only if it succeeds.
    pub fn apply<T>(
        &mut self,
        tenant: &TenantId,
        now: Timestamp,
        transition: impl FnOnce(&mut Txn<'_>) -> Result<T, Stop>,
    ) -> Result<T, Stop> {
        let mut txn = self.txn(tenant, now);
        let value = transition(&mut txn)?;
        let sealed = txn.seal_events()?;
        let Txn { staged, work, .. } = txn;
        for (address, row) in staged {
            match self.slots.entry(address) {
                Entry::Occupied(mut slot) => {
                    let is_stored = slot.get().is_stored;
                    slot.insert(Slot { row, is_stored, is_changed: true });
                }
                Entry::Vacant(slot) => {
                    slot.insert(Slot { is_stored: row.is_none(), row, is_changed: true });
                }
            }
        }
        self.events.extend(sealed);
        self.work.extend(work);
        Ok(value)
    }

    pub fn into_changes(self) -> Changes {
        let mut changed: Vec<_> = self.slots.into_iter().filter(|(_, slot)| slot.is_changed).collect();
        // Index order is the cheapest to write, and makes a batch repeatable.
        changed.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        let rows = changed.into_iter().filter_map(|(address, slot)| match (slot.row, slot.is_stored) {
            (Some(row), false) => Some(Change::Insert(address, row)),
            (Some(row), true) => Some(Change::Update(address, row)),
            (None, true) => Some(Change::Delete(address)),
            (None, false) => None,
        });
        Changes { rows: rows.collect(), events: self.events, work: self.work }
    }
}

/// One transition's view of the books. It reaches its own tenant's rows and the shared ones, and no others.
pub struct Txn<'a> {
    books: &'a Books,
    tenant: &'a TenantId,
    now: Timestamp,
    staged: Vec<(Address, Option<Row>)>,
    events: Vec<Event>,
    work: Vec<Work>,
}

impl Txn<'_> {
    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub fn tenant_id(&self) -> &TenantId {
        self.tenant
    }

    pub fn find<R: Record>(&self, id: &R::Id) -> Result<Option<&R>, Stop> {
        let address = Address::new(self.tenant, R::key(id.clone()));
        let row = match self.staged.iter().find(|(staged, _)| *staged == address) {
            Some((_, row)) => row,
            None => &self.books.slots.get(&address).ok_or_else(|| Stop::Missing(address.clone()))?.row,
        };
        Ok(row.as_ref().and_then(R::in_row))
    }

    pub fn get<R: Record>(&self, id: &R::Id) -> Result<&R, Stop> {
        Ok(self.find(id)?.ok_or(Refusal::NotFound(R::NOUN))?)
    }

    pub(crate) fn get_or_default<R: Record + Default>(&self, id: &R::Id) -> Result<R, Stop> {
        Ok(self.find(id)?.cloned().unwrap_or_default())
    }

    pub(crate) fn tenant(&self) -> Result<&Tenant, Stop> {
        self.get(self.tenant)
    }

    /// Writes a row that was looked up first, or whose id is new. The database refuses any other as a duplicate.
    pub(crate) fn put<R: Record>(&mut self, id: R::Id, record: R) {
        self.stage(R::key(id), Some(record.into_row()));
    }

    pub(crate) fn update<R: Record, T>(
        &mut self,
        id: &R::Id,
        edit: impl FnOnce(&mut R) -> T,
    ) -> Result<T, Stop> {
        let key = R::key(id.clone());
        let staged = self.staged.iter_mut().find(|(address, _)| address.key == key);
        if let Some(record) = staged.and_then(|(_, row)| R::in_row_mut(row.as_mut()?)) {
            return Ok(edit(record));
        }
        let mut record = self.get::<R>(id)?.clone();
        let value = edit(&mut record);
        self.put(id.clone(), record);
        Ok(value)
    }

    pub(crate) fn update_tenant(&mut self, edit: impl FnOnce(&mut Tenant)) -> Result<(), Stop> {
        self.update(self.tenant, edit)
    }

    /// The row need not be loaded, which matters where it is large.
    pub(crate) fn delete<R: Record>(&mut self, id: &R::Id) {
        self.stage(R::key(id.clone()), None);
    }

    pub(crate) fn emit(&mut self, event: Event) {
        self.events.push(event);
    }

    pub(crate) fn schedule(&mut self, work: Work) {
        self.work.push(work);
    }

    /// The position in the chain of the next event. It orders changes that share a millisecond.
    pub(crate) fn next_seq(&self) -> Result<u64, Stop> {
        Ok(self.tenant()?.chain.seq + self.events.len() as u64 + 1)
    }

    fn stage(&mut self, key: Key, row: Option<Row>) {
        let address = Address::new(self.tenant, key);
        match self.staged.iter_mut().find(|(staged, _)| *staged == address) {
            Some((_, staged)) => *staged = row,
            None => self.staged.push((address, row)),
        }
    }

    fn seal_events(&mut self) -> Result<Vec<Sealed>, Stop> {
        if self.events.is_empty() && self.staged.iter().all(|(address, _)| address.key.is_shared()) {
            return Ok(Vec::new());
        }
        let (mut chain, mut all) = (self.tenant()?.chain, Vec::with_capacity(self.events.len()));
        for event in std::mem::take(&mut self.events) {
            let is_announced = event.is_announced;
            let mut sealed = chain.append(event, self.tenant, self.now);
            if is_announced && self.find::<Activation>(&Activation::ID)?.is_some_and(|policy| policy.notifies)
            {
                self.put(sealed.seq, Notice::new(self.now));
            }
            if let Some(run) = sealed.run {
                self.update(&run, |run: &mut Run| {
                    run.events += 1;
                    sealed.previous_in_run = run.last_event.replace(sealed.seq);
                    sealed.is_milestone = run.events.is_multiple_of(MILESTONE_EVERY);
                })?;
            }
            all.push(sealed);
        }
        self.update_tenant(|tenant| (tenant.chain, tenant.revision) = (chain, tenant.revision + 1))?;
        Ok(all)
    }
}
