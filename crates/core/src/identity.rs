//! Tenants, members, roles, keys and the pause switch.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::audit::{Chain, Event, Kind};
use crate::{Digest, KeyId, Role, Stop, TenantId, Timestamp, Txn, UserId};

/// The row that a writer locks. Whatever it protects belongs to this tenant.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tenant {
    pub id: TenantId,
    /// Grows with every change to any of the tenant's rows.
    pub revision: u64,
    pub chain: Chain,
    /// The position of the newest checkpoint.
    pub signed_seq: u64,
    pub paused: bool,
    /// How many actions wait for a person.
    pub pending: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub user: UserId,
    pub roles: BTreeSet<Role>,
}

impl Member {
    pub fn has(&self, role: &Role) -> bool {
        self.roles.contains(role)
    }

    /// Every role but `agent` reads the tenant's runs and actions.
    pub fn reads(&self) -> bool {
        self.roles.iter().any(|role| *role != Role::AGENT)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApiKey {
    pub id: KeyId,
    pub user: UserId,
    pub secret_hash: Digest,
    pub created_at: Timestamp,
    pub revoked_at: Option<Timestamp>,
}

/// Who changed something. `None` is an operator with direct access to the database.
pub type Actor<'a> = Option<&'a UserId>;

pub(crate) fn has_role(txn: &Txn<'_>, user: &UserId, role: &Role) -> Result<bool, Stop> {
    Ok(txn.find::<Member>(user)?.is_some_and(|member| member.has(role)))
}

/// Creates the tenant and the member where they are missing, and adds `roles` to those that the member has.
pub fn grant(txn: &mut Txn<'_>, actor: Actor<'_>, user: &UserId, roles: &[Role]) -> Result<Member, Stop> {
    let id = txn.tenant_id().clone();
    if txn.find::<Tenant>(&id)?.is_none() {
        txn.put(
            id.clone(),
            Tenant { id, revision: 0, chain: Chain::default(), signed_seq: 0, paused: false, pending: 0 },
        );
    }
    let stored = txn.find::<Member>(user)?.cloned();
    let mut member = stored.unwrap_or_else(|| Member { user: user.clone(), roles: BTreeSet::new() });
    for role in roles {
        if member.roles.insert(role.clone()) {
            txn.emit(Event { role: Some(role.clone()), ..member_event(Kind::RoleGranted, actor, user) });
        }
    }
    txn.put(user.clone(), member.clone());
    Ok(member)
}

pub fn revoke(txn: &mut Txn<'_>, actor: Actor<'_>, user: &UserId, role: &Role) -> Result<(), Stop> {
    if txn.update(user, |member: &mut Member| member.roles.remove(role))? {
        txn.emit(Event { role: Some(role.clone()), ..member_event(Kind::RoleRevoked, actor, user) });
    }
    Ok(())
}

pub fn create_key(
    txn: &mut Txn<'_>,
    actor: Actor<'_>,
    user: &UserId,
    id: KeyId,
    secret_hash: Digest,
) -> Result<ApiKey, Stop> {
    txn.get::<Member>(user)?;
    let key = ApiKey { id, user: user.clone(), secret_hash, created_at: txn.now(), revoked_at: None };
    txn.put(id, key.clone());
    txn.emit(Event { key: Some(id), ..member_event(Kind::KeyCreated, actor, user) });
    Ok(key)
}

pub fn revoke_key(txn: &mut Txn<'_>, actor: Actor<'_>, id: KeyId) -> Result<ApiKey, Stop> {
    let mut key = txn.get::<ApiKey>(&id)?.clone();
    if key.revoked_at.is_none() {
        key.revoked_at = Some(txn.now());
        txn.put(id, key.clone());
        txn.emit(Event { key: Some(id), ..member_event(Kind::KeyRevoked, actor, &key.user) });
    }
    Ok(key)
}

pub fn set_paused(txn: &mut Txn<'_>, actor: Actor<'_>, paused: bool) -> Result<(), Stop> {
    if txn.tenant()?.paused != paused {
        txn.update_tenant(|tenant| tenant.paused = paused)?;
        let kind = if paused { Kind::TenantPaused } else { Kind::TenantResumed };
        txn.emit(Event { actor: actor.cloned(), ..Event::new(kind) });
    }
    Ok(())
}

fn member_event(kind: Kind, actor: Actor<'_>, user: &UserId) -> Event {
    Event { actor: actor.cloned(), member: Some(user.clone()), ..Event::new(kind) }
}
