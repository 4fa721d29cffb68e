//! Emptying the outbox, and taking people's answers from chats.

mod chat;
mod message;
mod slack;
mod telegram;
mod webhook;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use checkrein_core::activation::Activation;
use checkrein_core::ledger::Key;
use checkrein_core::notice::{self, Delivery};
use checkrein_core::{Name, Refusal, TenantId};
use checkrein_policy::{Channel, Policy, Service};
use checkrein_store::Command;
use foldhash::HashMap;
use futures_util::future::join_all;
use hmac::{Hmac, KeyInit, Mac};
use parking_lot::Mutex;
use serde_json::Value;
use sha2::Sha256;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use self::slack::Slack;
use self::telegram::Telegram;
use crate::backends::NoReply;
use crate::{Engine, Error};

const MOST_NOTICES: usize = 512;
const MOST_PER_CHANNEL: usize = 32;
/// With an attempt's time-out, it stays within the lease.
const LONGEST_QUEUEING: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_millis(100);
/// For what an earlier policy left behind.
const IDLE_TICK: Duration = Duration::from_secs(2);

pub(crate) struct Outbox {
    /// For the notices that are being delivered.
    room: Arc<Semaphore>,
    lanes: Mutex<HashMap<Name, Arc<Lane>>>,
    pollers: telegram::Pollers,
}

/// What this gateway has learnt about a channel under the present policy.
struct Lane {
    room: Semaphore,
    is_failing: AtomicBool,
    is_gone: AtomicBool,
}

/// Why an attempt failed, in words that hold no address and nothing that the service wrote but a code.
#[derive(Debug)]
struct Failure {
    cause: String,
    retry_after: Option<Duration>,
    /// The service says that the address is gone for good.
    is_gone: bool,
}

impl Failure {
    fn new(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), retry_after: None, is_gone: false }
    }

    fn of(response: &http::Response<bytes::Bytes>) -> Self {
        let retry_after = crate::backends::retry_after(response.headers());
        Self { retry_after, ..Self::new(format_args!("status {}", response.status().as_u16())) }
    }
}

impl From<NoReply> for Failure {
    fn from(cause: NoReply) -> Self {
        Self::new(format_args!("{cause:?}"))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(error)
    }
}

#[expect(clippy::expect_used, reason = "HMAC takes a key of any length")]
fn hmac(key: &[u8], parts: &[&[u8]]) -> Hmac<Sha256> {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("any key will do");
    parts.iter().fold(mac, Mac::chain_update)
}

impl Default for Outbox {
    fn default() -> Self {
        Self {
            room: Arc::new(Semaphore::new(MOST_NOTICES)),
            lanes: Mutex::default(),
            pollers: telegram::Pollers::default(),
        }
    }
}

impl Outbox {
    fn lane(&self, channel: &Channel) -> Arc<Lane> {
        let new = || Lane {
            room: Semaphore::new(MOST_PER_CHANNEL),
            is_failing: false.into(),
            is_gone: false.into(),
        };
        self.lanes.lock().entry(channel.id.clone()).or_insert_with(|| new().into()).clone()
    }

    /// A reload is the owner's word that an address which was gone may be back.
    pub fn forget(&self) {
        self.lanes.lock().clear();
    }
}

impl Engine {
    /// Takes up the notices that are due. Returns the pause before the next round.
    pub(crate) async fn empty_outbox(self: &Arc<Self>) -> Result<Duration, Error> {
        let (policy, mut receipts) = (self.policy(), Vec::new());
        self.keep_polling_telegram(&policy);
        for (tenant, seq) in
            self.store.due_notices(self.store.now(), self.outbox.room.available_permits()).await?
        {
            let Ok(room) = self.outbox.room.clone().try_acquire_owned() else { break };
            let serving = policy.channels.iter().filter(|channel| channel.serves(&tenant));
            let (version, channels) =
                (policy.version, serving.map(|channel| channel.id.clone()).collect::<Vec<_>>());
            let needs = vec![Key::Notice(seq), Key::Activation(Activation::ID)];
            let claim = Command::new(&tenant, needs, move |txn| notice::claim(txn, seq, version, &channels));
            receipts.push((self.store.submit(claim).await?, tenant, seq, room));
        }
        let pause = match receipts.len() {
            0 if policy.channels.is_empty() => {
                // A reload may bring the first channel.
                drop(timeout(IDLE_TICK, self.reloaded.notified()).await);
                Duration::ZERO
            }
            0 => TICK,
            _ => TICK / 10,
        };
        for (receipt, tenant, seq, room) in receipts {
            let (claimed, engine, policy) = (receipt.wait().await?, self.clone(), policy.clone());
            self.tasks.spawn(async move {
                let channels = policy.channels.iter().filter(|channel| claimed.contains(&channel.id));
                join_all(channels.map(|channel| engine.deliver(&policy, channel, &tenant, seq))).await;
                drop(room);
            });
        }
        Ok(pause)
    }

    async fn deliver(&self, policy: &Policy, channel: &Channel, tenant: &TenantId, seq: u64) {
        let lane = self.outbox.lane(channel);
        // Notices do not line up behind a channel that hangs: they would take the room of all the others.
        let is_failing = lane.is_failing.load(Ordering::Relaxed);
        let delivery = match timeout(
            if is_failing { Duration::ZERO } else { LONGEST_QUEUEING },
            lane.room.acquire(),
        )
        .await
        {
            _ if lane.is_gone.load(Ordering::Relaxed) => Delivery::Done,
            Err(_) if is_failing => Delivery::Failed { retry_after: None },
            Err(_) => Delivery::Busy,
            Ok(_turn) => {
                let sent = self.announce(policy, channel, tenant, seq).await;
                let has_failed_before = lane.is_failing.swap(sent.is_err(), Ordering::Relaxed);
                sent.map_or_else(
                    |Failure { cause, retry_after, is_gone }| {
                        if is_gone || !has_failed_before {
                            tracing::warn!(channel = %channel.id, cause, is_gone, "notices are not being delivered");
                        }
                        lane.is_gone.fetch_or(is_gone, Ordering::Relaxed);
                        if is_gone { Delivery::Done } else { Delivery::Failed { retry_after } }
                    },
                    |()| Delivery::Done,
                )
            }
        };
        let id = channel.id.clone();
        let report =
            Command::new(tenant, vec![Key::Notice(seq)], move |txn| notice::report(txn, seq, &id, delivery));
        // If this is lost, the lease runs out and the notice is delivered again.
        drop(self.store.submit(report.unhurried()).await);
    }

    async fn announce(
        &self,
        policy: &Policy,
        channel: &Channel,
        tenant: &TenantId,
        seq: u64,
    ) -> Result<(), Failure> {
        let stored = self.store.events(tenant, seq - 1, 1).await.map_err(Error::from)?.pop();
        let stored = stored.ok_or(Error::from(Refusal::NotFound("event")))?;
        let event: Value = serde_json::from_str(&stored.body).map_err(Error::from)?;
        match &channel.service {
            Service::Webhook { url, secrets } => self.post_webhook(url, secrets, &event, &stored.hash).await,
            Service::Slack { chat, .. } => {
                self.tell(policy, &channel.id, chat, &Slack::new(&self.web, chat, &channel.id), &event).await
            }
            Service::Telegram { chat, .. } => {
                self.tell(policy, &channel.id, chat, &Telegram::new(&self.web, chat), &event).await
            }
        }
    }
}
