//! Issuers' published keys and settings, kept for a while.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::web::{self, json_of};
use crate::{Engine, Error};

/// No longer than Supabase's own edge keeps its keys.
const KEEP_FOR: Duration = Duration::from_mins(10);
/// Made-up tokens cannot make us ask more often than this.
const LEAST_PAUSE: Duration = Duration::from_secs(5);
const MOST_ADDRESSES: usize = 4096;

pub(crate) struct Documents(quick_cache::sync::Cache<String, Arc<Kept>>);

#[derive(Default)]
struct Kept {
    document: ArcSwapOption<(Instant, Value)>,
    /// Held while asking, so that one request serves all who need the answer.
    asked_at: Mutex<Option<Instant>>,
}

impl Default for Documents {
    fn default() -> Self {
        Self(quick_cache::sync::Cache::new(MOST_ADDRESSES))
    }
}

impl Engine {
    /// What `read` finds in the document at `url`. If it finds nothing, the document may have changed.
    pub(super) async fn published<T>(
        &self,
        url: &str,
        read: impl Fn(&Value) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let kept = self.documents.0.get_or_insert_with(url, || Ok::<_, Error>(Arc::default()))?;
        let fresh = || kept.document.load_full().filter(|document| document.0.elapsed() < KEEP_FOR);
        if let Some(found) = fresh().and_then(|document| read(&document.1)) {
            return Ok(Some(found));
        }
        let mut asked_at = kept.asked_at.lock().await;
        if asked_at.is_none_or(|at| at.elapsed() >= LEAST_PAUSE) {
            let answer = self.web.ask(url, &[], None, web::TIMEOUT).await;
            *asked_at = Some(Instant::now());
            match answer.ok().filter(|answer| answer.status().is_success()).as_ref().map(json_of) {
                Some(document @ Value::Object(_)) => {
                    kept.document.store(Some(Arc::new((Instant::now(), document))))
                }
                _ => tracing::warn!(url, "an issuer's keys or settings could not be fetched"),
            }
        }
        fresh().map(|document| read(&document.1)).ok_or_else(Error::issuer_unavailable)
    }
}
