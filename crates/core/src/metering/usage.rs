//! The record of one reservation, and every way in which it ends.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Tokens;
use super::budget::{Accounts, rebook};
use crate::audit::{Event, Kind};
use crate::identity::Actor;
use crate::run::Run;
use crate::text_form::keywords;
use crate::time::as_text;
use crate::{ActionId, Conflict, Day, Name, Refusal, RunId, Stop, Timestamp, Txn, UsageId};

/// A model call's gateway renews this while the call lasts. When it runs out, the gateway is taken to be dead.
pub const LEASE: Duration = Duration::from_secs(15);
const LOOK_FOR: Duration = Duration::from_hours(1);
const FIRST_LOOKUP_PAUSE: Duration = Duration::from_secs(1);
const CHARGE_AFTER: Duration = Duration::from_hours(24);

keywords! {
    UsageStatus {
        Reserved = "reserved",
        Unresolved = "unresolved",
        Settled = "settled",
        Released = "released",
    }
}

keywords! {
    /// Where a cost came from.
    Settler {
        Reply = "reply",
        Lookup = "lookup",
        Admin = "admin",
        Deadline = "deadline",
    }
}

/// What is paid for. The names are the policy's or the price table's, never the agent's.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Item {
    Model { model: Name, provider: Name },
    Tool { tool: Name, action: ActionId },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Usage {
    pub id: UsageId,
    pub run: RunId,
    pub item: Item,
    pub status: UsageStatus,
    pub reserved: u64,
    pub cost: u64,
    #[serde(with = "as_text")]
    pub day: Day,
    /// The balances that it is booked in, beside its run's. Their names have the day in them, so it stays there.
    pub(super) accounts: Vec<String>,
    /// When the status last changed.
    pub updated_at: Timestamp,
    /// When [`advance`] next has something to do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub due_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokens: Option<Tokens>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settled_by: Option<Settler>,
    /// The id under which the provider can be asked for a reply that was lost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reply_id: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Charge {
    pub micros: u64,
    pub tokens: Option<Tokens>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Billed(Charge),
    /// It provably cost nothing.
    Free,
    /// It may have been billed.
    Lost {
        reply_id: Option<Name>,
    },
}

/// What the audit log says about an exchange with a provider.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    pub http_status: Option<u16>,
    pub request_id: Option<Name>,
    pub latency: Duration,
}

impl Usage {
    pub fn is_open(&self) -> bool {
        matches!(self.status, UsageStatus::Reserved | UsageStatus::Unresolved)
    }

    pub fn is_overrun(&self) -> bool {
        self.cost > self.reserved
    }

    fn event(&self, details: Event) -> Event {
        let kind = match self.status {
            UsageStatus::Reserved => Kind::UsageReserved,
            UsageStatus::Unresolved => Kind::UsageUnresolved,
            UsageStatus::Settled => Kind::UsageSettled,
            UsageStatus::Released => Kind::UsageReleased,
        };
        let named = match self.item.clone() {
            Item::Model { model, provider } => {
                Event { model: Some(model), provider: Some(provider), ..details }
            }
            Item::Tool { tool, action } => Event { tool: Some(tool), action: Some(action), ..details },
        };
        Event {
            kind,
            run: Some(self.run),
            usage: Some(self.id),
            reserved_micros: Some(self.reserved),
            cost_micros: self.settled_by.map(|_| self.cost),
            settled_by: self.settled_by,
            overrun: self.is_overrun().then_some(true),
            ..named
        }
    }

    /// When to ask the provider again, or else to give up and charge.
    fn next_due(&self, now: Timestamp) -> Timestamp {
        match now.since(self.updated_at) {
            age if self.reply_id.is_some() && age < LOOK_FOR => now + age.max(FIRST_LOOKUP_PAUSE),
            _ => self.updated_at + CHARGE_AFTER,
        }
    }
}

/// Takes `micros` from the accounts, which the caller has found to have them free.
pub(super) fn open(
    txn: &mut Txn<'_>,
    (id, run): (UsageId, RunId),
    item: Item,
    (accounts, micros): (Accounts, u64),
    details: Event,
) -> Result<Vec<String>, Stop> {
    let usage = Usage {
        id,
        run,
        status: UsageStatus::Reserved,
        reserved: micros,
        cost: 0,
        day: accounts.day,
        accounts: accounts.open(txn)?,
        updated_at: txn.now(),
        // A tool's reservation follows its action, which has a lease of its own.
        due_at: matches!(item, Item::Model { .. }).then(|| txn.now() + LEASE),
        item,
        tokens: None,
        settled_by: None,
        reply_id: None,
    };
    txn.emit(usage.event(details));
    rebook(txn, None, &usage)?;
    let accounts = usage.accounts.clone();
    txn.put(id, usage);
    Ok(accounts)
}

