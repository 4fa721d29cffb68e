//! Where Slack and Telegram send clicks. Each proves itself in its own way, so these are no part of the API.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::http::HeaderMap;
use axum::routing::post;
use checkrein_engine::Engine;

use super::Gateway;
use crate::extract::read_body;
use crate::problem::Problem;

pub(crate) fn routes() -> Router<Arc<Engine>> {
    Router::new().route("/hooks/slack", post(slack)).route("/hooks/telegram", post(telegram))
}

fn header<'h>(headers: &'h HeaderMap, name: &str) -> &'h str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

async fn slack(engine: Gateway, headers: HeaderMap, body: Body) -> Result<(), Problem> {
    let [timestamp, signature] =
        ["x-slack-request-timestamp", "x-slack-signature"].map(|name| header(&headers, name));
    Ok(engine.take_slack_click(timestamp, signature, &read_body(body, 1, |_| Ok(())).await?).await?)
}

async fn telegram(engine: Gateway, headers: HeaderMap, body: Body) -> Result<(), Problem> {
    // An update that cannot be read is ignored: Telegram would send it again and again.
    let update = serde_json::from_slice(&read_body(body, 1, |_| Ok(())).await?).unwrap_or_default();
    Ok(engine.take_telegram_update(header(&headers, "x-telegram-bot-api-secret-token"), &update).await?)
}
