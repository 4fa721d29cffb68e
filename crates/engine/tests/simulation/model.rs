//! The promises, stated again from the outside.
//!
//! The model knows only what the people did, what they were told, and what reached the backends. It shares no
//! logic with the gateway and never reads its database.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use checkrein_core::{ActionId, RunId, Timestamp};
use serde_json::Value;

pub const PAID: u64 = 6000;
const CALL_CAP: u64 = 5000;
const DAILY_CAP: u64 = 80_000;
const LOW_DAILY_CAP: u64 = 40_000;
const TENANT_CAP: u64 = 50_000;
const SMALL: u64 = 500;
const ALLOWANCE: (u64, u64) = (6, 1500);
const EXPIRY: Duration = Duration::from_mins(1);
const KEY_LIFETIME: Duration = Duration::from_secs(30);
const REPEAT_WINDOW: Duration = Duration::from_hours(1);
const FOR_EVER: Timestamp = Timestamp::from_millis(i64::MAX);
const HOUR_MILLIS: i64 = 3_600_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub key: ActionId,
    pub tenant: String,
    pub tool: String,
    /// Tells one wish of the agent from another. A repeat has the same.
    pub note: u64,
    pub payment: u64,
    pub amount: u64,
}

impl Write {
    pub fn new(key: ActionId, tenant: &str, tool: &str, body: &Value) -> Self {
        let [note, payment, amount] =
            ["note", "payment", "amount"].map(|field| body[field].as_u64().unwrap_or(0));
        Self { key, tenant: tenant.into(), tool: tool.into(), note, payment, amount }
    }
}

/// Something that forbids sending. It counts only from the moment that the gateway acknowledged it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bar {
    RoleLost(String, String),
    Paused(String),
    Cancelled(RunId),
    Rejected(ActionId),
    LowCap,
}

struct Sent {
    write: Write,
    first_at: Timestamp,
    lands_at: Option<Timestamp>,
    is_waived: bool,
    /// False if it may have been claimed on the day before, by a gateway that died before sending.
    is_day_certain: bool,
}

/// What the agent was told about an action.
pub struct Told {
    pub run: RunId,
    pub starter: String,
    pub at: Timestamp,
}

#[derive(Default)]
pub struct Model {
    pub violations: Vec<String>,
    pub seen: BTreeMap<String, u64>,
    pub told: BTreeMap<ActionId, Told>,
    /// Approvals with the right hash, unless the gateway said that it refused them.
    pub approvals: Vec<(ActionId, String)>,
    pub bars: BTreeMap<Bar, Timestamp>,
    /// Notes that were proposed in more than one thread, where each thread may have its own effect.
    pub shared_notes: BTreeSet<u64>,
    pub last_crash: Timestamp,
    sent: BTreeMap<ActionId, Sent>,
}

pub fn day(time: Timestamp, tenant: &str) -> i64 {
    (time.millis() + if tenant == "tokyo" { 9 * HOUR_MILLIS } else { 0 }) / (24 * HOUR_MILLIS)
}

impl Model {
    pub fn count(&mut self, what: &str) {
        *self.seen.entry(what.into()).or_default() += 1;
    }

    pub fn require(&mut self, holds: bool, promise: &str, about: impl std::fmt::Debug) {
        if !holds {
            self.violations.push(format!("{promise}: {about:?}"));
        }
    }

    pub fn lands_at(&self, key: ActionId) -> Option<Timestamp> {
        self.sent.get(&key)?.lands_at
    }

    pub fn is_key_remembered(&self, key: ActionId, now: Timestamp) -> bool {
        self.sent.get(&key).is_some_and(|sent| now < sent.first_at + KEY_LIFETIME)
    }

    pub fn effects(&self) -> impl Iterator<Item = &Write> {
        self.done().map(|sent| &sent.write)
    }

    fn done(&self) -> impl Iterator<Item = &Sent> {
        self.sent.values().filter(|sent| sent.lands_at.is_some())
    }

    pub fn paid_out(&self, tenant: &str, payment: u64, by: Timestamp) -> u64 {
        let on_payment =
            self.done().filter(|sent| sent.write.tenant == tenant && sent.write.payment == payment);
        on_payment.filter(|sent| sent.lands_at <= Some(by)).map(|sent| sent.write.amount).sum()
    }

    /// What happens within one millisecond may have happened in either order.
    fn is_barred(&self, bar: &Bar, now: Timestamp) -> bool {
        self.bars.get(bar).is_some_and(|since| *since < now)
    }

