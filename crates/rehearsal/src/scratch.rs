//! A real engine on a ledger that is thrown away, with a clock that stands still until it is moved.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use checkrein_core::action::{self, Action, Dossier, Status};
use checkrein_core::audit::SigningKey;
use checkrein_core::{ActionId, Role, RunId, Stop, Subject, TenantId, Timestamp, Txn, UserId, identity};
use checkrein_engine::admin::Admin;
use checkrein_engine::models::Providers;
use checkrein_engine::views::ActionView;
use checkrein_engine::{Caller, Engine, Ids, ModelFolder, Parts, RunRequest, ToolCall};
use checkrein_policy::Policy;
use checkrein_policy::cases::{Case, Setting, Step};
use checkrein_policy::pricing::QUOTE_TOOL;
use checkrein_store::{Options, Purpose, Store};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::fakes::{Conduct, Fakes, NoProviders, Scene};

/// A fake answers at once, so only a fault takes this long.
const PATIENCE: Duration = Duration::from_secs(10);
const APP: &str = "rehearsal-app";
/// In a case's arguments, it stands for the token of the latest quote among the calls before.
const QUOTE_TOKEN: &str = "{quote.token}";

pub(crate) struct Scratch {
    pub engine: Arc<Engine>,
    pub fakes: Arc<Fakes>,
    clock: Arc<AtomicI64>,
    apps: Mutex<HashMap<TenantId, Caller>>,
    _folder: tempfile::TempDir,
}

#[derive(Clone)]
pub(crate) struct Run {
    pub id: RunId,
    pub tenant: TenantId,
    pub subject: Option<Subject>,
    pub agent: Caller,
}

pub(crate) fn approver(number: u32) -> Result<UserId> {
    Ok(format!("rehearsal-approver-{number}").parse()?)
}

/// Gives a pending action all the approvals that it needs. Returns who gave them.
pub(crate) fn approve(txn: &mut Txn<'_>, id: ActionId) -> Result<Vec<(UserId, Role)>, Stop> {
    let Action { hash, approval, .. } = txn.get::<Action>(&id)?.clone();
    let needs = approval.map(|approval| approval.needs);
    let each = needs.iter().flat_map(|needs| {
        (1..=needs.count).filter_map(|number| Some((approver(number).ok()?, needs.answering_role())))
    });
    let approvers: Vec<_> = each.collect();
    for (user, role) in &approvers {
        identity::grant(txn, None, user, std::slice::from_ref(role))?;
        action::approve(txn, id, user, &hash.to_string())?;
    }
    Ok(approvers)
}

fn with_token(value: &Value, token: &Value) -> Value {
    match value {
        Value::String(text) if text == QUOTE_TOKEN && !token.is_null() => token.clone(),
        Value::Array(items) => items.iter().map(|item| with_token(item, token)).collect(),
        Value::Object(members) => members.iter().map(|(key, item)| (key, with_token(item, token))).collect(),
        other => other.clone(),
    }
}

impl Scratch {
    /// Its models cannot be reached.
    pub async fn new(policy: &Arc<Policy>, now: Timestamp) -> Result<Self> {
        Self::with_providers(policy, now, Arc::new(NoProviders)).await
    }

    pub async fn with_providers(
        policy: &Arc<Policy>,
        now: Timestamp,
        providers: Arc<dyn Providers>,
    ) -> Result<Self> {
        let (folder, clock) = (tempfile::tempdir()?, Arc::new(AtomicI64::new(now.millis())));
        let hands = clock.clone();
        let options = Options {
            purpose: Purpose::Scratch,
            clock: Arc::new(move || Timestamp::from_millis(hands.load(Ordering::SeqCst))),
            is_inline: true,
        };
        let store = Store::open(&folder.path().join("scratch.db").display().to_string(), options).await?;
        let (fakes, ids) = (Arc::new(Fakes::new(policy.clone())), Ids::from_os());
        let parts = Parts {
            store,
            policy: policy.clone(),
            backends: fakes.clone(),
            providers,
            signing_key: SigningKey::from_seed(ids.secret()),
            ids,
            model_folder: ModelFolder::default(),
        };
        Ok(Self {
            engine: Engine::start(parts).await?,
            fakes,
            clock,
            apps: Mutex::default(),
            _folder: folder,
        })
    }

    pub fn now(&self) -> Timestamp {
        self.engine.store().now()
    }

    /// The clock never goes back.
    pub fn move_to(&self, time: Timestamp) {
        self.clock.fetch_max(time.millis(), Ordering::SeqCst);
    }

    /// A write that reads its thread's history waits until the one before it lies in the past.
    fn tick(&self) {
        self.clock.fetch_add(1, Ordering::SeqCst);
    }

    pub async fn member(&self, tenant: &TenantId, user: &str, roles: Vec<Role>) -> Result<Caller> {
        let admin = Admin::operator(self.engine.store(), self.engine.ids(), tenant.clone());
        let key = admin.create_key(user.parse()?, roles).await?.key.context("a new key has no secret")?;
        Ok(self.engine.authenticate(&key).await?)
    }

