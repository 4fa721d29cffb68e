//! The command line's client of the HTTP API.

use std::fmt::Display;
use std::time::Duration;

use anyhow::Context;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{HeaderMap, Method, Request, StatusCode};
use bytes::Bytes;
use checkrein_engine::backends::{HttpClient, http_client};
use http_body_util::{BodyExt, Full};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::output::text;

/// Longer than the longest poll.
const TIMEOUT: Duration = Duration::from_secs(90);

/// An answer with an error status: a problem, or an error in a model provider's shape.
#[derive(Debug, thiserror::Error)]
#[error("{message} ({status})")]
pub struct Refused {
    pub status: StatusCode,
    pub code: String,
    pub message: String,
}

#[derive(clap::Args)]
pub struct Connection {
    /// The gateway's address
    #[arg(long, global = true, env = "CHECKREIN_URL", default_value = "http://127.0.0.1:8700")]
    url: String,
    /// Your key; the environment keeps it out of the process list
    #[arg(long, global = true, env = "CHECKREIN_KEY", hide_env_values = true)]
    key: Option<String>,
}

impl Connection {
    pub fn open(self) -> anyhow::Result<Client> {
        Client::new(
            &self.url,
            self.key.context("this command needs a key: set CHECKREIN_KEY or pass --key")?.trim(),
        )
    }
}

#[derive(Clone)]
pub struct Client {
    http: HttpClient,
    url: String,
    credential: String,
    pub timeout: Duration,
}

impl Client {
    pub fn new(url: &str, credential: &str) -> anyhow::Result<Self> {
        Ok(Self {
            http: http_client()?,
            url: url.trim_end_matches('/').into(),
            credential: credential.into(),
            timeout: TIMEOUT,
        })
    }

    #[must_use]
    pub fn with_credential(&self, credential: &str) -> Self {
        Self { credential: credential.into(), ..self.clone() }
    }

    pub async fn get(&self, path: &str) -> anyhow::Result<Value> {
        self.request(Method::GET, path, Bytes::new()).await
    }

    /// `body` is JSON, as a value or as text.
    pub async fn post(&self, path: &str, body: &(impl Display + Sync)) -> anyhow::Result<Value> {
        self.request(Method::POST, path, body.to_string().into()).await
    }

    /// Up to `most` items of a list. `query` is empty or ends with `&`.
    pub async fn list(&self, path: &str, query: &str, most: usize) -> anyhow::Result<Vec<Value>> {
        let (mut items, mut cursor) = (Vec::new(), String::new());
        while items.len() < most {
            let page =
                self.get(&format!("{path}?{query}limit={}{cursor}", (most - items.len()).min(200))).await?;
            items.extend(page["items"].as_array().into_iter().flatten().cloned());
            let Some(next) = page["next"].as_str() else { break };
            cursor = format!("&cursor={}", utf8_percent_encode(next, NON_ALPHANUMERIC));
        }
        Ok(items)
    }

    pub async fn exchange(
        &self,
        method: Method,
        path: &str,
        headers: HeaderMap,
        body: Bytes,
    ) -> anyhow::Result<(StatusCode, Bytes)> {
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url))
            .header(AUTHORIZATION, format!("Bearer {}", self.credential))
            .header(CONTENT_TYPE, "application/json")
            .body(Full::new(body))
            .context("the address or the key is malformed")?;
        request.headers_mut().extend(headers);
        let exchange = async {
            let (head, body) = self.http.request(request).await?.into_parts();
            anyhow::Ok((head.status, body.collect().await?.to_bytes()))
        };
        let unreachable = || format!("no answer from a gateway at {}", self.url);
        tokio::time::timeout(self.timeout, exchange)
            .await
            .with_context(unreachable)?
            .with_context(unreachable)
    }

    async fn request(&self, method: Method, path: &str, body: Bytes) -> anyhow::Result<Value> {
        let (status, body) = self.exchange(method, path, HeaderMap::new(), body).await?;
        let answer: Value = serde_json::from_slice(&body)
            .with_context(|| format!("{} answered {status} without JSON", self.url))?;
        if !status.is_success() {
            let [code, message] = match &answer["error"] {
                Value::Null => [&answer["code"], &answer["detail"]],
                error => [&error["code"], &error["message"]],
            };
            return Err(Refused { status, code: text(code), message: text(message) }.into());
        }
        Ok(answer)
    }
}
