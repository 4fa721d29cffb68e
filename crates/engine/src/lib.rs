//! Joins the policy, the ledger and the backends. Every tool call goes through [`Engine::dispatch`], and every model
//! call through [`Engine::call_model`].

mod actions;
pub mod admin;
pub mod audit;
mod auth;
pub mod backends;
mod conversation;
pub mod desk;
mod error;
mod ids;
mod judges;
pub mod models;
mod notify;
mod paging;
mod policies;
mod runs;
pub mod sign_in;
mod upkeep;
pub mod usage;
pub mod views;
mod web;

use std::sync::Arc;

pub use actions::{ActionQuery, ClaimRequest, FactsNeeded, HostReport, ToolCall};
use arc_swap::ArcSwap;
pub use auth::Caller;
use checkrein_core::audit::SigningKey;
use checkrein_core::{Digest, KeyId, UserId};
pub use checkrein_intent::ModelFolder;
use checkrein_policy::Policy;
use checkrein_store::{Committed, Store};
pub use conversation::{GuardRequest, GuardVerdict, Guarded, HandoffView};
pub use error::Error;
pub use ids::Ids;
pub use paging::{List, Paging};
pub use runs::RunRequest;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, Notify, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::actions::Watchers;
use crate::auth::RunContext;
use crate::backends::Backends;
use crate::conversation::{Intents, Screening};
use crate::desk::Verifications;
use crate::models::{Providers, Rooms};
use crate::notify::Outbox;
use crate::sign_in::{Attempts, Documents};
use crate::web::Web;

/// Calls being decided or sent at one time. One more is refused as overload.
const MOST_CALLS: usize = 8192;
/// Rechecks, retries and lookups at one time. One more is left until its lease runs out.
const MOST_STEPS: usize = 4096;
const CACHED_KEYS: usize = 10_000;
/// Beyond this many budgets with a line, some get a second one, which costs only fairness.
const MOST_LINES: usize = 4096;
const CACHED_RUNS: usize = 20_000;
const CACHED_SCREENINGS: usize = 50_000;

pub struct Parts {
    pub store: Store,
    pub policy: Arc<Policy>,
    pub backends: Arc<dyn Backends>,
    pub providers: Arc<dyn Providers>,
    pub signing_key: SigningKey,
    pub ids: Ids,
    /// Used only by a policy with intents.
    pub model_folder: ModelFolder,
}

pub struct Engine {
    store: Store,
    policy: ArcSwap<Policy>,
    /// Held while the database and `policy` may name different versions.
    reloading: Mutex<()>,
    reloaded: Notify,
    backends: Arc<dyn Backends>,
    providers: Arc<dyn Providers>,
    signing_key: SigningKey,
    ids: Ids,
    /// What never changes about a run, by the digest of what names it. The rest is read in each transaction.
    runs: quick_cache::sync::Cache<Digest, Arc<RunContext>>,
    /// Whose each key is. It is only a hint, which lets a key and its member be read in one trip.
    key_users: quick_cache::sync::Cache<KeyId, UserId>,
    watchers: Watchers,
    /// The model calls that wait for each budget.
    lines: quick_cache::sync::Cache<Digest, Arc<Mutex<()>>>,
    rooms: Rooms,
    intents: Intents,
    screenings: quick_cache::sync::Cache<Digest, Screening>,
    web: Web,
    outbox: Outbox,
    documents: Documents,
    attempts: Attempts,
    verifications: Verifications,
    calls: Arc<Semaphore>,
    steps: Arc<Semaphore>,
    tasks: TaskTracker,
    stopping: CancellationToken,
}

impl Engine {
    /// Puts the policy in force and starts the timers, which also pick up whatever a crash left behind.
    pub async fn start(parts: Parts) -> Result<Arc<Self>, Error> {
        let intents = Intents::new(parts.model_folder);
        intents.adopt(intents.prepare(&parts.policy).await?);
        let engine = Arc::new(Self {
            store: parts.store,
            policy: ArcSwap::new(parts.policy),
            reloading: Mutex::default(),
            reloaded: Notify::new(),
            backends: parts.backends,
            providers: parts.providers,
            signing_key: parts.signing_key,
            ids: parts.ids,
            runs: quick_cache::sync::Cache::new(CACHED_RUNS),
            key_users: quick_cache::sync::Cache::new(CACHED_KEYS),
            watchers: Watchers::default(),
            lines: quick_cache::sync::Cache::new(MOST_LINES),
            rooms: Rooms::default(),
            intents,
            screenings: quick_cache::sync::Cache::new(CACHED_SCREENINGS),
            web: Web::default(),
            outbox: Outbox::default(),
            documents: Documents::default(),
            attempts: Attempts::default(),
            verifications: Verifications::default(),
            calls: Arc::new(Semaphore::new(MOST_CALLS)),
            steps: Arc::new(Semaphore::new(MOST_STEPS)),
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
        });
        let (weak, runtime) = (Arc::downgrade(&engine), Handle::current());
        engine.store.on_commit(move |Committed { actions_at_rest, work }| {
            if let Some(engine) = weak.upgrade() {
                engine.watchers.wake(&actions_at_rest);
                work.into_iter().for_each(|work| engine.take_up(work, &runtime));
            }
        });
        engine.join().await?;
        upkeep::start(&engine);
        Ok(engine)
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.policy.load_full()
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn ids(&self) -> &Ids {
        &self.ids
    }

    /// Whether the gateway can decide calls: its database answers and its policy is the one in force.
    pub async fn check_ready(&self) -> Result<(), Error> {
        self.check_running()?;
        self.store.check_writable()?;
        self.check_policy().await
    }

    fn check_running(&self) -> Result<(), Error> {
        if self.stopping.is_cancelled() { Err(Error::stopping()) } else { Ok(()) }
    }

    /// Refuses new calls, claims nothing more, and ends long polls.
    pub fn begin_stopping(&self) {
        self.stopping.cancel();
    }

    /// Lets the sends that are under way finish, stores their outcomes, and signs the audit chains.
    pub async fn stop(&self) -> Result<(), Error> {
        self.begin_stopping();
        self.tasks.close();
        self.tasks.wait().await;
        self.backends.close().await;
        self.store.flush().await?;
        self.sign_chains().await
    }
}
