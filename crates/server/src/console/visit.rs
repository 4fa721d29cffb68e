//! Who is asking for a page, and whether a form really comes from one of ours.

use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::header::{ACCEPT_LANGUAGE, HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use checkrein_core::{Digest, Zone};
use checkrein_engine::desk::Desk;
use checkrein_engine::sign_in::SIGN_IN_PATH;
use checkrein_engine::{Caller, Engine, Error};
use checkrein_policy::Policy;
use maud::{Markup, html};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::language::{LANGUAGES, Language};
use super::trouble::Trouble;
use super::{HOME, cookies, parts};
use crate::extract::read_body;
use crate::problem::Problem;

#[derive(Clone, Copy)]
pub(super) struct Preferences {
    pub language: &'static Language,
    /// `None` follows the system.
    pub theme: Option<&'static str>,
}

impl Preferences {
    pub fn of(headers: &HeaderMap) -> Self {
        let chosen = cookies::read(headers, cookies::LANGUAGE).and_then(|code| Language::among(&code));
        let wanted = || Language::among(headers.get(ACCEPT_LANGUAGE)?.to_str().ok()?);
        let theme = cookies::read(headers, cookies::THEME);
        Self {
            language: chosen.or_else(wanted).unwrap_or(&LANGUAGES[0]),
            theme: ["light", "dark"].into_iter().find(|known| theme.as_deref() == Some(known)),
        }
    }
}

/// A signed-in member's request.
pub(super) struct Visit {
    pub engine: Arc<Engine>,
    pub policy: Arc<Policy>,
    pub caller: Caller,
    pub session: String,
    pub preferences: Preferences,
    /// The page's own address, or the home page for one that answers a form.
    pub address: String,
    /// Where the browser reaches us.
    pub origin: String,
}

impl Visit {
    pub fn desk(&self) -> Result<Desk<'_>, Error> {
        self.engine.desk(&self.caller)
    }

    pub fn language(&self) -> &'static Language {
        self.preferences.language
    }

    pub fn zone(&self) -> &Zone {
        &self.policy.profile(self.caller.tenant()).zone
    }

    /// Only a page of this session can know it.
    fn csrf_token(&self) -> Digest {
        Digest::of_parts(&["csrf", &self.session])
    }

    /// A form that [`Posted`] will accept. With a `question`, the script asks it first.
    pub fn form(&self, action: &str, question: Option<&str>, fields: &Markup) -> Markup {
        html! {
            form method="post" action=(action) data-confirm=[question] {
                input type="hidden" name="csrf" value=(self.csrf_token());
                (fields)
            }
        }
    }
}

impl FromRequestParts<Arc<Engine>> for Visit {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, engine: &Arc<Engine>) -> Result<Self, Response> {
        let policy = engine.policy();
        let session = cookies::read(&parts.headers, &cookies::bound_to_host(cookies::SESSION, &policy))
            .unwrap_or_default();
        let address = parts
            .uri
            .path_and_query()
            .filter(|_| parts.method == Method::GET)
            .map_or(HOME, |own| own.as_str())
            .to_owned();
        let host = parts.headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
        let origin = policy.public_url.clone().unwrap_or_else(|| format!("http://{host}"));
        match engine.session_holder(&session).await {
            Ok(caller) => Ok(Self {
                engine: engine.clone(),
                policy,
                caller,
                session,
                preferences: Preferences::of(&parts.headers),
                address,
                origin,
            }),
            Err(Error::Unauthenticated(_)) => {
                let next = if address == HOME { "" } else { &address };
                Err(Redirect::to(&parts::address(SIGN_IN_PATH, &[("next", next)])).into_response())
            }
            Err(error) => Err(Trouble::from(error).into_response()),
        }
    }
}

/// Browsers say where a request comes from, and no page can make them lie. Other clients have no cookie to abuse.
fn is_from_elsewhere(headers: &HeaderMap, policy: &Policy) -> bool {
    let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let is_ours = |origin: &str| {
        policy.public_url.as_deref() == Some(origin)
            || origin.split_once("://").is_some_and(|(_, host)| Some(host) == header(HOST.as_str()))
    };
    header("sec-fetch-site").is_some_and(|site| site != "same-origin")
        || header(ORIGIN.as_str()).is_some_and(|origin| !is_ours(origin))
}

fn fields<T: DeserializeOwned>(body: &[u8]) -> Result<T, Trouble> {
    Ok(serde_urlencoded::from_bytes(body).map_err(|error| Problem::invalid(error.to_string()))?)
}

async fn form_body(
    parts: &Parts,
    body: axum::body::Body,
    policy: &Policy,
) -> Result<axum::body::Bytes, Trouble> {
    if is_from_elsewhere(&parts.headers, policy) {
        return Err(Trouble::new(StatusCode::FORBIDDEN));
    }
    Ok(read_body(body, 1, |_| Ok(())).await?)
}

/// A form from one of our pages that need no session.
pub(super) struct OpenForm<T>(pub Parts, pub T);

impl<T: DeserializeOwned> FromRequest<Arc<Engine>> for OpenForm<T> {
    type Rejection = Trouble;

    async fn from_request(request: Request, engine: &Arc<Engine>) -> Result<Self, Trouble> {
        let (parts, body) = request.into_parts();
        let fields = fields(&form_body(&parts, body, &engine.policy()).await?)?;
        Ok(Self(parts, fields))
    }
}

/// A form from one of this session's pages.
pub(super) struct Posted<T>(pub Visit, pub T);

#[derive(Deserialize)]
pub(super) struct NoFields {}

impl<T: DeserializeOwned> FromRequest<Arc<Engine>> for Posted<T> {
    type Rejection = Response;

    async fn from_request(request: Request, engine: &Arc<Engine>) -> Result<Self, Response> {
        #[derive(Deserialize)]
        struct Token {
            csrf: Digest,
        }
        let (mut parts, body) = request.into_parts();
        let visit = Visit::from_request_parts(&mut parts, engine).await?;
        let read = async {
            let body = form_body(&parts, body, &visit.policy).await?;
            // Hashed once more, so the time that the comparison takes says nothing about the token.
            match fields::<Token>(&body) {
                Ok(Token { csrf }) if csrf.chain(b"") == visit.csrf_token().chain(b"") => fields(&body),
                _ => Err(Trouble::new(StatusCode::FORBIDDEN)),
            }
        };
        let fields = read.await.map_err(IntoResponse::into_response)?;
        Ok(Self(visit, fields))
    }
}

/// One of the API's extractors, with its refusal as a page.
pub(super) struct AsPage<E>(pub E);

impl<S: Send + Sync, E: FromRequestParts<S, Rejection = Problem>> FromRequestParts<S> for AsPage<E> {
    type Rejection = Trouble;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Trouble> {
        Ok(Self(E::from_request_parts(parts, state).await?))
    }
}
