//! Reserving for a model call: the limits of its run, and an output limit that the budgets cover.

use super::budget::Accounts;
use super::{Budget, Ceiling, Item, usage};
use crate::action::{Denial, paused};
use crate::activation::check_policy;
use crate::audit::{Event, Kind};
use crate::ledger::Key;
use crate::run::{CallKind, Run};
use crate::{Name, RunId, Stop, Terms, Txn, UsageId};

/// A limit that we add is not lowered below this just to leave room for other calls.
const AMPLE_OUTPUT: u64 = 4096;

#[derive(Clone, Copy, Debug)]
pub struct OutputLimit {
    pub wanted: u64,
    /// A call that cannot have this many, or all that it wants, is refused.
    pub least: u64,
    /// The request had none.
    pub is_added: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Asker {
    Agent,
    /// It draws on the budgets, but is bounded by the limits of the tool call that it decides.
    Judge,
}

#[derive(Clone, Debug)]
pub struct ModelCall {
    pub id: UsageId,
    pub run: RunId,
    pub asker: Asker,
    pub model: Name,
    pub provider: Name,
    pub ceiling: Ceiling,
    pub output: OutputLimit,
}

/// Leave to make one model call. Only [`reserve`] constructs it, and the store hands it out only after the commit.
#[derive(Debug)]
pub struct Reservation {
    id: UsageId,
    run: RunId,
    accounts: Vec<String>,
    micros: u64,
    output_limit: u64,
}

impl Reservation {
    pub fn id(&self) -> UsageId {
        self.id
    }

    pub fn micros(&self) -> u64 {
        self.micros
    }

    pub fn output_limit(&self) -> u64 {
        self.output_limit
    }

    /// The rows that settling it reads.
    pub fn keys(&self) -> Vec<Key> {
        let balances = self.accounts.iter().cloned().map(Key::Balance);
        [Key::Usage(self.id), Key::Run(self.run)].into_iter().chain(balances).collect()
    }
}

#[derive(Debug)]
pub enum Reserved {
    Granted(Reservation),
    Refused(Denial),
    /// Only calls in flight are in the way. Calls that wait for the same budget get the same name.
    Busy(String),
}

/// Why the run may not reach a provider at all, not even for free.
pub fn check_open(txn: &Txn<'_>, run: Option<RunId>) -> Result<Option<Denial>, Stop> {
    let closed = run.map(|id| txn.get::<Run>(&id)).transpose()?.and_then(|run| run.closed(txn.now()));
    Ok(closed.or(txn.tenant()?.paused.then(paused)))
}

/// Unless it `may_wait`, a call settles for the output limit that is free now.
pub fn reserve(txn: &mut Txn<'_>, call: &ModelCall, terms: &Terms, may_wait: bool) -> Result<Reserved, Stop> {
    check_policy(txn, terms.policy)?;
    let (run, now) = (txn.get::<Run>(&call.run)?, txn.now());
    let over_limit =
        || run.over_limit(CallKind::Model, &terms.limits, now).filter(|_| call.asker == Asker::Agent);
    if let Some(denial) = check_open(txn, Some(call.run))?.or_else(over_limit) {
        return Ok(refuse(txn, call, terms, None, denial));
    }

    let accounts = Accounts::of(txn, run, terms)?;
    let mut limit = output_limit(call, accounts.left(), accounts.left());
    if let Some(account) = accounts.obstacle(call.ceiling.at(limit)) {
        if may_wait && call.ceiling.at(limit) <= accounts.left() {
            return Ok(Reserved::Busy(account.queue(call.run)));
        }
        limit = output_limit(call, accounts.left(), accounts.free());
    }
    let micros = call.ceiling.at(limit);
    if let Some((budget, denial)) = accounts.refuse(txn, micros)? {
        return Ok(refuse(txn, call, terms, Some(budget), denial));
    }

    txn.update(&call.run, |run: &mut Run| {
        run.model_calls += u64::from(call.asker == Asker::Agent);
        run.call_began(now);
    })?;
    let item = Item::Model { model: call.model.clone(), provider: call.provider.clone() };
    let details = Event { policy: Some(terms.policy), ..Event::default() };
    let accounts = usage::open(txn, (call.id, call.run), item, (accounts, micros), details)?;
    Ok(Reserved::Granted(Reservation { id: call.id, run: call.run, accounts, micros, output_limit: limit }))
}

/// The limit to ask for when `at_most` can be had. It is the least acceptable one if even that costs more.
fn output_limit(ModelCall { ceiling, output, .. }: &ModelCall, left: u64, at_most: u64) -> u64 {
    let affordable = |micros| ceiling.affordable(micros).unwrap_or(0);
    // A limit that nobody asked for leaves room for a call beside this one.
    let fair = if output.is_added { affordable(left / 2).max(AMPLE_OUTPUT) } else { u64::MAX };
    affordable(at_most).min(fair).max(output.least).min(output.wanted)
}

fn refuse(
    txn: &mut Txn<'_>,
    call: &ModelCall,
    terms: &Terms,
    budget: Option<Budget>,
    denial: Denial,
) -> Reserved {
    txn.emit(Event {
        run: Some(call.run),
        model: Some(call.model.clone()),
        code: Some(denial.code),
        budget,
        policy: Some(terms.policy),
        ..Event::new(Kind::UsageRefused)
    });
    Reserved::Refused(denial)
}
