//! Sessions of the console, and the one-time links that lead to them. They say who someone is, and give no role.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::audit::{Event, Kind};
use crate::identity::{Actor, ApiKey, Member};
use crate::text_form::keywords;
use crate::{Digest, KeyId, Refusal, SessionId, Stop, Timestamp, Txn, UserId};

keywords! {
    Pass {
        Session = "session",
        Link = "link",
    }
}

impl Pass {
    pub fn lifetime(self) -> Duration {
        match self {
            Self::Session => Duration::from_hours(12),
            Self::Link => Duration::from_mins(15),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Session {
    pass: Pass,
    user: UserId,
    /// The key that was shown for it. Revoking that ends the session too.
    key: Option<KeyId>,
    secret_hash: Digest,
    pub expires_at: Timestamp,
}

/// A secret as it is stored and looked up.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub pass: Pass,
    pub id: SessionId,
    pub secret_hash: Digest,
}

/// The member whom the ticket stands for, with the key behind it, if it is good.
pub fn holder(txn: &Txn<'_>, ticket: Ticket) -> Result<Option<(Member, Option<KeyId>)>, Stop> {
    let is_good = |session: &&Session| {
        (session.pass, session.secret_hash) == (ticket.pass, ticket.secret_hash)
            && txn.now() < session.expires_at
    };
    let Some(session) = txn.find::<Session>(&ticket.id)?.filter(is_good) else { return Ok(None) };
    if let Some(key) = &session.key
        && txn.get::<ApiKey>(key)?.revoked_at.is_some()
    {
        return Ok(None);
    }
    Ok(txn
        .find::<Member>(&session.user)?
        .filter(|member| member.reads())
        .map(|member| (member.clone(), session.key)))
}

pub fn issue(
    txn: &mut Txn<'_>,
    actor: Actor<'_>,
    user: &UserId,
    key: Option<KeyId>,
    ticket: Ticket,
) -> Result<(), Stop> {
    if !txn.get::<Member>(user)?.reads() {
        return Err(Refusal::Forbidden("signing in needs a role that reads, such as `viewer`".into()).into());
    }
    let Ticket { pass, id, secret_hash } = ticket;
    txn.put(
        id,
        Session { pass, user: user.clone(), key, secret_hash, expires_at: txn.now() + pass.lifetime() },
    );
    let kind = if pass == Pass::Link { Kind::LinkCreated } else { Kind::SessionStarted };
    txn.emit(Event { actor: actor.cloned(), member: Some(user.clone()), key, ..Event::new(kind) });
    Ok(())
}

/// Uses up a link for a session. False if the link is not good.
pub fn redeem(txn: &mut Txn<'_>, link: Ticket, session: Ticket) -> Result<bool, Stop> {
    let Some((member, key)) = holder(txn, link)? else { return Ok(false) };
    txn.delete::<Session>(&link.id);
    issue(txn, Some(&member.user), &member.user, key, session).map(|()| true)
}

pub fn end(txn: &mut Txn<'_>, ticket: Ticket) -> Result<(), Stop> {
    if let Some(session) =
        txn.find::<Session>(&ticket.id)?.filter(|session| session.secret_hash == ticket.secret_hash)
    {
        let user = Some(session.user.clone());
        txn.emit(Event { actor: user.clone(), member: user, ..Event::new(Kind::SessionEnded) });
        txn.delete::<Session>(&ticket.id);
    }
    Ok(())
}

pub fn remove_if_expired(txn: &mut Txn<'_>, id: SessionId) -> Result<(), Stop> {
    if txn.find::<Session>(&id)?.is_some_and(|session| session.expires_at <= txn.now()) {
        txn.delete::<Session>(&id);
    }
    Ok(())
}
