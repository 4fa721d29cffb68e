//! Trying a policy before it is live: its cases, a replay of stored calls, an evaluation of its judges, and a drill.
//!
//! All of them run the real engine on a ledger that is thrown away, with fakes in the place of the backends.

pub mod drill;
pub mod eval;
mod fakes;
pub mod labels;
mod outcome;
pub mod replay;
mod scratch;
pub mod test;

pub use outcome::Outcome;
