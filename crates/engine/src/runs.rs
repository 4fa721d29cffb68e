use checkrein_core::action;
use checkrein_core::json::{self, Raw};
use checkrein_core::ledger::Key;
use checkrein_core::run::{self, NewRun, Origin, Run, RunContent};
use checkrein_core::{Role, RunId, Subject, ThreadId, audit};
use checkrein_store::{Among, Page};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::views::RunView;
use crate::{Caller, Engine, Error, List, Paging, auth};

const MOST_CONTENT_BYTES: usize = 64 << 10;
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
            origin: Origin::Token(hash),
            lifetime: self.policy().profile(tenant).limits.run_lifetime,
            content,
        };
        let run = self.store.write(tenant, needs, move |txn| run::start(txn, &new)).await?;
        self.runs.insert(hash, auth::RunContext::of(tenant, &run, hash));
        Ok(RunView { token: Some(token), ..RunView::of(&run, self.store.now()) })
    }

    pub async fn run(&self, caller: &Caller, id: RunId) -> Result<RunView, Error> {
        caller.reader()?;
        let view = self.store.read(caller.tenant(), vec![Key::Run(id), Key::RunContent(id)], |txn| {
            let mut view = RunView::of(txn.get(&id)?, txn.now());
            let RunContent { request, attributes } = txn.find(&id)?.cloned().unwrap_or_default();
            view.subject = run::subject_of(txn, txn.get(&id)?)?;
            Ok(RunView { request, attributes, ..view })
        });
        Ok(view.await?)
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
        if run.open_actions > 0 {
            // A read that has been answered may still have its outcome in the queue.
            self.store.catch_up(tenant).await?;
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

    /// The first commit already stops every action of the run. The rest only bring their statuses up to date.
    pub async fn cancel_run(&self, caller: &Caller, id: RunId) -> Result<RunView, Error> {
        let (tenant, user) = (caller.tenant(), caller.with_role(&Role::APP)?);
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
        self.run(caller, id).await
    }
}
