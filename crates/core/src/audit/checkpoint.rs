//! Signatures over the chain. Whoever can write the database can recompute hashes, but not these.

use std::fmt;
use std::str::FromStr;

use data_encoding::{HEXLOWER, HEXLOWER_PERMISSIVE};
use ed25519_dalek::{Signature, Signer, VerifyingKey};

use super::{Chain, Event, Kind};
use crate::{BadName, Stop, TenantId, Txn};

#[derive(Clone)]
pub struct SigningKey(ed25519_dalek::SigningKey);

#[derive(Clone, PartialEq, Eq, Debug)]
pub struct PublicKey(VerifyingKey);

fn statement(tenant: &TenantId, chain: Chain) -> String {
    format!("checkrein checkpoint {tenant} {} {}", chain.seq, chain.hash)
}

fn from_hex<const N: usize>(text: &str) -> Option<[u8; N]> {
    HEXLOWER_PERMISSIVE.decode(text.trim().as_bytes()).ok()?.try_into().ok()
}

impl SigningKey {
    pub fn from_seed(seed: [u8; 32]) -> Self {
        Self(ed25519_dalek::SigningKey::from_bytes(&seed))
    }

    /// The secret itself, in the form that `parse` reads.
    pub fn reveal(&self) -> String {
        HEXLOWER.encode(self.0.as_bytes())
    }

    /// The prefix keeps a quote from ever passing for a checkpoint.
    pub fn sign_quote(&self, terms: &str) -> [u8; 64] {
        self.0.sign(format!("checkrein quote {terms}").as_bytes()).to_bytes()
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key())
    }
}

impl FromStr for SigningKey {
    type Err = BadName;

    fn from_str(text: &str) -> Result<Self, BadName> {
        from_hex(text).map(Self::from_seed).ok_or(BadName("a signing key is 64 hexadecimal digits"))
    }
}

impl PublicKey {
    pub(super) fn has_signed(&self, tenant: &TenantId, chain: Chain, signature: &str) -> bool {
        from_hex(signature).is_some_and(|bytes| {
            self.0.verify_strict(statement(tenant, chain).as_bytes(), &Signature::from_bytes(&bytes)).is_ok()
        })
    }
}

impl FromStr for PublicKey {
    type Err = BadName;

    fn from_str(text: &str) -> Result<Self, BadName> {
        let key = from_hex(text).and_then(|bytes| VerifyingKey::from_bytes(&bytes).ok());
        key.map(Self)
            .ok_or(BadName("a public key is the 64 hexadecimal digits that `audit public-key` prints"))
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&HEXLOWER.encode(self.0.as_bytes()))
    }
}

/// Appends an event that signs the chain up to the event before it, unless nothing has happened since the last one.
pub fn checkpoint(txn: &mut Txn<'_>, key: &SigningKey) -> Result<(), Stop> {
    let tenant = txn.tenant()?;
    let chain = tenant.chain;
    if tenant.signed_seq == chain.seq {
        return Ok(());
    }
    let signature = key.0.sign(statement(&tenant.id, chain).as_bytes());
    txn.emit(Event {
        public_key: Some(key.public().to_string()),
        signature: Some(HEXLOWER.encode(&signature.to_bytes())),
        ..Event::new(Kind::Checkpoint)
    });
    txn.update_tenant(|tenant| tenant.signed_seq = chain.seq + 1)
}