/// The one place where a usage's status changes.
pub(super) fn end(
    txn: &mut Txn<'_>,
    was: &Usage,
    ending: &Ending,
    by: Settler,
    details: Event,
) -> Result<(), Stop> {
    let now = txn.now();
    let blank =
        Usage { updated_at: now, due_at: None, cost: 0, tokens: None, settled_by: None, ..was.clone() };
    let usage = match ending {
        Ending::Billed(Charge { micros, tokens }) => Usage {
            status: UsageStatus::Settled,
            cost: *micros,
            tokens: *tokens,
            settled_by: Some(by),
            ..blank
        },
        Ending::Free => Usage { status: UsageStatus::Released, ..blank },
        Ending::Lost { reply_id } => {
            let usage = Usage { status: UsageStatus::Unresolved, reply_id: reply_id.clone(), ..blank };
            Usage { due_at: Some(usage.next_due(now)), ..usage }
        }
    };
    if let (UsageStatus::Reserved, Some(lease_ends)) = (was.status, was.due_at) {
        // An outage does not use up the run's active time.
        txn.update(&usage.run, |run: &mut Run| run.call_ended(lease_ends.min(now)))?;
    }
    txn.emit(usage.event(details));
    rebook(txn, Some(was), &usage)?;
    txn.put(usage.id, usage);
    Ok(())
}

/// Records how a model call ended. The provider's word counts even after someone has guessed at the cost.
pub fn conclude(txn: &mut Txn<'_>, id: UsageId, ending: &Ending, trace: &Trace) -> Result<(), Stop> {
    let usage = txn.get::<Usage>(&id)?.clone();
    let is_guess = matches!(usage.settled_by, Some(Settler::Admin | Settler::Deadline));
    if !(usage.is_open() || is_guess && !matches!(ending, Ending::Lost { .. })) {
        return Ok(());
    }
    let details = Event {
        http_status: trace.http_status,
        request_id: trace.request_id.clone(),
        latency_ms: trace.latency.as_millis().try_into().ok(),
        ..Event::default()
    };
    end(txn, &usage, ending, Settler::Reply, details)
}

/// Says that the call is still in flight.
pub fn renew(txn: &mut Txn<'_>, id: UsageId) -> Result<(), Stop> {
    let due_at = Some(txn.now() + LEASE);
    if txn.get::<Usage>(&id)?.status == UsageStatus::Reserved {
        txn.update(&id, |usage: &mut Usage| usage.due_at = due_at)?;
    }
    Ok(())
}

/// Does what is due, if anything is. Returns the usage if its provider is to be asked now.
pub fn advance(txn: &mut Txn<'_>, id: UsageId) -> Result<Option<Usage>, Stop> {
    let (usage, now) = (txn.get::<Usage>(&id)?.clone(), txn.now());
    let ending = match usage.status {
        _ if usage.due_at.is_none_or(|due| now < due) => return Ok(None),
        UsageStatus::Reserved => Ending::Lost { reply_id: None },
        _ if now.since(usage.updated_at) >= CHARGE_AFTER => {
            Ending::Billed(Charge { micros: usage.reserved, tokens: None })
        }
        _ => {
            txn.put(id, Usage { due_at: Some(usage.next_due(now)), ..usage.clone() });
            return Ok(Some(usage));
        }
    };
    end(txn, &usage, &ending, Settler::Deadline, Event::default()).map(|()| None)
}

pub fn settle_by_lookup(txn: &mut Txn<'_>, id: UsageId, charge: Charge) -> Result<(), Stop> {
    match txn.get::<Usage>(&id)?.clone() {
        usage if usage.is_open() => {
            end(txn, &usage, &Ending::Billed(charge), Settler::Lookup, Event::default())
        }
        _ => Ok(()),
    }
}

pub fn settle_by_hand(txn: &mut Txn<'_>, actor: Actor<'_>, id: UsageId, micros: u64) -> Result<Usage, Stop> {
    let usage = txn.get::<Usage>(&id)?.clone();
    if usage.status != UsageStatus::Unresolved {
        let message = format!("the reservation is {}, not unresolved", usage.status);
        return Err(Refusal::Conflict(Conflict::WrongState, message).into());
    }
    let details = Event { actor: actor.cloned(), ..Event::default() };
    end(txn, &usage, &Ending::Billed(Charge { micros, tokens: None }), Settler::Admin, details)?;
    txn.get(&id).cloned()
}
