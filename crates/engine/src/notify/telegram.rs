//! Telegram: messages without markup, and clicks by webhook or by polling.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use checkrein_core::Digest;
use checkrein_policy::{Chat, Policy, Service};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::Failure;
use super::chat::{Click, Messenger, SHORT_HASH};
use super::message::Message;
use crate::web::{self, Web, json_of};
use crate::{Engine, Error};

const LONG_POLL: Duration = Duration::from_secs(25);
const LEAST_POLL_PAUSE: Duration = Duration::from_millis(100);
const FAILED_POLL_PAUSE: Duration = Duration::from_secs(3);
const LONGEST_ANSWER: usize = 200;

/// The bots that this gateway is polling.
pub(super) type Pollers = Mutex<BTreeSet<Digest>>;

pub(super) struct Telegram<'a> {
    web: &'a Web,
    chat: &'a Chat,
}

fn bot_of(chat: &Chat) -> Digest {
    Digest::of_parts(&[&chat.url, &chat.token])
}

/// Each chat, with its webhook's secret.
fn chats(policy: &Policy) -> impl Iterator<Item = (&Chat, Option<&str>)> {
    policy.channels.iter().filter_map(|channel| match &channel.service {
        Service::Telegram { chat, webhook_secret } => Some((chat, webhook_secret.as_deref())),
        _ => None,
    })
}

fn polled_chats(policy: &Policy) -> impl Iterator<Item = &Chat> {
    chats(policy).filter(|(_, secret)| secret.is_none()).map(|(chat, _)| chat)
}

impl<'a> Telegram<'a> {
    pub fn new(web: &'a Web, chat: &'a Chat) -> Self {
        Self { web, chat }
    }

    async fn call(&self, method: &str, body: &Value, timeout: Duration) -> Result<Value, Failure> {
        let url = format!("{}/bot{}/{method}", self.chat.url, self.chat.token);
        let response = self.web.ask(&url, &[], Some(body.to_string()), timeout).await?;
        match json_of(&response) {
            answer if answer["ok"] == true => Ok(answer["result"].clone()),
            answer => Err(Failure {
                retry_after: answer["parameters"]["retry_after"].as_u64().map(Duration::from_secs),
                ..Failure::of(&response)
            }),
        }
    }

    fn body(&self, message: &Message) -> Value {
        // A button's data is at most 64 bytes.
        let button = |words: &str, data: String| json!({ "text": words, "callback_data": data });
        let mut row = Vec::new();
        if let Some(own) = message.buttons {
            row.extend(
                own.approves.map(|hash| {
                    button("Approve", format!("{} {:.SHORT_HASH$}", own.action, hash.to_string()))
                }),
            );
            row.push(button("Reject", own.action.to_string()));
        }
        let units = |text: &str| text.encode_utf16().count();
        let text = format!(
            "{}\n\n{}\n\n{}",
            message.headline,
            message.details,
            message.link.as_deref().unwrap_or_default()
        );
        json!({
            "chat_id": self.chat.room.parse::<i64>().unwrap_or_default(),
            "text": text.trim_end(),
            // Outside such a block, Telegram makes links of addresses, mentions and commands.
            "entities": [{ "type": "pre", "offset": units(&message.headline) + 2, "length": units(&message.details) }],
            "link_preview_options": { "is_disabled": true },
            "reply_markup": { "inline_keyboard": if row.is_empty() { Vec::new() } else { vec![row] } },
        })
    }
}

impl Messenger for Telegram<'_> {
    /// A message takes 4,096, with its headline and its link.
    const ROOM: usize = 3500;

    async fn post(&self, message: &Message) -> Result<String, Failure> {
        Ok(self.call("sendMessage", &self.body(message), web::TIMEOUT).await?["message_id"].to_string())
    }

    async fn edit(&self, name: &str, message: &Message) -> Result<(), Failure> {
        let mut body = self.body(message);
        body["message_id"] = name.parse::<i64>().unwrap_or_default().into();
        match self.call("editMessageText", &body, web::TIMEOUT).await {
            // That is the answer for a message that has been deleted, or that already says this.
            Err(failure) if failure.cause != "status 400" => Err(failure),
            _ => Ok(()),
        }
    }
}

