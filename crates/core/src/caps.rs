//! Caps on the money that goes through a backend, and the allowances of exceptions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::action::{Action, Code, Denial, Layer};
use crate::text_form::keywords;
use crate::{Currency, Day, Digest, Money, Name, Stop, Subject, Terms, Txn, Zone};

keywords! {
    Period {
        Call = "call",
        Day = "day",
    }
}

keywords! {
    /// Whose calls add up against a daily cap.
    Pool {
        All = "all",
        Tenant = "tenant",
        Subject = "subject",
    }
}

#[derive(Clone, Debug)]
pub struct Cap {
    pub max: Money,
    pub per: Period,
    pub by: Pool,
    /// `None` covers every tool of the backend.
    pub tools: Option<Vec<Name>>,
}

impl Cap {
    pub fn covers(&self, tool: &str) -> bool {
        self.tools.as_ref().is_none_or(|tools| tools.iter().any(|name| name == tool))
    }
}

/// How much an exception may waive for one tenant in a day.
#[derive(Clone, Debug)]
pub struct Allowance {
    pub name: Name,
    pub count: u64,
    pub money: Vec<Money>,
}

/// One day's use, by tool. It is kept whatever caps exist, so a cap added at noon counts the morning too.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counter {
    pub used: BTreeMap<Name, u64>,
}

/// A [`Counter`] that all tenants add to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SharedCounter(pub Counter);

/// What one action holds of one counter. The counter's name has the day in it, so the share stays with that day.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub counter: String,
    pub is_shared: bool,
    pub quantity: u64,
}

impl Share {
    fn counter(&self, txn: &Txn<'_>) -> Result<Counter, Stop> {
        match self.is_shared {
            true => Ok(txn.get_or_default::<SharedCounter>(&self.counter)?.0),
            false => txn.get_or_default(&self.counter),
        }
    }

    fn used(&self, txn: &Txn<'_>, counts: impl Fn(&str) -> bool) -> Result<u64, Stop> {
        let used = self.counter(txn)?.used;
        Ok(used.iter().filter(|(tool, _)| counts(tool)).fold(0, |sum, (_, used)| sum.saturating_add(*used)))
    }

    fn book(&self, txn: &mut Txn<'_>, tool: &Name, change: fn(u64, u64) -> u64) -> Result<(), Stop> {
        let mut counter = self.counter(txn)?;
        let used = counter.used.entry(tool.clone()).or_default();
        *used = change(*used, self.quantity);
        match self.is_shared {
            true => txn.put(self.counter.clone(), SharedCounter(counter)),
            false => txn.put(self.counter.clone(), counter),
        }
        Ok(())
    }
}

pub(crate) fn take(txn: &mut Txn<'_>, tool: &Name, shares: &[Share]) -> Result<(), Stop> {
    shares.iter().try_for_each(|share| share.book(txn, tool, u64::saturating_add))
}

pub(crate) fn give_back(txn: &mut Txn<'_>, tool: &Name, shares: &[Share]) -> Result<(), Stop> {
    shares.iter().try_for_each(|share| share.book(txn, tool, u64::saturating_sub))
}

/// The [`Counter`] of what has gone through a backend.
pub fn counter_name(day: Day, backend: &str, currency: Currency, pool: Pool) -> String {
    format!("{day}/cap/{backend}/{currency}/{pool}")
}

fn share_of(txn: &Txn<'_>, terms: &Terms, action: &Action, amount: Money, pool: Pool) -> Share {
    let day = if pool == Pool::All { txn.now().day(&Zone::UTC) } else { txn.now().day(&terms.zone) };
    let mut counter = counter_name(day, &terms.backend, amount.currency, pool);
    if pool == Pool::Subject {
        // Threads without a subject draw on one pool together.
        let subject = action.subject.as_ref().map_or("", Subject::as_str);
        counter = format!("{counter}/{}", Digest::of(subject.as_bytes()));
    }
    Share { counter, is_shared: pool == Pool::All, quantity: amount.minor }
}

/// The shares that the action would take today, or the cap that it would pass.
/// Shares that it already `holds` are counted once, on their own day.
pub(crate) fn try_caps(
    txn: &Txn<'_>,
    terms: &Terms,
    action: &Action,
    holds: Option<&[Share]>,
) -> Result<Result<Vec<Share>, Denial>, Stop> {
    let Some(amount) = action.amount else { return Ok(Ok(Vec::new())) };
    let deny = |message| Ok(Err(Denial::new(Code::Cap, Layer::Caps, message)));
    let key = format!("`backends.{}.caps`", terms.backend);
    let applies = |cap: &&Cap| cap.covers(&action.tool) && cap.max.currency == amount.currency;
    let is_capped_elsewhere = terms.caps.iter().any(|cap| cap.max.currency == amount.currency)
        && !terms.caps.iter().any(|cap| cap.covers(&action.tool));
    if !terms.caps.is_empty() && !terms.caps.iter().any(|cap| applies(&cap)) && !is_capped_elsewhere {
        return deny(format!(
            "No cap covers {}, so it cannot be sent. Caps are set in {key}.",
            amount.currency
        ));
    }
    let fresh: Vec<_> = Pool::ALL.iter().map(|pool| share_of(txn, terms, action, amount, *pool)).collect();
    for cap in terms.caps.iter().filter(applies) {
        let total = match (cap.per, holds.unwrap_or(&fresh).get(cap.by as usize)) {
            (Period::Day, Some(share)) => {
                let own = if holds.is_some() { 0 } else { amount.minor };
                share.used(txn, |tool| cap.covers(tool))?.saturating_add(own)
            }
            _ => amount.minor,
        };
        if total > cap.max.minor {
            let pool = if cap.per == Period::Day && cap.by != Pool::All {
                format!(" for each {}", cap.by)
            } else {
                String::new()
            };
            return deny(format!(
                "{amount} would pass the cap of {} a {}{pool}. It is set in {key}.",
                cap.max, cap.per
            ));
        }
    }
    Ok(Ok(fresh))
}

/// The shares that the action would take of the exception's allowance, if they fit into what is left today.
pub(crate) fn try_allowance(
    txn: &Txn<'_>,
    terms: &Terms,
    action: &Action,
    allowance: &Allowance,
) -> Result<Option<Vec<Share>>, Stop> {
    let stage = if action.mock { " (mock)" } else { "" };
    let prefix = format!("{}/exception/{}{stage}", txn.now().day(&terms.zone), action.tool);
    let mut wanted = vec![(format!("{prefix}/count"), 1, allowance.count)];
    if let Some(amount) = action.amount {
        let Some(max) = allowance.money.iter().find(|max| max.currency == amount.currency) else {
            return Ok(None);
        };
        wanted.push((format!("{prefix}/{}", amount.currency), amount.minor, max.minor));
    }
    let mut shares = Vec::new();
    for (counter, quantity, max) in wanted {
        let share = Share { counter, is_shared: false, quantity };
        if share.used(txn, |_| true)?.saturating_add(quantity) > max {
            return Ok(None);
        }
        shares.push(share);
    }
    Ok(Some(shares))
}
