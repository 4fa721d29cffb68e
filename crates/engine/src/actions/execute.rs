//! The steps that follow an approval: recheck and send, try again, look up.
//!
//! A step that fails here needs no cleaning up. Its lease runs out and the ledger assigns it again.

use std::sync::Arc;
use std::time::Duration;

use checkrein_core::action::{self, Action, Content, Dossier, Finding, Permit, Step, Verdict, Work};
use checkrein_core::ledger::Key;
use checkrein_core::{Refusal, TenantId};
use checkrein_policy::{Answer, Policy, confirms};
use tokio::runtime::Handle;
use tokio::time::Instant;

use super::evaluate::Occasion;
use super::send::{as_answer, as_json};
use super::{HostFacts, keys_around};
use crate::backends::{Reply, Response, Sense};
use crate::{Engine, Error};

const HAND_OVER_PAUSE: Duration = Duration::from_millis(100);
/// An outcome that cannot be stored turns into `unknown`, so storing it is worth a few tries.
const RECORD_TRIES: u32 = 5;

struct Task<'a> {
    work: &'a Work,
    policy: &'a Policy,
    action: &'a Action,
    content: &'a Content,
    needs: Vec<Key>,
}

fn keys_for_claim(Dossier { action, approvals, .. }: &Dossier) -> Vec<Key> {
    let approvers = approvals.given.iter().map(|grant| Key::Member(grant.user.clone()));
    keys_around(action).into_iter().chain(approvers).collect()
}

