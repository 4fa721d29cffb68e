//! The figures of the overview. All come from daily counters, so none reads the calls themselves.

use std::collections::BTreeMap;

use checkrein_core::action::tally::Tally;
use checkrein_core::caps::{self, Cap, Counter, Pool};
use checkrein_core::ledger::Key;
use checkrein_core::metering::{self, Balance};
use checkrein_core::{Day, Name};

use super::Desk;
use crate::Error;

pub struct Overview {
    /// Oldest first, and today last.
    pub spending: Vec<(Day, Balance)>,
    pub caps: Vec<CapUse>,
    pub tallies: BTreeMap<Tally, BTreeMap<Name, u64>>,
}

pub struct CapUse {
    pub backend: Name,
    pub cap: Cap,
    /// What this tenant has sent under it on each day. What others send under a shared cap is not its business.
    pub by_day: Vec<u64>,
}

impl Desk<'_> {
    pub async fn overview(&self, days: usize) -> Result<Overview, Error> {
        let policy = self.engine.policy();
        let today = self.now().day(&policy.profile(self.tenant).zone);
        let mut days: Vec<_> =
            std::iter::successors(Some(today), |day| day.yesterday().ok()).take(days).collect();
        days.reverse();
        let caps = policy.caps_of(self.tenant);
        let sent =
            |day, backend: &str, cap: &Cap| caps::counter_name(day, backend, cap.max.currency, Pool::Tenant);

        let mut needs = Vec::new();
        for &day in &days {
            needs.push(Key::Balance(metering::tenant_day_account(day)));
            needs.extend(Tally::ALL.iter().map(|tally| Key::Counter(tally.counter(day))));
            needs.extend(caps.iter().map(|(backend, cap)| Key::Counter(sent(day, backend, cap))));
        }
        let overview = self.engine.store.read(self.tenant, needs, |txn| {
            let counts = |name: String| {
                txn.find::<Counter>(&name)
                    .map(|counter| counter.into_iter().flat_map(|counter| &counter.used))
            };
            let unused = |(backend, cap): &(&Name, &Cap)| CapUse {
                backend: (*backend).clone(),
                cap: (*cap).clone(),
                by_day: Vec::new(),
            };
            let mut overview = Overview {
                spending: Vec::new(),
                caps: caps.iter().map(unused).collect(),
                tallies: BTreeMap::new(),
            };
            for &day in &days {
                overview
                    .spending
                    .push((day, txn.find(&metering::tenant_day_account(day))?.cloned().unwrap_or_default()));
                for &tally in Tally::ALL {
                    let sums = overview.tallies.entry(tally).or_default();
                    counts(tally.counter(day))?
                        .for_each(|(name, count)| *sums.entry(name.clone()).or_default() += count);
                }
                for CapUse { backend, cap, by_day } in &mut overview.caps {
                    let covered = counts(sent(day, backend, cap))?.filter(|(tool, _)| cap.covers(tool));
                    by_day.push(covered.fold(0u64, |sum, (_, minor)| sum.saturating_add(*minor)));
                }
            }
            Ok(overview)
        });
        Ok(overview.await?)
    }
}
