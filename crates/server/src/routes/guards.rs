use axum::Json;
use axum::http::StatusCode;
use checkrein_core::{RunId, TenantId};
use checkrein_engine::views::RunView;
use checkrein_engine::{GuardRequest, Guarded, HandoffView, List, Paging};
use utoipa_axum::routes;

use super::{Answer, Gateway, Routes};
use crate::extract::{Authenticated, Body, Id, Params, RunName};
use crate::problem::Problem;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(guard_message))
        .routes(routes!(guard_reply))
        .routes(routes!(list_handoffs))
        .routes(routes!(hand_off))
        .routes(routes!(hand_back))
        .routes(routes!(manifest))
}

/// Screen a customer's message
#[utoipa::path(post, path = "/v1/guard/message", tag = "conversation", request_body = GuardRequest,
    responses((status = 200, description = "The verdict", body = Guarded)))]
async fn guard_message(
    engine: Gateway,
    Authenticated(caller): Authenticated,
    RunName(run): RunName,
    Body(request): Body<GuardRequest>,
) -> Answer<Guarded> {
    Ok(Json(engine.guard_message(caller, run.as_deref(), request).await?))
}

/// Check an agent's reply
///
/// Whatever the verdict, show the customer the answer's `text` and not your own.
#[utoipa::path(post, path = "/v1/guard/reply", tag = "conversation", request_body = GuardRequest,
    responses((status = 200, description = "The verdict", body = Guarded)))]
async fn guard_reply(
    engine: Gateway,
    Authenticated(caller): Authenticated,
    RunName(run): RunName,
    Body(request): Body<GuardRequest>,
) -> Answer<Guarded> {
    Ok(Json(engine.guard_reply(caller, run.as_deref(), request).await?))
}

/// List the threads that are with a person
#[utoipa::path(get, path = "/v1/handoffs", tag = "conversation", params(Paging),
    responses((status = 200, description = "A page of hand-offs, of the oldest runs first", body = List<HandoffView>)))]
async fn list_handoffs(
    engine: Gateway,
    Authenticated(caller): Authenticated,
    Params(paging): Params<Paging>,
) -> Answer<List<HandoffView>> {
    Ok(Json(engine.handoffs(&caller, &paging).await?))
}

/// Hand a run's thread to a person
///
/// Needs the role `app`, `admin` or that of `conversation.handoff`. The agent is muted until the thread is handed back.
#[utoipa::path(post, path = "/v1/runs/{id}/hand-off", tag = "conversation", params(("id" = String, Path)),
    responses((status = 200, description = "The run", body = RunView)))]
async fn hand_off(
    engine: Gateway,
    Authenticated(caller): Authenticated,
    Id(id): Id<RunId>,
) -> Answer<RunView> {
    Ok(Json(engine.hand_off(&caller, id).await?))
}

/// Hand a run's thread back to the agent
///
/// Needs the role `app`, `admin` or that of `conversation.handoff`.
#[utoipa::path(post, path = "/v1/runs/{id}/hand-back", tag = "conversation", params(("id" = String, Path)),
    responses((status = 200, description = "The run", body = RunView)))]
async fn hand_back(
    engine: Gateway,
    Authenticated(caller): Authenticated,
    Id(id): Id<RunId>,
) -> Answer<RunView> {
    Ok(Json(engine.hand_back(&caller, id).await?))
}

/// Read the public manifest
#[utoipa::path(get, path = "/llms.txt", tag = "conversation", security(()),
    responses((status = 200, description = "The manifest, with list prices and classes of action", body = String)))]
async fn manifest(engine: Gateway) -> Result<String, Problem> {
    let missing =
        || Problem::new(StatusCode::NOT_FOUND, "not_found", "the policy has no `conversation.manifest`");
    engine.policy().public_manifest(&TenantId::DEFAULT).ok_or_else(missing)
}
