//! The database's time between transactions. The gateway's own wall clock is never read.

use std::time::{Duration, Instant};

use checkrein_core::Timestamp;
use parking_lot::Mutex;

/// A reading that came back this fast is as good as exact.
const PROMPT: Duration = Duration::from_millis(20);
/// After this long even a slow reading is taken, because clocks drift and get set.
const STALE: Duration = Duration::from_secs(30);

pub(super) const NOW: &str = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint";

/// Runs ahead of the database's clock by a part of a round trip, and never behind it, so a deadline that this
/// says is open is open.
pub(crate) struct DatabaseClock(Mutex<(Instant, Timestamp)>);

impl DatabaseClock {
    pub fn new(asked: Instant, answer: Timestamp) -> Self {
        Self(Mutex::new((asked, answer)))
    }

    pub fn now(&self) -> Timestamp {
        let (asked, answer) = *self.0.lock();
        answer + asked.elapsed()
    }

    /// Takes a reading that was asked for at `asked` and has just come back.
    pub fn observe(&self, asked: Instant, answer: Timestamp) {
        let mut anchor = self.0.lock();
        let estimate = anchor.1 + anchor.0.elapsed();
        let is_better = estimate < answer || answer + asked.elapsed() < estimate;
        if is_better
            || asked.elapsed() < PROMPT
            || anchor.0.elapsed() > STALE && asked.elapsed() < 10 * PROMPT
        {
            *anchor = (asked, answer);
        }
    }
}
