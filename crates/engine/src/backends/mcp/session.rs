//! A conversation with one server, in whichever revision it speaks.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use checkrein_core::ActionId;
use checkrein_core::action::Request;
use checkrein_policy::{Definitions, McpLink, by_name};
use http::HeaderMap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::TaskTracker;

use super::headers::{STATELESS, VERSION_KEY, add_parameters, routing_headers};
use super::http::Remote;
use super::message::{Answer, Lost};
use super::process::Process;
use crate::backends::{HttpClient, NoReply};

const LAST_WITH_HANDSHAKE: &str = "2025-11-25";
const MOST_LIST_BYTES: usize = 16 << 20;
const MOST_PAGES: usize = 1000;

enum Link {
    Http(Box<Remote>),
    Process(Process),
}

pub(super) struct Session {
    link: Link,
    /// `None` during the handshake.
    version: Option<String>,
    next_id: AtomicU64,
    /// The server's tools, and when they were asked for.
    listed: Mutex<Option<(Instant, Arc<Definitions>)>>,
}

#[derive(Serialize)]
struct Params<'a> {
    #[serde(flatten)]
    plain: Value,
    /// As they were hashed, digit for digit.
    #[serde(skip_serializing_if = "Option::is_none")]
    arguments: Option<&'a RawValue>,
    #[serde(rename = "_meta", skip_serializing_if = "Map::is_empty")]
    meta: Map<String, Value>,
}

impl From<Value> for Params<'_> {
    fn from(plain: Value) -> Self {
        Self { plain, arguments: None, meta: Map::new() }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    tools: Vec<Value>,
    next_cursor: Option<String>,
}

fn client_info() -> Value {
    json!({ "name": "checkrein", "version": env!("CARGO_PKG_VERSION") })
}

impl Session {
    /// The error holds no credential and nothing that the server sent.
    pub async fn open(
        link: McpLink,
        client: HttpClient,
        tasks: &TaskTracker,
        is_verbose: bool,
        deadline: Instant,
    ) -> Result<Self, String> {
        let link = match link {
            McpLink::Http(address) => Link::Http(Box::new(Remote::new(client, address, tasks.clone()))),
            McpLink::Process { command, env, folder } => {
                Process::start(&command, &env, &folder, tasks, is_verbose)
                    .map(Link::Process)
                    .map_err(|error| format!("its command cannot be started: {error}"))?
            }
        };
        let mut session = Self { link, version: None, next_id: 1.into(), listed: Mutex::default() };
        session.greet(deadline).await.map_err(|lost| lost.to_string())?;
        Ok(session)
    }

    /// The handshake comes first, because some older servers end or hang on a method that they do not know.
    async fn greet(&mut self, deadline: Instant) -> Result<(), Lost> {
        const NOT_MCP: Lost = Lost::Unreadable("it speaks no revision of MCP that the gateway knows");
        let hello = json!({ "protocolVersion": LAST_WITH_HANDSHAKE, "capabilities": {}, "clientInfo": client_info() });
        match self.ask("initialize", hello.into(), HeaderMap::new(), deadline).await {
            Ok(Ok(result)) => {
                let result: Value = serde_json::from_str(result.get()).unwrap_or_default();
                self.version = Some(result["protocolVersion"].as_str().ok_or(NOT_MCP)?.into());
                let method = "notifications/initialized";
                let line = json!({ "jsonrpc": "2.0", "method": method }).to_string();
                match &self.link {
                    Link::Http(remote) => drop(
                        remote
                            .post(line, routing_headers(self.version.as_deref(), method, None), deadline)
                            .await?,
                    ),
                    Link::Process(process) => process.tell(line).await,
                }
                return Ok(());
            }
            Ok(Err(_)) => {}
            Err(Lost::Status(response)) if response.status == Some(400) => {}
            Err(lost) => return Err(lost),
        }
        self.version = Some(STATELESS.into());
        self.ask("server/discover", json!({}).into(), HeaderMap::new(), deadline)
            .await?
            .map(drop)
            .map_err(|_| NOT_MCP)
    }

