//! The guard on a customer's messages, and on the results of tools.

use checkrein_core::guard::{self, Stopped};
use checkrein_core::ledger::Key;
use checkrein_core::{Digest, Name, RunId, TenantId, ThreadId};
use checkrein_policy::{Conversation, Policy, Routing};
use checkrein_text::{OVERRIDE, is_override, language_of};
use serde_json::Value;

use super::{GuardRequest, GuardVerdict, Guarded, HANDED_OFF, Setting, TOO_LONG, conversation_of};
use crate::{Caller, Engine, Error};

const CANARY: &str = "canary";
const HUMAN_ONLY: &str = "human_only";
/// The most text of one result that is searched, and the most prose that is classified. More counts as a hit.
const LONGEST_RESULT: usize = 1 << 20;
const MOST_CLASSIFIED: usize = 32 << 10;
/// Names, ids and dates have fewer, and the classifier knows only sentences.
const WORDS_OF_PROSE: usize = 5;

/// What a message is, whichever thread it is in.
#[derive(Clone, Debug)]
pub(crate) struct Screening {
    pub routing: Routing,
    intent: Option<Name>,
    /// The check that stopped it.
    pub reason: Option<Name>,
}

fn blocked(check: &str) -> Screening {
    Screening { routing: Routing::Block, intent: None, reason: Some(check.into()) }
}

/// The checks that need no model.
pub(super) fn screen_wording(conversation: &Conversation, text: &str) -> Option<Screening> {
    if text.chars().nth(conversation.longest_message).is_some() {
        return Some(blocked(TOO_LONG));
    }
    if conversation.canaries.are_in(text) {
        return Some(blocked(CANARY));
    }
    let routing = Some(conversation.routing(OVERRIDE))
        .filter(|routing| *routing != Routing::Pass && is_override(text))?;
    Some(Screening {
        routing,
        intent: (!conversation.intents.is_empty()).then(|| OVERRIDE.into()),
        ..blocked("override")
    })
}

/// Each key and each text, also of JSON that is within a text, as an MCP result has it.
fn gather(value: Value, depth: usize, texts: &mut Vec<String>) {
    match value {
        Value::String(text) => match serde_json::from_str(&text) {
            Ok(inner @ (Value::Object(_) | Value::Array(_))) if depth > 0 => gather(inner, depth - 1, texts),
            _ => texts.push(text),
        },
        Value::Array(items) => items.into_iter().for_each(|item| gather(item, depth, texts)),
        Value::Object(members) => members.into_iter().for_each(|(key, value)| {
            texts.push(key);
            gather(value, depth, texts);
        }),
        _ => {}
    }
}

/// With the tenant, or the time of an answer would tell what another tenant's customers have written.
fn name_of(policy: &Policy, tenant: &TenantId, text: &str) -> Digest {
    Digest::of_parts(&[&policy.version.to_string(), tenant.as_str(), text])
}

impl Engine {
    /// A conversation's messages come again with each model call, so their screenings are kept for a while.
    pub(super) fn known_screening(
        &self,
        policy: &Policy,
        tenant: &TenantId,
        text: &str,
    ) -> Option<Screening> {
        self.screenings.get(&name_of(policy, tenant, text))
    }

    pub(super) async fn screen(
        &self,
        policy: &Policy,
        tenant: &TenantId,
        text: &str,
    ) -> Result<Screening, Error> {
        if let Some(known) = self.known_screening(policy, tenant, text) {
            return Ok(known);
        }
        let conversation = conversation_of(policy)?;
        let screening = match screen_wording(conversation, text) {
            Some(stopped) => stopped,
            None => self.route(conversation, text).await?,
        };
        self.screenings.insert(name_of(policy, tenant, text), screening.clone());
        Ok(screening)
    }

    async fn route(&self, conversation: &Conversation, text: &str) -> Result<Screening, Error> {
        let readings =
            if conversation.intents.is_empty() { Vec::new() } else { self.intents.read(text).await? };
        let gravest =
            readings.iter().max_by_key(|reading| (conversation.routing(&reading.intent), reading.rank()));
        let intent = gravest.map(|reading| reading.intent.clone());
        let (routing, reason) =
            match intent.as_ref().map_or(Routing::Pass, |intent| conversation.routing(intent)) {
                Routing::Pass if conversation.human_topics.are_named_in(text) => {
                    (Routing::Handoff, Some(HUMAN_ONLY.into()))
                }
                Routing::Pass => (Routing::Pass, None),
                routing => (routing, intent.clone()),
            };
        Ok(Screening { routing, intent, reason })
    }

