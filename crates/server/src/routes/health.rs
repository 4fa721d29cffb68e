//! The routes that need no credential. They tell nothing about any tenant.

use std::sync::LazyLock;

use axum::Json;
use axum::http::HeaderMap;
use axum::http::header::ACCEPT;
use axum::response::{IntoResponse, Redirect, Response};
use checkrein_core::PolicyVersion;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa::openapi::OpenApi;
use utoipa_axum::routes;

use super::{Answer, Gateway, Routes};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(about))
        .routes(routes!(health))
        .routes(routes!(readiness))
        .routes(routes!(openapi))
}

#[derive(Serialize, ToSchema)]
struct About {
    name: &'static str,
    version: &'static str,
    openapi: &'static str,
}

const ABOUT: About =
    About { name: "Checkrein", version: env!("CARGO_PKG_VERSION"), openapi: "/openapi.json" };

/// Say what this is
///
/// A browser is sent on to the console.
#[utoipa::path(get, path = "/", tag = "health", security(()), responses((status = 200, description = "Name and version", body = About)))]
async fn about(headers: HeaderMap) -> Response {
    let is_browser = headers.get(ACCEPT).is_some_and(|kinds| kinds.as_bytes().starts_with(b"text/html"));
    if is_browser { Redirect::to(crate::console::HOME).into_response() } else { Json(ABOUT).into_response() }
}

/// Whether the process is alive
#[utoipa::path(get, path = "/healthz", tag = "health", security(()), responses((status = 200, description = "It is", body = About)))]
async fn health() -> Json<About> {
    Json(ABOUT)
}

#[derive(Serialize, ToSchema)]
struct Ready {
    policy: PolicyVersion,
}

/// Whether the gateway can decide calls
///
/// 503 if its database does not answer, its policy is not the one in force, or it is shutting down.
#[utoipa::path(get, path = "/readyz", tag = "health", security(()),
    responses((status = 200, description = "It can, under this policy", body = Ready)))]
async fn readiness(engine: Gateway) -> Answer<Ready> {
    engine.check_ready().await?;
    Ok(Json(Ready { policy: engine.policy().version }))
}

/// This document
#[utoipa::path(get, path = "/openapi.json", tag = "health", security(()),
    responses((status = 200, description = "OpenAPI 3.1", body = Object)))]
async fn openapi() -> Json<&'static OpenApi> {
    static DOCUMENT: LazyLock<OpenApi> = LazyLock::new(crate::document);
    Json(&DOCUMENT)
}
