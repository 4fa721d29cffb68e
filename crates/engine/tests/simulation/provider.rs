//! A mock model provider that goes wrong in every way that real ones do, and the truth about what it has billed.

use std::collections::BTreeMap;
use std::time::Duration;

use checkrein_core::{Timestamp, UsageId};
use checkrein_engine::models::{Errand, NoReply};
use checkrein_policy::Transport;
use rand::Rng;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};

use crate::model::day;
use crate::world::World;

pub const RUN_BUDGET: u64 = 100_000;
pub const DAY_BUDGET: u64 = 700_000;
pub const MODEL_CALLS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    None,
    NeverConnects,
    Refuses,
    LosesRequest,
    LosesReply,
    /// A proxy on the way answers 504 for a call that was billed.
    ProxyGivesUp,
    CutsAnswer,
    /// Stops talking halfway, without hanging up.
    FallsSilent,
    /// Outlasts the lease, with a sign of life now and then.
    Dawdles,
}

const MISHAPS: [Mishap; 8] = [
    Mishap::NeverConnects,
    Mishap::Refuses,
    Mishap::LosesRequest,
    Mishap::LosesReply,
    Mishap::ProxyGivesUp,
    Mishap::CutsAnswer,
    Mishap::FallsSilent,
    Mishap::Dawdles,
];

pub struct Bill {
    pub tenant: String,
    pub run: String,
    pub micros: u64,
    /// `None` if midnight fell between asking for the reservation and sending.
    day: Option<i64>,
    reply: Value,
}

/// Every request that has arrived, billed or not.
pub type Bills = BTreeMap<UsageId, Bill>;

/// The head, and each piece of the body with the pause before it.
pub type Answer = Result<http::Response<Vec<(Duration, Result<String, NoReply>)>>, NoReply>;

fn answer(status: u16, kind: &str, pieces: Vec<(Duration, Result<String, NoReply>)>) -> Answer {
    Ok(http::Response::builder().status(status).header("content-type", kind).body(pieces).unwrap())
}

fn whole(status: u16, body: &impl ToString) -> Answer {
    answer(status, "application/json", vec![(Duration::ZERO, Ok(body.to_string()))])
}

impl World {
    pub fn receive_errand(&mut self, errand: &Errand<'_>) -> (Duration, Answer) {
        let delay = if self.chance(0.3) { self.millis(500..4000) } else { self.millis(1..200) };
        let Some(id) = errand.usage() else {
            let bill =
                errand.path().strip_prefix("/responses/").and_then(|id| self.bills.get(&id.parse().ok()?));
            // Not every reply is stored.
            let stored = bill.filter(|bill| bill.micros % 4 != 0);
            return (delay, stored.map_or_else(|| whole(404, &"{}"), |bill| whole(200, &bill.reply)));
        };
        let mishap = match self.mishaps.pop_front() {
            Some(mishap) => mishap,
            None if self.chance(0.4) => *MISHAPS.choose(&mut self.random).unwrap(),
            None => Mishap::None,
        };
        let request: Value = serde_json::from_slice(errand.body().unwrap()).unwrap();
        let is_served = !matches!(mishap, Mishap::NeverConnects | Mishap::Refuses | Mishap::LosesRequest);
        let reply = self.bill(id, errand, &request, is_served);

        let is_stream = request["stream"] == true;
        let event = |kind: &str, response: &Value| {
            format!("data: {}\n\n", json!({ "type": kind, "response": response }))
        };
        let (kind, first, last) = match is_stream {
            true => {
                let created = event("response.created", &json!({ "id": id, "status": "in_progress" }));
                ("text/event-stream", created, event("response.completed", &reply))
            }
            false => ("application/json", " ".into(), reply.to_string()),
        };
        let mut pieces = vec![(Duration::ZERO, Ok(first)), (delay, Ok(last))];
        match mishap {
            Mishap::None => {}
            Mishap::NeverConnects => return (delay, Err(NoReply::NeverConnected)),
            Mishap::Refuses => return (delay, whole(429, &json!({ "error": {} }))),
            Mishap::LosesRequest | Mishap::LosesReply => return (delay, Err(NoReply::Broken)),
            Mishap::ProxyGivesUp => return (delay, whole(504, &"<html>")),
            Mishap::CutsAnswer => pieces[1].1 = Err(NoReply::Broken),
            Mishap::FallsSilent => pieces[1].0 = Duration::from_hours(1),
            Mishap::Dawdles => drop(pieces.splice(1..1, vec![(Duration::from_secs(4), Ok("\n".into())); 10])),
        }
        (delay, answer(200, kind, pieces))
    }

    /// Bills as much as the request allows, or less, and checks that no budget is passed by that.
    fn bill(&mut self, id: UsageId, errand: &Errand<'_>, request: &Value, is_served: bool) -> Value {
        let Transport::Http(checkrein_policy::Address { url, .. }) = &errand.endpoint().transport else {
            unreachable!()
        };
        let (tenant, run) = (url.rsplit('/').next().unwrap(), request["user"].as_str().unwrap());
        let (input, limit) =
            (request["input"].as_str().unwrap().len() as u64, request["max_output_tokens"].as_u64().unwrap());
        let output = if self.chance(0.5) { self.random.random_range(0..=limit) } else { limit };
        let micros = if is_served { input + 5 * output } else { 0 };
        let reply = json!({ "id": id, "status": "completed", "usage": { "input_tokens": input, "output_tokens": output } });
        let today =
            Some(day(self.time.now(), tenant)).filter(|today| *today == day(Timestamp::from(id), tenant));
        let bill = Bill { tenant: tenant.into(), run: run.into(), micros, day: today, reply: reply.clone() };
        let earlier = self.bills.insert(id, bill);

        let of_run = || self.bills.values().filter(|bill| bill.run == run);
        let of_day =
            self.bills.values().filter(|bill| bill.tenant == tenant && today.is_some() && bill.day == today);
        let [for_run, for_day] =
            [of_run().map(|bill| bill.micros).sum::<u64>(), of_day.map(|bill| bill.micros).sum()];
        let calls = of_run().count();
        self.model.require(earlier.is_none(), "one reservation covered two requests", id);
        self.model.require(
            for_run <= RUN_BUDGET && for_day <= DAY_BUDGET,
            "a budget was passed",
            (id, for_run, for_day),
        );
        self.model.require(calls <= MODEL_CALLS, "a run made too many model calls", id);
        reply
    }
}
