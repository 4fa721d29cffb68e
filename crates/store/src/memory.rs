//! Rows that a writer wrote lately, so that the next step of the same action need not load them again.
//!
//! They count only while their tenant's row, which is read under its lock in every transaction, is still the
//! one that this writer left. Any write by anyone else changes that row.

use checkrein_core::audit::Chain;
use checkrein_core::identity::Tenant;
use checkrein_core::ledger::{Address, Books, Change, Key, Row};
use checkrein_core::metering::UsageStatus;
use checkrein_core::{TenantId, Timestamp};
use foldhash::HashMap;

/// Beyond this many rows or tenants, everything is forgotten.
const MOST_KEPT: usize = 8192;

#[derive(Default)]
pub(crate) struct Memory {
    tenants: HashMap<TenantId, Kept>,
    rows: usize,
}

#[derive(Default)]
struct Kept {
    left_at: Option<(u64, Chain)>,
    /// Whether another writer got in before our last batch. If so it likely will again, and rows that turn out
    /// to be outdated cost a round trip.
    is_contended: bool,
    rows: HashMap<Key, Row>,
}

fn stamp(tenant: &Tenant) -> (u64, Chain) {
    (tenant.revision, tenant.chain)
}

impl Memory {
    pub fn has(&self, address: &Address) -> bool {
        self.tenants.get(&address.tenant).is_some_and(|kept| kept.rows.contains_key(&address.key))
    }

    /// Forgets a tenant's rows unless its own row, freshly loaded into `books`, is as we left it.
    pub fn check(&mut self, tenant: &TenantId, books: &Books) {
        let Some(kept) = self.tenants.get_mut(tenant) else { return };
        let found = books.view(tenant, Timestamp::default(), |txn| txn.get::<Tenant>(tenant).map(stamp)).ok();
        kept.is_contended = found.is_none() || found != kept.left_at;
        if kept.is_contended {
            self.rows -= std::mem::take(&mut kept.rows).len();
        }
    }

    /// Moves the row into `books`, or hands the address back. It returns here only by being written again.
    pub fn recall(&mut self, address: Address, books: &mut Books) -> Result<(), Address> {
        let Some(row) = self.tenants.get_mut(&address.tenant).and_then(|kept| kept.rows.remove(&address.key))
        else {
            return Err(address);
        };
        self.rows -= 1;
        books.load(address, Some(row));
        Ok(())
    }

    /// Takes the rows of a batch that has been committed.
    pub fn keep(&mut self, changes: Vec<Change>) {
        if self.rows.max(self.tenants.len()) > MOST_KEPT {
            *self = Self::default();
        }
        for change in changes {
            let (Change::Insert(address, row) | Change::Update(address, row)) = change else { continue };
            let kept = self.tenants.entry(address.tenant).or_default();
            // Only small rows that are about to change again. Roles, for one, are always read from the database.
            let is_busy = match &row {
                Row::Action(action) => action.due_at.is_some(),
                Row::Usage(usage) => usage.status == UsageStatus::Reserved,
                other => matches!(other, Row::Run(_) | Row::Thread(_) | Row::Counter(_) | Row::Balance(_)),
            };
            if let Row::Tenant(tenant) = &row {
                kept.left_at = Some(stamp(tenant));
            } else if is_busy && !kept.is_contended {
                self.rows += usize::from(kept.rows.insert(address.key, row).is_none());
            }
        }
    }
}
