//! What the console reads. No answer here takes longer for there being more in the ledger, verifying apart.

mod log;
mod overview;

use checkrein_core::action::{self, Action, Dossier, Status};
use checkrein_core::guard;
use checkrein_core::handoff::{self, Handoff};
use checkrein_core::identity::Tenant;
use checkrein_core::ledger::Key;
use checkrein_core::metering::Usage;
use checkrein_core::run::{self, Run, RunContent};
use checkrein_core::{ActionId, Role, RunId, Stop, TenantId, Timestamp, UserId};
use checkrein_store::{Among, Page};
pub(crate) use log::Verifications;
pub use log::{LogQuery, Verification};
pub use overview::{CapUse, Overview};

pub use crate::conversation::IssuedQuote;
use crate::{Caller, Engine, Error, List};

pub const PAGE: usize = 25;
/// The inbox is counted no further than this.
pub const MOST_COUNTED: usize = 50;

/// The right to read one tenant.
pub struct Desk<'a> {
    engine: &'a Engine,
    caller: &'a Caller,
    tenant: &'a TenantId,
    user: &'a UserId,
}

pub struct Inbox {
    pub waiting: List<Action>,
    pub unknown: List<Action>,
    pub handoffs: List<Handoff>,
    /// Empty for anyone but an admin.
    pub unresolved: List<Usage>,
}

/// Where each part of the inbox goes on from.
#[derive(Clone, Copy, Default, serde::Deserialize)]
pub struct InboxCursor {
    waiting: Option<ActionId>,
    unknown: Option<ActionId>,
    handoffs: Option<RunId>,
    unresolved: Option<checkrein_core::UsageId>,
}

pub struct Card {
    pub dossier: Dossier,
    pub run: Run,
    pub run_content: RunContent,
    pub related: Vec<Action>,
    /// Whether the reader has the role for it and did not start its run.
    pub may_answer: bool,
}

/// What the guards and pricing know of a run's thread.
#[derive(Default)]
pub struct Talk {
    /// With the message that led to it.
    pub handoff: Option<(Handoff, Option<String>)>,
    pub is_suspect: bool,
    /// The latest that were issued, newest first.
    pub quotes: Vec<IssuedQuote>,
}

fn page_after(after: Option<impl ToString>) -> Page {
    Page { after: after.map(|id| id.to_string()), limit: PAGE + 1 }
}

impl Engine {
    pub fn desk<'a>(&'a self, caller: &'a Caller) -> Result<Desk<'a>, Error> {
        Ok(Desk { engine: self, caller, tenant: caller.tenant(), user: caller.reader()? })
    }
}

