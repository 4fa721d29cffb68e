use std::sync::Arc;
use std::time::Duration;

use checkrein_core::action;
use checkrein_core::json::{self, Raw};
use checkrein_core::ledger::Key;
use checkrein_core::run::{self, NewRun, Origin, Run, RunContent, RunName};
use checkrein_core::{Digest, Role, RunId, Subject, TenantId, ThreadId, UserId, audit, handoff};
use checkrein_store::{Among, Page};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::auth::{Credential, RunContext};
use crate::views::RunView;
use crate::{Caller, Engine, Error, List, Paging, auth};

const MOST_CONTENT_BYTES: usize = 64 << 10;
/// For this long an expired run's calls are denied in words that a model can act on. Then its token writes nothing.
const EXPIRED_TOKEN_GRACE: Duration = Duration::from_hours(1);
const LONGEST_NAME: usize = 256;
const CANCELLED_PER_COMMAND: usize = 100;

#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RunRequest {
    /// The customer whom the run serves. By default, the thread's.
    pub subject: Option<Subject>,
    /// Your name for the whole conversation. By default the run is its own.
    pub thread: Option<String>,
    /// What the customer asked, for approvers.
    pub request: Option<String>,
    /// What rules see as `run.attributes`.
    #[schema(value_type = Option<Object>)]
    pub attributes: Option<Map<String, Value>>,
}

impl Engine {
    /// The answer holds the run token, which is shown only here.
    pub async fn start_run(&self, caller: &Caller, request: RunRequest) -> Result<RunView, Error> {
        let (tenant, user) = (caller.tenant(), caller.with_role(&Role::APP)?);
        let content = RunContent {
            request: request.request,
            attributes: request.attributes.as_ref().map(json::raw).transpose()?,
            handed_off: None,
        };
        let sizes = [content.request.as_deref(), content.attributes.as_deref().map(RawValue::get)];
        if sizes.into_iter().flatten().any(|text| text.len() > MOST_CONTENT_BYTES) {
            return Err(Error::Invalid(format!(
                "`request` and `attributes` can each be at most {MOST_CONTENT_BYTES} bytes"
            )));
        }
        let id = self.ids.next(self.store.now(), RunId::new);
        let (token, hash) = auth::mint_run_token(id, tenant, &self.ids);
        let named = request.thread.as_deref().map(ThreadId::named).transpose()?;
        let needs = named.iter().cloned().map(Key::Thread).collect();
        let new = NewRun {
            id,
            thread: named.unwrap_or_else(|| ThreadId::of_run(id)),
            subject: request.subject,
            started_by: user.clone(),
            key: caller.key()?.0,
            origin: Origin::Token(hash),
            lifetime: self.policy().profile(tenant).limits.run_lifetime,
            content,
        };
        let run = self.store.write(tenant, needs, move |txn| run::start(txn, &new)).await?;
        self.runs.insert(hash, RunContext::of(tenant, &run, hash));
        Ok(RunView { token: Some(token), ..RunView::of(&run, self.store.now()) })
    }

    /// The run that an agent's call belongs to, and that run itself if it is to start with the call.
    pub(crate) async fn run_for(
        &self,
        caller: Caller,
        name: Option<&str>,
    ) -> Result<(Arc<RunContext>, Option<Box<NewRun>>), Error> {
        let (tenant, key) = match &caller.0 {
            Credential::RunToken(run) if self.store.now() >= run.expires_at + EXPIRED_TOKEN_GRACE => {
                return Err(Error::Unauthenticated("the run token has expired"));
            }
            Credential::RunToken(run) => return Ok((run.clone(), None)),
            Credential::Member { tenant, key, .. } => (tenant, *key),
        };
        let no_run = || Error::forbidden("calls need a run token, or a key with the role `agent`");
        let (user, key) = caller.with_role(&Role::AGENT).ok().zip(key).ok_or_else(no_run)?;
        if name.is_some_and(|name| !(1..=LONGEST_NAME).contains(&name.len())) {
            return Err(Error::Invalid(format!("a run's name is 1 to {LONGEST_NAME} bytes")));
        }
        let name = name.map(|name| RunName::id(key, name));
        if let Some(run) = name.and_then(|name| self.runs.get(&name)) {
            return Ok((run, None));
        }
        let id = self.ids.next(self.store.now(), RunId::new);
        let new = NewRun {
            id,
            thread: if name.is_some() { ThreadId::of_run(id) } else { ThreadId::of_key(key) },
            subject: None,
            started_by: user.clone(),
            key: Some(key),
            origin: Origin::AgentKey(key),
            lifetime: self.policy().profile(tenant).limits.run_lifetime,
            content: RunContent::default(),
        };
        let Some(name) = name else {
            let (thread, expires_at) = (new.thread.clone(), self.store.now() + new.lifetime);
            let run = RunContext {
                tenant: tenant.clone(),
                id,
                thread,
                subject: None,
                expires_at,
                name: Digest::default(),
            };
            return Ok((Arc::new(run), Some(Box::new(new))));
        };
        let run = self
            .store
            .write(tenant, vec![Key::RunName(name)], move |txn| run::start_named(txn, name, &new))
            .await?;
        let run = RunContext::of(tenant, &run, name);
        self.runs.insert(name, run.clone());
        Ok((run, None))
    }

