//! The operator console: pages rendered here, with one style sheet and one small script.
//!
//! `maud` escapes whatever is put into a page. Text that a customer or a model wrote also goes through
//! [`parts::text`], which shows what would be invisible.

mod charts;
mod cookies;
mod frame;
mod language;
mod pages;
mod parts;
mod trouble;
mod visit;
mod words;

use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::extract::Request;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{Redirect, Response};
use axum::routing::{any, get};
use checkrein_core::Digest;
use checkrein_engine::Engine;

use self::trouble::Trouble;
use self::visit::Preferences;

pub(crate) const HOME: &str = "/console";
const STYLE: &str = include_str!("../../assets/console.css");
const SCRIPT: &str = include_str!("../../assets/console.js");
const ICON: &str = include_str!("../../assets/icon.svg");
/// In the address of each asset, so that a browser can keep them for good.
static ASSET_VERSION: LazyLock<String> =
    LazyLock::new(|| format!("{:.12}", Digest::of_parts(&[STYLE, SCRIPT, ICON]).to_string()));

const SECURITY_HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    // Not `no-referrer`, under which a browser sends no origin with our own forms.
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
];

pub(crate) fn routes() -> Router<Arc<Engine>> {
    let asset = |kind: &'static str, text: &'static str| {
        get(async move || {
            ([(CONTENT_TYPE, kind), (CACHE_CONTROL, "public, max-age=31536000, immutable")], text)
        })
    };
    pages::routes()
        .route("/console/assets/console.css", asset("text/css; charset=utf-8", STYLE))
        .route("/console/assets/console.js", asset("text/javascript; charset=utf-8", SCRIPT))
        .route("/console/assets/icon.svg", asset("image/svg+xml", ICON))
        .route("/console/", get(async || Redirect::to(HOME)))
        .route("/console/{*rest}", any(async || Trouble::new(StatusCode::NOT_FOUND)))
        .method_not_allowed_fallback(async || Trouble::new(StatusCode::METHOD_NOT_ALLOWED))
        .layer(middleware::from_fn(finish))
}

/// Gives an error its page, and every answer its headers.
async fn finish(request: Request, next: Next) -> Response {
    let preferences = Preferences::of(request.headers());
    let mut response = next.run(request).await;
    if let Some(trouble) = response.extensions_mut().remove::<Trouble>() {
        response = trouble.page(preferences);
    }
    let headers = response.headers_mut();
    for (name, value) in SECURITY_HEADERS {
        headers.insert(name, HeaderValue::from_static(value));
    }
    headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}
