//! The MCP door.
//!
//! `rmcp` checks every message, and answers all but `tools/list` and `tools/call`. Those it only lets through: its
//! types would drop the fields that they do not know, and its parser would read arguments leniently.

mod tools;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::body::Body;
use axum::extract::{FromRequestParts, Request, State};
use axum::http::header::ORIGIN;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use checkrein_engine::Engine;
use checkrein_engine::backends::mcp::STATELESS;
use checkrein_policy::{Policy, STATUS_TOOL};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use self::tools::Visit;
use crate::extract::{Authenticated, MAX_BODY_MIB, RunName, read_body};
use crate::problem::Problem;

type Protocol = StreamableHttpService<Doorman, NeverSessionManager>;

struct Doorman;

/// Set on a request that is sound, and is the gateway's to answer.
#[derive(Clone, Default)]
struct Admitted(Arc<AtomicBool>);

fn admit(context: &RequestContext<RoleServer>) {
    if let Some(Admitted(flag)) = context.extensions.get::<Parts>().and_then(|parts| parts.extensions.get()) {
        flag.store(true, Ordering::SeqCst);
    }
}

impl ServerHandler for Doorman {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("checkrein", env!("CARGO_PKG_VERSION")))
            .with_instructions(format!(
                "Some calls wait for a person. Until `{STATUS_TOOL}` says that one is done, nothing has happened."
            ))
    }

    async fn list_tools(
        &self,
        page: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        if page.is_some_and(|page| page.cursor.is_some()) {
            return Err(ErrorData::invalid_params("the list has one page, so no cursor is valid", None));
        }
        admit(&context);
        Ok(ListToolsResult::default())
    }

    async fn call_tool(
        &self,
        _: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        admit(&context);
        Ok(CallToolResult::default().into())
    }
}

pub(crate) fn routes() -> Router<Arc<Engine>> {
    // Every request needs a credential, which a page gains nothing of by rebinding a host name.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .disable_allowed_hosts();
    let protocol = Arc::new(Protocol::new(|| Ok(Doorman), Arc::default(), config));
    let door = async move |State(engine): State<Arc<Engine>>, request: Request| {
        answer(&protocol, &engine, request).await.unwrap_or_else(|problem| failure(&Value::Null, &problem))
    };
    Router::new().route("/mcp", post(door))
}

#[derive(Deserialize)]
struct Envelope<'a> {
    id: Value,
    method: String,
    #[serde(borrow)]
    params: Option<Params<'a>>,
}

#[derive(Default, Deserialize)]
struct Params<'a> {
    #[serde(default)]
    name: String,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

#[derive(Serialize)]
struct Success<'a> {
    jsonrpc: &'static str,
    id: &'a Value,
    result: &'a RawValue,
}

async fn answer(protocol: &Protocol, engine: &Arc<Engine>, request: Request) -> Result<Response, Problem> {
    let (mut parts, body) = request.into_parts();
    if !parts.headers.get_all(ORIGIN).iter().all(|origin| is_ours(origin, &engine.policy())) {
        return Err(Problem::new(
            StatusCode::FORBIDDEN,
            "forbidden",
            "the `Origin` is neither `public_url` nor a loopback one",
        ));
    }
    let Authenticated(caller) = Authenticated::from_request_parts(&mut parts, engine).await?;
    let RunName(run) = RunName::from_request_parts(&mut parts, engine).await?;
    let body = read_body(body, MAX_BODY_MIB, |_| Ok(())).await?;
    let is_stateless = parts.headers.get("mcp-protocol-version").is_some_and(|version| version >= STATELESS);

    let admitted = Admitted::default();
    parts.extensions.insert(admitted.clone());
    let response = protocol.handle(Request::from_parts(parts, Body::from(body.clone()))).await;
    if !admitted.0.load(Ordering::SeqCst) {
        return Ok(response.map(Body::new));
    }

    let Envelope { id, method, params } = serde_json::from_slice(&body)
        .map_err(|error| Problem::invalid(format!("the message is not valid: {error}")))?;
    let visit = Visit { engine, caller, run: run.as_deref(), is_stateless };
    let result = match (method.as_str(), params.unwrap_or_default()) {
        ("tools/call", Params { name, arguments }) => visit.call(name, arguments).await,
        _ => visit.list().await,
    };
    Ok(match result {
        Ok(result) => Json(Success { jsonrpc: "2.0", id: &id, result: &result }).into_response(),
        Err(error) => failure(&id, &error.into()),
    })
}

fn failure(id: &Value, problem: &Problem) -> Response {
    let code = if problem.status < 500 { -32600 } else { -32603 };
    let error = json!({ "code": code, "message": problem.detail, "data": { "code": problem.code } });
    problem.around(Json(json!({ "jsonrpc": "2.0", "id": id, "error": error })))
}

fn is_ours(origin: &HeaderValue, policy: &Policy) -> bool {
    let Ok(origin) = Uri::try_from(origin.as_bytes()) else { return false };
    let public = policy.public_url.as_ref().and_then(|url| url.parse::<Uri>().ok());
    origin.scheme().is_some()
        && (matches!(origin.host(), Some("localhost" | "127.0.0.1" | "[::1]"))
            || public.is_some_and(|public| {
                (public.scheme(), public.authority()) == (origin.scheme(), origin.authority())
            }))
}
