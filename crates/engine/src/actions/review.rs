//! Reading actions, and people's answers to them.

use std::time::Duration;

use checkrein_core::action::{self, Action, Dossier, Effect, Status};
use checkrein_core::ledger::Key;
use checkrein_core::run::{Origin, Run, RunName};
use checkrein_core::{ActionId, Refusal, Role, RunId, Stop, TenantId, ThreadId, Txn, UserId};
use checkrein_store::{Among, Page};
use serde::Deserialize;
use utoipa::IntoParams;

use super::dossier_keys;
use crate::auth::Credential;
use crate::views::{ActionView, Audience, Related};
use crate::{Caller, Engine, Error, List, Paging};

/// A page ends early once its arguments and results pass this.
const MOST_PAGE_BYTES: usize = 8 << 20;
/// A page ends early once this many actions have been looked through for it.
const MOST_SEARCHED: usize = 2000;
const MOST_RELATED: usize = 10;
const LONGEST_NOTE: usize = 4000;

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct ActionQuery {
    pub status: Option<Status>,
    /// Only this run's actions.
    pub run: Option<RunId>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
    #[param(minimum = 1, maximum = 200, default = 50)]
    pub limit: Option<usize>,
}

struct Found {
    list: List<Action>,
    has_reads_in_flight: bool,
}

impl Engine {
    pub(super) fn audience(&self, caller: &Caller) -> Result<Audience, Error> {
        match &caller.0 {
            Credential::RunToken(run) if self.store.now() >= run.expires_at => {
                Err(Error::Unauthenticated("the run token has expired"))
            }
            Credential::RunToken(_) => Ok(Audience::Agent),
            Credential::Member { member, key: Some(_), .. }
                if !member.reads() && member.has(&Role::AGENT) =>
            {
                Ok(Audience::Agent)
            }
            Credential::Member { .. } => caller.reader().map(|_| Audience::Reader),
        }
    }

    /// One action. With `wait`, returns as soon as it has ended or the application can claim it, or as it is after that long.
    pub async fn action(&self, caller: &Caller, id: ActionId, wait: Duration) -> Result<ActionView, Error> {
        let (tenant, audience) = (caller.tenant(), self.audience(caller)?);
        if audience == Audience::Agent {
            let is_own = self.store.read(tenant, vec![Key::Action(id)], |txn| {
                let action = txn.get::<Action>(&id)?;
                Ok(match &caller.0 {
                    Credential::RunToken(run) => run.thread == action.thread,
                    Credential::Member { key, .. } => {
                        Some(txn.get::<Run>(&action.run)?.origin) == key.map(Origin::AgentKey)
                    }
                })
            });
            is_own.await?.then_some(()).ok_or(Refusal::NotFound("action"))?;
        }
        let is_settled =
            |action: &Action| !action.is_open() || audience == Audience::Reader && action.awaits_claim();
        let mut dossier = self.dossier_when(tenant, id, wait, is_settled).await?;
        if is_read_in_flight(&dossier.action) {
            self.store.catch_up(tenant).await;
            dossier = self.dossier(tenant, id).await?;
        }
        // They are for whoever still has to decide.
        let is_wanted = audience == Audience::Reader && dossier.action.is_open();
        let related = if is_wanted { self.related(tenant, &dossier.action).await? } else { Vec::new() };
        let mut view = ActionView::of(dossier, audience);
        if let Some(card) = &mut view.card {
            card.related = related.iter().map(Related::from).collect();
        }
        Ok(view)
    }

    /// The latest other actions on the same resource.
    pub(crate) async fn related(&self, tenant: &TenantId, action: &Action) -> Result<Vec<Action>, Error> {
        let Some(resource) = action.marks.resource else { return Ok(Vec::new()) };
        let latest =
            self.store.actions(tenant, &Among::Resource(resource), &Page::first(MOST_RELATED + 1)).await?;
        Ok(latest.into_iter().filter(|other| other.id != action.id).take(MOST_RELATED).collect())
    }

