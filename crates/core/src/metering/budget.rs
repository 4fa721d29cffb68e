//! The budgets that a run draws on, and what is left of them.

use std::fmt::Write;

use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;
use serde::{Deserialize, Serialize};

use super::{Usage, UsageStatus};
use crate::action::{Code, Denial, Layer};
use crate::audit::{Event, Kind};
use crate::run::{Run, subject_of};
use crate::text_form::keywords;
use crate::{Day, Digest, RunId, Stop, Subject, Terms, Txn};

const WARNING_PERCENT: u8 = 80;

keywords! {
    /// Each is spelt as its key under `limits`.
    #[derive(Default)]
    Budget {
        #[default]
        Run = "run",
        TenantDay = "tenant_day",
        TenantMonth = "tenant_month",
        KeyDay = "key_day",
        KeyMonth = "key_month",
        SubjectDay = "subject_day",
        SubjectMonth = "subject_month",
    }
}

impl Budget {
    fn in_words(self) -> &'static str {
        match self {
            Self::Run => "the run's budget",
            Self::TenantDay => "the tenant's daily budget",
            Self::TenantMonth => "the tenant's monthly budget",
            Self::KeyDay => "the key's daily budget",
            Self::KeyMonth => "the key's monthly budget",
            Self::SubjectDay => "the customer's daily budget",
            Self::SubjectMonth => "the customer's monthly budget",
        }
    }
}

/// The amount of each budget that is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budgets([Option<u64>; Budget::ALL.len()]);

impl Default for Budgets {
    fn default() -> Self {
        Self(Default::default()).with(Budget::Run, 250_000).with(Budget::TenantDay, 10_000_000)
    }
}

impl Budgets {
    #[must_use]
    pub fn with(mut self, budget: Budget, micros: u64) -> Self {
        self.0[budget as usize] = Some(micros);
        self
    }

    pub fn of(self, budget: Budget) -> Option<u64> {
        self.0[budget as usize]
    }

    pub fn iter(self) -> impl Iterator<Item = (Budget, u64)> {
        Budget::ALL.iter().copied().zip(self.0).filter_map(|(budget, micros)| Some((budget, micros?)))
    }
}

/// `0.25 USD`, with as many decimals as it takes.
pub fn dollars(micros: u64) -> String {
    let mut figure = Decimal::from_i128_with_scale(micros.into(), 6).normalize();
    figure.rescale(figure.scale().max(2));
    format!("{figure} USD")
}

/// `None` for an amount that is negative, or finer than a microdollar.
pub fn micros_of(dollars: Decimal) -> Option<u64> {
    dollars.checked_mul(Decimal::from(1_000_000)).filter(Decimal::is_integer)?.to_u64()
}

/// The use of one budget in one period.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Balance {
    budget: Budget,
    /// The budget as it was last consulted, so that settling needs no policy.
    limit: u64,
    pub settled: u64,
    pub in_flight: u64,
    pub unresolved: u64,
    /// The highest threshold that has been reported for this limit.
    reported: u8,
}

impl Balance {
    pub fn reserved(&self) -> u64 {
        self.in_flight.saturating_add(self.unresolved)
    }

    /// What will not come back soon.
    fn used(&self) -> u64 {
        self.settled.saturating_add(self.unresolved)
    }

    fn left(&self) -> u64 {
        self.limit.saturating_sub(self.used())
    }

    fn free(&self) -> u64 {
        self.left().saturating_sub(self.in_flight)
    }

    fn has_reached(&self, percent: u8) -> bool {
        self.used() > 0 && u128::from(self.used()) * 100 >= u128::from(self.limit) * u128::from(percent)
    }

    fn book(&mut self, usage: &Usage, change: fn(u64, u64) -> u64) {
        let (column, micros) = match usage.status {
            UsageStatus::Reserved => (&mut self.in_flight, usage.reserved),
            UsageStatus::Unresolved => (&mut self.unresolved, usage.reserved),
            UsageStatus::Settled | UsageStatus::Released => (&mut self.settled, usage.cost),
        };
        *column = change(*column, micros);
    }

    /// Events for the thresholds that are new. A budget is seldom spent to the last microdollar, so one that is
    /// nearly spent and `refuses` a call counts as spent.
    fn report(&mut self, run: RunId, refuses: bool) -> Vec<Event> {
        let mut events = Vec::new();
        for percent in [WARNING_PERCENT, 100] {
            if self.reported < percent && self.has_reached(if refuses { WARNING_PERCENT } else { percent }) {
                self.reported = percent;
                events.push(Event {
                    run: Some(run),
                    budget: Some(self.budget),
                    percent: Some(percent),
                    limit_micros: Some(self.limit),
                    is_announced: true,
                    ..Event::new(Kind::BudgetThreshold)
                });
            }
        }
        events
    }
}

fn account_name(budget: Budget, day: Day, owner: &str) -> String {
    let mut name = format!("{day}");
    if matches!(budget, Budget::TenantMonth | Budget::KeyMonth | Budget::SubjectMonth) {
        name.truncate(name.len() - "-dd".len());
    }
    let _ = write!(name, "/spend/{budget}/{owner}");
    name
}