    pub async fn app(&self, tenant: &TenantId) -> Result<Caller> {
        if let Some(app) = self.apps.lock().get(tenant) {
            return Ok(app.clone());
        }
        let app = self.member(tenant, APP, vec![Role::APP]).await?;
        Ok(self.apps.lock().entry(tenant.clone()).or_insert(app).clone())
    }

    pub async fn start(&self, setting: &Setting, thread: Option<String>) -> Result<Run> {
        let Setting { tenant, subject, request, attributes } = setting.clone();
        let request = RunRequest { subject: subject.clone(), thread, request, attributes };
        let run = self.engine.start_run(&self.app(&tenant).await?, request).await?;
        let agent = self.engine.authenticate(&run.token.context("a new run has no token")?).await?;
        Ok(Run { id: run.id, tenant, subject, agent })
    }

    /// Has the fakes answer as the step says.
    pub fn stage(&self, run: &Run, step: &Step) {
        let policy = self.engine.policy();
        let own = run.subject.as_ref().zip(policy.offer(&run.tenant, &step.tool).ok());
        let usual = own.map_or(json!({}), |(subject, offer)| offer.tool.result_for(subject));
        let conduct = match step.result.clone() {
            Some(Value::Null) => Conduct::Missing,
            Some(result) => Conduct::Given(result),
            None => Conduct::RecordOr(usual),
        };
        *self.fakes.scene.lock() = Scene { facts: step.facts.clone(), conduct, ..Scene::default() };
    }

    /// In the scene that is set. Returns the action as the agent sees it.
    pub async fn dispatch(&self, run: &Run, step: &Step) -> Result<ActionView> {
        let call =
            ToolCall { tool: step.tool.clone(), arguments: step.arguments.clone(), ..ToolCall::default() };
        Ok(self.engine.dispatch(run.agent.clone(), None, call).await?)
    }

    /// Fails if the policy needs a fact that the step does not give.
    pub async fn call(&self, run: &Run, step: &Step) -> Result<ActionView> {
        self.stage(run, step);
        let action = self.dispatch(run, step).await?;
        match self.fakes.wanted.lock().take() {
            Some(fact) => bail!("`{}` needs the fact `{fact}`; give it under `facts`", step.tool),
            None => Ok(action),
        }
    }

    pub async fn write<T: Send + 'static>(
        &self,
        tenant: &TenantId,
        transition: impl Fn(&mut Txn<'_>) -> Result<T, Stop> + Send + 'static,
    ) -> Result<T, checkrein_store::Error> {
        self.tick();
        self.engine.store().write(tenant, Vec::new(), transition).await
    }

    pub async fn dossier(&self, tenant: &TenantId, id: ActionId) -> Result<Dossier> {
        Ok(self.engine.store().read(tenant, Vec::new(), |txn| Dossier::read(txn, id)).await?)
    }

    /// Waits until nothing more happens to the action by itself.
    pub async fn at_rest(&self, tenant: &TenantId, id: ActionId) -> Result<Dossier> {
        Ok(self.engine.dossier_when(tenant, id, PATIENCE, Action::is_at_rest).await?)
    }

    /// Approves the action if it waits for that, and returns it as it ends up.
    pub async fn carry_out(&self, tenant: &TenantId, id: ActionId) -> Result<Dossier> {
        if self.dossier(tenant, id).await?.action.status == Status::Pending {
            self.write(tenant, move |txn| approve(txn, id)).await?;
        }
        let dossier = self.at_rest(tenant, id).await?;
        self.tick();
        Ok(dossier)
    }

    /// An engine whose clock is a moment before the case's time.
    pub async fn for_case(
        policy: &Arc<Policy>,
        case: &Case,
        now: Timestamp,
        providers: Arc<dyn Providers>,
    ) -> Result<Self> {
        let lead = Duration::from_millis(3 * case.before.len() as u64);
        Self::with_providers(policy, case.now.unwrap_or(now).before(lead), providers).await
    }

    /// Starts a run in which the case's earlier calls have been carried out. Returns it with the case's own call.
    pub async fn lead_up(&self, case: &Case, setting: &Setting) -> Result<(Run, Step)> {
        let (mut run, mut token) = (self.start(setting, None).await?, Value::Null);
        for step in &case.before {
            let first = self
                .call(&run, &Step { arguments: with_token(&step.arguments, &token), ..step.clone() })
                .await?;
            let Dossier { action, content, .. } = self.carry_out(&run.tenant, first.id).await?;
            let content = content.context("an action has no content")?;
            if !matches!(action.status, Status::Succeeded | Status::Executing) && action.if_live.is_none() {
                bail!(
                    "the call of `{}` before it is {}: {}",
                    step.tool,
                    action.status,
                    content.message.unwrap_or_default()
                );
            }
            if let Some(quote) = content.result.filter(|_| step.tool == QUOTE_TOOL) {
                token = serde_json::from_str::<Value>(quote.get())?["token"].take();
            }
            run.subject = self.engine.run(&self.app(&run.tenant).await?, run.id).await?.subject;
        }
        case.now.into_iter().for_each(|now| self.move_to(now));
        Ok((run, Step { arguments: with_token(&case.step.arguments, &token), ..case.step.clone() }))
    }

    pub async fn close(self) -> Result<()> {
        Ok(self.engine.stop().await?)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.engine.begin_stopping();
    }
}
