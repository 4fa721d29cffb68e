//! The HTTP API, the MCP door and the console. They translate between HTTP and the engine, and decide nothing.

mod console;
mod extract;
mod listen;
mod mcp;
mod openapi;
mod problem;
mod routes;

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use checkrein_engine::Engine;
pub use listen::serve;
pub use openapi::document;

use crate::problem::Problem;

pub fn router(engine: Arc<Engine>) -> Router {
    let no_route =
        async || Problem::new(StatusCode::NOT_FOUND, "not_found", "no such route; /openapi.json lists them");
    let no_method = async || {
        Problem::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", "this route has other methods")
    };
    routes::all()
        .split_for_parts()
        .0
        .merge(routes::hooks::routes())
        .merge(mcp::routes())
        .fallback(no_route)
        .method_not_allowed_fallback(no_method)
        .merge(console::routes())
        .with_state(engine)
}
