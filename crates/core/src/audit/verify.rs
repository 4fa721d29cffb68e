//! Checks one tenant's chain, an event at a time, in constant memory.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Chain, Kind, PublicKey};
use crate::{Digest, TenantId, Timestamp};

/// A running gateway signs every few seconds. Anything of its own that is still unsigned after this is suspect.
const SIGNED_WITHIN: Duration = Duration::from_mins(1);

/// The first place where a chain is not what was written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Break {
    #[error("event {0} was edited")]
    Edited(u64),
    #[error("{} removed", span(*.0, *.1))]
    Removed(u64, u64),
    #[error("event {found} is out of order: it stands where event {expected} belongs")]
    Reordered { expected: u64, found: u64 },
    #[error("all its events were removed")]
    Emptied,
    #[error("event {0} was added: the gateway's record of the chain ends before it")]
    Added(u64),
    #[error("the chain up to event {0} was rewritten: it differs from the gateway's record of its end")]
    Rewritten(u64),
    #[error(
        "checkpoint {0} is not signed by a key that was given: events before it were rewritten, or the key is another"
    )]
    BadSignature(u64),
    #[error(
        "no checkpoint covers event {0}, which is over a minute old: checkpoints were removed, \
         or no gateway has run since a crash"
    )]
    Unsigned(u64),
    #[error(
        "no checkpoint covers event {0} and those after it: the export was cut short or forged, or was made within \
         seconds of them; export again, or accept them with --allow-unsigned-tail"
    )]
    UnsignedTail(u64),
}

fn span(first: u64, last: u64) -> String {
    if first == last { format!("event {first} was") } else { format!("events {first} to {last} were") }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Summary {
    pub events: u64,
    pub hash: Digest,
    /// The position of the last checkpoint whose signature was checked.
    pub signed_through: u64,
}

#[derive(Deserialize)]
struct Fields {
    seq: u64,
    at: String,
    tenant: TenantId,
    run: Option<String>,
    #[serde(rename = "type")]
    kind: String,
    signature: Option<String>,
}

pub struct Verifier<'a> {
    tenant: TenantId,
    keys: &'a [PublicKey],
    chain: Chain,
    signed_through: u64,
    /// The oldest event about a run that no checkpoint covers. The command line writes others without the key.
    oldest_unsigned: Option<(u64, String)>,
    broken: Option<Break>,
}

impl<'a> Verifier<'a> {
    /// Without `keys`, only the hashes are checked.
    pub fn new(tenant: TenantId, keys: &'a [PublicKey]) -> Self {
        Self { tenant, keys, chain: Chain::default(), signed_through: 0, oldest_unsigned: None, broken: None }
    }

    /// Takes the next event. `filed_as` is the position and the run under which the database lists it.
    pub fn push(&mut self, body: &str, hash: &str, filed_as: Option<(u64, Option<&str>)>) {
        let fields = serde_json::from_str::<Fields>(body).ok();
        match (&self.broken, fields) {
            (None, Some(fields)) => self.broken = self.check(fields, body, hash, filed_as).err(),
            (None, None) => self.broken = Some(Break::Edited(self.chain.seq + 1)),
            // What looked removed has turned up further on.
            (&Some(Break::Removed(first, last)), Some(fields)) if fields.seq == first => {
                self.broken = Some(Break::Reordered { expected: first, found: last + 1 });
            }
            _ => {}
        }
    }

    fn check(
        &mut self,
        fields: Fields,
        body: &str,
        hash: &str,
        filed_as: Option<(u64, Option<&str>)>,
    ) -> Result<(), Break> {
        let expected = self.chain.seq + 1;
        let next = Chain { seq: expected, hash: self.chain.hash.chain(body.as_bytes()) };
        if fields.seq > expected {
            return Err(match filed_as {
                Some((seq, _)) if seq == expected => Break::Reordered { expected, found: fields.seq },
                _ => Break::Removed(expected, fields.seq - 1),
            });
        }
        if fields.seq < expected {
            return Err(Break::Reordered { expected, found: fields.seq });
        }
        let is_filed_right = filed_as.is_none_or(|filed| filed == (expected, fields.run.as_deref()));
        if hash.parse() != Ok(next.hash) || fields.tenant != self.tenant || !is_filed_right {
            return Err(Break::Edited(expected));
        }
        if fields.kind == Kind::Checkpoint.as_str() && !self.keys.is_empty() {
            let signature = fields.signature.unwrap_or_default();
            if !self.keys.iter().any(|key| key.has_signed(&self.tenant, self.chain, &signature)) {
                return Err(Break::BadSignature(expected));
            }
            (self.signed_through, self.oldest_unsigned) = (expected, None);
        } else if !self.keys.is_empty() && fields.run.is_some() && self.oldest_unsigned.is_none() {
            self.oldest_unsigned = Some((expected, fields.at));
        }
        self.chain = next;
        Ok(())
    }

    /// Ends the check of a database. `end` is the chain's end according to the tenant's row, as read `now`.
    pub fn finish(self, end: Chain, now: Timestamp) -> Result<Summary, Break> {
        let summary = self.summary()?;
        if end.seq > self.chain.seq {
            return Err(Break::Removed(self.chain.seq + 1, end.seq));
        }
        if end.seq < self.chain.seq {
            return Err(Break::Added(end.seq + 1));
        }
        if end != self.chain {
            return Err(Break::Rewritten(end.seq));
        }
        let recent = now.before(SIGNED_WITHIN).to_string()..(now + SIGNED_WITHIN).to_string();
        self.oldest_unsigned
            .filter(|(_, at)| !recent.contains(at))
            .map_or(Ok(summary), |(seq, _)| Err(Break::Unsigned(seq)))
    }

    /// Ends the check of an export. Nothing but a checkpoint vouches for its end, since anyone can compute hashes.
    pub fn finish_export(self, allows_unsigned_tail: bool) -> Result<Summary, Break> {
        let summary = self.summary()?;
        self.oldest_unsigned
            .filter(|_| !allows_unsigned_tail)
            .map_or(Ok(summary), |(seq, _)| Err(Break::UnsignedTail(seq)))
    }

    fn summary(&self) -> Result<Summary, Break> {
        let summary =
            Summary { events: self.chain.seq, hash: self.chain.hash, signed_through: self.signed_through };
        self.broken.clone().map_or(Ok(summary), Err)
    }
}
