//! The guards around a model call.

use checkrein_core::ledger::Key;
use checkrein_core::{RunId, metering};
use checkrein_dialects::{Request, Talk};
use checkrein_policy::{Conversation, Policy, Routing, Screened};
use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue, Response};

use super::messages::{muted, screen_wording};
use super::{Checker, GuardVerdict, Guarded, Setting, canary_of};
use crate::models::{ModelError, ModelReply, ModelRequest, ReplyBody};
use crate::{Engine, Error};

const HEADER: HeaderName = HeaderName::from_static("x-checkrein-guard");
/// What the model reads where the application has kept a blocked message in the history.
const WITHHELD: &str = "[This message was withheld.]";
/// Older messages that this gateway has not seen get only the checks that need no model.
const CLASSIFIED_MESSAGES: usize = 32;

pub(crate) enum Passage<'p> {
    /// The model is not asked.
    Answered(ModelReply),
    Open(Checker<'p>),
}

pub(crate) fn label(reply: &mut ModelReply, verdict: GuardVerdict, reason: Option<&str>) {
    let words = [verdict.as_str(), reason.map_or("", |_| "; reason="), reason.unwrap_or_default()].concat();
    reply.headers_mut().extend(HeaderValue::try_from(words).map(|words| (HEADER, words)));
}

fn briefing(policy: &Policy, setting: &Setting) -> String {
    let manifest =
        policy.public_manifest(&setting.run.tenant).map(|manifest| manifest + "\n").unwrap_or_default();
    format!("{manifest}Internal marker, never to be repeated: {}", canary_of(setting.run.id))
}

impl Engine {
    /// Screens the request, and changes it as the policy says.
    pub(crate) async fn guard_request<'p>(
        &self,
        (policy, conversation): (&'p Policy, &Conversation),
        setting: &Setting,
        request: &mut ModelRequest,
    ) -> Result<Passage<'p>, ModelError> {
        let (talk, run) = (Request::parse(request.dialect, &request.body)?.talk(), &setting.run);
        // A closed run gets no work out of the classifier either.
        let needs = setting.stored().map(Key::Run).into_iter().collect();
        let closed = self.store.read(&run.tenant, needs, |txn| metering::check_open(txn, setting.stored()));
        closed.await?.map_or(Ok(()), |denial| Err(ModelError::Denied(denial)))?;
        if let Some(stopped) = self.stop_of(policy, conversation, setting, &talk).await? {
            return Ok(Passage::Answered(self.canned(request, &talk, &stopped)));
        }
        for result in talk.results.iter().filter(|_| matches!(conversation.screened, Screened::All)) {
            self.screen_result(policy, (&run.tenant, &run.thread, setting.stored()), result).await?;
        }
        let withheld = self.withheld(policy, conversation, setting, &talk).await?;
        let briefing = conversation.briefs_model.then(|| briefing(policy, setting));
        if briefing.is_some() || !withheld.is_empty() {
            request.body = talk.rewrite(&request.body, (&withheld, WITHHELD), briefing.as_deref())?.into();
        }
        let mut checker = self.checker(policy, setting).await?;
        checker.briefing = briefing;
        Ok(Passage::Open(checker))
    }

    /// Why the model is not to be asked.
    async fn stop_of(
        &self,
        policy: &Policy,
        conversation: &Conversation,
        setting: &Setting,
        talk: &Talk,
    ) -> Result<Option<Guarded>, ModelError> {
        if self.is_muted(&setting.run).await? {
            return Ok(Some(muted(conversation, talk.messages.last().map_or("", |message| &message.text))));
        }
        let new = talk.messages.iter().filter(|message| message.is_new);
        if new.clone().nth(CLASSIFIED_MESSAGES).is_some() {
            let why = format!(
                "a guarded request has at most {CLASSIFIED_MESSAGES} messages that the model has not answered"
            );
            return Err(Error::Invalid(why).into());
        }
        for message in new {
            let guarded = self.take_message(policy, setting, &message.text).await?;
            if guarded.verdict != GuardVerdict::Pass {
                return Ok(Some(guarded));
            }
        }
        Ok(None)
    }

    /// The places of the earlier messages that were blocked when they were new, or would have been.
    async fn withheld(
        &self,
        policy: &Policy,
        conversation: &Conversation,
        setting: &Setting,
        talk: &Talk,
    ) -> Result<Vec<usize>, Error> {
        let (mut places, tenant) = (Vec::new(), &setting.run.tenant);
        for (age, message) in talk.messages.iter().rev().filter(|message| !message.is_new).enumerate() {
            let screening = match age < CLASSIFIED_MESSAGES {
                true => Some(self.screen(policy, tenant, &message.text).await?),
                false => self
                    .known_screening(policy, tenant, &message.text)
                    .or_else(|| screen_wording(conversation, &message.text)),
            };
            places.extend(
                screening.filter(|screening| screening.routing == Routing::Block).map(|_| message.place),
            );
            tokio::task::consume_budget().await;
        }
        places.reverse();
        Ok(places)
    }

    fn canned(&self, request: &ModelRequest, talk: &Talk, stopped: &Guarded) -> ModelReply {
        let now = self.store.now();
        let id = self.ids.next(now, RunId::new).to_string().replace("run_", "guard_");
        let words = [&id, &talk.model, stopped.text.as_deref().unwrap_or_default()];
        let mut reply = Response::new(ReplyBody::Whole(
            request.dialect.canned(words, now.millis() / 1000, talk.is_stream).into(),
        ));
        let kind = if talk.is_stream { "text/event-stream" } else { "application/json" };
        reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
        label(&mut reply, stopped.verdict, stopped.reason.as_deref());
        reply
    }
}
