//! Every rule about runs, actions, caps, budgets and the audit chain.
//!
//! A transition is a function of a [`Txn`]: stored rows and the time go in; changed rows, events and
//! follow-up work come out. Nothing here performs I/O or reads a clock, so every database runs the same rules.

pub mod action;
pub mod activation;
pub mod audit;
pub mod caps;
mod digest;
pub mod guard;
pub mod handoff;
mod id;
pub mod identity;
pub mod json;
pub mod ledger;
pub mod metering;
mod money;
pub mod notice;
mod refusal;
pub mod retention;
pub mod run;
pub mod session;
mod terms;
mod text_form;
mod time;
mod visible;

pub use digest::{Digest, PolicyVersion};
pub use id::{
    ActionId, BadName, KeyId, Name, Role, RunId, SessionId, Subject, TenantId, ThreadId, UsageId, UserId,
};
pub use ledger::{Stop, Txn};
pub use money::{Currency, Money, MoneyError};
pub use refusal::{Conflict, Refusal};
pub use terms::{Limits, Terms};
pub use time::{Day, Timestamp, Zone};
pub use visible::{is_hidden, visible};
