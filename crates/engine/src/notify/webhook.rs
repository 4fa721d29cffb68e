//! Standard Webhooks.

use data_encoding::BASE64;
use hmac::Mac;
use http::StatusCode;
use serde_json::{Value, json};

use super::{Failure, hmac};
use crate::{Engine, web};

/// Ids, amounts and codes. People's names are in the event too, and stay there.
#[rustfmt::skip]
const FIELDS: [&str; 17] = [
    "tenant", "seq", "run", "action", "action_hash", "tool", "amount_minor", "currency", "decided_by", "code", "rule",
    "exception", "mock", "policy", "budget", "percent", "limit_micros",
];

fn signatures(secrets: &[Vec<u8>], id: &str, time: &str, body: &str) -> String {
    let signed = [id, ".", time, ".", body].map(str::as_bytes);
    let sign =
        |secret: &Vec<u8>| format!("v1,{}", BASE64.encode(&hmac(secret, &signed).finalize().into_bytes()));
    secrets.iter().map(sign).collect::<Vec<_>>().join(" ")
}

impl Engine {
    /// The event's `hash` names the message, since no other event has it.
    pub(super) async fn post_webhook(
        &self,
        url: &str,
        secrets: &[Vec<u8>],
        event: &Value,
        hash: &str,
    ) -> Result<(), Failure> {
        let mut data: Value =
            FIELDS.into_iter().filter_map(|key| Some((key, event.get(key)?.clone()))).collect();
        if let Some(status) = event["type"].as_str().and_then(|kind| kind.strip_prefix("action.")) {
            data["status"] = if status == "needs_person" { "unknown" } else { status }.into();
        }
        let body = json!({ "type": event["type"], "timestamp": event["at"], "data": data }).to_string();
        let (id, time) = (format!("msg_{hash:.32}"), (self.store.now().millis() / 1000).to_string());
        let signature = signatures(secrets, &id, &time, &body);
        let headers =
            [("webhook-id", id.as_str()), ("webhook-timestamp", &time), ("webhook-signature", &signature)];
        match self.web.ask(url, &headers, Some(body), web::TIMEOUT).await? {
            answer if answer.status().is_success() => Ok(()),
            answer => Err(Failure { is_gone: answer.status() == StatusCode::GONE, ..Failure::of(&answer) }),
        }
    }
}
