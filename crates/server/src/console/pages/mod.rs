mod answers;
mod audit;
mod card;
mod inbox;
mod members;
mod overview;
mod policy;
mod runs;
mod sign_in;
mod talk;

use std::sync::Arc;

use axum::Router;
use axum::response::{IntoResponse, Redirect};
use axum::routing::{get, post};
use checkrein_engine::Engine;
use checkrein_engine::sign_in::SIGN_IN_PATH;

use super::HOME;
use super::frame::Page;

pub(super) fn routes() -> Router<Arc<Engine>> {
    Router::new()
        .route(HOME, get(inbox::show))
        .route("/console/usage/{id}/settle", post(inbox::settle))
        .route("/console/actions/{id}", get(card::show))
        .route("/console/actions/{id}/approve", post(answers::approve))
        .route("/console/actions/{id}/reject", post(answers::reject))
        .route("/console/actions/{id}/resolve", post(answers::resolve))
        .route("/console/runs", get(runs::list))
        .route("/console/runs/{id}", get(runs::show))
        .route("/console/runs/{id}/cancel", post(runs::cancel))
        .route("/console/runs/{id}/hand-back", post(talk::hand_back))
        .route("/console/overview", get(overview::show))
        .route("/console/audit", get(audit::show))
        .route("/console/audit/verify", post(audit::verify))
        .route("/console/audit/export", get(audit::export))
        .route("/console/members", get(members::show).post(members::change))
        .route("/console/policy", get(policy::show))
        .route("/console/pause", post(policy::pause))
        .route("/console/resume", post(policy::resume))
        .route(SIGN_IN_PATH, get(sign_in::show).post(sign_in::with_token))
        .route("/console/sign-in/callback", get(sign_in::come_back))
        .route("/console/sign-in/{name}", get(sign_in::leave))
        .route("/console/sign-out", post(sign_in::sign_out))
        .route("/console/preferences", post(sign_in::prefer))
}

/// After a change, so that reloading the page does not make it again.
fn see(address: &str) -> Page {
    Ok(Redirect::to(address).into_response())
}
