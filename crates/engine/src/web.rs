//! Small requests to the services that the policy names for notices and for signing in.

use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response};
use http_body_util::{BodyExt, Limited};
use tokio::time::{Instant, timeout_at};

use crate::backends::{self, HttpClient, NoReply};

pub(crate) const TIMEOUT: Duration = Duration::from_secs(10);
const MOST_BYTES: usize = 4 << 20;

/// Most gateways never need its client, which is slow to make.
#[derive(Default)]
pub(crate) struct Web(OnceLock<Option<HttpClient>>);

impl Web {
    /// A `POST` if there is a body, which is JSON unless the headers say otherwise. An answer's body that cannot be
    /// read is empty. The error says nothing of the address, which may hold a token.
    pub async fn ask(
        &self,
        url: &str,
        headers: &[(&'static str, &str)],
        body: Option<String>,
        timeout: Duration,
    ) -> Result<Response<Bytes>, NoReply> {
        let client =
            self.0.get_or_init(|| backends::http_client().ok()).as_ref().ok_or(NoReply::NeverConnected)?;
        let mut all = HeaderMap::new();
        for (name, value) in headers {
            all.insert(*name, HeaderValue::from_str(value).map_err(|_| NoReply::NeverConnected)?);
        }
        let (method, deadline) = (if body.is_some() { "POST" } else { "GET" }, Instant::now() + timeout);
        let request = backends::json_request(method, [url, ""], all, body.map(Bytes::from));
        let response =
            backends::head(client, request.map_err(|_| NoReply::NeverConnected)?, deadline, false).await?;
        let (head, body) = response.into_parts();
        let whole = timeout_at(deadline, Limited::new(body, MOST_BYTES).collect()).await;
        Ok(Response::from_parts(
            head,
            whole.ok().and_then(Result::ok).map(|whole| whole.to_bytes()).unwrap_or_default(),
        ))
    }
}

/// Null for an answer that is not JSON.
pub(crate) fn json_of(response: &Response<Bytes>) -> serde_json::Value {
    serde_json::from_slice(response.body()).unwrap_or_default()
}
