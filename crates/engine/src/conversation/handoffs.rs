//! Threads that are with a person.

use checkrein_core::handoff::{self, Handoff};
use checkrein_core::ledger::Key;
use checkrein_core::run::{self, Run, RunContent};
use checkrein_core::{Name, Role, RunId, Subject, UserId};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Setting, conversation_of};
use crate::auth::RunContext;
use crate::views::RunView;
use crate::{Caller, Engine, Error, List, Paging};

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Handoff)]
pub struct HandoffView {
    /// The run in which it began.
    pub run: RunId,
    pub thread: String,
    pub subject: Option<Subject>,
    /// The intent, `human_only` for a topic of the manifest's, or `requested`.
    #[schema(value_type = String)]
    pub reason: Name,
    pub since: String,
    /// What the customer wrote, until retention erases it.
    pub message: Option<String>,
}

impl Engine {
    pub(super) async fn is_muted(&self, run: &RunContext) -> Result<bool, Error> {
        let needs = vec![Key::Thread(run.thread.clone())];
        Ok(self.store.read(&run.tenant, needs, |txn| handoff::is_muted(txn, &run.thread)).await?)
    }

    pub(super) async fn begin_handoff(
        &self,
        setting: &Setting,
        reason: Name,
        message: &str,
    ) -> Result<(), Error> {
        let (Setting { run, starts }, message) = (setting.clone(), message.to_owned());
        let needs = vec![
            Key::Run(run.id),
            Key::RunContent(run.id),
            Key::Handoff(run.id),
            Key::Thread(run.thread.clone()),
        ];
        let begun = self.store.write(&setting.run.tenant, needs, move |txn| {
            if let (Some(new), None) = (&starts, txn.find::<Run>(&run.id)?) {
                run::start(txn, new)?;
            }
            handoff::begin(txn, run.id, &reason, Some(&message), None)
        });
        Ok(begun.await?)
    }

    /// The member, if they may hand threads off and back.
    pub(crate) fn host_of_handoffs(&self, caller: &Caller) -> Result<UserId, Error> {
        let policy = self.policy();
        let role = &conversation_of(&policy)?.handoff_role;
        let user = caller.with_role(&Role::APP).or(caller.with_role(&Role::ADMIN)).or(caller.with_role(role));
        user.cloned()
    }

    pub async fn hand_off(&self, caller: &Caller, id: RunId) -> Result<RunView, Error> {
        let (user, needs) = (self.host_of_handoffs(caller)?, vec![Key::Run(id), Key::RunContent(id)]);
        self.store
            .write(caller.tenant(), needs, move |txn| {
                handoff::begin(txn, id, &"requested".into(), None, Some(&user))
            })
            .await?;
        self.run(caller, id).await
    }

    pub async fn hand_back(&self, caller: &Caller, id: RunId) -> Result<RunView, Error> {
        let user = self.host_of_handoffs(caller)?;
        self.store
            .write(caller.tenant(), vec![Key::Run(id)], move |txn| handoff::end(txn, id, &user))
            .await?;
        self.run(caller, id).await
    }

    pub async fn handoffs(&self, caller: &Caller, paging: &Paging) -> Result<List<HandoffView>, Error> {
        caller.reader()?;
        let page = paging.page::<RunId>()?;
        let List { items, next } =
            List::of(self.store.handoffs(caller.tenant(), &page).await?, &page, |handoff| handoff.run);
        let needs = items.iter().map(|handoff| Key::RunContent(handoff.run)).collect();
        let views = self.store.read(caller.tenant(), needs, |txn| {
            let view = |Handoff { run, thread, subject, reason, since }| {
                let message = txn.find::<RunContent>(&run)?.and_then(|content| content.handed_off.clone());
                Ok(HandoffView {
                    run,
                    thread: thread.name().into(),
                    subject,
                    reason,
                    since: since.to_string(),
                    message,
                })
            };
            items.iter().cloned().map(view).collect()
        });
        Ok(List { items: views.await?, next })
    }
}
