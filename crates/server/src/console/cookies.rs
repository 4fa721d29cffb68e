use std::time::Duration;

use axum::http::header::{COOKIE, SET_COOKIE};
use axum::http::{HeaderMap, HeaderName};
use checkrein_policy::Policy;
use cookie::{Cookie, SameSite};

pub(super) const SESSION: &str = "checkrein_session";
/// What a browser keeps while it is at an identity provider.
pub(super) const DEPARTURE: &str = "checkrein_departure";
pub(super) const LANGUAGE: &str = "checkrein_language";
pub(super) const THEME: &str = "checkrein_theme";

fn is_https(policy: &Policy) -> bool {
    policy.public_url.as_ref().is_some_and(|url| url.starts_with("https:"))
}

/// With this prefix a browser takes the cookie from no other host, not even a subdomain.
pub(super) fn bound_to_host(name: &str, policy: &Policy) -> String {
    [if is_https(policy) { "__Host-" } else { "" }, name].concat()
}

pub(super) fn read(headers: &HeaderMap, name: &str) -> Option<String> {
    let lines = headers.get_all(COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    lines
        .flat_map(Cookie::split_parse)
        .flatten()
        .find(|cookie| cookie.name() == name)
        .map(|cookie| cookie.value().into())
}

/// `Lax`, so that a link from a chat opens signed in. A lifetime of zero removes the cookie.
pub(super) fn set(name: &str, value: &str, lifetime: Duration, policy: &Policy) -> (HeaderName, String) {
    let cookie = Cookie::build((name, value))
        .path("/")
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(is_https(policy));
    (SET_COOKIE, cookie.max_age(lifetime.try_into().unwrap_or_default()).to_string())
}
