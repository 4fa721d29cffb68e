//! One random history: agents, approvers and administrators at two gateways that keep crashing.

use std::time::Duration;

use checkrein_core::action::Status;
use checkrein_core::{ActionId, Digest};
use checkrein_engine::ActionQuery;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use crate::audit::{self, Report};
use crate::host::HOSTED_TOOL;
use crate::model::{Bar, day};
use crate::spending::Reader;
use crate::stage::{APPROVERS, Desk, NOON, Run, Stage, TENANTS};
use crate::world::owner_of;

/// Choices are made among the latest few, so that they collide.
const RECENT: usize = 5;

type Inbox = std::sync::Arc<Mutex<Vec<(&'static str, ActionId, Digest)>>>;

#[derive(Clone)]
struct Chat {
    run: Run,
    customer: u64,
    thread: u64,
}

struct Episode {
    stage: Stage,
    random: StdRng,
    step: u64,
    chats: Vec<Chat>,
    calls: Vec<(Chat, &'static str, Value)>,
    inbox: Inbox,
}

pub async fn play(seed: u64, steps: u64) -> Report {
    // A minute before midnight, in Tokyo or in London.
    let epoch = (NOON + Duration::from_hours(if seed.is_multiple_of(2) { 3 } else { 12 }))
        .before(Duration::from_mins(1));
    let (stage, random) = (Stage::new(2, epoch, seed).await, StdRng::seed_from_u64(!seed));
    stage.world.lock().is_stormy = true;
    let mut episode =
        Episode { stage, random, step: 0, chats: Vec::new(), calls: Vec::new(), inbox: Inbox::default() };
    while episode.step < steps {
        episode.step += 1;
        episode.stage.revive().await;
        episode.act().await;
        if episode.random.random_bool(0.6) {
            tokio::time::sleep(Duration::from_millis(episode.random.random_range(1..300))).await;
        }
    }
    let mut stage = episode.stage;
    stage.nodes.iter().for_each(|node| node.fuse.light(0));
    stage.settle().await;
    let now = stage.world.lock().time.now();
    if TENANTS.iter().any(|tenant| day(epoch, tenant) != day(now, tenant)) {
        stage.world.lock().model.count("midnight");
    }
    audit::close(&stage).await
}

fn recent<T: Clone>(random: &mut StdRng, all: &[T]) -> Option<T> {
    all[all.len().saturating_sub(RECENT)..].choose(random).cloned()
}

impl Episode {
    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        *options.choose(&mut self.random).unwrap()
    }

    /// What agents and approvers do goes on in the background, so that it races with the next steps.
    async fn act(&mut self) {
        let (gateway, tenant, user) = (self.pick(&[0, 1]), self.pick(&TENANTS), self.pick(&APPROVERS));
        let desk = self.stage.desk(gateway);
        match self.random.random_range(0..1280) {
            1000..1120 => self.call_model(desk),
            1130.. => drop(tokio::spawn(claim_approved(desk, tenant))),
            1120..1130 => drop(tokio::spawn(desk.settle_unresolved(tenant))),
            0..70 => self.start_chat(&desk, tenant).await,
            70..330 => self.propose(desk),
            330..410 => self.repeat(desk),
            410..800 => self.answer(desk, user),
            800..880 => drop(tokio::spawn(resolve_unknown(desk, tenant, user))),
            880..895 => self.cancel(&desk).await,
            895..950 => self.set_role(&desk, tenant, user).await,
            950..975 => self.set_paused(&desk, tenant).await,
            975..982 => self.reload(gateway).await,
            982..996 => desk.node.fuse.light(self.random.random_range(1..40)),
            // Everything stands still for a while, in the middle of whatever it is doing.
            _ => {
                tokio::time::advance(Duration::from_secs(
                    self.pick(&[5, 5, 20, 45, 70, 4000, 40_000, 90_000]),
                ))
                .await
            }
        }
    }

    async fn start_chat(&mut self, desk: &Desk, tenant: &'static str) {
        let (customer, starter) = (self.pick(&[0, 1]), self.pick(&["app", "app", "app", "both"]));
        let thread = self.step / 100 * 4 + self.pick(&[0, 2]) + customer;
        let run = desk.start_run(tenant, starter, &owner_of(customer), &thread.to_string()).await;
        self.chats.extend(run.map(|run| Chat { run, customer, thread }));
    }

    fn propose(&mut self, desk: Desk) {
        let Some(chat) = recent(&mut self.random, &self.chats) else { return };
        let tool = self.pick(&[
            "refund",
            "refund",
            "refund",
            "refund",
            "wire",
            "wire",
            "mail",
            "read",
            HOSTED_TOOL,
            HOSTED_TOOL,
        ]);
        let owner = chat.customer + u64::from(self.random.random_bool(0.03));
        let payment = (self.step / 40 + self.pick(&[0, 1])) * 2 + owner;
        let amount = if self.random.random_bool(0.25) {
            self.random.random_range(1..600)
        } else {
            self.random.random_range(1..5300)
        };
        let arguments = json!({ "note": self.step, "payment": payment, "amount": if tool == "mail" { 0 } else { amount } });
        self.calls.push((chat.clone(), tool, arguments.clone()));
        self.send(desk, chat.run, tool, arguments);
    }

    fn call_model(&mut self, desk: Desk) {
        let Some(Chat { run, .. }) = recent(&mut self.random, &self.chats) else { return };
        let (prompt, limit) =
            (self.pick(&[10, 2000, 20_000]), self.pick(&[None, Some(100), Some(3000), Some(30_000)]));
        // Some come in bursts, which race for the same budgets.
        for _ in 0..self.pick(&[1, 1, 1, 4]) {
            let (desk, run, reader) =
                (desk.clone(), run.clone(), self.pick(&[Reader::Plain, Reader::Stream, Reader::Leaving]));
            tokio::spawn(async move { desk.call_model(&run, prompt, limit, reader).await });
        }
    }

    fn repeat(&mut self, desk: Desk) {
        let Some((first, tool, arguments)) = recent(&mut self.random, &self.calls) else { return };
        let other =
            recent(&mut self.random, &self.chats).filter(|other| other.run.tenant == first.run.tenant);
        let chat = other.filter(|other| other.customer == first.customer).unwrap_or_else(|| first.clone());
        if chat.thread != first.thread {
            desk.world.lock().model.shared_notes.extend(arguments["note"].as_u64());
        }
        self.send(desk, chat.run, tool, arguments);
    }

    fn send(&self, desk: Desk, run: Run, tool: &'static str, arguments: Value) {
        let inbox = self.inbox.clone();
        tokio::spawn(async move {
            let pending =
                desk.call(&run, tool, &arguments).await.filter(|action| action.status == Status::Pending);
            inbox.lock().extend(pending.map(|action| (run.tenant, action.id, action.hash)));
        });
    }

    fn answer(&mut self, desk: Desk, user: &'static str) {
        let inbox = self.inbox.lock();
        // Now and then someone comes back to one that has been waiting for long.
        let chosen = if self.random.random_bool(0.15) {
            inbox.choose(&mut self.random).copied()
        } else {
            recent(&mut self.random, &inbox)
        };
        let Some((tenant, id, hash)) = chosen else { return };
        let draw = self.random.random_range(0..100);
        tokio::spawn(async move {
            match draw {
                0..4 => {
                    let rejection = desk.as_user(tenant, user, async move |engine, caller| {
                        engine.reject(&caller, id, None).await
                    });
                    if let Some(Ok(_)) = rejection.await {
                        desk.bar(Bar::Rejected(id));
                    }
                }
                4..10 => _ = desk.approve(tenant, user, id, Digest::default(), false).await,
                _ => _ = desk.approve(tenant, user, id, hash, true).await,
            }
        });
    }

    async fn cancel(&mut self, desk: &Desk) {
        let Some(Chat { run: Run { tenant, id, .. }, .. }) = recent(&mut self.random, &self.chats) else {
            return;
        };
        if let Some(Ok(_)) =
            desk.as_user(tenant, "app", async move |engine, app| engine.cancel_run(&app, id).await).await
        {
            desk.bar(Bar::Cancelled(id));
        }
    }

    async fn set_role(&mut self, desk: &Desk, tenant: &'static str, user: &'static str) {
        let (is_lost, member, roles) =
            (self.random.random_bool(0.3), user.parse().unwrap(), vec!["finance".parse().unwrap()]);
        let change = desk.as_user(tenant, "app", async move |engine, app| {
            let admin = engine.admin(&app)?;
            if is_lost { admin.revoke(member, roles).await } else { admin.grant(member, roles).await }
        });
        switch(desk, Bar::RoleLost(tenant.into(), user.into()), is_lost, change).await;
    }

    async fn set_paused(&mut self, desk: &Desk, tenant: &'static str) {
        let paused = self.random.random_bool(0.12);
        let change = desk
            .as_user(tenant, "app", async move |engine, app| engine.admin(&app)?.set_paused(paused).await);
        switch(desk, Bar::Paused(tenant.into()), paused, change).await;
    }

    /// One gateway gets the new policy at once, and the other a little later.
    async fn reload(&mut self, first: usize) {
        let edition = &mut self.stage.edition;
        edition.has_low_cap = self.random.random_bool(0.4);
        edition.is_reworded ^= self.random.random_bool(0.3);
        let edition = *edition;
        for desk in [self.stage.desk(first), self.stage.desk(1 - first)] {
            let change = desk.node.ask(async move |engine| engine.reload(edition.policy()).await);
            switch(&desk, Bar::LowCap, edition.has_low_cap, change).await;
            tokio::time::sleep(Duration::from_millis(self.random.random_range(0..1000))).await;
        }
        self.stage.world.lock().model.count("reload");
    }
}

/// A bar is lifted as soon as that is asked for, and stands only once it has been acknowledged.
async fn switch<T, E>(
    desk: &Desk,
    bar: Bar,
    is_raised: bool,
    change: impl Future<Output = Option<Result<T, E>>>,
) {
    if !is_raised {
        desk.world.lock().model.bars.remove(&bar);
    }
    if matches!(change.await, Some(Ok(_))) && is_raised {
        desk.bar(bar);
    }
}

async fn claim_approved(desk: Desk, tenant: &'static str) {
    let query = ActionQuery { status: Some(Status::Approved), ..ActionQuery::default() };
    let approved =
        desk.as_user(tenant, "app", async move |engine, app| engine.actions(&app, None, query).await).await;
    for action in
        approved.and_then(Result::ok).into_iter().flat_map(|list| list.items).filter(|action| action.hosted)
    {
        tokio::spawn(desk.clone().carry_out(tenant, action.id));
    }
}

async fn resolve_unknown(desk: Desk, tenant: &'static str, user: &'static str) {
    let query = ActionQuery { status: Some(Status::Unknown), limit: Some(2), ..ActionQuery::default() };
    let unknown =
        desk.as_user(tenant, "app", async move |engine, app| engine.actions(&app, None, query).await).await;
    for action in unknown.and_then(Result::ok).into_iter().flat_map(|list| list.items) {
        desk.resolve(tenant, user, action.id).await;
    }
}
