//! An action's life.
//!
//! ```text
//! proposed ─▶ denied
//!    ├──▶ pending ─▶ rejected | expired | cancelled
//!    ▼       ▼ ▲
//!    approved ─┘─▶ denied | expired | cancelled
//!       ▼
//!   executing ─▶ succeeded | failed
//!       └─▶ unknown ─▶ succeeded | failed
//! ```
//!
//! Every state that is not final has a `due_at`, or waits for a person. Work on an action is done under a
//! lease: a number that the next step must present, and that [`advance`] replaces once `due_at` has passed.
//! Recovery after a crash is therefore the ordinary path.

mod approve;
mod claim;
mod host;
mod life;
mod marks;
mod outcome;
mod propose;
pub mod rehearse;
mod ruling;
mod state;
pub mod tally;
mod timers;
mod verdict;

pub use approve::{approve, authorise, cancel, reject, resolve};
pub(crate) use claim::paused;
pub use claim::{Permit, claim, claim_again, postpone};
pub use host::{begin_claim, report};
pub use marks::{Mark, REPEAT_WINDOW, Resource};
pub use outcome::{Attempt, Finding, Outcome, record_attempt, record_lookup};
pub use propose::{Opened, Proposal, decide, is_shut, open};
pub use ruling::{Confidence, Decision, Opinion, Ruling, Said, Thresholds};
pub use state::{
    Action, Approval, Approvals, Code, Content, Dossier, Effect, Grant, Layer, Marks, Previous, Reason,
    Sending, Status, ToldFigure,
};
pub use timers::{Step, Work, advance};
pub use verdict::{
    Call, Denial, Lookup, Method, Plan, Request, Requirement, Shadowed, Shown, Verdict, Waiver, Would,
};
