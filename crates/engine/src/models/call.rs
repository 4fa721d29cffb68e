//! The one function that every model call goes through.

use std::sync::Arc;
use std::time::Duration;

use checkrein_core::activation::Activation;
use checkrein_core::ledger::Key;
use checkrein_core::metering::{self, Asker, ModelCall, Reservation, Reserved};
use checkrein_core::run::{self, Run};
use checkrein_core::{Digest, UsageId};
use checkrein_dialects::{Censored, Quote, Request, Vendor, censor_whole};
use checkrein_policy::{Policy, Route};
use http::{HeaderMap, HeaderName, HeaderValue, Response};
use tokio::sync::{Mutex, OwnedMutexGuard, oneshot};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::hold::Hold;
use super::relay::{self, Incoming, Outlet};
use super::{Errand, ModelError, ModelReply, ModelRequest, NoReply, ReplyBody};
use crate::backends::request_id;
use crate::conversation::{Checker, Passage, Setting, label};
use crate::{Caller, Engine, Error};

const USAGE_HEADER: HeaderName = HeaderName::from_static("x-checkrein-usage");
const LIMIT_HEADER: HeaderName = HeaderName::from_static("x-checkrein-output-limit");
pub(super) const USUAL_VERSION: &str = "2023-06-01";
pub(super) const ANTHROPIC_VERSION: HeaderName = HeaderName::from_static("anthropic-version");
/// How often the first call in a line asks again. Settlements on other gateways announce themselves no other way.
const BUDGET_POLL: Duration = Duration::from_millis(20);

type Answer = oneshot::Sender<Result<ModelReply, ModelError>>;

struct Call {
    setting: Setting,
    request: ModelRequest,
}

/// A call that has its reservation.
struct Cleared<'p> {
    policy: &'p Policy,
    route: Route<'p>,
    quote: Quote,
    /// For its reply, if that is guarded.
    checker: Option<Checker<'p>>,
}

impl ModelRequest {
    pub(super) fn path(&self, path: &str) -> String {
        [path, if self.is_beta { "?beta=true" } else { "" }].concat()
    }

    /// Nothing else passes: a header such as `OpenAI-Project` would let the agent choose who is billed.
    pub(super) fn passed_headers(&self) -> HeaderMap {
        let mut passed = HeaderMap::new();
        let names: &[_] = match self.dialect.vendor() {
            Vendor::OpenAi => &["openai-beta"],
            Vendor::Anthropic => &["anthropic-version", "anthropic-beta"],
        };
        for name in names {
            self.headers.get_all(*name).iter().for_each(|value| _ = passed.append(*name, value.clone()));
        }
        if self.dialect.vendor() == Vendor::Anthropic {
            passed.entry(ANTHROPIC_VERSION).or_insert(HeaderValue::from_static(USUAL_VERSION));
        }
        passed
    }
}

impl Engine {
    /// Reserves the most that the request can cost, forwards it, and settles. A stream is returned with its head.
    pub async fn call_model(
        self: &Arc<Self>,
        caller: Caller,
        request: ModelRequest,
    ) -> Result<ModelReply, ModelError> {
        self.check_running()?;
        let (run, starts) = self.run_for(caller, request.run_name.as_deref()).await?;
        let (engine, (answer, answered)) = (self.clone(), oneshot::channel());
        // A task of its own, which neither a client that hangs up nor the end of this function stops.
        self.tasks.spawn(async move {
            engine.carry_call(Call { setting: Setting { run, starts }, request }, answer).await
        });
        answered.await.map_err(|_| Error::Store(checkrein_store::Error::Panicked))?
    }

    async fn carry_call(self: &Arc<Self>, mut call: Call, answer: Answer) {
        // Under the guards, the body is changed before it is measured.
        let guarding = self.policy();
        let checker = match guarding.conversation.as_ref().filter(|conversation| conversation.guards_proxy) {
            None => None,
            Some(own) => {
                match Box::pin(self.guard_request((&guarding, own), &call.setting, &mut call.request)).await {
                    Ok(Passage::Open(checker)) => Some(checker),
                    Ok(Passage::Answered(reply)) => return drop(answer.send(Ok(reply))),
                    Err(error) => return drop(answer.send(Err(error))),
                }
            }
        };
        loop {
            let policy = self.policy();
            match self.admit(&policy, &call, &answer).await {
                Ok((route, quote, reservation)) => {
                    let Call { setting, request } = call;
                    let mut hold = Hold::new(self, &setting.run.tenant, reservation);
                    let cleared = Cleared { policy: &policy, route, quote, checker };
                    return self.forward((&setting, request), cleared, &mut hold, answer).await;
                }
                Err(ModelError::Gateway(error)) if self.can_retry_under_new_policy(&error, &policy).await => {
                }
                Err(error) => return drop(answer.send(Err(error))),
            }
        }
    }