    fn is_stateless(&self) -> bool {
        self.version.as_deref().is_some_and(|version| version >= STATELESS)
    }

    pub fn is_alive(&self) -> bool {
        match &self.link {
            Link::Http(remote) => remote.is_alive(),
            Link::Process(process) => process.is_alive(),
        }
    }

    /// Whether a call's headers depend on its tool's schema.
    pub fn needs_schemas(&self) -> bool {
        self.is_stateless() && matches!(self.link, Link::Http(_))
    }

    async fn ask(
        &self,
        method: &str,
        mut params: Params<'_>,
        mut headers: HeaderMap,
        deadline: Instant,
    ) -> Result<Answer, Lost> {
        if self.is_stateless() {
            params.meta.extend([
                (VERSION_KEY.into(), json!(self.version)),
                ("io.modelcontextprotocol/clientCapabilities".into(), json!({})),
                ("io.modelcontextprotocol/clientInfo".into(), client_info()),
            ]);
        }
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let text = serde_json::to_string(&params).map_err(|_| NoReply::NeverConnected)?;
        let message = format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{text}}}"#);
        match &self.link {
            Link::Process(process) => process.ask(id, message, deadline).await,
            Link::Http(remote) => {
                headers.extend(routing_headers(
                    self.version.as_deref(),
                    method,
                    params.plain["name"].as_str(),
                ));
                remote.ask(id, message, headers, deadline).await
            }
        }
    }

    pub async fn call(
        &self,
        request: &Request,
        definition: Option<&Value>,
        action: Option<ActionId>,
        deadline: Instant,
    ) -> Result<Answer, Lost> {
        let mut params =
            Params { arguments: request.body.as_deref(), ..json!({ "name": request.path }).into() };
        if params.arguments.is_none() {
            params.plain["arguments"] = json!({});
        }
        params.meta.extend(action.map(|id| ("checkrein/action".into(), json!(id))));
        let mut headers = HeaderMap::new();
        if let Some((definition, arguments)) =
            definition.zip(params.arguments).filter(|_| self.needs_schemas())
        {
            add_parameters(
                &mut headers,
                &definition["inputSchema"],
                &serde_json::from_str(arguments.get()).unwrap_or_default(),
            );
        }
        self.ask("tools/call", params, headers, deadline).await
    }

    /// Callers that overlap share one request, provided that it is new enough for each.
    pub async fn definitions(&self, age: Duration, deadline: Instant) -> Result<Arc<Definitions>, Lost> {
        let wanted_at = Instant::now();
        let mut listed = timeout_at(deadline, self.listed.lock()).await.map_err(|_| NoReply::TimedOut)?;
        let has_changed = match &self.link {
            Link::Http(remote) => &remote.has_list_changed,
            Link::Process(process) => &process.shared.has_list_changed,
        };
        listed.take_if(|(asked_at, _)| {
            has_changed.swap(false, Ordering::Relaxed) || *asked_at + age < wanted_at
        });
        if let Some((_, definitions)) = &*listed {
            return Ok(definitions.clone());
        }
        let asked_at = Instant::now();
        Ok(listed.insert((asked_at, Arc::new(self.list(deadline).await?))).1.clone())
    }

    async fn list(&self, deadline: Instant) -> Result<Definitions, Lost> {
        let (mut tools, mut params, mut bytes) = (Vec::new(), json!({}), 0);
        for _ in 0..MOST_PAGES {
            let answer = self.ask("tools/list", params.into(), HeaderMap::new(), deadline).await?;
            let result = answer.map_err(|_| Lost::Unreadable("it answered with an error"))?;
            let page: Page = serde_json::from_str(result.get())
                .map_err(|_| Lost::Unreadable("the answer is not a list"))?;
            tools.extend(page.tools);
            bytes += result.get().len();
            match page.next_cursor {
                _ if bytes > MOST_LIST_BYTES => break,
                Some(cursor) => params = json!({ "cursor": cursor }),
                None => return Ok(by_name(tools)),
            }
        }
        Err(Lost::Unreadable("the list has over 1,000 pages or 16 MiB"))
    }
}
