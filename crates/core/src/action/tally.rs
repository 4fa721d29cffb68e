//! Daily counts of what became of a tenant's calls, kept as they happen so that no report has to read the calls.

use std::fmt::Display;
use std::time::Duration;

use compact_str::format_compact;

use super::{Action, Layer, Status};
use crate::caps::Counter;
use crate::text_form::keywords;
use crate::{Name, Stop, Txn};

/// Where each band of [`Tally::Waits`] ends, in seconds. Longer waits are counted as [`LONGER`].
pub const WAIT_BANDS: [u64; 6] = [30, 60, 120, 300, 600, 900];
pub const LONGER: &str = "longer";
pub const EXPIRED: &str = "expired";
/// Stands for all reasons beyond the first [`MOST_REASONS`] of a day.
pub const OTHER: &str = "other";
const MOST_REASONS: usize = 64;

keywords! {
    Tally {
        /// By the layer that first decided, with `/denied` after it for a denial.
        Funnel = "funnel",
        /// By `tool/code/rule`.
        Denials = "denials",
        /// By `tool/rule`, for the rules on trial.
        Shadows = "shadows",
        /// By how long a person took to answer.
        Waits = "waits",
    }
}

impl Tally {
    /// The [`Counter`] for the calls that were proposed on `day`.
    pub fn counter(self, day: impl Display) -> String {
        format!("{day}/tally/{self}")
    }

    pub(super) fn add(self, txn: &mut Txn<'_>, action: &Action, name: Name) -> Result<(), Stop> {
        let id = self.counter(&action.day);
        let mut counter = txn.get_or_default::<Counter>(&id)?;
        let has_room = counter.used.len() < MOST_REASONS || counter.used.contains_key(&name);
        *counter.used.entry(if has_room { name } else { OTHER.into() }).or_default() += 1;
        txn.put(id, counter);
        Ok(())
    }
}

/// Counts the step from `was`, where the action has been for `waited`, to its present status.
pub(super) fn count(
    txn: &mut Txn<'_>,
    action: &Action,
    was: Option<Status>,
    waited: Duration,
) -> Result<(), Stop> {
    let Some(layer) = action.decided_by.filter(|_| !action.day.is_empty()) else { return Ok(()) };
    let denial = action.reason.as_ref().filter(|_| action.status == Status::Denied);
    if was.is_none_or(|was| was == Status::Proposed) {
        Tally::Funnel.add(
            txn,
            action,
            format_compact!("{layer}{}", if denial.is_some() { "/denied" } else { "" }),
        )?;
    }
    if let Some(reason) = denial {
        let rule = reason.rule.as_deref().unwrap_or_default();
        Tally::Denials.add(txn, action, format_compact!("{}/{}/{rule}", action.tool, reason.code))?;
    }
    let band = match action.status {
        _ if was != Some(Status::Pending) || layer != Layer::Person => return Ok(()),
        Status::Expired => EXPIRED.into(),
        Status::Approved | Status::Rejected => {
            let end = WAIT_BANDS.iter().find(|end| waited.as_secs() < **end);
            end.map_or(LONGER.into(), |end| format_compact!("{end}"))
        }
        _ => return Ok(()),
    };
    Tally::Waits.add(txn, action, band)
}
