//! Sums and differences that a reply works out from amounts that it has stated. The model does the arithmetic, and
//! code checks it.

use std::collections::VecDeque;

use rust_decimal::Decimal;

use crate::figures::Unit;

/// With more, some sum would fit a made-up amount by chance.
const REMEMBERED: usize = 24;
const MOST_NETTED: usize = 5;

struct Stated {
    value: Decimal,
    unit: Unit,
    is_worked_out: bool,
}

/// The latest amounts of a reply that are from records, or were worked out from such. A price is never among them.
#[derive(Default)]
pub(crate) struct Working(VecDeque<Stated>);

impl Working {
    pub fn state(&mut self, value: Decimal, unit: &Unit, is_worked_out: bool) {
        // A total that is repeated is not added again, but two items may well cost the same.
        if is_worked_out && self.0.iter().any(|stated| stated.value == value) {
            return;
        }
        self.0.push_back(Stated { value, unit: unit.clone(), is_worked_out });
        self.0.drain(..self.0.len().saturating_sub(REMEMBERED));
    }

    /// Whether it is the sum or difference of two, the sum of several in a row, or the net of the latest results.
    pub fn yields(&self, value: Decimal, unit: &Unit) -> bool {
        let values = |wanted: Option<bool>| -> Vec<_> {
            let fitting = self.0.iter().filter(|stated| unit.fits(&stated.unit));
            fitting
                .filter(|stated| wanted.is_none_or(|own| own == stated.is_worked_out))
                .map(|stated| stated.value)
                .collect()
        };
        let (all, records, results) = (values(None), values(Some(false)), values(Some(true)));
        let of_two = (0..all.len()).any(|at| {
            all[..at].iter().any(|other| {
                [other.saturating_add(all[at]), other.saturating_sub(all[at]).abs()].contains(&value)
            })
        });
        let of_a_row = (0..records.len()).any(|start| {
            let mut sum = Decimal::ZERO;
            records[start..].iter().any(|next| {
                sum = sum.saturating_add(*next);
                sum == value
            })
        });
        let mut nets = vec![Decimal::ZERO];
        let is_net = results.iter().rev().take(MOST_NETTED).any(|next| {
            nets =
                nets.iter().flat_map(|net| [net.saturating_add(*next), net.saturating_sub(*next)]).collect();
            nets.contains(&value)
        });
        of_two || of_a_row || is_net
    }
}
