//! The guard on an agent's replies.

use checkrein_core::action::{Code, Denial, Layer};
use checkrein_core::guard::Stopped;
use checkrein_core::{RunId, ThreadId};
use checkrein_dialects::Censor;
use checkrein_policy::{Conversation, Offer, Policy};
use checkrein_text::{Canaries, Guard, Judgement, Release, language_of};

use super::grounds::Grounds;
use super::{
    GuardRequest, GuardVerdict, Guarded, HANDED_OFF, LONGEST_REPLY, Setting, TOO_LONG, canaries_of,
    conversation_of, start_of,
};
use crate::{Caller, Engine, Error};

/// The guard for the texts of one reply.
pub(crate) struct Checker<'p> {
    conversation: &'p Conversation,
    grounds: Grounds,
    /// The run's own.
    canaries: Canaries,
    pub(super) briefing: Option<String>,
    /// A person has taken the thread over.
    pub(super) is_muted: bool,
    /// The first thing that it has stopped, with the check.
    stop: Option<(Stopped, &'static str)>,
    /// The check that a text has failed which has not ended yet, and may never.
    unfinished: Option<&'static str>,
    has_rewritten: bool,
}

#[derive(Default)]
pub(crate) struct Flow {
    release: Release,
    has_released: bool,
    refusal: Option<&'static str>,
}

impl<'p> Checker<'p> {
    fn new(conversation: &'p Conversation, grounds: Grounds, run: RunId) -> Self {
        let canaries = canaries_of(run, conversation);
        Self {
            conversation,
            grounds,
            canaries,
            briefing: None,
            is_muted: false,
            stop: None,
            unfinished: None,
            has_rewritten: false,
        }
    }

    pub fn stop(&self) -> Option<(Stopped, &'static str)> {
        self.stop.or(self.unfinished.map(|check| (Stopped::Reply, check)))
    }

    fn refusal(&self, length: usize) -> Option<&'static str> {
        self.is_muted.then_some(HANDED_OFF).or((length > LONGEST_REPLY).then_some(TOO_LONG))
    }

    fn guard(&self) -> Guard<'_> {
        self.grounds.guard(self.conversation, &self.canaries)
    }

    fn block(&mut self, check: &'static str, reply: &str) -> String {
        self.stop.get_or_insert((Stopped::Reply, check));
        let text = if self.is_muted { Conversation::handoff_text } else { Conversation::fallback };
        text(self.conversation, language_of(start_of(reply))).into()
    }

    /// What goes out in the place of `reply`, or `None` if that can.
    fn instead(&mut self, judgement: Judgement, reply: &str) -> Option<String> {
        match judgement {
            Judgement::Send => None,
            Judgement::Rewrite(text, check) => {
                self.stop = self.stop.or(check.map(|check| (Stopped::Price, check.name())));
                self.has_rewritten = true;
                Some(text)
            }
            Judgement::Block(check) => Some(self.block(check.name(), reply)),
        }
    }

    pub fn verdict(&self) -> GuardVerdict {
        match self.stop {
            Some((Stopped::Reply, _)) => GuardVerdict::Block,
            _ if self.has_rewritten => GuardVerdict::Rewrite,
            _ => GuardVerdict::Send,
        }
    }
}

impl Censor for Checker<'_> {
    type Flow = Flow;

    fn briefing(&self) -> Option<&str> {
        self.briefing.as_deref()
    }

    fn whole(&mut self, reply: &str) -> String {
        match self.refusal(reply.len()) {
            _ if reply.is_empty() => String::new(),
            Some(check) => self.block(check, reply),
            None => self.instead(self.guard().judge(reply), reply).unwrap_or_else(|| reply.into()),
        }
    }

    fn push(&mut self, flow: &mut Flow, piece: &str) -> String {
        if flow.refusal.is_some() || piece.is_empty() {
            return String::new();
        }
        flow.refusal = self.refusal(flow.release.text().len() + piece.len());
        // The start of a text is kept in any case, since it tells the language.
        let released =
            flow.release.push(&self.guard(), if flow.refusal.is_some() { start_of(piece) } else { piece });
        self.unfinished = flow.refusal.or(flow.release.fault().map(|check| check.name())).or(self.unfinished);
        let released = if flow.refusal.is_some() { String::new() } else { released };
        flow.has_released |= !released.is_empty();
        released
    }

    fn finish(&mut self, Flow { release, has_released, refusal }: Flow) -> String {
        let reply = start_of(release.text()).to_owned();
        let (rest, instead) = match refusal {
            Some(check) => (String::new(), Some(self.block(check, &reply))),
            None => {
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
        Ok(Checker::new(
            conversation,
            self.grounds(policy, conversation, &run.tenant, &run.thread).await?,
            run.id,
        ))
    }

    /// For a reply that begins now. If it cannot be told whether a person has taken over, one may have.
    pub(crate) async fn heed_handoff(&self, checker: &mut Checker<'_>, setting: &Setting) {
        checker.is_muted = self.is_muted(&setting.run).await.unwrap_or(true);
    }

    pub async fn guard_reply(
        &self,
        caller: Caller,
        run_name: Option<&str>,
        GuardRequest { text, run }: GuardRequest,
    ) -> Result<Guarded, Error> {
        let (setting, policy) = (self.setting(caller, run_name, run).await?, self.policy());
        let mut checker = self.checker(&policy, &setting).await?;
        checker.is_muted = self.is_muted(&setting.run).await?;
        let text = Some(checker.whole(&text));
        if let Some((stopped, check)) = checker.stop {
            self.note_stop(&policy, &setting, stopped, check.into()).await?;
        }
        Ok(Guarded {
            verdict: checker.verdict(),
            intent: None,
            text,
            reason: checker.stop.map(|(_, check)| check.into()),
        })
    }

    /// Why the argument that a tool names as its `reply` may not go out. It is hashed, so it cannot be rewritten.
    pub(crate) async fn refuse_reply(
        &self,
        offer: Offer<'_>,
        (thread, run): (&ThreadId, RunId),
        arguments: &str,
    ) -> Result<Option<Denial>, Error> {
        let (policy, arguments) = (offer.policy(), serde_json::from_str::<serde_json::Value>(arguments)?);
        let Some(text) = offer.tool.reply.as_ref().and_then(|name| arguments[name.as_str()].as_str()) else {
            return Ok(None);
        };
        let conversation = conversation_of(policy)?;
        let grounds = self.grounds(policy, conversation, offer.tenant(), thread).await?;
        let mut checker = Checker::new(conversation, grounds, run);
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