    async fn admit<'p>(
        &self,
        policy: &'p Policy,
        call: &Call,
        answer: &Answer,
    ) -> Result<(Route<'p>, Quote, Reservation), ModelError> {
        let (route, quote) = {
            let request = Request::parse(call.request.dialect, &call.request.body)?;
            let route = policy.route(call.request.dialect.vendor(), request.model())?;
            (route, request.quote(route.model, route.tariff)?)
        };
        let deadline = Instant::now() + policy.profile(&call.setting.run.tenant).limits.budget_wait;
        let mut turn: Option<(String, Option<OwnedMutexGuard<()>>)> = None;
        loop {
            let queue = match self
                .try_reserve(
                    policy,
                    (&call.setting, Asker::Agent),
                    (route, &quote),
                    Instant::now() < deadline,
                )
                .await?
            {
                Reserved::Granted(reservation) => return Ok((route, quote, reservation)),
                Reserved::Refused(denial) => return Err(ModelError::Denied(denial)),
                Reserved::Busy(queue) => queue,
            };
            turn.take_if(|(other, _)| *other != queue);
            if turn.is_some() {
                sleep_until(deadline.min(Instant::now() + BUDGET_POLL)).await;
            } else {
                // Only the first in line asks, so that a crowd at an empty budget does not swamp the writer.
                let name = Digest::of_parts(&[call.setting.run.tenant.as_str(), &queue]);
                let line =
                    self.lines.get_or_insert_with(&name, || Ok::<_, Error>(Arc::<Mutex<()>>::default()))?;
                turn = Some((queue, timeout_at(deadline, line.lock_owned()).await.ok()));
            }
            self.check_running()?;
            if answer.is_closed() {
                return Err(Error::Unavailable("the client has left".into()).into());
            }
        }
    }

    pub(super) async fn try_reserve(
        &self,
        policy: &Policy,
        (Setting { run, starts }, asker): (&Setting, Asker),
        (route, quote): (Route<'_>, &Quote),
        may_wait: bool,
    ) -> Result<Reserved, Error> {
        let (now, terms, starts) = (self.store.now(), policy.bare_terms(&run.tenant), starts.clone());
        let call = ModelCall {
            id: self.ids.next(now, UsageId::new),
            run: run.id,
            asker,
            model: route.model.name.clone(),
            provider: route.tariff.provider.clone(),
            ceiling: quote.ceiling,
            output: quote.output,
        };
        let needs = vec![
            Key::Run(run.id),
            Key::Activation(Activation::ID),
            Key::Balance(metering::tenant_day_account(now.day(&terms.zone))),
        ];
        let reserved = self.store.write(&run.tenant, needs, move |txn| {
            if let Some(new) = &starts
                && txn.find::<Run>(&new.id)?.is_none()
            {
                run::start(txn, new)?;
            }
            metering::reserve(txn, &call, &terms, may_wait)
        });
        Ok(reserved.await?)
    }

    async fn forward(
        &self,
        (setting, mut request): (&Setting, ModelRequest),
        Cleared { policy, route, quote, mut checker }: Cleared<'_>,
        hold: &mut Hold<'_>,
        answer: Answer,
    ) {
        let endpoint = &policy.endpoint_for(&setting.run.tenant, route);
        let (dialect, limit, id) = (request.dialect, hold.reservation.output_limit(), hold.reservation.id());
        let respond = |mut reply: ModelReply| {
            reply.headers_mut().extend(HeaderValue::try_from(id.to_string()).map(|id| (USAGE_HEADER, id)));
            reply.headers_mut().extend(quote.changes_limit(limit).then(|| (LIMIT_HEADER, limit.into())));
            // The client may have left, which changes nothing that is owed.
            drop(answer.send(Ok(reply)));
        };
        let sent = match quote.body(std::mem::take(&mut request.body), limit) {
            Ok(body) => {
                let errand = Errand::paid(
                    endpoint,
                    request.path(dialect.path()),
                    request.passed_headers(),
                    body,
                    &hold.reservation,
                );
                hold.during(self.providers.send(errand)).await
            }
            Err(_) => Err(NoReply::NeverConnected),
        };
        request.room.shrink();
        let (head, mut incoming) = match sent {
            Ok(response) => Incoming::of(response, endpoint),
            Err(cause) => {
                hold.end(relay::ending_without_reply(cause)).await;
                return respond(relay::no_reply(dialect, cause));
            }
        };
        (hold.trace.http_status, hold.trace.request_id) =
            (Some(head.status.as_u16()), request_id(&head.headers, &[]));

        if let Some(checker) = &mut checker {
            hold.during(Box::pin(self.heed_handoff(checker, setting))).await;
        }
        let meter = quote.meter(route.model, hold.reservation.micros());
        if head.status.is_success() && relay::is_stream(&head.headers) {
            let (outlet, relayed) = Outlet::new();
            respond(Response::from_parts(head, ReplyBody::Stream(relayed)));
            let mut censored = checker.map(|checker| Censored::new(dialect, checker));
            let outlet =
                relay::pump(dialect, (incoming, outlet), (meter, censored.as_mut()), hold, &mut request.room)
                    .await;
            if let Some(censored) = censored {
                Box::pin(self.note_reply(policy, setting, &censored.censor)).await;
            }
            return outlet.close();
        }
        let body = hold.during(incoming.whole()).await;
        let bytes = body.as_deref().unwrap_or_default();
        hold.end(relay::ending_of(head.status, bytes, meter)).await;
        let Some(mut checker) = checker.filter(|_| head.status.is_success() && body.is_ok()) else {
            return respond(relay::whole_reply(dialect, head, body));
        };
        let censored = censor_whole(dialect, bytes, &mut checker);
        Box::pin(self.note_reply(policy, setting, &checker)).await;
        // What cannot be read cannot be checked.
        let body =
            censored.map_err(|_| NoReply::Broken).and_then(|new| new.map_or(body, |new| Ok(new.into())));
        let mut reply = relay::whole_reply(dialect, head, body);
        if reply.status().is_success() {
            label(&mut reply, checker.verdict(), checker.stop().map(|(_, check)| check));
        }
        respond(reply);
    }

    /// The text has been replaced whether or not this can be stored.
    async fn note_reply(&self, policy: &Policy, setting: &Setting, checker: &Checker<'_>) {
        if let Some((stopped, check)) = checker.stop()
            && let Err(error) = self.note_stop(policy, setting, stopped, check.into()).await
        {
            tracing::warn!(run = %setting.run.id, check, %error, "a reply was stopped, and its event is lost");
        }
    }
}
