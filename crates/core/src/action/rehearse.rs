//! For a scratch ledger that follows a real one. No door leads here.

use super::life::Life;
use super::{Content, Status, ToldFigure};
use crate::audit::Event;
use crate::{ActionId, Stop, Txn};

/// Ends a pending action as its original ended.
pub fn end(txn: &mut Txn<'_>, id: ActionId, status: Status) -> Result<(), Stop> {
    let life = Life::load(txn, id)?;
    match life.action.status == Status::Pending && status.is_final() && !status.is_sent() {
        true => life.end(status, Event::default()),
        false => Ok(()),
    }
}

/// Gives an action the figures of its original's result.
pub fn tell(txn: &mut Txn<'_>, id: ActionId, figures: &[ToldFigure]) -> Result<(), Stop> {
    txn.update(&id, |content: &mut Content| content.figures = figures.to_vec())
}
