//! The `mcp` backend.
//!
//! It speaks JSON-RPC itself for two reasons: the SDK's types drop the fields that they do not know, and a write
//! needs to be told "never sent" from "sent and lost", with no queue or retry of another's in between.

mod headers;
mod http;
mod message;
mod process;
mod result;
mod session;

use std::sync::Arc;
use std::time::Duration;

use checkrein_core::Digest;
use checkrein_policy::{Definitions, McpServer, Policy};
pub use headers::{STATELESS, VERSION_KEY, routing_headers};
pub use process::{Line, read_line};
pub(crate) use result::only_the_empty_list;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::TaskTracker;

use self::message::Lost;
use self::session::Session;
use super::{HttpClient, NoReply, Outgoing, Reply, Response, Sense};

/// Beyond this many, the least used is stopped, and started again when it is next needed.
const MOST_SERVERS: usize = 1024;
/// A package runner may first have to download the server.
const START_TIMEOUT: Duration = Duration::from_mins(2);
/// How long a server has to end by itself once it is told to.
const GRACE: Duration = Duration::from_secs(2);
/// A server that cannot start is not tried for every call.
const RESTART_PAUSE: Duration = Duration::from_millis(200);
/// How old the list may be by which a read is checked against its pin. A write gets a new one.
pub const LIST_AGE_FOR_READS: Duration = Duration::from_secs(1);

/// The servers that are running or connected.
pub struct Servers {
    client: HttpClient,
    slots: quick_cache::sync::Cache<Digest, (Digest, Arc<Mutex<Slot>>)>,
    /// The processes, and the sessions that are being ended.
    processes: TaskTracker,
    /// Whether a server's standard error goes to ours. It may hold secrets and customers' words.
    is_verbose: bool,
}

#[derive(Default)]
enum Slot {
    #[default]
    Empty,
    Open(Arc<Session>),
    Failed(Instant, String),
}

impl Servers {
    pub fn new(client: HttpClient, is_verbose: bool) -> Self {
        Self {
            client,
            slots: quick_cache::sync::Cache::new(MOST_SERVERS),
            processes: TaskTracker::new(),
            is_verbose,
        }
    }

    async fn session(&self, server: &McpServer) -> Result<Arc<Session>, String> {
        let new = || Ok::<_, String>((server.recipe, Arc::default()));
        let mut slot = self.slots.get_or_insert_with(&server.key, new)?.1.lock_owned().await;
        match &*slot {
            Slot::Open(session) if session.is_alive() => return Ok(session.clone()),
            Slot::Failed(at, why) if at.elapsed() < RESTART_PAUSE => return Err(why.clone()),
            _ => {}
        }
        let (link, client, processes, is_verbose) =
            (server.link.clone(), self.client.clone(), self.processes.clone(), self.is_verbose);
        let backend = server.backend.clone();
        // In a task of its own, so that a start which outlasts this call still serves the next.
        let start = tokio::spawn(async move {
            let opened = Session::open(link, client, &processes, is_verbose, Instant::now() + START_TIMEOUT)
                .await
                .map(Arc::new);
            *slot = match &opened {
                Ok(session) => Slot::Open(session.clone()),
                Err(why) => {
                    if !matches!(*slot, Slot::Failed(..)) {
                        tracing::warn!(%backend, "an MCP server cannot be used: {why}");
                    }
                    Slot::Failed(Instant::now(), why.clone())
                }
            };
            opened
        });
        start.await.map_err(|error| error.to_string())?
    }

    /// The server's tools as it defined them at most `age` ago. The error holds nothing that the server sent.
    pub async fn definitions(
        &self,
        server: &McpServer,
        age: Duration,
        patience: Duration,
    ) -> Result<Arc<Definitions>, String> {
        let deadline = Instant::now() + patience;
        let list = async {
            match self.session(server).await?.definitions(age, deadline).await {
                Err(Lost::Session) => self.session(server).await?.definitions(age, deadline).await,
                listed => listed,
            }
            .map_err(|lost| format!("it gave no list of tools: {lost}"))
        };
        timeout_at(deadline, list).await.unwrap_or_else(|_| Err("it did not answer in time".into()))
    }

    pub(super) async fn send(&self, server: &McpServer, outgoing: &Outgoing<'_>) -> Reply {
        let deadline = Instant::now() + outgoing.timeout();
        let answer = match self.call(server, outgoing, deadline).await {
            Err(Lost::Session) => self.call(server, outgoing, deadline).await,
            answer => answer,
        };
        answer.map_or_else(Reply::from, Reply::Answered)
    }

    async fn call(
        &self,
        server: &McpServer,
        outgoing: &Outgoing<'_>,
        deadline: Instant,
    ) -> Result<Response, Lost> {
        const UNSENT: Lost = Lost::NoReply(NoReply::NeverConnected);
        let session =
            timeout_at(deadline, self.session(server)).await.map_err(|_| UNSENT)?.map_err(|_| UNSENT)?;
        let (request, pins) = (outgoing.request(), server.settings.pins.as_ref());
        let mut live = None;
        if pins.is_some() || session.needs_schemas() {
            let age = if outgoing.idempotency_key().is_some() { Duration::ZERO } else { LIST_AGE_FOR_READS };
            let listed = session.definitions(age, deadline).await;
            let listed = live
                .insert(listed.map_err(|lost| if matches!(lost, Lost::Session) { lost } else { UNSENT })?);
            if pins.is_some_and(|pins| !pins.holds(&request.path, listed)) {
                return Ok(Response::meaning(Sense::Withheld, ""));
            }
        }
        // Starting and listing may have used up the time. A write that is cut off would end as unknown.
        if outgoing.idempotency_key().is_some() && deadline - Instant::now() < outgoing.timeout() / 2 {
            return Err(UNSENT);
        }
        let definition = live.as_ref().and_then(|live| live.get(&request.path));
        let answer = session.call(request, definition, outgoing.idempotency_key(), deadline).await?;
        Ok(result::read(answer, &server.settings, &outgoing.endpoint().secrets))
    }

    /// Lets go of the servers that the policy no longer names. Each stops once its calls have ended.
    pub(super) fn retain(&self, policy: &Policy) {
        let recipes = policy.recipes();
        self.slots.retain(|_, (recipe, _)| recipes.contains(recipe));
    }

    pub async fn close(&self) {
        self.slots.clear();
        self.processes.close();
        drop(timeout(GRACE * 2, self.processes.wait()).await);
    }
}
