//! What Slack and Telegram have in common: when to post, when to edit, and what a click does.

use checkrein_core::action::{Dossier, Status};
use checkrein_core::audit::Kind;
use checkrein_core::ledger::Key;
use checkrein_core::notice::{self, Posted};
use checkrein_core::{ActionId, Digest, Name};
use checkrein_policy::{Chat, Policy};
use serde_json::Value;

use super::Failure;
use super::message::{self, Message};
use crate::{Engine, Error};

/// A hash is known by at least this many of its digits, which is all that some buttons have room for.
pub(super) const SHORT_HASH: usize = 32;

pub(super) trait Messenger {
    /// How long a message's details can be.
    const ROOM: usize;

    /// Returns the service's name for the message.
    async fn post(&self, message: &Message) -> Result<String, Failure>;
    async fn edit(&self, name: &str, message: &Message) -> Result<(), Failure>;
}

/// Anyone who can see a button can send anything in its name, so all of this is checked.
pub(super) struct Click<'a> {
    pub clicker: &'a str,
    pub action: Option<ActionId>,
    /// The start of the hash, for an approval.
    pub approves: Option<&'a str>,
}

impl Engine {
    /// Brings the chat up to date with the action as it is now, whichever of its notices comes first.
    pub(super) async fn tell<M: Messenger>(
        &self,
        policy: &Policy,
        channel: &Name,
        chat: &Chat,
        messenger: &M,
        event: &Value,
    ) -> Result<(), Failure> {
        let Some(id) = event["action"].as_str().and_then(|id| id.parse().ok()) else {
            let message = match serde_json::from_value(event["type"].clone()) {
                Ok(Kind::HandedOff) => Message::of_handoff(event, policy),
                Ok(Kind::BudgetThreshold) => Message::of_threshold(event, policy),
                _ => return Ok(()),
            };
            return messenger.post(&message).await.map(drop);
        };
        let (tenant, posted) = (&chat.tenant, Posted::id(id, channel));
        let message =
            |dossier: &Dossier| Message::about(dossier, policy, &policy.profile(tenant).zone, M::ROOM);
        let mut dossier = self.dossier(tenant, id).await?;
        if event["type"] == Kind::NeedsPerson.as_str() && dossier.action.needs_person() {
            // An edit would alert nobody.
            return messenger.post(&message(&dossier)).await.map(drop);
        }
        let read = self
            .store
            .read(tenant, vec![Key::Posted(posted)], |txn| Ok(txn.find::<Posted>(&posted)?.cloned()));
        let mut name = read.await.map_err(Error::from)?.map(|posted| posted.message);
        if event["type"] == Kind::Pending.as_str() && dossier.action.in_inbox_until().is_some() {
            name = Some(messenger.post(&message(&dossier)).await?);
            self.remember(chat, posted, name.clone()).await?;
            // If it has ended meanwhile, that notice may have found no message to edit.
            dossier = self.dossier(tenant, id).await?;
        }
        if let Some(name) = name.filter(|_| dossier.action.status != Status::Pending) {
            messenger.edit(&name, &message(&dossier)).await?;
            if !dossier.action.is_open() {
                self.remember(chat, posted, None).await?;
            }
        }
        Ok(())
    }

    async fn remember(&self, chat: &Chat, id: Digest, name: Option<String>) -> Result<(), Error> {
        Ok(self
            .store
            .write(&chat.tenant, vec![Key::Posted(id)], move |txn| notice::remember(txn, id, name.as_deref()))
            .await?)
    }

    /// Returns what to tell the clicker. An error is the gateway's own, and worth another try.
    pub(super) async fn take_click<M: Messenger>(
        &self,
        chat: &Chat,
        click: Click<'_>,
    ) -> Result<String, Error> {
        let caller = match chat.members.get(click.clicker) {
            Some(user) => self.as_member(chat.tenant.clone(), user).await?,
            None => None,
        };
        let answer = async {
            let caller = caller.ok_or_else(|| Error::forbidden("you are not listed as a member"))?;
            let id = click.action.ok_or(checkrein_core::Refusal::NotFound("action"))?;
            let Some(seen) = click.approves else { return self.reject(&caller, id, None).await };
            caller.reader()?;
            let dossier = self.dossier(&chat.tenant, id).await?;
            let details = message::details(&dossier, &self.policy().profile(&chat.tenant).zone);
            if !details.is_some_and(|details| message::fits(&details, M::ROOM)) {
                return Err(Error::forbidden("this action can be approved only in the console"));
            }
            let hash = Some(dossier.action.hash.to_string())
                .filter(|hash| seen.len() >= SHORT_HASH && hash.starts_with(seen));
            self.approve(&caller, id, hash.unwrap_or_default()).await
        };
        match answer.await {
            Ok(action) if action.status == Status::Pending => {
                Ok("Your approval is counted. It needs another person too.".into())
            }
            Ok(action) if action.status == Status::Rejected => Ok("Rejected.".into()),
            Ok(_) => Ok("Approved.".into()),
            Err(Error::Refused(refusal)) => Ok(format!("Nothing was done: {refusal}.")),
            Err(error) => Err(error),
        }
    }
}
