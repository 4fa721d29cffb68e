//! The audit chain: each tenant's events, each hashed together with the one before.

mod checkpoint;
mod event;
mod verify;

pub use checkpoint::{PublicKey, SigningKey, checkpoint};
pub use event::{Event, Kind, Topic};
use serde::{Deserialize, Serialize};
pub use verify::{Break, Summary, Verifier};

use crate::{Digest, RunId, TenantId, Timestamp, UserId};

pub const MILESTONE_EVERY: u64 = 128;

/// The end of a chain. An empty one has position 0 and a hash of zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chain {
    pub seq: u64,
    pub hash: Digest,
}

/// An event as it is stored.
#[derive(Clone, Debug)]
pub struct Sealed {
    pub tenant: TenantId,
    pub seq: u64,
    pub run: Option<RunId>,
    /// The run's event before this one.
    pub previous_in_run: Option<u64>,
    /// Set on every [`MILESTONE_EVERY`]th event of a run, so that a page can start near any place in a long run.
    pub is_milestone: bool,
    pub topic: Option<Topic>,
    pub person: Option<UserId>,
    /// The event's canonical JSON, exactly as hashed.
    pub body: String,
    pub hash: Digest,
}

impl Chain {
    pub(crate) fn append(&mut self, event: Event, tenant: &TenantId, now: Timestamp) -> Sealed {
        self.seq += 1;
        let (run, topic, person) = (event.run, event.topic(), event.person());
        let body = event.into_body(tenant, self.seq, now);
        self.hash = self.hash.chain(body.as_bytes());
        Sealed {
            tenant: tenant.clone(),
            seq: self.seq,
            run,
            previous_in_run: None,
            is_milestone: false,
            topic,
            person,
            body,
            hash: self.hash,
        }
    }
}

/// A stored event as exports and the API show it: its body with one more member, `hash`.
pub fn with_hash(body: &str, hash: &str) -> String {
    format!(r#"{},"hash":"{hash}"}}"#, body.strip_suffix('}').unwrap_or(body))
}
