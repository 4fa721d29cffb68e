//! The commands that try a policy without any effect on a backend.

pub mod drill;
pub mod eval;
pub mod labels;
pub mod replay;
pub mod test;

use checkrein_core::Timestamp;
use checkrein_store::{Clock, SystemClock};

fn now() -> Timestamp {
    SystemClock.now()
}

/// As "1 call" and "2 calls".
fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
