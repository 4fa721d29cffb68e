//! Putting a policy in force, and knowing whether ours still is.

use std::sync::Arc;
use std::time::Duration;

use checkrein_core::activation::{self, Activation, PRESENCE};
use checkrein_core::ledger::Key;
use checkrein_core::{Stop, TenantId, Txn};
use checkrein_policy::Policy;
use tokio::time::{Instant, sleep, timeout};

use crate::{Engine, Error};

/// Gateways that watch one file reload within moments of each other.
const RELOAD_PATIENCE: Duration = Duration::from_millis(1500);

type Transition = fn(&mut Txn<'_>, Activation) -> Result<(), Stop>;

impl Engine {
    async fn about_policy(&self, policy: &Policy, transition: Transition) -> Result<(), Error> {
        let policy = policy.activation();
        let needs = vec![Key::Activation(Activation::ID), Key::Presence(policy.version)];
        Ok(self.store.write(&TenantId::SHARED, needs, move |txn| transition(txn, policy)).await?)
    }

    pub(crate) async fn join(&self) -> Result<(), Error> {
        let transition = if self.store.is_shared() { activation::join } else { activation::activate };
        // Gateways that have just been stopped seem present for a moment longer.
        let deadline = Instant::now() + PRESENCE + PRESENCE / 4;
        loop {
            match self.about_policy(&self.policy(), transition).await {
                Err(error) if error.is_policy_outdated() && Instant::now() < deadline => {
                    sleep(PRESENCE / 16).await
                }
                Err(error) if error.is_policy_outdated() => {
                    tracing::warn!("{error}; to go back to this gateway's policy, send it SIGHUP");
                    return Ok(());
                }
                joined => return joined,
            }
        }
    }

    /// Returns the pause before it is needed again.
    pub(crate) async fn show_presence(&self) -> Result<Duration, Error> {
        self.about_policy(&self.policy(), activation::show_presence).await.map(|()| PRESENCE / 4)
    }

    /// No transaction that begins after this has returned claims anything under another policy.
    pub async fn reload(&self, policy: Policy) -> Result<(), Error> {
        let classifier = self.intents.prepare(&policy).await?;
        let _reloading = self.reloading.lock().await;
        self.about_policy(&policy, activation::activate).await?;
        self.intents.adopt(classifier);
        self.policy.store(Arc::new(policy));
        // Canaries from the environment are not part of the policy's version.
        self.screenings.clear();
        self.backends.retain(&self.policy());
        self.outbox.forget();
        self.reloaded.notify_waiters();
        Ok(())
    }

    /// A call that was refused for its `old` policy stored nothing. It can start again if this gateway has the new
    /// policy too, or is about to.
    pub(crate) async fn can_retry_under_new_policy(&self, error: &Error, old: &Arc<Policy>) -> bool {
        let reloaded = self.reloaded.notified();
        error.is_policy_outdated()
            && (!Arc::ptr_eq(old, &self.policy()) || timeout(RELOAD_PATIENCE, reloaded).await.is_ok())
    }

    pub(crate) async fn check_policy(&self) -> Result<(), Error> {
        let check = async || {
            let (version, needs) = (self.policy().version, vec![Key::Activation(Activation::ID)]);
            Ok(self
                .store
                .read(&TenantId::SHARED, needs, |txn| activation::check_policy(txn, version))
                .await?)
        };
        match check().await {
            // It may be our own reload that has got halfway.
            Err(error) if Error::is_policy_outdated(&error) => {
                let _reloading = self.reloading.lock().await;
                check().await
            }
            checked => checked,
        }
    }
}