impl Engine {
    pub(crate) fn take_up(self: &Arc<Self>, work: Work, runtime: &Handle) {
        let Ok(room) = self.steps.clone().try_acquire_owned() else { return };
        let engine = self.clone();
        let step = async move {
            let _room = room;
            let Work { ref tenant, action: id, lease, .. } = work;
            let outcome = match engine.step(&work).await {
                Err(error) if error.is_policy_outdated() || matches!(error, Error::Unavailable(_)) => {
                    let hand_over = move |txn: &mut checkrein_core::Txn<'_>| {
                        action::postpone(txn, id, lease, HAND_OVER_PAUSE)
                    };
                    engine.store.write(tenant, vec![Key::Action(id)], hand_over).await.map_err(Error::from)
                }
                outcome => outcome,
            };
            if let Err(error) = outcome {
                tracing::warn!(action = %id, step = ?work.step, %error, "a step failed and will be taken again");
            }
        };
        self.tasks.spawn_on(step, runtime);
    }

    async fn step(&self, work: &Work) -> Result<(), Error> {
        self.check_running()?;
        let (policy, dossier) = (self.policy(), self.dossier(&work.tenant, work.action).await?);
        let content = dossier.content.as_ref().ok_or(Refusal::NotFound("action"))?;
        let task =
            Task { work, policy: &policy, action: &dossier.action, content, needs: keys_for_claim(&dossier) };
        let permit = match work.step {
            Step::Recheck => self.recheck(&policy, &work.tenant, &dossier, work.lease, None).await?,
            Step::Retry => self.claim_again(&task).await?,
            Step::Lookup if self.reconcile(&task).await? => self.claim_again(&task).await?,
            Step::Lookup => None,
        };
        match permit {
            Some(permit) => self.send_and_record(&task, permit).await,
            None => Ok(()),
        }
    }

    /// Evaluates an approved action again, and claims it if all still holds.
    pub(super) async fn recheck(
        &self,
        policy: &Policy,
        tenant: &TenantId,
        dossier: &Dossier,
        lease: u32,
        host: Option<&HostFacts>,
    ) -> Result<Option<Permit>, Error> {
        let (action, content) =
            (&dossier.action, dossier.content.as_ref().ok_or(Refusal::NotFound("action"))?);
        let (id, subject) = (action.id, action.subject.as_ref());
        let (verdict, terms) = match policy.offer(tenant, &action.tool) {
            Ok(offer) => {
                let occasion =
                    Occasion { action: id, run: action.run, thread: &action.thread, subject, host };
                (self.evaluate(offer, &occasion, content.arguments.clone()).await?, offer.terms())
            }
            Err(denial) => (Verdict::denied(action.hash, denial), policy.bare_terms(tenant)),
        };
        self.check_running()?;
        Ok(self
            .store
            .write(tenant, keys_for_claim(dossier), move |txn| {
                action::claim(txn, id, lease, &verdict, &terms)
            })
            .await?)
    }

    async fn claim_again(
        &self,
        Task { work, policy, action, content, needs }: &Task<'_>,
    ) -> Result<Option<Permit>, Error> {
        let &&Work { ref tenant, action: id, lease, .. } = work;
        let is_same_backend =
            content.call.as_ref().is_some_and(|call| policy.endpoint_of(tenant, call).is_some());
        let terms =
            policy.offer(tenant, &action.tool).ok().filter(|_| is_same_backend).map(|offer| offer.terms());
        let version = policy.version;
        self.check_running()?;
        Ok(self
            .store
            .write(tenant, needs.clone(), move |txn| {
                action::claim_again(txn, id, lease, version, terms.as_ref())
            })
            .await?)
    }

    /// Asks the backend whether the action took effect. True if it says that it has no trace of it.
    async fn reconcile(
        &self,
        Task { work, policy, action, content, needs }: &Task<'_>,
    ) -> Result<bool, Error> {
        let &&Work { ref tenant, action: id, lease, .. } = work;
        let mut finding = self.finding(policy, tenant, action, content).await.unwrap_or(Finding::Unavailable);
        if let Finding::Found(record) | Finding::Underway(record) | Finding::Undone(record) = &mut finding {
            self.screen_answer(policy, tenant, action, record).await;
        }
        Ok(self
            .store
            .write(tenant, needs.clone(), move |txn| action::record_lookup(txn, id, lease, &finding))
            .await?)
    }

    async fn finding(
        &self,
        policy: &Policy,
        tenant: &TenantId,
        action: &Action,
        content: &Content,
    ) -> Option<Finding> {
        let lookup = content.lookup.as_ref()?;
        let endpoint = policy.endpoint_of(tenant, &lookup.call)?;
        let reply = self.fetch(&endpoint, &lookup.call.request, Instant::now() + lookup.timeout, 0).await;
        match &reply {
            Reply::Answered(Response { sense: Sense::Underway, body: Ok(body), .. }) => {
                return Some(Finding::Underway(as_json(body)));
            }
            Reply::Answered(Response { sense: Sense::Undone, body: Ok(body), .. }) => {
                return Some(Finding::Undone(as_json(body)));
            }
            _ => {}
        }
        match as_answer(reply) {
            Answer::Found(body) => {
                let zone = &policy.profile(tenant).zone;
                Some(confirms(lookup, (action.id, &action.tool), as_json(&body), self.store.now(), zone))
            }
            Answer::Missing => Some(Finding::Nothing),
            Answer::Error | Answer::Unavailable(_) => None,
        }
    }

    async fn send_and_record(
        &self,
        Task { work, policy, action, needs, .. }: &Task<'_>,
        permit: Permit,
    ) -> Result<(), Error> {
        let attempt = self.send(policy, &work.tenant, action, &permit).await;
        let (ended, retries) = (Arc::new((permit, attempt)), policy.profile(&work.tenant).limits.retries);
        let mut tries = 1;
        loop {
            let ended = ended.clone();
            let record = move |txn: &mut checkrein_core::Txn<'_>| {
                action::record_attempt(txn, &ended.0, &ended.1, retries)
            };
            match self.store.write(&work.tenant, needs.clone(), record).await {
                Err(checkrein_store::Error::Unavailable(_)) if tries < RECORD_TRIES => {
                    tokio::time::sleep(Duration::from_millis(200) * tries).await;
                    tries += 1;
                }
                recorded => return Ok(recorded?),
            }
        }
    }
}
