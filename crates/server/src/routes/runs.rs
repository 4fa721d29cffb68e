use axum::Json;
use checkrein_core::RunId;
use checkrein_core::json::Raw;
use checkrein_engine::views::RunView;
use checkrein_engine::{List, Paging, RunRequest};
use utoipa_axum::routes;

use super::{Answer, Gateway, Routes};
use crate::extract::{Authenticated, Body, Id, Params};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(start_run, list_runs))
        .routes(routes!(get_run))
        .routes(routes!(list_run_events))
        .routes(routes!(cancel_run))
        .routes(routes!(finish_run))
}

/// Start a run
///
/// Needs the role `app`. Hand the agent only the `token` of the answer.
#[utoipa::path(post, path = "/v1/runs", tag = "runs", request_body = RunRequest,
    responses((status = 200, description = "The run, with its token", body = RunView)))]
async fn start_run(
    engine: Gateway,
    Authenticated(caller): Authenticated,
    Body(request): Body<RunRequest>,
) -> Answer<RunView> {
    Ok(Json(engine.start_run(&caller, request).await?))
}

/// List runs, newest first
#[utoipa::path(get, path = "/v1/runs", tag = "runs", params(Paging),
    responses((status = 200, description = "A page of runs", body = List<RunView>)))]
async fn list_runs(
    engine: Gateway,
    Authenticated(caller): Authenticated,
    Params(paging): Params<Paging>,
) -> Answer<List<RunView>> {
    Ok(Json(engine.runs(&caller, &paging).await?))
}

/// Read a run
#[utoipa::path(get, path = "/v1/runs/{id}", tag = "runs", params(("id" = String, Path)),
    responses((status = 200, description = "The run", body = RunView)))]
async fn get_run(
    engine: Gateway,
    Authenticated(caller): Authenticated,
    Id(id): Id<RunId>,
) -> Answer<RunView> {
    Ok(Json(engine.run(&caller, id).await?))
}

/// List a run's audit events, oldest first
#[utoipa::path(get, path = "/v1/runs/{id}/events", tag = "runs", params(("id" = String, Path), Paging),
    responses((status = 200, description = "A page of events", body = List<serde_json::Value>)))]
async fn list_run_events(
    engine: Gateway,
    Authenticated(caller): Authenticated,
    Id(id): Id<RunId>,
    Params(paging): Params<Paging>,
) -> Answer<List<Raw>> {
    Ok(Json(engine.run_events(&caller, id, &paging).await?))
}

/// Cancel a run
///
/// Needs the role `app`. Ends every action of the run that has not been sent.
#[utoipa::path(post, path = "/v1/runs/{id}/cancel", tag = "runs", params(("id" = String, Path)),
    responses((status = 200, description = "The run", body = RunView)))]
async fn cancel_run(
    engine: Gateway,
    Authenticated(caller): Authenticated,
    Id(id): Id<RunId>,
) -> Answer<RunView> {
    Ok(Json(engine.cancel_run(&caller, id).await?))
}

/// Finish a run
///
/// Needs the role `app`. The run takes no more calls; its pending actions stay alive.
#[utoipa::path(post, path = "/v1/runs/{id}/finish", tag = "runs", params(("id" = String, Path)),
    responses((status = 200, description = "The run", body = RunView)))]
async fn finish_run(
    engine: Gateway,
    Authenticated(caller): Authenticated,
    Id(id): Id<RunId>,
) -> Answer<RunView> {
    Ok(Json(engine.finish_run(&caller, id).await?))
}
