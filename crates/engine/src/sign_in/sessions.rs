//! Sessions and one-time links. Their tokens have the form of any credential, and open only the console.

use checkrein_core::ledger::Key;
use checkrein_core::session::{self, Pass, Ticket};
use checkrein_core::{Digest, KeyId, SessionId, TenantId, UserId};
use checkrein_store::{Command, Store};

use crate::admin::Admin;
use crate::auth::{Credential, locate, mint};
use crate::{Caller, Engine, Error, Ids};

pub const SIGN_IN_PATH: &str = "/console/sign-in";
const NO_SESSION: Error = Error::Unauthenticated("the session has ended");
const BAD_LINK: Error = Error::Unauthenticated("the link has been used, or has expired");
const REMOVED_PER_ROUND: usize = 1000;

fn prefix(pass: Pass) -> &'static str {
    if pass == Pass::Link { "crl_" } else { "crs_" }
}

/// A token has only characters that a query can carry.
pub fn link_path(token: &str) -> String {
    format!("{SIGN_IN_PATH}?token={token}")
}

fn new_ticket(store: &Store, ids: &Ids, tenant: &TenantId, pass: Pass) -> (String, Ticket) {
    let id = ids.next(store.now(), SessionId::new);
    let (token, secret_hash) = mint(prefix(pass), &id.to_string(), tenant, ids);
    (token, Ticket { pass, id, secret_hash })
}

fn ticket_of(token: &str, pass: Pass) -> Option<(TenantId, Ticket)> {
    let (id, tenant) = locate(token.strip_prefix(prefix(pass))?, "ses_")?;
    Some((tenant, Ticket { pass, id, secret_hash: Digest::of(token.as_bytes()) }))
}

impl Admin<'_> {
    /// The token of a one-time link for a member.
    pub async fn sign_in_link(&self, user: UserId) -> Result<String, Error> {
        self.issue(Pass::Link, user, None).await
    }

    async fn issue(&self, pass: Pass, user: UserId, key: Option<KeyId>) -> Result<String, Error> {
        let ((token, ticket), actor) =
            (new_ticket(self.store, self.ids, &self.tenant, pass), self.actor.clone());
        let needs = vec![Key::Member(user.clone())];
        self.store
            .write(&self.tenant, needs, move |txn| session::issue(txn, actor.as_ref(), &user, key, ticket))
            .await?;
        Ok(token)
    }
}

impl Engine {
    /// The token of a session, or of a link to one, for the caller themselves.
    pub async fn issue_pass(&self, caller: &Caller, pass: Pass) -> Result<String, Error> {
        let (key, member) = caller.key()?;
        let own = Admin {
            actor: Some(member.user.clone()),
            ..Admin::operator(&self.store, &self.ids, caller.tenant().clone())
        };
        own.issue(pass, member.user.clone(), key).await
    }

    /// Exchanges a link's token, a key or a JWT for the token of a session.
    pub async fn sign_in(&self, credential: &str) -> Result<String, Error> {
        let Some((tenant, link)) = ticket_of(credential, Pass::Link) else {
            return self.issue_pass(&self.authenticate(credential).await?, Pass::Session).await;
        };
        let (token, ticket) = new_ticket(&self.store, &self.ids, &tenant, Pass::Session);
        let is_redeemed = self
            .store
            .write(&tenant, vec![Key::Session(link.id)], move |txn| session::redeem(txn, link, ticket));
        is_redeemed.await?.then_some(token).ok_or(BAD_LINK)
    }

    pub async fn session_holder(&self, token: &str) -> Result<Caller, Error> {
        let (tenant, ticket) = ticket_of(token, Pass::Session).ok_or(NO_SESSION)?;
        let holder = self
            .store
            .read(&tenant, vec![Key::Session(ticket.id)], |txn| session::holder(txn, ticket))
            .await?;
        holder.map(|(member, key)| Caller(Credential::Member { tenant, key, member })).ok_or(NO_SESSION)
    }

    pub async fn sign_out(&self, token: &str) -> Result<(), Error> {
        let (tenant, ticket) = ticket_of(token, Pass::Session).ok_or(NO_SESSION)?;
        Ok(self
            .store
            .write(&tenant, vec![Key::Session(ticket.id)], move |txn| session::end(txn, ticket))
            .await?)
    }

    pub(crate) async fn remove_expired_sessions(&self) -> Result<(), Error> {
        for (tenant, id) in self.store.expired_sessions(self.store.now(), REMOVED_PER_ROUND).await? {
            let removal =
                Command::new(&tenant, vec![Key::Session(id)], move |txn| session::remove_if_expired(txn, id));
            self.store.submit(removal.unhurried()).await?;
        }
        Ok(())
    }
}
