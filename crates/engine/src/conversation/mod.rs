//! The guards on a customer's messages and an agent's replies, and quotes.

mod grounds;
mod quotes;

use std::sync::Arc;

use checkrein_core::action::{Code, Denial, Layer};
use checkrein_core::guard::{self, Stopped};
use checkrein_core::ledger::Key;
use checkrein_core::{Conflict, Refusal, Role, RunId, ThreadId};
use checkrein_policy::{Conversation, Offer, Policy};
use checkrein_text::{Judgement, is_override, language_of};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::auth::RunContext;
use crate::{Caller, Engine, Error};

/// Far above what anyone would read in a chat.
const LONGEST_REPLY: usize = 64 << 10;
const TOO_LONG: &str = "length";

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GuardRequest {
    pub text: String,
    /// With an `app` key: one of its own runs.
    pub run: Option<RunId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum GuardVerdict {
    /// Of a message.
    Pass,
    Send,
    Rewrite,
    Block,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Guarded {
    pub verdict: GuardVerdict,
    /// What to show the customer. For a message, only if it is blocked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// The check that the text failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<&'static str>,
}

/// A run, and whether it is stored. An agent key's unnamed one is not.
type Setting = (Arc<RunContext>, bool);

fn conversation_of(policy: &Policy) -> Result<&Conversation, Error> {
    let missing = || {
        Refusal::Conflict(
            Conflict::WrongState,
            "the policy has no `conversation`, so there are no guards".into(),
        )
        .into()
    };
    policy.conversation.as_ref().ok_or_else(missing)
}

impl Engine {
    async fn setting(
        &self,
        caller: Caller,
        run_name: Option<&str>,
        run: Option<RunId>,
    ) -> Result<Setting, Error> {
        match run {
            Some(run) => Ok((self.own_run(caller.tenant(), caller.with_role(&Role::APP)?, run).await?, true)),
            None => self.run_for(caller, run_name).await.map(|(run, starts)| (run, starts.is_none())),
        }
    }

    async fn note_stop(
        &self,
        policy: &Policy,
        (run, is_stored): &Setting,
        stopped: Stopped,
        check: &'static str,
    ) -> Result<(), Error> {
        let (id, version) = (is_stored.then_some(run.id), policy.version);
        let noted = self.store.write(&run.tenant, id.map(Key::Run).into_iter().collect(), move |txn| {
            guard::record(txn, stopped, check, id, version);
            Ok(())
        });
        Ok(noted.await?)
    }

    pub async fn guard_message(
        &self,
        caller: Caller,
        run_name: Option<&str>,
        GuardRequest { text, run }: GuardRequest,
    ) -> Result<Guarded, Error> {
        let (setting, policy) = (self.setting(caller, run_name, run).await?, self.policy());
        let conversation = conversation_of(&policy)?;
        let end = text.char_indices().nth(conversation.longest_message).map_or(text.len(), |(end, _)| end);
        let check = match &text {
            _ if end < text.len() => TOO_LONG,
            text if conversation.canaries.are_in(text) => "canary",
            text if is_override(text) => "override",
            _ => return Ok(Guarded { verdict: GuardVerdict::Pass, text: None, reason: None }),
        };
        self.note_stop(&policy, &setting, Stopped::Message, check).await?;
        let fallback = conversation.fallback(language_of(&text[..end]));
        Ok(Guarded { verdict: GuardVerdict::Block, text: Some(fallback.into()), reason: Some(check) })
    }

    pub async fn guard_reply(
        &self,
        caller: Caller,
        run_name: Option<&str>,
        GuardRequest { text, run }: GuardRequest,
    ) -> Result<Guarded, Error> {
        let (setting, policy) = (self.setting(caller, run_name, run).await?, self.policy());
        let (conversation, run) = (conversation_of(&policy)?, &setting.0);
        let block = |check| {
            let fallback =
                conversation.fallback(language_of(&text[..text.floor_char_boundary(LONGEST_REPLY)]));
            (GuardVerdict::Block, fallback.to_owned(), Some((Stopped::Reply, check)))
        };
        let (verdict, text, stop) = if text.len() > LONGEST_REPLY {
            block(TOO_LONG)
        } else {
            match self
                .grounds(&policy, conversation, &run.tenant, &run.thread)
                .await?
                .judge(conversation, &text)
            {
                Judgement::Send => (GuardVerdict::Send, text, None),
                Judgement::Rewrite(text, check) => {
                    (GuardVerdict::Rewrite, text, check.map(|check| (Stopped::Price, check.name())))
                }
                Judgement::Block(check) => block(check.name()),
            }
        };
        if let Some((stopped, check)) = stop {
            self.note_stop(&policy, &setting, stopped, check).await?;
        }
        Ok(Guarded { verdict, text: Some(text), reason: stop.map(|(_, check)| check) })
    }

    /// Why the argument that a tool names as its `reply` may not go out. It is hashed, so it cannot be rewritten.
    pub(crate) async fn refuse_reply(
        &self,
        offer: Offer<'_>,
        thread: &ThreadId,
        arguments: &str,
    ) -> Result<Option<Denial>, Error> {
        let (policy, arguments) = (offer.policy(), serde_json::from_str::<serde_json::Value>(arguments)?);
        let Some(text) = offer.tool.reply.as_ref().and_then(|name| arguments[name.as_str()].as_str()) else {
            return Ok(None);
        };
        let conversation = conversation_of(policy)?;
        let check = match text.len() > LONGEST_REPLY {
            true => TOO_LONG,
            false => match self
                .grounds(policy, conversation, offer.tenant(), thread)
                .await?
                .judge(conversation, text)
            {
                Judgement::Send => return Ok(None),
                Judgement::Rewrite(_, check) => check.map_or("slot", |check| check.name()),
                Judgement::Block(check) => check.name(),
            },
        };
        let message = format!(
            "The reply failed the check `{check}`. State only figures from quotes and records, in full, and make no binding promise."
        );
        Ok(Some(Denial {
            rule: Some(format!("reply-{check}").into()),
            ..Denial::new(Code::Rule, Layer::Rules, message)
        }))
    }
}