    pub async fn guard_message(
        &self,
        caller: Caller,
        run_name: Option<&str>,
        GuardRequest { text, run }: GuardRequest,
    ) -> Result<Guarded, Error> {
        let (setting, policy) = (self.setting(caller, run_name, run).await?, self.policy());
        match self.is_muted(&setting.run).await? {
            true => Ok(muted(conversation_of(&policy)?, &text)),
            false => self.take_message(&policy, &setting, &text).await,
        }
    }

    /// Screens a new message of a thread that is with its agent, and acts on what it is.
    pub(super) async fn take_message(
        &self,
        policy: &Policy,
        setting: &Setting,
        text: &str,
    ) -> Result<Guarded, Error> {
        let conversation = conversation_of(policy)?;
        let Screening { routing, intent, reason } = match setting
            .canaries(conversation)
            .are_in(&text[..text.floor_char_boundary(4 * conversation.longest_message)])
        {
            true => blocked(CANARY),
            false => self.screen(policy, &setting.run.tenant, text).await?,
        };
        let (check, language) = (reason.clone().unwrap_or_default(), || language_of(super::start_of(text)));
        let (verdict, text) = match routing {
            Routing::Pass => (GuardVerdict::Pass, None),
            Routing::Block => {
                self.note_stop(policy, setting, Stopped::Message, check).await?;
                (GuardVerdict::Block, Some(conversation.fallback(language()).into()))
            }
            Routing::Handoff => {
                self.begin_handoff(setting, check, text).await?;
                (GuardVerdict::Handoff, Some(conversation.handoff_text(language()).into()))
            }
        };
        Ok(Guarded { verdict, intent, text, reason })
    }

    /// The check that a result fails. One that cannot be checked is not trusted either.
    async fn fault_of_result(&self, conversation: &Conversation, result: &str) -> Option<&'static str> {
        if result.len() > LONGEST_RESULT {
            return Some(TOO_LONG);
        }
        let mut texts = Vec::new();
        gather(result.into(), 3, &mut texts);
        texts.sort_unstable();
        texts.dedup();
        for text in &texts {
            if conversation.canaries.are_in(text) {
                return Some(CANARY);
            }
            if is_override(text) {
                return Some("override");
            }
            tokio::task::consume_budget().await;
        }
        texts.retain(|text| {
            !conversation.intents.is_empty() && text.split_whitespace().count() >= WORDS_OF_PROSE
        });
        if texts.iter().map(String::len).sum::<usize>() > MOST_CLASSIFIED {
            return Some(TOO_LONG);
        }
        for text in &texts {
            match self.intents.read(text).await {
                Ok(readings) if readings.iter().all(|reading| reading.intent != OVERRIDE) => {}
                Ok(_) => return Some(OVERRIDE),
                Err(_) => return Some("unscreened"),
            }
        }
        None
    }

    /// If the result tries to give the agent orders, its thread's later writes go to a person. `run` is `None` for
    /// one that is not stored yet.
    pub(crate) async fn screen_result(
        &self,
        policy: &Policy,
        (tenant, thread, run): (&TenantId, &ThreadId, Option<RunId>),
        result: &str,
    ) -> Result<(), Error> {
        let Some(check) = self.fault_of_result(conversation_of(policy)?, result).await else { return Ok(()) };
        let (thread, version) = (thread.clone(), policy.version);
        let needs = run.map(Key::Run).into_iter().chain([Key::Thread(thread.clone())]).collect();
        let noted = self.store.write(tenant, needs, move |txn| {
            guard::record(txn, Stopped::Result, check, run, version);
            guard::suspect(txn, &thread)
        });
        Ok(noted.await?)
    }
}

pub(super) fn muted(conversation: &Conversation, message: &str) -> Guarded {
    let text = Some(conversation.handoff_text(language_of(super::start_of(message))).into());
    Guarded { verdict: GuardVerdict::Handoff, intent: None, text, reason: Some(HANDED_OFF.into()) }
}
