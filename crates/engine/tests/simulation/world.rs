//! Mock backends that go wrong in every way that real ones do, and the truth about what they have done.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use checkrein_core::{ActionId, Timestamp};
use checkrein_engine::backends::{Outgoing, Reply, Response};
use checkrein_policy::Transport;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::model::{Model, PAID, Write};
use crate::provider::{Bills, Mishap};

/// Within the backend's time-out of 2 s and as long again, which is what the gateway allows for.
const LATEST_EFFECT_MILLIS: u64 = 3900;

pub type SharedWorld = Arc<Mutex<World>>;

#[derive(Clone, Copy)]
pub struct Time {
    epoch: Timestamp,
    start: Instant,
}

impl Time {
    pub fn now(self) -> Timestamp {
        self.epoch + self.start.elapsed()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    None,
    NeverConnects,
    /// This status, and nothing is done.
    Refuses(u16),
    LosesRequest,
    LosesReply,
    FailsAfterActing,
    /// Acts only after the gateway has stopped waiting.
    Stalls,
    Hangs,
}

const FAULTS: [Fault; 10] = [
    Fault::NeverConnects,
    Fault::Refuses(429),
    Fault::Refuses(401),
    Fault::Refuses(422),
    Fault::Refuses(503),
    Fault::LosesRequest,
    Fault::LosesReply,
    Fault::FailsAfterActing,
    Fault::Stalls,
    Fault::Hangs,
];

pub struct World {
    pub time: Time,
    pub model: Model,
    /// Whether faults are drawn at random once the scripted ones have run out.
    pub is_stormy: bool,
    pub script: VecDeque<Fault>,
    /// When each effect starts to show in lookups.
    shows_at: BTreeMap<ActionId, Timestamp>,
    pub mishaps: VecDeque<Mishap>,
    pub bills: Bills,
    pub random: StdRng,
}

fn answer(status: u16, body: &Value) -> Reply {
    Reply::Answered(Response::new(status, body.to_string()))
}

pub fn owner_of(payment: u64) -> String {
    format!("customer-{}", payment % 2)
}

impl World {
    pub fn new(epoch: Timestamp, seed: u64) -> SharedWorld {
        let (time, random) = (Time { epoch, start: Instant::now() }, StdRng::seed_from_u64(seed));
        let (model, script, shows_at, mishaps, bills) = Default::default();
        Arc::new(Mutex::new(Self { time, model, is_stormy: false, script, shows_at, mishaps, bills, random }))
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.is_stormy && self.random.random_bool(probability)
    }

    pub fn millis(&mut self, range: std::ops::Range<u64>) -> Duration {
        Duration::from_millis(self.random.random_range(range))
    }

    /// The reply, and how long it takes.
    pub fn receive(&mut self, outgoing: &Outgoing<'_>) -> (Duration, Reply) {
        let Transport::Http(checkrein_policy::Address { url, .. }) = &outgoing.endpoint().transport else {
            unreachable!()
        };
        let (tenant, request) = (url.rsplit('/').next().unwrap(), outgoing.request());
        let delay = if self.chance(0.2) { self.millis(100..1500) } else { self.millis(1..40) };
        match outgoing.idempotency_key() {
            Some(key) => {
                let body = serde_json::from_str(request.body.as_ref().unwrap().get()).unwrap();
                self.write(Write::new(key, tenant, &request.path[1..], &body), delay)
            }
            None if self.chance(0.04) => (delay, answer(503, &Value::Null)),
            None if self.chance(0.01) => (Duration::MAX, Reply::TimedOut),
            None => (delay, self.read(tenant, &request.path)),
        }
    }

    pub fn payment(&self, tenant: &str, payment: u64) -> Value {
        let left = PAID.saturating_sub(self.model.paid_out(tenant, payment, self.time.now()));
        json!({ "customer": owner_of(payment), "left": left })
    }

    fn read(&mut self, tenant: &str, path: &str) -> Reply {
        let now = self.time.now();
        if let Some(payment) = path.strip_prefix("/payments/").map(|id| id.parse().unwrap()) {
            return answer(200, &self.payment(tenant, payment));
        }
        match self.shows_at.get(&path.strip_prefix("/effects/").unwrap().parse().unwrap()) {
            Some(shows_at) if *shows_at <= now => return answer(200, &json!({ "done": true })),
            Some(_) => self.model.count("stale lookup"),
            None => {}
        }
        answer(404, &Value::Null)
    }

    fn next_fault(&mut self, is_resend: bool) -> Fault {
        match self.script.pop_front() {
            Some(fault) => fault,
            None if is_resend && self.chance(0.3) => Fault::Refuses(401),
            None if self.chance(0.45) => *FAULTS.choose(&mut self.random).unwrap(),
            None => Fault::None,
        }
    }

    pub fn write(&mut self, write: Write, delay: Duration) -> (Duration, Reply) {
        let (now, earlier) = (self.time.now(), self.model.lands_at(write.key));
        let is_resend = self.model.request(&write, now);
        let fault = self.next_fault(is_resend);
        let is_deduplicated =
            write.tool == "refund" && earlier.is_some() && self.model.is_key_remembered(write.key, now);
        let acts = matches!(fault, Fault::None | Fault::LosesReply | Fault::FailsAfterActing | Fault::Stalls);
        if acts && !is_deduplicated {
            let lands_at =
                now + if fault == Fault::Stalls { self.millis(2001..LATEST_EFFECT_MILLIS) } else { delay };
            let lag = if self.chance(0.4) { self.millis(0..8000) } else { Duration::ZERO };
            self.shows_at.entry(write.key).or_insert(lands_at + lag);
            self.model.effect(write, now, lands_at);
        }
        match fault {
            Fault::None if is_deduplicated && earlier > Some(now) => (delay, answer(409, &Value::Null)),
            Fault::None => (delay, answer(200, &json!({ "done": true }))),
            Fault::NeverConnects => (delay, Reply::NeverConnected),
            Fault::Refuses(status) => {
                if status == 401 && earlier.is_some() {
                    self.model.count("refused after an ambiguous attempt");
                }
                (delay, answer(status, &Value::Null))
            }
            Fault::LosesRequest | Fault::LosesReply => (delay, Reply::Broken),
            Fault::FailsAfterActing => (delay, answer(500, &Value::Null)),
            Fault::Stalls | Fault::Hangs => (Duration::MAX, Reply::TimedOut),
        }
    }
}
