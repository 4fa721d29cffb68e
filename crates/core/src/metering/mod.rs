//! Budgets, and the life of a reservation against them.
//!
//! ```text
//! reserved ─▶ settled | released
//!    └─▶ unresolved ─▶ settled | released
//! ```
//!
//! `settled + reserved + unresolved + the next reservation <= budget` is checked and taken in one transition,
//! for every budget of the run at once. All money here is in microdollars.

mod budget;
mod model_call;
mod price;
pub(crate) mod tool;
mod usage;

pub use budget::{Balance, Budget, Budgets, dollars, micros_of, tenant_day_account};
pub use model_call::{Asker, ModelCall, OutputLimit, Reservation, Reserved, check_open, reserve};
pub use price::{Ceiling, Price, Rates, Schedule, Tier, Tokens};
pub use usage::{
    Charge, Ending, Item, LEASE, Settler, Trace, Usage, UsageStatus, advance, conclude, renew,
    settle_by_hand, settle_by_lookup,
};
