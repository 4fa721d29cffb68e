use std::time::Duration;

use axum::Json;
use checkrein_core::ActionId;
use checkrein_engine::views::ActionView;
use checkrein_engine::{ActionQuery, ClaimRequest, HostReport, List, ToolCall};
use checkrein_policy::Format;
use serde::Deserialize;
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{Answer, Gateway, Routes};
use crate::extract::{Authenticated, Body, Id, Params, RunName};
use crate::problem::Problem;

const LONGEST_WAIT: Duration = Duration::from_mins(1);

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_tools))
        .routes(routes!(call_tool, list_actions))
        .routes(routes!(get_action))
        .routes(routes!(approve_action))
        .routes(routes!(reject_action))
        .routes(routes!(resolve_action))
        .routes(routes!(claim_action))
        .routes(routes!(report_action))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct ToolQuery {
    #[param(inline)]
    format: Option<Format>,
}

/// List the caller's tools, as definitions for a model
#[utoipa::path(get, path = "/v1/tools", tag = "actions", params(ToolQuery),
    responses((status = 200, description = "All of them, in one page", body = List<Value>)))]
async fn list_tools(
    engine: Gateway,
    Authenticated(caller): Authenticated,
    Params(query): Params<ToolQuery>,
) -> Answer<List<Value>> {
    Ok(Json(engine.tools(&caller, query.format.unwrap_or_default()).await?))
}

/// Call a tool
///
/// Needs a run token, a key with the role `agent`, or an `app` key with `run`. A call that was decided answers 200, also
/// when it is denied.
#[utoipa::path(post, path = "/v1/actions", tag = "actions", request_body = ToolCall,
    params(("X-Checkrein-Run" = Option<String>, Header, nullable = false, description = "An `agent` key's name for its run")),
    responses((status = 200, description = "The action", body = ActionView)))]
async fn call_tool(
    engine: Gateway,
    Authenticated(caller): Authenticated,
    RunName(run): RunName,
    Body(call): Body<ToolCall>,
) -> Answer<ActionView> {
    Ok(Json(engine.dispatch(caller, run.as_deref(), call).await?))
}

/// List actions, newest first
///
/// An agent sees only its own thread's.
#[utoipa::path(get, path = "/v1/actions", tag = "actions",
    params(ActionQuery, ("X-Checkrein-Run" = Option<String>, Header, nullable = false, description = "An `agent` key's name for its run")),
    responses((status = 200, description = "A page of actions", body = List<ActionView>)))]
async fn list_actions(
    engine: Gateway,
    Authenticated(caller): Authenticated,
    RunName(run): RunName,
    Params(query): Params<ActionQuery>,
) -> Answer<List<ActionView>> {
    Ok(Json(engine.actions(&caller, run.as_deref(), query).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Wait {
    /// Wait this many seconds, 60 at most, for the action to end.
    #[param(minimum = 0)]
    wait: Option<f64>,
}

/// Read an action, or wait for its outcome
#[utoipa::path(get, path = "/v1/actions/{id}", tag = "actions", params(("id" = String, Path), Wait),
    responses((status = 200, description = "The action", body = ActionView)))]
async fn get_action(
    engine: Gateway,
    Authenticated(caller): Authenticated,
    Id(id): Id<ActionId>,
    Params(Wait { wait }): Params<Wait>,
) -> Answer<ActionView> {
    let seconds = wait.unwrap_or(0.0).clamp(f64::MIN, LONGEST_WAIT.as_secs_f64());
    let wait = Duration::try_from_secs_f64(seconds)
        .map_err(|_| Problem::invalid("`wait` is a number of seconds from 0"))?;
    Ok(Json(engine.action(&caller, id, wait).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Approve {
    /// The `hash` of the action as the approver saw it.
    hash: String,
}

/// Approve a pending action
///
/// Needs the role that the action names, or `app` to relay the customer's answer. Answers once the approval is stored.
#[utoipa::path(post, path = "/v1/actions/{id}/approve", tag = "actions", params(("id" = String, Path)), request_body = Approve,
    responses((status = 200, description = "The action", body = ActionView)))]
async fn approve_action(
    engine: Gateway,
    Authenticated(caller): Authenticated,
    Id(id): Id<ActionId>,
    Body(Approve { hash }): Body<Approve>,
) -> Answer<ActionView> {
    Ok(Json(engine.approve(&caller, id, hash).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Reject {
    /// The agent can read this.
    #[schema(max_length = 4000)]
    note: Option<String>,
}

/// Reject a pending action
#[utoipa::path(post, path = "/v1/actions/{id}/reject", tag = "actions", params(("id" = String, Path)), request_body = Reject,
    responses((status = 200, description = "The action", body = ActionView)))]
async fn reject_action(
    engine: Gateway,
    Authenticated(caller): Authenticated,
    Id(id): Id<ActionId>,
    Body(Reject { note }): Body<Reject>,
) -> Answer<ActionView> {
    Ok(Json(engine.reject(&caller, id, note).await?))
}

#[derive(Deserialize, ToSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Outcome {
    Succeeded,
    Failed,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Resolve {
    outcome: Outcome,
    #[schema(max_length = 4000)]
    note: Option<String>,
}

/// Settle an unknown outcome
///
/// Needs the approving role. `failed` is refused with 409 while an attempt can still be under way.
#[utoipa::path(post, path = "/v1/actions/{id}/resolve", tag = "actions", params(("id" = String, Path)), request_body = Resolve,
    responses((status = 200, description = "The action", body = ActionView)))]
async fn resolve_action(
    engine: Gateway,
    Authenticated(caller): Authenticated,
    Id(id): Id<ActionId>,
    Body(Resolve { outcome, note }): Body<Resolve>,
) -> Answer<ActionView> {
    Ok(Json(engine.resolve(&caller, id, outcome == Outcome::Succeeded, note).await?))
}

/// Claim an approved action of a `client` backend
///
/// Needs the role `app`. Only an answer with a `claim` allows the function to run.
#[utoipa::path(post, path = "/v1/actions/{id}/claim", tag = "actions", params(("id" = String, Path)), request_body = ClaimRequest,
    responses((status = 200, description = "The action", body = ActionView)))]
async fn claim_action(
    engine: Gateway,
    Authenticated(caller): Authenticated,
    Id(id): Id<ActionId>,
    Body(request): Body<ClaimRequest>,
) -> Answer<ActionView> {
    Ok(Json(engine.claim(&caller, id, request).await?))
}

/// Report how a claimed action has ended
///
/// Needs the role `app`. It is safe to send again.
#[utoipa::path(post, path = "/v1/actions/{id}/report", tag = "actions", params(("id" = String, Path)), request_body = HostReport,
    responses((status = 200, description = "The action", body = ActionView)))]
async fn report_action(
    engine: Gateway,
    Authenticated(caller): Authenticated,
    Id(id): Id<ActionId>,
    Body(report): Body<HostReport>,
) -> Answer<ActionView> {
    Ok(Json(engine.report(&caller, id, report).await?))
}
