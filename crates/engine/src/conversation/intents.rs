//! Running the intent classifier on threads of its own, so that it holds up nothing else.

use std::sync::Arc;

use checkrein_intent::{Classifier, Example, ModelFolder, Reading, built_in};
use checkrein_policy::Policy;
use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::sync::{Semaphore, oneshot};

use crate::Error;

/// About three seconds of work for one thread. One more is refused as overload.
const MOST_WAITING: usize = 512;

#[derive(Clone)]
pub(crate) struct Ready {
    classifier: Arc<Classifier>,
    threads: Arc<ThreadPool>,
}

pub(crate) struct Intents {
    folder: ModelFolder,
    /// It outlives a policy without intents, since a call may still be under the policy before.
    ready: Mutex<Option<Ready>>,
    waiting: Arc<Semaphore>,
}

fn train(folder: &ModelFolder, known: Option<Ready>, own: &[(String, String)]) -> std::io::Result<Ready> {
    let (encoder, threads) = match known {
        Some(Ready { classifier, threads }) => (classifier.encoder(), threads),
        None => {
            let half = std::thread::available_parallelism().map_or(1, usize::from).div_ceil(2);
            let threads = ThreadPoolBuilder::new().num_threads(half).thread_name(|_| "intents".into());
            // Without a handler, a panic there would end the process.
            (
                Arc::new(folder.encoder()?),
                Arc::new(threads.panic_handler(drop).build().map_err(std::io::Error::other)?),
            )
        }
    };
    let own: Vec<_> = own.iter().map(|(intent, text)| Example { intent, text }).collect();
    Ok(Ready { classifier: Arc::new(Classifier::train(encoder, folder, &[&built_in(), &own])?), threads })
}

impl Intents {
    pub fn new(folder: ModelFolder) -> Self {
        Self { folder, ready: Mutex::default(), waiting: Arc::new(Semaphore::new(MOST_WAITING)) }
    }

    /// The classifier for this policy, if it has intents. The first takes a download.
    pub async fn prepare(&self, policy: &Policy) -> Result<Option<Ready>, Error> {
        let Some(conversation) = policy.conversation.as_ref().filter(|own| !own.intents.is_empty()) else {
            return Ok(None);
        };
        let examples = conversation
            .intents
            .iter()
            .flat_map(|(name, intent)| intent.examples.iter().map(|text| (name.to_string(), text.clone())));
        let own: Vec<_> = examples.collect();
        let (folder, known) = (self.folder.clone(), self.ready.lock().clone());
        let trained = tokio::task::spawn_blocking(move || train(&folder, known, &own)).await;
        let trained = trained.unwrap_or_else(|panic| Err(std::io::Error::other(panic)));
        trained.map(Some).map_err(|cause| Error::IntentModel(cause.to_string()))
    }

    pub fn adopt(&self, prepared: Option<Ready>) {
        if prepared.is_some() {
            *self.ready.lock() = prepared;
        }
    }

    /// Each window takes its own turn, so a short message waits for one window of a long one and not for all.
    pub async fn read(&self, text: &str) -> Result<Vec<Reading>, Error> {
        let unavailable = |why: &str| Error::Unavailable(format!("the intent classifier {why}"));
        let Ready { classifier, threads } =
            self.ready.lock().clone().ok_or_else(|| unavailable("is not loaded"))?;
        let mut readings = Vec::new();
        for window in Classifier::windows(text) {
            let place =
                self.waiting.clone().try_acquire_owned().map_err(|_| unavailable("has too much waiting"))?;
            let (classifier, (answer, answered)) = (classifier.clone(), oneshot::channel());
            threads.spawn_fifo(move || {
                let _place = place;
                if !answer.is_closed() {
                    drop(answer.send(classifier.read(&window)));
                }
            });
            readings.push(answered.await.ok().and_then(Result::ok).ok_or_else(|| unavailable("has failed"))?);
        }
        Ok(readings)
    }
}