    /// A run that `user` started. In another's, they could propose an action and then approve it.
    pub(crate) async fn own_run(
        &self,
        tenant: &TenantId,
        user: &UserId,
        id: RunId,
    ) -> Result<Arc<RunContext>, Error> {
        let run = self.store.read(tenant, vec![Key::Run(id)], |txn| txn.get::<Run>(&id).cloned()).await?;
        if run.started_by != *user || !matches!(run.origin, Origin::Token(_)) {
            return Err(Error::forbidden("only the application that started a run can make calls in it"));
        }
        Ok(RunContext::of(tenant, &run, Digest::default()))
    }

    pub async fn run(&self, caller: &Caller, id: RunId) -> Result<RunView, Error> {
        caller.reader()?;
        let read = || {
            self.store.read(caller.tenant(), vec![Key::Run(id), Key::RunContent(id)], |txn| {
                let mut view = RunView::of(txn.get(&id)?, txn.now());
                let RunContent { request, attributes, .. } = txn.find(&id)?.cloned().unwrap_or_default();
                view.subject = run::subject_of(txn, txn.get(&id)?)?;
                view.handed_off = Some(handoff::of_run(txn, id)?.is_some());
                Ok(RunView { request, attributes, ..view })
            })
        };
        let view = read().await?;
        // A model call that has been answered may still have its settlement in the queue.
        if view.reserved_micros == 0 {
            return Ok(view);
        }
        self.store.catch_up(caller.tenant()).await;
        Ok(read().await?)
    }

    /// Newest first.
    pub async fn runs(&self, caller: &Caller, paging: &Paging) -> Result<List<RunView>, Error> {
        caller.reader()?;
        let (page, now) = (paging.page::<RunId>()?, self.store.now());
        let runs = self.store.runs(caller.tenant(), &page).await?;
        Ok(List::of(runs, &page, |run| run.id).map(|run| RunView::of(&run, now)))
    }

    /// Oldest first.
    pub async fn run_events(&self, caller: &Caller, id: RunId, paging: &Paging) -> Result<List<Raw>, Error> {
        let (tenant, page) = (caller.tenant(), paging.page::<u64>()?);
        caller.reader()?;
        let read = || self.store.read(tenant, vec![Key::Run(id)], |txn| txn.get::<Run>(&id).cloned());
        let mut run = read().await?;
        if run.open_actions > 0 || run.spend.in_flight > 0 {
            // A read or a model call that has been answered may still have its outcome in the queue.
            self.store.catch_up(tenant).await;
            run = read().await?;
        }
        let after = page.after.as_ref().and_then(|seq| seq.parse().ok()).unwrap_or(0);
        let events =
            List::of(self.store.run_events(tenant, &run, after, page.limit).await?, &page, |event| event.seq);
        let shown = events
            .items
            .iter()
            .map(|event| RawValue::from_string(audit::with_hash(&event.body, &event.hash)));
        Ok(List {
            items: shown.map(|event| event.map(Raw::from)).collect::<Result<_, _>>()?,
            next: events.next,
        })
    }

    pub async fn finish_run(&self, caller: &Caller, id: RunId) -> Result<RunView, Error> {
        let user = caller.with_role(&Role::APP)?.clone();
        self.store.write(caller.tenant(), vec![Key::Run(id)], move |txn| run::finish(txn, id, &user)).await?;
        self.run(caller, id).await
    }

    pub async fn cancel_run(&self, caller: &Caller, id: RunId) -> Result<RunView, Error> {
        self.cancel(caller.tenant(), caller.with_role(&Role::APP)?, id).await?;
        self.run(caller, id).await
    }

    /// The first commit already stops every action of the run. The rest only bring their statuses up to date.
    pub(crate) async fn cancel(&self, tenant: &TenantId, user: &UserId, id: RunId) -> Result<(), Error> {
        let actor = user.clone();
        let cancelled = self.store.write(tenant, vec![Key::Run(id)], move |txn| {
            run::cancel(txn, id, &actor)?;
            Ok(txn.get::<Run>(&id)?.open_actions)
        });
        let (mut unseen, mut page) = (cancelled.await?, Page::first(CANCELLED_PER_COMMAND));
        while unseen > 0 {
            let actions = self.store.actions(tenant, &Among::Run(id), &page).await?;
            let Some(last) = actions.last() else { break };
            page.after = Some(last.id.to_string());
            let open: Vec<_> =
                actions.iter().filter(|action| action.is_open()).map(|action| action.id).collect();
            unseen = unseen.saturating_sub(open.len() as u64);
            let (needs, actor) = (open.iter().copied().map(Key::Action).collect(), user.clone());
            self.store
                .write(tenant, needs, move |txn| {
                    open.iter().try_for_each(|id| action::cancel(txn, *id, &actor))
                })
                .await?;
        }
        Ok(())
    }
}
