//! One gateway that can die at any point where it reads the clock or talks to a backend or a provider.
//!
//! Every transaction begins by reading the clock, so those points fall between all commits and around all calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use checkrein_core::audit::SigningKey;
use checkrein_engine::backends::{Backends, Outgoing, Reply};
use checkrein_engine::models::{Chunks, Errand, NoReply, Providers};
use checkrein_engine::{Engine, Error, Ids, Parts};
use checkrein_policy::Policy;
use checkrein_store::{Options, Purpose, Store};
use futures_util::{StreamExt, stream};

use crate::world::SharedWorld;

/// How many more points the gateway lives to pass.
pub struct Fuse(AtomicU64);

impl Fuse {
    /// Once the fuse has burnt down, each of the gateway's tasks ends at its next point, with its work undone.
    fn pass(&self) {
        let left =
            self.0.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |left| Some(left.saturating_sub(1)));
        if left.is_ok_and(|left| left <= 1) {
            std::panic::resume_unwind(Box::new("crash"));
        }
    }

    pub fn light(&self, points: u64) {
        self.0.fetch_min(points, Ordering::SeqCst);
    }

    pub fn is_blown(&self) -> bool {
        self.0.load(Ordering::SeqCst) == 0
    }
}

struct Wire(SharedWorld, Arc<Fuse>);

#[async_trait]
impl Backends for Wire {
    async fn exchange(&self, outgoing: Outgoing<'_>) -> Reply {
        self.1.pass();
        let (delay, reply) = self.0.lock().receive(&outgoing);
        tokio::time::sleep(delay.min(outgoing.timeout())).await;
        self.1.pass();
        if delay < outgoing.timeout() { reply } else { Reply::TimedOut }
    }
}

#[async_trait]
impl Providers for Wire {
    async fn send(&self, errand: Errand<'_>) -> Result<http::Response<Chunks>, NoReply> {
        self.1.pass();
        let (delay, answer) = self.0.lock().receive_errand(&errand);
        tokio::time::sleep(delay).await;
        self.1.pass();
        let fuse = self.1.clone();
        let arrive = move |(pause, piece): (_, Result<String, _>)| {
            let fuse = fuse.clone();
            async move {
                tokio::time::sleep(pause).await;
                fuse.pass();
                piece.map(Into::into)
            }
        };
        Ok(answer?.map(|pieces| stream::iter(pieces).then(arrive).boxed()))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Edition {
    pub has_low_cap: bool,
    /// Changes every tool's definition, and so every hash.
    pub is_reworded: bool,
}

impl Edition {
    pub fn policy(self) -> Policy {
        let environment = |name: &str| match name {
            "DAILY_CAP" => Some(if self.has_low_cap { "400" } else { "800" }.to_owned()),
            _ => Some(self.is_reworded.to_string()),
        };
        checkrein_policy::load(
            include_str!("policy.yaml"),
            &checkrein_policy::Sources::without_files(&environment),
        )
        .unwrap()
        .0
    }
}

pub fn signing_key() -> SigningKey {
    SigningKey::from_seed([1; 32])
}

#[derive(Clone)]
pub struct Node {
    pub engine: Arc<Engine>,
    pub fuse: Arc<Fuse>,
}

impl Node {
    pub async fn start(database: &str, world: &SharedWorld, edition: Edition, seed: u64) -> Self {
        let (fuse, time) = (Arc::new(Fuse(AtomicU64::new(u64::MAX))), world.lock().time);
        let on_clock = fuse.clone();
        let clock = Arc::new(move || {
            on_clock.pass();
            time.now()
        });
        // Not `Serve`: gateways that share one file stand in for those that share PostgreSQL.
        let store =
            Store::open(database, Options { purpose: Purpose::Set, clock, is_inline: true }).await.unwrap();
        let wire = Arc::new(Wire(world.clone(), fuse.clone()));
        let parts = Parts {
            store,
            policy: edition.policy().into(),
            backends: wire.clone(),
            providers: wire,
            signing_key: signing_key(),
            ids: Ids::from_seed(seed),
            model_folder: Default::default(),
        };
        Self { engine: Engine::start(parts).await.unwrap(), fuse }
    }

    /// The gateway's answer, or `None` if it died before the caller had it.
    pub async fn ask<T, F>(&self, request: impl FnOnce(Arc<Engine>) -> F) -> Option<Result<T, Error>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        tokio::spawn(request(self.engine.clone())).await.ok().filter(|_| !self.fuse.is_blown())
    }
}
