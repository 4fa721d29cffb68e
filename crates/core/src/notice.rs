//! The outbox. A notice is stored with the event that it announces, and removed once every channel has had it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::activation::check_policy;
use crate::audit::{Event, Kind};
use crate::{ActionId, Digest, Name, PolicyVersion, Stop, Timestamp, Txn};

/// How long an attempt may take before another gateway makes the next.
pub const LEASE: Duration = Duration::from_secs(15);
/// In seconds. The first few are short, because an approval lasts only minutes.
const PAUSES: [u64; 12] = [1, 5, 15, 60, 300, 1800, 7200, 18_000, 36_000, 50_400, 72_000, 86_400];
const BUSY_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_hours(24);

/// Stored under the position of its event.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Notice {
    pub due_at: Timestamp,
    /// The channels that still need it. `None` until a gateway has first taken it up.
    targets: Option<Vec<Target>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Target {
    channel: Name,
    failures: u32,
    due_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    Done,
    Failed {
        retry_after: Option<Duration>,
    },
    /// Nothing was tried, because the channel has its hands full.
    Busy,
}

/// A chat's own name for the message that shows an action.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Posted {
    pub message: String,
}

impl Notice {
    pub(crate) fn new(now: Timestamp) -> Self {
        Self { due_at: now, targets: None }
    }
}

impl Posted {
    pub fn id(action: ActionId, channel: &str) -> Digest {
        Digest::of_parts(&["posted", &action.to_string(), channel])
    }
}

fn store(txn: &mut Txn<'_>, seq: u64, targets: Vec<Target>) {
    match targets.iter().map(|target| target.due_at).min() {
        Some(due_at) => txn.put(seq, Notice { due_at, targets: Some(targets) }),
        None => txn.delete::<Notice>(&seq),
    }
}

/// Takes a lease on each delivery that is due, and returns their channels. `channels` are the tenant's under `policy`.
pub fn claim(
    txn: &mut Txn<'_>,
    seq: u64,
    policy: PolicyVersion,
    channels: &[Name],
) -> Result<Vec<Name>, Stop> {
    check_policy(txn, policy)?;
    let now = txn.now();
    let Some(notice) = txn.find::<Notice>(&seq)?.filter(|notice| notice.due_at <= now) else {
        return Ok(Vec::new());
    };
    let fresh = |channel: &Name| Target { channel: channel.clone(), failures: 0, due_at: now };
    let mut targets = notice.targets.clone().unwrap_or_else(|| channels.iter().map(fresh).collect());
    targets.retain(|target| channels.contains(&target.channel));
    let mut claimed = Vec::new();
    for target in targets.iter_mut().filter(|target| target.due_at <= now) {
        target.due_at = now + LEASE;
        claimed.push(target.channel.clone());
    }
    store(txn, seq, targets);
    Ok(claimed)
}

pub fn report(txn: &mut Txn<'_>, seq: u64, channel: &Name, delivery: Delivery) -> Result<(), Stop> {
    let mut targets = txn.find::<Notice>(&seq)?.and_then(|notice| notice.targets.clone()).unwrap_or_default();
    let Some(place) = targets.iter().position(|target| target.channel == *channel) else { return Ok(()) };
    let target = targets.remove(place);
    match (delivery, PAUSES.get(target.failures as usize)) {
        (Delivery::Done, _) => {}
        (Delivery::Busy, _) => targets.push(Target { due_at: txn.now() + BUSY_PAUSE, ..target }),
        (Delivery::Failed { retry_after }, Some(seconds)) => {
            let pause = retry_after.unwrap_or_default().clamp(Duration::from_secs(*seconds), LONGEST_PAUSE);
            targets.push(Target { failures: target.failures + 1, due_at: txn.now() + pause, ..target });
        }
        (Delivery::Failed { .. }, None) => {
            txn.emit(Event {
                channel: Some(target.channel),
                notice: Some(seq),
                ..Event::new(Kind::NotificationFailed)
            });
        }
    }
    store(txn, seq, targets);
    Ok(())
}

/// Keeps the name of the message that now shows an action, or forgets the last one.
pub fn remember(txn: &mut Txn<'_>, id: Digest, message: Option<&str>) -> Result<(), Stop> {
    txn.find::<Posted>(&id)?;
    match message {
        Some(message) => txn.put(id, Posted { message: message.into() }),
        None => txn.delete::<Posted>(&id),
    }
    Ok(())
}
