//! The guard on an agent's replies.

use checkrein_core::ThreadId;
use checkrein_core::action::{Code, Denial, Layer};
use checkrein_core::guard::Stopped;
use checkrein_dialects::Censor;
use checkrein_policy::{Conversation, Offer, Policy};
use checkrein_text::{Canaries, Guard, Judgement, Release, language_of};

use super::grounds::Grounds;
use super::{
    GuardRequest, GuardVerdict, Guarded, LONGEST_REPLY, Setting, TOO_LONG, conversation_of, messages,
    start_of,
};
use crate::{Caller, Engine, Error};

/// The guard for the texts of one reply.
pub(crate) struct Checker<'p> {
    conversation: &'p Conversation,
    grounds: Grounds,
    /// The run's own.
    canaries: Canaries,
    /// The first thing that it has stopped, with the check.
    pub stop: Option<(Stopped, &'static str)>,
}

#[derive(Default)]
pub(crate) struct Flow {
    release: Release,
    has_released: bool,
    is_too_long: bool,
}

impl Checker<'_> {
    fn guard(&self) -> Guard<'_> {
        self.grounds.guard(self.conversation, &self.canaries)
    }

    fn block(&mut self, check: &'static str, reply: &str) -> String {
        self.stop.get_or_insert((Stopped::Reply, check));
        self.conversation.fallback(language_of(start_of(reply))).into()
    }

    /// What goes out in the place of `reply`, or `None` if that can.
    fn instead(&mut self, judgement: Judgement, reply: &str) -> Option<String> {
        match judgement {
            Judgement::Send => None,
            Judgement::Rewrite(text, check) => {
                self.stop = self.stop.or(check.map(|check| (Stopped::Price, check.name())));
                Some(text)
            }
            Judgement::Block(check) => Some(self.block(check.name(), reply)),
        }
    }

    pub fn verdict(&self, is_changed: bool) -> GuardVerdict {
        match self.stop {
            Some((Stopped::Reply, _)) => GuardVerdict::Block,
            _ if is_changed => GuardVerdict::Rewrite,
            _ => GuardVerdict::Send,
        }
    }
}

impl Censor for Checker<'_> {
    type Flow = Flow;

    fn whole(&mut self, reply: &str) -> String {
        match reply.len() > LONGEST_REPLY {
            true => self.block(TOO_LONG, reply),
            false => self.instead(self.guard().judge(reply), reply).unwrap_or_else(|| reply.into()),
        }
    }

    fn push(&mut self, flow: &mut Flow, piece: &str) -> String {
        flow.is_too_long |= flow.release.text().len() + piece.len() > LONGEST_REPLY;
        let released = if flow.is_too_long { String::new() } else { flow.release.push(&self.guard(), piece) };
        flow.has_released |= !released.is_empty();
        released
    }

    fn finish(&mut self, Flow { release, has_released, is_too_long }: Flow) -> String {
        let reply = start_of(release.text()).to_owned();
        let (rest, instead) = match is_too_long {
            true => (String::new(), Some(self.block(TOO_LONG, &reply))),
            false => {
                let (rest, judgement) = release.finish(&self.guard());
                (rest, self.instead(judgement, &reply))
            }
        };
        match instead {
            Some(text) if has_released || !rest.is_empty() => format!("{rest}\n\n{text}"),
            instead => instead.unwrap_or(rest),
        }
    }
}

impl Engine {
    pub(super) async fn checker<'p>(
        &self,
        policy: &'p Policy,
        setting: &Setting,
    ) -> Result<Checker<'p>, Error> {
        let (conversation, run) = (conversation_of(policy)?, &setting.run);
        let grounds = self.grounds(policy, conversation, &run.tenant, &run.thread).await?;
        Ok(Checker { conversation, grounds, canaries: setting.canaries(conversation), stop: None })
    }

    pub async fn guard_reply(
        &self,
        caller: Caller,
        run_name: Option<&str>,
        GuardRequest { text, run }: GuardRequest,
    ) -> Result<Guarded, Error> {
        let (setting, policy) = (self.setting(caller, run_name, run).await?, self.policy());
        let (is_muted, mut checker) =
            tokio::try_join!(self.is_muted(&setting.run), self.checker(&policy, &setting))?;
        if is_muted {
            let guarded =
                Guarded { verdict: GuardVerdict::Block, ..messages::muted(checker.conversation, &text) };
            return self
                .note_stop(&policy, &setting, Stopped::Reply, super::HANDED_OFF.into())
                .await
                .map(|()| guarded);
        }
        let checked = checker.whole(&text);
        if let Some((stopped, check)) = checker.stop {
            self.note_stop(&policy, &setting, stopped, check.into()).await?;
        }
        let (verdict, reason) =
            (checker.verdict(checked != text), checker.stop.map(|(_, check)| check.into()));
        Ok(Guarded { verdict, intent: None, text: Some(checked), reason })
    }

    /// Why the argument that a tool names as its `reply` may not go out. It is hashed, so it cannot be rewritten.
    pub(crate) async fn refuse_reply(
        &self,
        offer: Offer<'_>,
        (thread, run): (&ThreadId, checkrein_core::RunId),
        arguments: &str,
    ) -> Result<Option<Denial>, Error> {
        let (policy, arguments) = (offer.policy(), serde_json::from_str::<serde_json::Value>(arguments)?);
        let Some(text) = offer.tool.reply.as_ref().and_then(|name| arguments[name.as_str()].as_str()) else {
            return Ok(None);
        };
        let conversation = conversation_of(policy)?;
        let grounds = self.grounds(policy, conversation, offer.tenant(), thread).await?;
        let mut checker =
            Checker { conversation, grounds, canaries: super::canaries_of(run, conversation), stop: None };
        if checker.whole(text) == text && checker.stop.is_none() {
            return Ok(None);
        }
        let check = checker.stop.map_or("slot", |(_, check)| check);
        let message = format!(
            "The reply failed the check `{check}`. State only figures from quotes and records, in full, and make no binding promise."
        );
        Ok(Some(Denial {
            rule: Some(format!("reply-{check}").into()),
            ..Denial::new(Code::Rule, Layer::Rules, message)
        }))
    }
}
