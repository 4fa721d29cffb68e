//! The limit on failed attempts from one address.

use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use checkrein_core::Timestamp;
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::{Engine, Error};

const WINDOW: Duration = Duration::from_mins(1);
/// Beyond this many addresses in one minute, all are forgotten.
const MOST_ADDRESSES: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Door {
    SignIn,
    /// Many agents can share an address, so one's bad key must not shut out the others.
    Api,
}

#[derive(Default)]
pub(crate) struct Attempts(Mutex<HashMap<(Door, IpAddr), (Timestamp, u32)>>);

/// One subscriber has a whole /64.
fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

impl Attempts {
    /// Adds `more` failures, and says for how long the address is refused if it had used up its share before.
    fn add(&self, door: Door, address: IpAddr, now: Timestamp, more: u32) -> Option<Duration> {
        let (mut all, key) = (self.0.lock(), (door, network(address)));
        let (ends_at, failures) =
            all.get(&key).copied().filter(|(ends_at, _)| now < *ends_at).unwrap_or((now + WINDOW, 0));
        if more > 0 {
            if all.len() >= MOST_ADDRESSES {
                all.clear();
            }
            all.insert(key, (ends_at, failures.saturating_add(more)));
        }
        (failures >= if door == Door::SignIn { 10 } else { 100 }).then(|| ends_at.since(now))
    }
}

impl Engine {
    /// Makes an attempt at proving an identity, within the limit on those that fail.
    pub async fn attempt<T>(
        &self,
        door: Door,
        address: IpAddr,
        proof: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let add = |more| self.attempts.add(door, address, self.store.now(), more).map(Error::TooManyFailures);
        if let Some(refusal) = (door == Door::SignIn).then(|| add(0)).flatten() {
            return Err(refusal);
        }
        proof.await.map_err(|error| match error {
            Error::Unauthenticated(_) => add(1).unwrap_or(error),
            other => other,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_network_is_refused_for_the_rest_of_its_minute() {
        let (attempts, start) = (Attempts::default(), Timestamp::default());
        let add = |address: &str, seconds, more| {
            attempts.add(Door::SignIn, address.parse().unwrap(), start + Duration::from_secs(seconds), more)
        };
        assert!((1..=10).all(|host| add(&format!("2001:db8::{host}"), 0, 1).is_none()));
        assert_eq!(add("2001:db8::ffff", 45, 0), Some(Duration::from_secs(15)));
        assert_eq!(add("2001:db8:0:1::1", 45, 0), None);
        assert_eq!(add("2001:db8::1", 60, 0), None);
    }
}
