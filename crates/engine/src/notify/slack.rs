//! Slack: messages in plain-text blocks, and signed clicks.

use std::sync::Arc;
use std::time::Duration;

use checkrein_policy::{Chat, Service};
use data_encoding::HEXLOWER;
use hmac::Mac;
use serde_json::{Value, json};

use super::chat::{Click, Messenger};
use super::message::Message;
use super::{Failure, hmac};
use crate::web::{self, Web, json_of};
use crate::{Engine, Error};

const OLDEST_CLICK: Duration = Duration::from_mins(5);
const UNSIGNED: Error = Error::Unauthenticated("the request does not have a current signature of Slack's");

pub(super) struct Slack<'a> {
    web: &'a Web,
    chat: &'a Chat,
    /// The entry of `notify`, which a click names in turn.
    entry: &'a str,
}

fn plain(text: &str) -> Value {
    json!({ "type": "plain_text", "text": text, "emoji": false })
}

impl<'a> Slack<'a> {
    pub fn new(web: &'a Web, chat: &'a Chat, entry: &'a str) -> Self {
        Self { web, chat, entry }
    }

    async fn call(&self, method: &str, mut body: Value) -> Result<Value, Failure> {
        body["channel"] = self.chat.room.as_str().into();
        let headers = [
            ("authorization", &*format!("Bearer {}", self.chat.token)),
            ("content-type", "application/json; charset=utf-8"),
        ];
        let response = self
            .web
            .ask(&format!("{}/{method}", self.chat.url), &headers, Some(body.to_string()), web::TIMEOUT)
            .await?;
        let answer = json_of(&response);
        let is_code = |code: &&str| {
            code.len() <= 64 && code.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
        };
        match answer["error"].as_str().filter(is_code) {
            _ if answer["ok"] == true => Ok(answer),
            Some(code) => Err(Failure { cause: code.into(), ..Failure::of(&response) }),
            None => Err(Failure::of(&response)),
        }
    }

    fn body(&self, message: &Message) -> Value {
        let button =
            |id: &str, words: &str| json!({ "type": "button", "action_id": id, "text": plain(words) });
        let with = |mut button: Value, key: &str, value: String| {
            button[key] = value.into();
            button
        };
        let mut buttons = Vec::new();
        if let Some(own) = message.buttons {
            buttons.extend(
                own.approves.map(|hash| {
                    with(button("approve", "Approve"), "value", format!("{} {hash}", own.action))
                }),
            );
            buttons.push(with(button("reject", "Reject"), "value", own.action.to_string()));
        }
        buttons
            .extend(message.link.clone().map(|url| with(button("open", "Open in the console"), "url", url)));
        let mut blocks = [&message.headline, &message.details]
            .map(|text| json!({ "type": "section", "text": plain(text) }))
            .to_vec();
        if !buttons.is_empty() {
            blocks.push(json!({ "type": "actions", "block_id": self.entry, "elements": buttons }));
        }
        json!({ "text": message.headline, "blocks": blocks, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false })
    }
}

impl Messenger for Slack<'_> {
    /// A section takes 3,000.
    const ROOM: usize = 2900;

    async fn post(&self, message: &Message) -> Result<String, Failure> {
        Ok(self.call("chat.postMessage", self.body(message)).await?["ts"].as_str().unwrap_or_default().into())
    }

    async fn edit(&self, name: &str, message: &Message) -> Result<(), Failure> {
        let mut body = self.body(message);
        body["ts"] = name.into();
        match self.call("chat.update", body).await {
            Err(failure) if failure.cause != "message_not_found" => Err(failure),
            _ => Ok(()),
        }
    }
}

impl Engine {
    /// Takes a request to the interactivity URL, with its two `X-Slack-` headers.
    pub async fn take_slack_click(
        self: &Arc<Self>,
        timestamp: &str,
        signature: &str,
        body: &[u8],
    ) -> Result<(), Error> {
        let age = timestamp.parse().map(|seconds: i64| seconds.abs_diff(self.store.now().millis() / 1000));
        let signature = signature.strip_prefix("v0=").and_then(|hex| HEXLOWER.decode(hex.as_bytes()).ok());
        let signature =
            signature.filter(|_| age.is_ok_and(|age| age <= OLDEST_CLICK.as_secs())).ok_or(UNSIGNED)?;
        let payload = form_urlencoded::parse(body).find(|(key, _)| key == "payload");
        let payload: Value =
            payload.and_then(|(_, json)| serde_json::from_str(&json).ok()).unwrap_or_default();
        let (button, policy) = (&payload["actions"][0], self.policy());

        // Only the secret of the entry that posted the button counts, since another's may be another tenant's.
        let entry = policy
            .channels
            .iter()
            .find(|channel| button["block_id"] == channel.id.as_str())
            .ok_or(UNSIGNED)?;
        let Service::Slack { chat, team, signing_secret } = &entry.service else { return Err(UNSIGNED) };
        let signed = [b"v0:", timestamp.as_bytes(), b":", body];
        hmac(signing_secret.as_bytes(), &signed).verify_slice(&signature).map_err(|_| UNSIGNED)?;
        if payload["type"] != "block_actions"
            || !matches!(button["action_id"].as_str(), Some("approve" | "reject"))
        {
            return Ok(());
        }

        // In a shared channel, `team` is where the app is installed and the user's own may be another.
        let teams = [&payload["team"]["id"], &payload["user"]["team_id"]].map(Value::as_str);
        let is_ours = teams.iter().any(Option::is_some) && teams.iter().flatten().all(|found| found == team);
        let user = payload["user"]["id"].as_str().unwrap_or_default().to_owned();
        let mut value = button["value"].as_str().unwrap_or_default().split(' ');
        let click = Click {
            clicker: if is_ours { &user } else { "" },
            action: value.next().and_then(|id| id.parse().ok()),
            approves: (button["action_id"] == "approve").then(|| value.next().unwrap_or_default()),
        };
        let words = self.take_click::<Slack<'_>>(chat, click).await?;

        // Slack waits only 3 s for our answer.
        let (engine, entry) = (self.clone(), entry.id.clone());
        let policy = policy.clone();
        self.tasks.spawn(async move {
            let Service::Slack { chat, .. } =
                &policy.channels.iter().find(|channel| channel.id == entry)?.service
            else {
                return None;
            };
            Slack::new(&engine.web, chat, &entry)
                .call("chat.postEphemeral", json!({ "user": user, "text": words }))
                .await
                .ok()
        });
        Ok(())
    }
}
