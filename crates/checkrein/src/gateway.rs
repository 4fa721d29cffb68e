//! Putting a gateway together, for `serve` and for the demo.

use std::sync::Arc;

use checkrein_engine::backends::Live;
use checkrein_engine::models::LiveProviders;
use checkrein_engine::{Engine, Ids, Parts};
use checkrein_policy::Policy;
use checkrein_store::{Purpose, Store};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::commands::intents::ModelSource;
use crate::signing_key::KeySource;

pub async fn start(
    database: &str,
    policy: Policy,
    key: &KeySource,
    model: &ModelSource,
) -> anyhow::Result<Arc<Engine>> {
    let (store, ids) = (Store::open(database, Purpose::Serve).await?, Ids::from_os());
    let signing_key = key.read_or_create(database, &ids)?;
    tracing::info!(public_key = %signing_key.public(), "audit checkpoints are signed");
    let (backends, providers) = (Arc::new(Live::new()?), Arc::new(LiveProviders::new()?));
    Ok(Engine::start(Parts {
        store,
        policy: policy.into(),
        backends,
        providers,
        signing_key,
        ids,
        model_folder: model.folder(),
    })
    .await?)
}

/// Serves until `shutdown` completes. Then it stops claiming, lets sends finish, and flushes.
pub async fn serve(
    engine: Arc<Engine>,
    listener: TcpListener,
    shutdown: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let shutdown = async {
        shutdown.await;
        tracing::info!("stopping");
        engine.begin_stopping();
    };
    checkrein_server::serve(listener, checkrein_server::router(engine.clone()), shutdown).await;
    Ok(engine.stop().await?)
}

/// Completes on SIGINT or SIGTERM. A second one ends the process at once, which is safe but leaves outcomes unknown.
pub fn termination() -> std::io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (first, asked) = tokio::sync::oneshot::channel();
    tokio::spawn(async move {
        let mut first = Some(first);
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            match first.take() {
                Some(first) => drop(first.send(())),
                None => std::process::exit(130),
            }
        }
    });
    Ok(async { drop(asked.await) })
}
