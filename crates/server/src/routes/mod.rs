mod actions;
mod admin;
mod guards;
mod health;
pub(crate) mod hooks;
mod models;
mod runs;
mod usage;

use std::sync::Arc;

pub(crate) use actions::Outcome;
use axum::Json;
use axum::extract::State;
use checkrein_engine::Engine;
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;

use crate::openapi::Base;
use crate::problem::Problem;

type Routes = OpenApiRouter<Arc<Engine>>;
type Gateway = State<Arc<Engine>>;
type Answer<T> = Result<Json<T>, Problem>;

pub(crate) fn all() -> Routes {
    let parts = [
        runs::routes(),
        actions::routes(),
        guards::routes(),
        models::routes(),
        usage::routes(),
        admin::routes(),
        health::routes(),
    ];
    parts.into_iter().fold(Routes::with_openapi(Base::openapi()), Routes::merge)
}
