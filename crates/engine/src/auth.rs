//! Keys and run tokens. Tenant, user and subject come from here and from nowhere else.
//!
//! A credential is `<kind>_<id><secret>_<tenant>`. It says where its own row is, and only its hash is stored.

use std::sync::Arc;

use checkrein_core::identity::{ApiKey, Member};
use checkrein_core::ledger::Key;
use checkrein_core::run::{Origin, Run};
use checkrein_core::{Digest, KeyId, Role, RunId, Subject, TenantId, ThreadId, Timestamp, UserId};
use data_encoding::HEXLOWER;

use crate::{Engine, Error, Ids};

const KEY_PREFIX: &str = "crk_";
const RUN_TOKEN_PREFIX: &str = "crt_";
const ID_LEN: usize = 26;
const SECRET_BYTES: usize = 20;
const UNKNOWN: Error = Error::Unauthenticated("the key or run token is not valid");

#[derive(Clone, Debug)]
pub struct Caller(pub(crate) Credential);

#[derive(Clone, Debug)]
pub(crate) enum Credential {
    /// Without a key, an issuer or a chat has vouched for them.
    Member {
        tenant: TenantId,
        key: Option<KeyId>,
        member: Member,
    },
    RunToken(Arc<RunContext>),
}

/// What a call needs to know about its run before the ledger is asked.
#[derive(Clone, Debug)]
pub(crate) struct RunContext {
    pub tenant: TenantId,
    pub id: RunId,
    pub thread: ThreadId,
    /// May lag behind the thread's. The ledger says so when it does.
    pub subject: Option<Subject>,
    pub expires_at: Timestamp,
    /// Where this is cached.
    pub name: Digest,
}

impl RunContext {
    pub fn of(tenant: &TenantId, run: &Run, name: Digest) -> Arc<Self> {
        let (thread, subject) = (run.thread.clone(), run.subject.clone());
        Arc::new(Self {
            tenant: tenant.clone(),
            id: run.id,
            thread,
            subject,
            expires_at: run.expires_at,
            name,
        })
    }
}

pub(crate) fn mint(prefix: &str, id: &str, tenant: &TenantId, ids: &Ids) -> (String, Digest) {
    let secret = HEXLOWER.encode(&ids.secret::<SECRET_BYTES>());
    let credential = format!("{prefix}{}{secret}_{tenant}", &id[id.len() - ID_LEN..]);
    let hash = Digest::of(credential.as_bytes());
    (credential, hash)
}

pub(crate) fn mint_key(id: KeyId, tenant: &TenantId, ids: &Ids) -> (String, Digest) {
    mint(KEY_PREFIX, &id.to_string(), tenant, ids)
}

pub(crate) fn mint_run_token(id: RunId, tenant: &TenantId, ids: &Ids) -> (String, Digest) {
    mint(RUN_TOKEN_PREFIX, &id.to_string(), tenant, ids)
}

pub(crate) fn locate<Id: std::str::FromStr>(rest: &str, id_prefix: &str) -> Option<(Id, TenantId)> {
    let (id_and_secret, tenant) = rest.split_once('_')?;
    Some((format!("{id_prefix}{}", id_and_secret.get(..ID_LEN)?).parse().ok()?, tenant.parse().ok()?))
}

impl Engine {
    pub async fn authenticate(&self, credential: &str) -> Result<Caller, Error> {
        // Hashes are compared, so the time that a comparison takes says nothing about the secret.
        let hash = Digest::of(credential.as_bytes());
        let found = match (credential.strip_prefix(KEY_PREFIX), credential.strip_prefix(RUN_TOKEN_PREFIX)) {
            (Some(rest), _) => self.key_holder(locate(rest, "key_").ok_or(UNKNOWN)?, hash).await?,
            (_, Some(rest)) => match self.runs.get(&hash) {
                Some(run) => Some(Credential::RunToken(run)),
                None => self.token_holder(locate(rest, "run_").ok_or(UNKNOWN)?, hash).await?,
            },
            _ if credential.matches('.').count() == 2 => {
                return Box::pin(self.token_bearer(credential)).await;
            }
            _ => None,
        };
        found.map(Caller).ok_or(UNKNOWN)
    }

    /// Reads the key and the roles at each use, so revoking either is immediate.
    async fn key_holder(
        &self,
        (key, tenant): (KeyId, TenantId),
        hash: Digest,
    ) -> Result<Option<Credential>, Error> {
        let hint = self.key_users.get(&key);
        let needs = [Key::ApiKey(key)].into_iter().chain(hint.clone().map(Key::Member)).collect();
        let member = self.store.read(&tenant, needs, |txn| match txn.find::<ApiKey>(&key)? {
            Some(key) if key.secret_hash == hash && key.revoked_at.is_none() => {
                Ok(txn.find(&key.user)?.cloned())
            }
            _ => Ok(None),
        });
        let member: Option<Member> = member.await?;
        if let (Some(member), None) = (&member, hint) {
            self.key_users.insert(key, member.user.clone());
        }
        Ok(member.map(|member| Credential::Member { tenant, key: Some(key), member }))
    }

    /// For someone whose identity has been proved in another way.
    pub(crate) async fn as_member(&self, tenant: TenantId, user: &UserId) -> Result<Option<Caller>, Error> {
        let member = self
            .store
            .read(&tenant, vec![Key::Member(user.clone())], |txn| Ok(txn.find::<Member>(user)?.cloned()));
        Ok(member.await?.map(|member| Caller(Credential::Member { tenant, key: None, member })))
    }

    async fn token_holder(
        &self,
        (id, tenant): (RunId, TenantId),
        hash: Digest,
    ) -> Result<Option<Credential>, Error> {
        let run = self.store.read(&tenant, vec![Key::Run(id)], |txn| {
            let run = txn.find::<Run>(&id)?.filter(|run| run.origin == Origin::Token(hash));
            Ok(run.map(|run| RunContext::of(&tenant, run, hash)))
        });
        Ok(run.await?.inspect(|run| self.runs.insert(hash, run.clone())).map(Credential::RunToken))
    }
}

impl Caller {
    pub fn tenant(&self) -> &TenantId {
        match &self.0 {
            Credential::Member { tenant, .. } => tenant,
            Credential::RunToken(run) => &run.tenant,
        }
    }

    pub fn member(&self) -> Result<&Member, Error> {
        Ok(self.key()?.1)
    }

    pub(crate) fn key(&self) -> Result<(Option<KeyId>, &Member), Error> {
        match &self.0 {
            Credential::Member { key, member, .. } => Ok((*key, member)),
            Credential::RunToken(_) => {
                Err(Error::forbidden("a run token can only make calls and read its thread's actions"))
            }
        }
    }

    /// The user, if they have `role`.
    pub fn with_role(&self, role: &Role) -> Result<&UserId, Error> {
        let member = Some(self.member()?).filter(|member| member.has(role));
        member
            .map(|member| &member.user)
            .ok_or_else(|| Error::forbidden(format!("this needs the role `{role}`")))
    }

    /// The user, if they may read the whole tenant.
    pub(crate) fn reader(&self) -> Result<&UserId, Error> {
        let member = Some(self.member()?).filter(|member| member.reads());
        member
            .map(|member| &member.user)
            .ok_or_else(|| Error::forbidden("this needs a role that reads, such as `viewer`"))
    }
}
