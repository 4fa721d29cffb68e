use checkrein_core::Timestamp;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

/// The source of ids and secrets.
pub struct Ids(Mutex<State>);

struct State {
    random: StdRng,
    /// The last id's millisecond, followed by 16 bits that count within it.
    last: i64,
}

impl Ids {
    pub fn from_os() -> Self {
        Self(Mutex::new(State { random: StdRng::from_os_rng(), last: 0 }))
    }

    /// Predictable, secrets included. Only for tests that must replay.
    pub fn from_seed(seed: u64) -> Self {
        Self(Mutex::new(State { random: StdRng::seed_from_u64(seed), last: 0 }))
    }

    /// Each id is greater than the one before, so a thread's calls sort in the order in which they came.
    pub(crate) fn next<T>(&self, now: Timestamp, make: fn(Timestamp, u128) -> T) -> T {
        let mut state = self.0.lock();
        state.last = (state.last + 1).max(now.millis() << 16);
        let unique = (u128::from(state.last as u16) << 64) | u128::from(state.random.random::<u64>());
        make(Timestamp::from_millis(state.last >> 16), unique)
    }

    pub fn secret<const BYTES: usize>(&self) -> [u8; BYTES] {
        self.0.lock().random.random()
    }
}
