//! Which policy is in force. A gateway with any other decides nothing and claims nothing.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Conflict, PolicyVersion, Refusal, Stop, Timestamp, Txn};

/// How long one sign of life from a gateway counts.
pub const PRESENCE: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Activation {
    pub version: PolicyVersion,
    /// Whether it names anyone to notify. If not, no notice is stored.
    #[serde(default)]
    pub notifies: bool,
}

impl Activation {
    pub const ID: &'static str = "policy";
}

/// Exists for every version that has been in force.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Presence {
    /// Until then some gateway is taken to be running it.
    until: Timestamp,
}

/// Puts `policy` in force, whatever came before it.
pub fn activate(txn: &mut Txn<'_>, policy: Activation) -> Result<(), Stop> {
    txn.find::<Activation>(&Activation::ID)?;
    txn.put(Activation::ID, policy);
    show_presence(txn, policy)
}

/// Puts the policy of a gateway that is starting in force, unless it has been replaced by one that other gateways
/// are running. A gateway that restarts with an old file must not undo a rollout.
pub fn join(txn: &mut Txn<'_>, policy: Activation) -> Result<(), Stop> {
    if let Some(active) = txn.find::<Activation>(&Activation::ID)?
        && txn.find::<Presence>(&active.version)?.is_some_and(|presence| txn.now() < presence.until)
        && txn.find::<Presence>(&policy.version)?.is_some()
    {
        return check_policy(txn, policy.version);
    }
    activate(txn, policy)
}

pub fn show_presence(txn: &mut Txn<'_>, Activation { version, .. }: Activation) -> Result<(), Stop> {
    txn.find::<Presence>(&version)?;
    txn.put(version, Presence { until: txn.now() + PRESENCE });
    Ok(())
}

pub(crate) fn is_in_force(txn: &Txn<'_>, version: PolicyVersion) -> Result<bool, Stop> {
    Ok(txn.find::<Activation>(&Activation::ID)?.is_none_or(|active| active.version == version))
}

pub fn check_policy(txn: &Txn<'_>, version: PolicyVersion) -> Result<(), Stop> {
    if is_in_force(txn, version)? {
        return Ok(());
    }
    let active = txn.get::<Activation>(&Activation::ID)?.version;
    let message = format!("this gateway has policy {version}, but {active} is in force");
    Err(Refusal::Conflict(Conflict::PolicyOutdated, message).into())
}