    /// Checks that the gateway had the right to send this. True if it has been sent before.
    pub fn request(&mut self, write: &Write, now: Timestamp) -> bool {
        let (key, tenant, told) = (write.key, &write.tenant, self.told.get(&write.key));
        let may_approve = |user: &&String| {
            !self.is_barred(&Bar::RoleLost(tenant.clone(), (*user).clone()), now)
                && told.is_none_or(|told| told.starter != **user)
        };
        let given = self.approvals.iter().filter(|(id, _)| *id == key).map(|(_, user)| user);
        let approvers = given.filter(may_approve).collect::<BTreeSet<_>>().len();
        let is_approved = approvers >= if write.tool == "wire" { 2 } else { 1 };
        let may_be_waived = write.tool == "refund" && write.amount <= SMALL;
        let mut bars = [Bar::Paused(tenant.clone()), Bar::Rejected(key)]
            .into_iter()
            .chain(told.map(|told| Bar::Cancelled(told.run)));
        let bar = bars.find(|bar| self.is_barred(bar, now));
        let proposed_at = Timestamp::from(key);
        // The time runs from the first decision, which the agent hears of no sooner than it is made.
        let is_expired = told.is_some_and(|told| now >= told.at + EXPIRY);

        self.require(is_approved || may_be_waived, "sent without a valid approval", write);
        self.require(bar.is_none(), "sent in spite of a bar", (write, &bar));
        self.require(!is_expired, "sent after expiry", write);
        if let Some(first) = self.sent.get(&key) {
            self.require(first.write == *write, "sent again with another payload", write);
            self.count("resend");
            return true;
        }
        let is_busy =
            self.paid_out(tenant, write.payment, now) < self.paid_out(tenant, write.payment, FOR_EVER);
        self.require(!is_busy, "sent while another write to its resource was under way", write);
        let is_same_day = ["tokyo", ""].into_iter().all(|zone| day(proposed_at, zone) == day(now, zone));
        let is_day_certain = is_same_day || self.last_crash < proposed_at;
        self.sent.insert(
            key,
            Sent {
                write: write.clone(),
                first_at: now,
                lands_at: None,
                is_waived: !is_approved,
                is_day_certain,
            },
        );
        false
    }

    /// Checks an effect that a request which arrived `now` will have.
    pub fn effect(&mut self, write: Write, now: Timestamp, lands_at: Timestamp) {
        let earlier = self.sent.get_mut(&write.key).unwrap().lands_at.replace(lands_at);
        self.require(earlier.is_none(), "a second effect", &write);
        if lands_at > now + Duration::from_secs(2) {
            self.count("late effect");
        }
        let paid_out = self.paid_out(&write.tenant, write.payment, FOR_EVER);
        self.require(paid_out <= PAID, "more went back than was paid", &write);

        let on_payment = self
            .done()
            .filter(|sent| sent.write.tenant == write.tenant && sent.write.payment == write.payment);
        let previous = on_payment.filter(|sent| sent.write.key != write.key).max_by_key(|sent| sent.lands_at);
        let is_repeat =
            previous.is_some_and(|sent| sent.write.note == write.note && now < sent.first_at + REPEAT_WINDOW);
        self.require(
            !is_repeat || self.shared_notes.contains(&write.note),
            "a repeat had an effect of its own",
            &write,
        );
        if write.tool == "refund" {
            self.check_caps(&write);
        }
    }

    fn check_caps(&mut self, write: &Write) {
        let (own, tenant) = (&self.sent[&write.key], write.tenant.as_str());
        let (taken_at, is_waived, is_day_certain) = (own.first_at, own.is_waived, own.is_day_certain);
        let total = |zone: &str, counts: &dyn Fn(&Sent) -> bool| {
            let refunds = self
                .done()
                .filter(|sent| sent.write.tool == "refund" && sent.is_day_certain && is_day_certain);
            let today =
                refunds.filter(|sent| day(sent.first_at, zone) == day(taken_at, zone) && counts(sent));
            today.fold((0, 0), |(count, sum), sent| (count + 1, sum + sent.write.amount))
        };
        let (all, own_tenant) =
            (total("", &|_| true).1, total(tenant, &|sent| sent.write.tenant == tenant).1);
        let waived = total(tenant, &|sent| sent.write.tenant == tenant && sent.is_waived);
        let daily_cap = if self.is_barred(&Bar::LowCap, taken_at) { LOW_DAILY_CAP } else { DAILY_CAP };
        self.require(
            write.amount <= CALL_CAP && all <= daily_cap && own_tenant <= TENANT_CAP,
            "a cap was passed",
            write,
        );
        self.require(waived.0 <= ALLOWANCE.0 && waived.1 <= ALLOWANCE.1, "an allowance was passed", write);
        if is_waived {
            self.count("waived");
        }
    }
}