impl Engine {
    /// Takes a request to the webhook, with its `X-Telegram-Bot-Api-Secret-Token`.
    pub async fn take_telegram_update(&self, secret: &str, update: &Value) -> Result<(), Error> {
        // Hashes are compared, so the time that a comparison takes says nothing about the secret.
        let (policy, shown) = (self.policy(), Digest::of(secret.as_bytes()));
        let is_shown = |own: &Option<&str>| own.is_some_and(|own| Digest::of(own.as_bytes()) == shown);
        match &chats(&policy).filter(|(_, own)| is_shown(own)).map(|(chat, _)| chat).collect::<Vec<_>>()[..] {
            [] => Err(Error::Unauthenticated("the request does not have the webhook's secret token")),
            chats => self.take_update(chats, update).await,
        }
    }

    /// `chats` are those of the bot that the update came from. One that comes twice finds its action decided.
    async fn take_update(&self, chats: &[&Chat], update: &Value) -> Result<(), Error> {
        let query = &update["callback_query"];
        let (Some(data), Some(bot)) = (query["data"].as_str(), chats.first()) else { return Ok(()) };
        let (room, clicker) = (query["message"]["chat"]["id"].to_string(), query["from"]["id"].to_string());
        let (id, approves) = data.split_once(' ').map_or((data, None), |(id, hash)| (id, Some(hash)));
        let action = id.parse().ok();

        // One chat can serve several tenants, and an action is only ever in one of them.
        let mut chosen = None;
        for chat in chats.iter().filter(|chat| chat.room == room) {
            let is_its_own = async { self.dossier(&chat.tenant, action?).await.ok() };
            if chosen.is_none() || is_its_own.await.is_some() {
                chosen = Some(chat);
            }
        }
        let mut words = match chosen {
            Some(chat) => {
                self.take_click::<Telegram<'_>>(chat, Click { clicker: &clicker, action, approves }).await?
            }
            None => "Nothing was done: this chat is not set up for approvals.".into(),
        };
        words.truncate(words.floor_char_boundary(LONGEST_ANSWER));
        let answer = json!({ "callback_query_id": query["id"], "text": words });
        // The decision stands whether or not the clicker hears of it.
        drop(
            Telegram::new(&self.web, chosen.unwrap_or(bot))
                .call("answerCallbackQuery", &answer, web::TIMEOUT)
                .await,
        );
        Ok(())
    }

    /// Starts polling each bot that needs it. A poller ends when the policy stops naming its bot.
    pub(super) fn keep_polling_telegram(self: &Arc<Self>, policy: &Policy) {
        for bot in polled_chats(policy).map(bot_of).filter(|bot| self.outbox.pollers.lock().insert(*bot)) {
            let engine = self.clone();
            self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(async move {
                engine.poll_bot(bot).await;
                engine.outbox.pollers.lock().remove(&bot);
            }));
        }
    }

    async fn poll_bot(&self, bot: Digest) -> Option<()> {
        let (mut offset, mut is_failing) = (0, false);
        loop {
            let (policy, started) = (self.policy(), Instant::now());
            let telegram = Telegram::new(&self.web, polled_chats(&policy).find(|chat| bot_of(chat) == bot)?);
            let request = json!({ "offset": offset, "timeout": LONG_POLL.as_secs(), "allowed_updates": ["callback_query"] });
            let round = async {
                let updates = telegram.call("getUpdates", &request, LONG_POLL + web::TIMEOUT).await?;
                // Who counts as a member may have changed during the wait.
                let policy = self.policy();
                let chats: Vec<_> = polled_chats(&policy).filter(|chat| bot_of(chat) == bot).collect();
                for update in updates.as_array().into_iter().flatten() {
                    self.take_update(&chats, update).await?;
                    offset = update["update_id"].as_i64().map_or(offset, |id| id.saturating_add(1));
                }
                Ok::<_, Failure>(())
            };
            let outcome = round.await;
            if let (Err(failure), false) = (&outcome, is_failing) {
                tracing::warn!(cause = failure.cause, "Telegram cannot be polled for clicks");
            }
            is_failing = outcome.is_err();
            sleep_until(started + if is_failing { FAILED_POLL_PAUSE } else { LEAST_POLL_PAUSE }).await;
        }
    }
}
