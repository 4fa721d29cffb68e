use axum::Json;
use axum::http::StatusCode;
use checkrein_engine::{GuardRequest, Guarded};
use utoipa_axum::routes;

use super::{Answer, Gateway, Routes};
use crate::extract::{Authenticated, Body, RunName};
use crate::problem::Problem;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(guard_message)).routes(routes!(guard_reply)).routes(routes!(manifest))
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

/// Read the public manifest
#[utoipa::path(get, path = "/llms.txt", tag = "conversation", security(()),
    responses((status = 200, description = "The manifest, with list prices and classes of action", body = String)))]
async fn manifest(engine: Gateway) -> Result<String, Problem> {
    let missing =
        || Problem::new(StatusCode::NOT_FOUND, "not_found", "the policy has no `conversation.manifest`");
    engine.policy().public_manifest().ok_or_else(missing)
}