    /// Newest first. An agent sees its own thread; `run_name` is an agent key's name for its run.
    pub async fn actions(
        &self,
        caller: &Caller,
        run_name: Option<&str>,
        query: ActionQuery,
    ) -> Result<List<ActionView>, Error> {
        let (tenant, audience) = (caller.tenant(), self.audience(caller)?);
        let page = Paging { cursor: query.cursor, limit: query.limit }.page::<ActionId>()?;
        let among = self.store.read(tenant, Vec::new(), |txn| {
            let own_thread = match (&caller.0, run_name) {
                _ if audience == Audience::Reader => None,
                (Credential::RunToken(run), _) => Some(run.thread.clone()),
                (Credential::Member { key: None, .. }, _) => return Err(Refusal::NotFound("run").into()),
                (Credential::Member { key: Some(key), .. }, None) => Some(ThreadId::of_key(*key)),
                (Credential::Member { key: Some(key), .. }, Some(name)) => {
                    Some(ThreadId::of_run(txn.get::<RunName>(&RunName::id(*key, name))?.run))
                }
            };
            match (query.run.map(|run| txn.get::<Run>(&run)).transpose()?, own_thread) {
                (Some(run), own) if own.as_ref().is_none_or(|own| *own == run.thread) => {
                    Ok(Among::Run(run.id))
                }
                (Some(_), _) => Err(Refusal::NotFound("run").into()),
                (None, Some(own)) => Ok(Among::Thread(own)),
                (None, None) => Ok(query
                    .status
                    .filter(|status| !matches!(status, Status::Succeeded | Status::Denied))
                    .map_or(Among::Tenant, Among::Status)),
            }
        });
        let among = among.await?;
        let mut found = self.search(tenant, &among, query.status, &page).await?;
        if found.has_reads_in_flight {
            self.store.catch_up(tenant).await;
            found = self.search(tenant, &among, query.status, &page).await?;
        }
        let List { items: found, next } = found.list;
        let (mut items, mut bytes) = (Vec::<ActionView>::new(), 0);
        // One at a time, so that only one action's facts are in memory.
        for action in found {
            if bytes > MOST_PAGE_BYTES {
                return Ok(List { next: items.last().map(|last| last.id.to_string()), items });
            }
            let stored = self.dossier(tenant, action.id).await?;
            let mut dossier = Dossier { action, ..stored };
            if let Some(content) = &mut dossier.content {
                content.facts = None;
                bytes += content.arguments.get().len()
                    + content.result.as_ref().map_or(0, |result| result.get().len());
            }
            items.push(ActionView::of(dossier, audience));
        }
        Ok(List { items, next })
    }

    async fn search(
        &self,
        tenant: &TenantId,
        among: &Among,
        status: Option<Status>,
        page: &Page,
    ) -> Result<Found, Error> {
        let is_filtered = status.is_some() && !matches!(among, Among::Status(_));
        let searched = Page { limit: if is_filtered { MOST_SEARCHED } else { page.limit }, ..page.clone() };
        let mut actions = self.store.actions(tenant, among, &searched).await?;
        let has_reads_in_flight = actions.iter().any(is_read_in_flight);
        let unsearched =
            actions.last().filter(|_| actions.len() == searched.limit).map(|last| last.id.to_string());
        actions.retain(|action| {
            status.is_none_or(|status| action.status == status && (!action.dry_run || status.is_final()))
        });
        actions.truncate(page.limit);
        let list = List::of(actions, page, |action| action.id);
        Ok(Found { list: List { next: list.next.or(unsearched), items: list.items }, has_reads_in_flight })
    }

    /// Returns once the approval is stored. The action is sent afterwards.
    pub async fn approve(&self, caller: &Caller, id: ActionId, hash: String) -> Result<ActionView, Error> {
        self.answer(caller, id, move |txn, user| action::approve(txn, id, user, &hash)).await
    }

    pub async fn reject(
        &self,
        caller: &Caller,
        id: ActionId,
        note: Option<String>,
    ) -> Result<ActionView, Error> {
        check_note(note.as_deref())?;
        self.answer(caller, id, move |txn, user| action::reject(txn, id, user, note.as_deref())).await
    }

    pub async fn resolve(
        &self,
        caller: &Caller,
        id: ActionId,
        took_effect: bool,
        note: Option<String>,
    ) -> Result<ActionView, Error> {
        check_note(note.as_deref())?;
        self.answer(caller, id, move |txn, user| action::resolve(txn, id, user, took_effect, note.as_deref()))
            .await
    }

    async fn answer(
        &self,
        caller: &Caller,
        id: ActionId,
        transition: impl Fn(&mut Txn<'_>, &UserId) -> Result<(), Stop> + Send + 'static,
    ) -> Result<ActionView, Error> {
        let user = caller.reader()?.clone();
        let needs = [dossier_keys(id), vec![Key::Member(user.clone())]].concat();
        let dossier = self.store.write(caller.tenant(), needs, move |txn| {
            transition(txn, &user)?;
            Dossier::read(txn, id)
        });
        Ok(ActionView::of(dossier.await?, Audience::Reader))
    }
}

/// Such a read may have been answered already, with its outcome still in the writer's queue.
fn is_read_in_flight(action: &Action) -> bool {
    action.effect == Effect::Read && action.status == Status::Executing
}

fn check_note(note: Option<&str>) -> Result<(), Error> {
    match note {
        Some(note) if note.chars().count() > LONGEST_NOTE => {
            Err(Error::Invalid(format!("a note is at most {LONGEST_NOTE} characters")))
        }
        _ => Ok(()),
    }
}
