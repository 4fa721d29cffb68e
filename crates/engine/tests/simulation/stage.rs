//! Gateways, a world and the people in it, with each thing that a person or an agent can do.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use checkrein_core::action::Status;
use checkrein_core::{ActionId, Digest, RunId, Timestamp};
use checkrein_engine::admin::Admin;
use checkrein_engine::views::ActionView;
use checkrein_engine::{Caller, Engine, Error, RunRequest, ToolCall};
use serde_json::{Value, json};

use crate::host::HOSTED_TOOL;
use crate::model::{Bar, Told};
use crate::node::{Edition, Node};
use crate::world::{SharedWorld, World};

pub const TENANTS: [&str; 2] = ["london", "tokyo"];
/// The last one also starts runs, and must not approve their actions.
pub const APPROVERS: [&str; 4] = ["approver-1", "approver-2", "approver-3", "both"];
/// Noon UTC, which is far from midnight for both tenants.
pub const NOON: Timestamp = Timestamp::from_millis(1_800_014_400_000);

#[derive(Clone)]
pub struct Run {
    pub tenant: &'static str,
    pub id: RunId,
    pub token: String,
    pub starter: &'static str,
}

pub struct Stage {
    pub nodes: Vec<Node>,
    pub world: SharedWorld,
    pub edition: Edition,
    keys: Arc<BTreeMap<(&'static str, &'static str), String>>,
    database: String,
    next_seed: u64,
    _folder: tempfile::TempDir,
}

/// Someone at one gateway.
#[derive(Clone)]
pub struct Desk {
    pub node: Node,
    pub world: SharedWorld,
    keys: Arc<BTreeMap<(&'static str, &'static str), String>>,
}