/// The one balance, beside the run's own, that every call of a tenant reads.
pub fn tenant_day_account(day: Day) -> String {
    account_name(Budget::TenantDay, day, "")
}

/// One budget as it stands now.
pub(super) struct Account {
    /// `None` for the run's own, which is kept in the run.
    name: Option<String>,
    balance: Balance,
}

impl Account {
    pub fn budget(&self) -> Budget {
        self.balance.budget
    }

    /// The same for all calls that wait for this account.
    pub fn queue(&self, run: RunId) -> String {
        self.name.clone().unwrap_or_else(|| run.to_string())
    }

    fn store(self, txn: &mut Txn<'_>, run: RunId) -> Result<(), Stop> {
        match self.name {
            Some(name) => txn.put(name, self.balance),
            None => txn.update(&run, |run: &mut Run| run.spend = self.balance)?,
        }
        Ok(())
    }
}

/// Every budget that a run draws on today.
pub(super) struct Accounts {
    run: RunId,
    pub day: Day,
    all: Vec<Account>,
}

impl Accounts {
    pub fn of(txn: &Txn<'_>, run: &Run, terms: &Terms) -> Result<Self, Stop> {
        let (day, mut all) = (txn.now().day(&terms.zone), Vec::with_capacity(2));
        for (budget, limit) in terms.limits.budgets.iter() {
            let owner = match budget {
                Budget::Run => None,
                Budget::TenantDay | Budget::TenantMonth => Some(String::new()),
                Budget::KeyDay | Budget::KeyMonth => {
                    Some(run.key.map(|key| key.to_string()).unwrap_or_default())
                }
                // Runs without a subject draw on one budget together.
                Budget::SubjectDay | Budget::SubjectMonth => {
                    let subject = subject_of(txn, run)?;
                    Some(Digest::of(subject.as_ref().map_or("", Subject::as_str).as_bytes()).to_string())
                }
            };
            let name = owner.map(|owner| account_name(budget, day, &owner));
            let stored =
                name.as_ref().map_or_else(|| Ok(run.spend.clone()), |name| txn.get_or_default(name))?;
            let reported = if stored.limit == limit { stored.reported } else { 0 };
            all.push(Account { name, balance: Balance { budget, limit, reported, ..stored } });
        }
        Ok(Self { run: run.id, day, all })
    }

    /// What the budgets could give if every call in flight turned out to be free.
    pub fn left(&self) -> u64 {
        self.all.iter().map(|account| account.balance.left()).min().unwrap_or(0)
    }

    /// What they can give now.
    pub fn free(&self) -> u64 {
        self.all.iter().map(|account| account.balance.free()).min().unwrap_or(0)
    }

    /// The budget that cannot give `micros` now. One that never will comes first.
    pub fn obstacle(&self, micros: u64) -> Option<&Account> {
        let short = || self.all.iter().filter(|account| account.balance.free() < micros);
        short().find(|account| account.balance.left() < micros).or_else(|| short().next())
    }

    /// Refuses a call that needs `micros`, unless it fits.
    pub fn refuse(&self, txn: &mut Txn<'_>, micros: u64) -> Result<Option<(Budget, Denial)>, Stop> {
        let Some(Account { name, balance }) = self.obstacle(micros) else { return Ok(None) };
        let mut message = format!(
            "This call needs {}, and {} is left of {} of {}.",
            dollars(micros),
            dollars(balance.free()),
            balance.budget.in_words(),
            dollars(balance.limit),
        );
        for (held, by) in [(balance.in_flight, "are in flight"), (balance.unresolved, "have an unknown cost")]
        {
            if held > 0 {
                let _ = write!(message, " Calls that {by} hold {}.", dollars(held));
            }
        }
        let _ = write!(message, " The policy key `limits.{}.spend` raises it.", balance.budget);

        let mut account = Account { name: name.clone(), balance: balance.clone() };
        let (budget, events) = (account.budget(), account.balance.report(self.run, balance.left() < micros));
        if !events.is_empty() {
            events.into_iter().for_each(|event| txn.emit(event));
            account.store(txn, self.run)?;
        }
        Ok(Some((budget, Denial::new(Code::Budget, Layer::Limits, message))))
    }

    /// Stores the limits that were consulted, and returns the names under which a usage is booked.
    pub fn open(self, txn: &mut Txn<'_>) -> Result<Vec<String>, Stop> {
        let names = self.all.iter().filter_map(|account| account.name.clone()).collect();
        self.all.into_iter().try_for_each(|account| account.store(txn, self.run))?;
        Ok(names)
    }
}

/// Moves a usage from what it `was` to what it is, in every balance that it was reserved in.
pub(super) fn rebook(txn: &mut Txn<'_>, was: Option<&Usage>, usage: &Usage) -> Result<(), Stop> {
    let rebook = |balance: &mut Balance| {
        was.into_iter().for_each(|was| balance.book(was, u64::saturating_sub));
        balance.book(usage, u64::saturating_add);
        balance.report(usage.run, false)
    };
    let mut events = txn.update(&usage.run, |run: &mut Run| rebook(&mut run.spend))?;
    for name in &usage.accounts {
        events.extend(txn.update(name, rebook)?);
    }
    events.into_iter().for_each(|event| txn.emit(event));
    Ok(())
}
