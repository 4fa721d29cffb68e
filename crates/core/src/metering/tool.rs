//! A priced tool's draw on the budgets. Its reservation follows its action's life.

use super::budget::Accounts;
use super::{Charge, Ending, Item, Settler, Usage, usage};
use crate::action::{Action, Denial};
use crate::audit::Event;
use crate::{Stop, Terms, Txn, UsageId};

pub(crate) enum Fit {
    Fits,
    /// Only calls in flight are in the way.
    Busy,
    Denied(Denial),
}

/// Whether the budgets have the tool's price. A call that cannot wait is denied where another would be `Busy`.
pub(crate) fn fit(txn: &mut Txn<'_>, action: &Action, terms: &Terms, may_wait: bool) -> Result<Fit, Stop> {
    let Some(price) = terms.price else { return Ok(Fit::Fits) };
    let accounts = Accounts::of(txn, txn.get(&action.run)?, terms)?;
    if may_wait && accounts.free() < price && price <= accounts.left() {
        return Ok(Fit::Busy);
    }
    Ok(accounts.refuse(txn, price)?.map_or(Fit::Fits, |(_, denial)| Fit::Denied(denial)))
}

/// Reserves a price that has just been found to [`fit`].
pub(crate) fn reserve(txn: &mut Txn<'_>, action: &mut Action, terms: &Terms) -> Result<(), Stop> {
    let Some(price) = terms.price else { return Ok(()) };
    let id = *action.usage.insert(UsageId::of_action(action.id, txn.now()));
    let accounts = Accounts::of(txn, txn.get(&action.run)?, terms)?;
    let item = Item::Tool { tool: action.tool.clone(), action: action.id };
    usage::open(txn, (id, action.run), item, (accounts, price), Event::default()).map(drop)
}

/// Ends the reservation, if there is an open one. `is_billed` is `None` while nobody knows.
pub(crate) fn conclude(txn: &mut Txn<'_>, action: &Action, is_billed: Option<bool>) -> Result<(), Stop> {
    let Some(id) = action.usage else { return Ok(()) };
    let usage = txn.get::<Usage>(&id)?.clone();
    let ending = match is_billed {
        _ if !usage.is_open() => return Ok(()),
        Some(true) => Ending::Billed(Charge { micros: usage.reserved, tokens: None }),
        Some(false) => Ending::Free,
        None => Ending::Lost { reply_id: None },
    };
    usage::end(txn, &usage, &ending, Settler::Reply, Event::default())
}