impl Stage {
    pub async fn new(gateways: usize, epoch: Timestamp, seed: u64) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (database, world) =
            (folder.path().join("state.db").display().to_string(), World::new(epoch, seed));
        let (nodes, edition, keys) = Default::default();
        let mut stage =
            Self { nodes, world, edition, keys, database, next_seed: seed << 32, _folder: folder };
        for _ in 0..gateways {
            let node = stage.start_node().await;
            stage.nodes.push(node);
        }
        let (engine, mut keys) = (&stage.nodes[0].engine, BTreeMap::new());
        for tenant in TENANTS {
            let admin = Admin::operator(engine.store(), engine.ids(), tenant.parse().unwrap());
            for user in APPROVERS.into_iter().chain(["app"]) {
                let roles = match user {
                    "app" => vec!["app", "admin"],
                    "both" => vec!["app", "finance"],
                    _ => vec!["finance", "viewer"],
                };
                let key = admin.create_key(
                    user.parse().unwrap(),
                    roles.iter().map(|role| role.parse().unwrap()).collect(),
                );
                keys.insert((tenant, user), key.await.unwrap().key.unwrap());
            }
        }
        Self { keys: Arc::new(keys), ..stage }
    }

    async fn start_node(&mut self) -> Node {
        self.next_seed += 1;
        Node::start(&self.database, &self.world, self.edition, self.next_seed).await
    }

    /// Starts a new gateway in the place of each that has died.
    pub async fn revive(&mut self) {
        for index in 0..self.nodes.len() {
            if self.nodes[index].fuse.is_blown() {
                self.nodes[index].engine.begin_stopping();
                self.nodes[index] = self.start_node().await;
                let mut world = self.world.lock();
                world.model.last_crash = world.time.now();
                world.model.count("crash");
            }
        }
    }

    pub fn desk(&self, node: usize) -> Desk {
        Desk { node: self.nodes[node].clone(), world: self.world.clone(), keys: self.keys.clone() }
    }

    /// Lets every timer run out, in calm weather and with nobody doing anything.
    pub async fn settle(&mut self) {
        self.world.lock().is_stormy = false;
        for seconds in [[1; 12], [10; 12]].into_iter().flatten().chain([120, 120]) {
            self.revive().await;
            tokio::time::sleep(Duration::from_millis(300)).await;
            tokio::time::advance(Duration::from_secs(seconds)).await;
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

impl Desk {
    pub async fn as_user<T, F>(
        &self,
        tenant: &'static str,
        user: &'static str,
        request: impl FnOnce(Arc<Engine>, Caller) -> F + Send + 'static,
    ) -> Option<Result<T, Error>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let key = self.keys[&(tenant, user)].clone();
        self.node
            .ask(async move |engine| request(engine.clone(), engine.authenticate(&key).await?).await)
            .await
    }

    pub fn bar(&self, bar: Bar) {
        let mut world = self.world.lock();
        let now = world.time.now();
        world.model.bars.entry(bar).or_insert(now);
    }

    pub async fn start_run(
        &self,
        tenant: &'static str,
        starter: &'static str,
        subject: &str,
        thread: &str,
    ) -> Option<Run> {
        let request = RunRequest {
            subject: subject.parse().ok(),
            thread: Some(thread.into()),
            ..RunRequest::default()
        };
        let run = self
            .as_user(tenant, starter, async move |engine, app| engine.start_run(&app, request).await)
            .await?
            .ok()?;
        Some(Run { tenant, id: run.id, token: run.token?, starter })
    }

    pub async fn call(&self, run: &Run, tool: &str, arguments: &Value) -> Option<ActionView> {
        let (token, call) = (
            run.token.clone(),
            ToolCall { tool: tool.into(), arguments: arguments.clone(), ..ToolCall::default() },
        );
        let dispatched = self
            .node
            .ask(async move |engine| engine.dispatch(engine.authenticate(&token).await?, None, call).await);
        let action = if tool == HOSTED_TOOL {
            let call = json!({ "tool": tool, "arguments": arguments, "run": run.id });
            let propose = |engine: Arc<Engine>, app, call| async move {
                engine.dispatch(app, None, serde_json::from_value(call).unwrap()).await
            };
            self.as_host((run.tenant, run.starter), call, propose).await?
        } else {
            dispatched.await?.ok()?
        };
        if action.run == run.id && action.status != Status::Proposed {
            let mut world = self.world.lock();
            let told = Told { run: run.id, starter: run.starter.into(), at: world.time.now() };
            world.model.told.entry(action.id).or_insert(told);
        }
        Some(action)
    }

    /// `hash` is the action's own if `is_right`.
    pub async fn approve(
        &self,
        tenant: &'static str,
        user: &'static str,
        id: ActionId,
        hash: Digest,
        is_right: bool,
    ) -> Option<bool> {
        let approval = (id, user.to_owned());
        self.world.lock().model.approvals.extend(is_right.then(|| approval.clone()));
        let answer = self
            .as_user(tenant, user, async move |engine, caller| {
                engine.approve(&caller, id, hash.to_string()).await
            })
            .await?;
        let approvals = &mut self.world.lock().model.approvals;
        if let (Err(_), true, Some(index)) =
            (&answer, is_right, approvals.iter().rposition(|other| *other == approval))
        {
            approvals.remove(index);
        }
        Some(answer.is_ok())
    }

    /// The person checks with the backend, and reports what has happened there so far.
    pub async fn resolve(&self, tenant: &'static str, user: &'static str, id: ActionId) {
        let took_effect = {
            let world = self.world.lock();
            world.model.lands_at(id).is_some_and(|at| at <= world.time.now())
        };
        let answer = self
            .as_user(tenant, user, async move |engine, caller| {
                engine.resolve(&caller, id, took_effect, None).await
            })
            .await;
        match answer {
            Some(Ok(_)) if !took_effect => self.world.lock().model.count("resolved as failed"),
            Some(Err(error)) if error.to_string().contains("may still take effect") => {
                self.world.lock().model.count("resolution refused")
            }
            _ => {}
        }
    }

    pub async fn action(&self, tenant: &'static str, id: ActionId) -> Option<ActionView> {
        self.as_user(tenant, "app", async move |engine, app| engine.action(&app, id, Duration::ZERO).await)
            .await?
            .ok()
    }
}