impl Desk<'_> {
    pub fn user(&self) -> &UserId {
        self.user
    }

    pub fn has_role(&self, role: &Role) -> bool {
        self.caller.with_role(role).is_ok()
    }

    pub async fn tenant(&self) -> Result<Tenant, Error> {
        let needs = vec![Key::Tenant(self.tenant.clone())];
        Ok(self.engine.store.read(self.tenant, needs, |txn| txn.get::<Tenant>(self.tenant).cloned()).await?)
    }

    pub async fn waiting(&self) -> Result<usize, Error> {
        let (store, page) = (&self.engine.store, Page::first(MOST_COUNTED));
        let (actions, handoffs) = tokio::try_join!(
            store.inbox_size(self.tenant, MOST_COUNTED),
            store.handoffs(self.tenant, &page)
        )?;
        Ok(MOST_COUNTED.min(actions + handoffs.len()))
    }

    pub async fn inbox(&self, cursor: InboxCursor) -> Result<Inbox, Error> {
        let store = &self.engine.store;
        let after = match cursor.waiting {
            Some(id) => self.action(id).await?.approval.map(|approval| (approval.expires_at, id)),
            None => None,
        };
        let waiting = store.inbox(self.tenant, after, PAGE + 1).await?;
        let unknown =
            store.actions(self.tenant, &Among::Status(Status::Unknown), &page_after(cursor.unknown)).await?;
        let unresolved = match self.has_role(&Role::ADMIN) {
            true => store.unresolved_usage(self.tenant, &page_after(cursor.unresolved)).await?,
            false => Vec::new(),
        };
        let page = Page::first(PAGE + 1);
        Ok(Inbox {
            waiting: List::of(waiting, &page, |action| action.id),
            handoffs: List::of(
                store.handoffs(self.tenant, &page_after(cursor.handoffs)).await?,
                &page,
                |handoff| handoff.run,
            ),
            unknown: List::of(unknown, &page, |action| action.id),
            unresolved: List::of(unresolved, &page, |usage| usage.id),
        })
    }

    async fn action(&self, id: ActionId) -> Result<Action, Error> {
        Ok(self.engine.store.read(self.tenant, vec![Key::Action(id)], |txn| txn.get(&id).cloned()).await?)
    }

    pub async fn card(&self, id: ActionId) -> Result<Card, Error> {
        let dossier = self.engine.dossier(self.tenant, id).await?;
        let (action, related) = (&dossier.action, self.engine.related(self.tenant, &dossier.action).await?);
        let needs = vec![Key::Run(action.run), Key::RunContent(action.run), Key::Member(self.user.clone())];
        let around = self.engine.store.read(self.tenant, needs, |txn| {
            // The customer's answer is for the application to relay.
            let needs = action.approval.as_ref().map(|approval| &approval.needs);
            let needs = needs
                .filter(|needs| !(needs.by_subject && action.status == Status::Pending || action.dry_run));
            let may_answer =
                match needs.map(|needs| action::authorise(txn, action, self.user, &needs.role, false)) {
                    Some(Err(missing @ Stop::Missing(_))) => return Err(missing),
                    verdict => verdict == Some(Ok(())),
                };
            Ok((
                txn.get::<Run>(&action.run)?.clone(),
                txn.find(&action.run)?.cloned().unwrap_or_default(),
                may_answer,
            ))
        });
        let (run, run_content, may_answer) = around.await?;
        Ok(Card { dossier, run, run_content, related, may_answer })
    }

    /// Newest first, or those that `search` finds: by an id, or by the start of a subject or a thread.
    pub async fn runs(&self, search: &str, cursor: Option<&str>) -> Result<List<Run>, Error> {
        let (store, page) = (&self.engine.store, page_after(cursor));
        if search.contains(char::is_control) || cursor.is_some_and(|cursor| cursor.contains('\0')) {
            return Err(Error::Invalid("a search cannot hold control characters".into()));
        }
        let found = match (search.parse(), search.parse()) {
            _ if search.is_empty() => {
                return Ok(List::of(store.runs(self.tenant, &page).await?, &page, |run| run.id));
            }
            (Ok(run), _) => List { items: vec![run], next: None },
            (_, Ok(action)) => List {
                items: self.action(action).await.into_iter().map(|action| action.run).collect(),
                next: None,
            },
            _ => {
                List::of(store.labelled_runs(self.tenant, search, &page).await?, &page, |(id, _)| id.clone())
                    .map(|(_, run)| run)
            }
        };
        let runs = store.read(self.tenant, found.items.iter().copied().map(Key::Run).collect(), |txn| {
            // A run is found twice if its subject and its thread begin alike.
            let firsts =
                found.items.iter().enumerate().filter(|(place, id)| !found.items[..*place].contains(id));
            firsts.filter_map(|(_, id)| txn.find::<Run>(id).map(Option::<&Run>::cloned).transpose()).collect()
        });
        Ok(List { items: runs.await?, next: found.next.clone() })
    }

    pub async fn run(&self, id: RunId) -> Result<Run, Error> {
        let run = self.engine.store.read(self.tenant, vec![Key::Run(id)], |txn| {
            let run = txn.get::<Run>(&id)?;
            let mut shown = run.clone();
            shown.subject = run::subject_of(txn, run)?;
            Ok(shown)
        });
        Ok(run.await?)
    }

    pub async fn talk(&self, run: &Run) -> Result<Talk, Error> {
        let state = self.engine.store.read(
            self.tenant,
            vec![Key::Run(run.id), Key::Thread(run.thread.clone())],
            |txn| {
                let handoff = handoff::of_run(txn, run.id)?.cloned();
                let content = handoff
                    .as_ref()
                    .map(|handoff| txn.find::<RunContent>(&handoff.run))
                    .transpose()?
                    .flatten();
                let message = content.and_then(|content| content.handed_off.clone());
                Ok((handoff.map(|handoff| (handoff, message)), guard::is_suspect(txn, &run.thread)?))
            },
        );
        let (handoff, is_suspect) = state.await?;
        Ok(Talk {
            handoff,
            is_suspect,
            quotes: self.engine.issued_quotes(self.tenant, &run.thread, PAGE).await?,
        })
    }

    pub fn may_hand_back(&self) -> bool {
        self.engine.host_of_handoffs(self.caller).is_ok()
    }

    pub fn may_cancel(&self) -> bool {
        self.has_role(&Role::APP) || self.has_role(&Role::ADMIN)
    }

    /// An admin can stop every run by pausing, and so may stop one.
    pub async fn cancel_run(&self, id: RunId) -> Result<(), Error> {
        if !self.may_cancel() {
            return Err(Error::forbidden("this needs the role `app` or `admin`"));
        }
        self.engine.cancel(self.tenant, self.user, id).await
    }

    pub fn now(&self) -> Timestamp {
        self.engine.store.now()
    }
}
