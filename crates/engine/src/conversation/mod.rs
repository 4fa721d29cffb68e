//! The guards on a customer's messages and an agent's replies, hand-offs, and quotes.

mod grounds;
mod handoffs;
mod intents;
mod messages;
mod proxy;
mod quotes;
mod replies;

use std::sync::Arc;

use checkrein_core::guard::{self, Stopped};
use checkrein_core::ledger::Key;
use checkrein_core::run::{NewRun, Run};
use checkrein_core::{Conflict, Digest, Name, Refusal, Role, RunId};
use checkrein_policy::{Conversation, Policy};
use checkrein_text::Canaries;
pub use handoffs::HandoffView;
pub(crate) use intents::Intents;
pub(crate) use messages::Screening;
pub(crate) use proxy::{Passage, label};
pub use quotes::IssuedQuote;
pub(crate) use replies::Checker;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::auth::RunContext;
use crate::{Caller, Engine, Error};

/// Far above what anyone would read in a chat.
const LONGEST_REPLY: usize = 64 << 10;
const TOO_LONG: &str = "length";
const HANDED_OFF: &str = "handed_off";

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
    /// Of a message.
    Handoff,
    Send,
    Rewrite,
    Block,
}

impl GuardVerdict {
    fn as_str(self) -> &'static str {
        ["pass", "handoff", "send", "rewrite", "block"][self as usize]
    }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Guarded {
    pub verdict: GuardVerdict,
    /// Of a message, if the policy has `intents`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub intent: Option<Name>,
    /// What to show the customer. Absent for a message that passes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// The check that the text failed, or the intent that stopped it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub reason: Option<Name>,
}

/// The run that a text belongs to.
#[derive(Clone)]
pub(crate) struct Setting {
    pub run: Arc<RunContext>,
    /// An agent key's unnamed run, which is stored only by what needs it.
    pub starts: Option<Box<NewRun>>,
}

impl Setting {
    fn stored(&self) -> Option<RunId> {
        self.starts.is_none().then_some(self.run.id)
    }

    fn canaries(&self, conversation: &Conversation) -> Canaries {
        canaries_of(self.run.id, conversation)
    }
}

/// It is no secret, only a mark of the system prompt: whoever computes it can at most get their own words blocked.
fn canary_of(run: RunId) -> String {
    format!("{:.20}", Digest::of_parts(&["canary", &run.to_string()]).to_string())
}

fn canaries_of(run: RunId, conversation: &Conversation) -> Canaries {
    let mut canaries = Canaries::default();
    if conversation.briefs_model {
        drop(canaries.add(&canary_of(run)));
    }
    canaries
}

/// Enough of a text to tell its language.
fn start_of(text: &str) -> &str {
    &text[..text.floor_char_boundary(4000)]
}

fn conversation_of(policy: &Policy) -> Result<&Conversation, Error> {
    let why = "the policy has no `conversation`, so there are no guards";
    policy.conversation.as_ref().ok_or_else(|| Refusal::Conflict(Conflict::WrongState, why.into()).into())
}

impl Engine {
    async fn setting(
        &self,
        caller: Caller,
        run_name: Option<&str>,
        run: Option<RunId>,
    ) -> Result<Setting, Error> {
        let (run, starts) = match run {
            Some(run) => (self.own_run(caller.tenant(), caller.with_role(&Role::APP)?, run).await?, None),
            None => self.run_for(caller, run_name).await?,
        };
        Ok(Setting { run, starts })
    }

    pub(crate) async fn note_stop(
        &self,
        policy: &Policy,
        setting: &Setting,
        stopped: Stopped,
        check: Name,
    ) -> Result<(), Error> {
        let (id, version) = (setting.run.id, policy.version);
        let noted = self.store.write(&setting.run.tenant, vec![Key::Run(id)], move |txn| {
            let run = txn.find::<Run>(&id)?.map(|run| run.id);
            guard::record(txn, stopped, &check, run, version);
            Ok(())
        });
        Ok(noted.await?)
    }
}
