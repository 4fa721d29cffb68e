//! For a scratch ledger that follows a real one. No door leads here.

use super::life::Life;
use super::{Action, Code, Content, Mark, Marks, Status, ToldFigure};
use crate::audit::Event;
use crate::run::{Run, append};
use crate::{ActionId, RunId, Stop, Txn, caps};

/// Ends a pending action as its original ended.
pub fn end(txn: &mut Txn<'_>, id: ActionId, status: Status) -> Result<(), Stop> {
    let life = Life::load(txn, id)?;
    match life.action.status == Status::Pending && status.is_final() && !status.is_sent() {
        true => life.end(status, Event::default()),
        false => Ok(()),
    }
}

/// Enters a finished original that cannot be made again, so that it still counts for the calls after it.
pub fn take_over(
    txn: &mut Txn<'_>,
    run: RunId,
    original: &Action,
    content: Option<&Content>,
) -> Result<(), Stop> {
    let (mut run, id) = (txn.get::<Run>(&run)?.clone(), original.id);
    let code = original.reason.as_ref().map(|reason| reason.code);
    run.tool_calls += u64::from(!matches!(code, Some(Code::RunClosed | Code::Limit)));
    let (previous, thread) = (append(txn, &mut run, id)?, run.thread.clone());
    let marks = Marks { once: original.marks.once, ..Marks::default() };
    if original.status == Status::Succeeded {
        marks.once.into_iter().for_each(|once| txn.put(once, Mark { action: id }));
        original.sending.iter().try_for_each(|sent| caps::take(txn, &original.tool, &sent.shares))?;
    }
    txn.put(
        id,
        Action { run: run.id, thread, previous, marks, due_at: None, ended_seq: 0, ..original.clone() },
    );
    txn.put(run.id, run);
    content.into_iter().for_each(|content| txn.put(id, content.clone()));
    Ok(())
}

/// Gives an action the figures of its original's result.
pub fn tell(txn: &mut Txn<'_>, id: ActionId, figures: &[ToldFigure]) -> Result<(), Stop> {
    txn.update(&id, |content: &mut Content| content.figures = figures.to_vec())
}
