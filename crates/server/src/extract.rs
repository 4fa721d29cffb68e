//! The parts of a request, each refused with a problem that names the cause.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Bytes, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use checkrein_core::json;
use checkrein_engine::sign_in::Door;
use checkrein_engine::{Caller, Engine, Error};
use checkrein_policy::Policy;
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokio::time::timeout;

use crate::problem::Problem;

pub(crate) const MAX_BODY_MIB: usize = 1;
const BOM: &[u8] = "\u{feff}".as_bytes();
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const DISCARD_FOR: Duration = Duration::from_secs(2);
const RUN_HEADER: &str = "x-checkrein-run";

/// The other end of the connection, or the client that a proxy of ours has added to `X-Forwarded-For`.
pub(crate) fn client_address(parts: &Parts, policy: &Policy) -> IpAddr {
    let peer = parts
        .extensions
        .get()
        .map_or(Ipv4Addr::UNSPECIFIED.into(), |peer: &SocketAddr| peer.ip().to_canonical());
    let forwarded = || {
        let last = parts
            .headers
            .get_all("x-forwarded-for")
            .iter()
            .next_back()?
            .to_str()
            .ok()?
            .rsplit(',')
            .next()?
            .trim();
        last.parse().or_else(|_| last.parse().map(|with_port: SocketAddr| with_port.ip())).ok()
    };
    policy.proxies.contains(&peer).then(forwarded).flatten().unwrap_or(peer)
}

pub(crate) fn bearer(parts: &Parts) -> Option<&str> {
    let (scheme, credential) = parts.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| credential.trim())
}

/// Whoever presented a valid key, run token or JWT. It is extracted before any body is read.
pub(crate) struct Authenticated(pub Caller);

impl FromRequestParts<Arc<Engine>> for Authenticated {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, engine: &Arc<Engine>) -> Result<Self, Problem> {
        let missing = Error::Unauthenticated("send the header `Authorization: Bearer <key or run token>`");
        let proof = engine.authenticate(bearer(parts).ok_or(missing)?);
        Ok(Self(engine.attempt(Door::Api, client_address(parts, &engine.policy()), proof).await?))
    }
}

/// An agent key's name for its run.
pub(crate) struct RunName(pub Option<String>);

impl<S: Sync> FromRequestParts<S> for RunName {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let name =
            parts.headers.get(RUN_HEADER).map(|name| String::from_utf8(name.as_bytes().into())).transpose();
        name.map(Self).map_err(|_| Problem::invalid("`X-Checkrein-Run` is not UTF-8"))
    }
}

/// The id in the path. One that is malformed names nothing, like any other id that does not exist.
pub(crate) struct Id<T>(pub T);

impl<S: Send + Sync, T: FromStr> FromRequestParts<S> for Id<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let id = Path::<String>::from_request_parts(parts, state).await.ok().and_then(|id| id.parse().ok());
        id.map(Self).ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "not_found", "no such id"))
    }
}

pub(crate) struct Segments<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Segments<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let segments = Path::from_request_parts(parts, state).await;
        segments.map(|Path(segments)| Self(segments)).map_err(|error| Problem::invalid(error.body_text()))
    }
}

pub(crate) struct Params<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Params<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        Query::try_from_uri(&parts.uri)
            .map(|Query(params)| Self(params))
            .map_err(|error| Problem::invalid(error.body_text()))
    }
}

/// A JSON object. No body at all stands for an empty one.
pub(crate) struct Body<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        let value = match read_body(request.into_body(), MAX_BODY_MIB, |_| Ok(())).await?.trim_ascii() {
            [] => Value::Object(Map::new()),
            text => json::parse_strict(text)
                .map_err(|error| Problem::invalid(format!("the body is not valid JSON: {error}")))?,
        };
        if !value.is_object() {
            return Err(Problem::invalid("the body must be a JSON object"));
        }
        serde_path_to_error::deserialize(value).map(Self).map_err(|error| Problem::invalid(error.to_string()))
    }
}

/// A whole body, less any byte order mark. `make_room` is told each size before the body grows to it.
pub(crate) async fn read_body(
    mut body: axum::body::Body,
    most_mib: usize,
    mut make_room: impl FnMut(usize) -> Result<(), Problem>,
) -> Result<Bytes, Problem> {
    let too_large = || {
        Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "too_large",
            format!("a request's body is at most {most_mib} MiB"),
        )
    };
    let read = async {
        let announced = usize::try_from(body.size_hint().lower()).ok().filter(|size| *size <= most_mib << 20);
        let mut whole = Vec::with_capacity(announced.ok_or_else(too_large)?);
        while let Some(frame) = body.frame().await {
            let data =
                frame.map_err(|_| Problem::invalid("the body was cut off"))?.into_data().unwrap_or_default();
            match whole.len() + data.len() {
                size if size > most_mib << 20 => return Err(too_large()),
                size => make_room(size)?,
            }
            whole.extend_from_slice(&data);
        }
        Ok(Bytes::from(whole))
    };
    match timeout(BODY_TIMEOUT, read).await {
        Ok(Ok(whole)) => Ok(whole.slice(if whole.starts_with(BOM) { BOM.len() } else { 0 }..)),
        Ok(Err(problem)) => Err(discard(&mut body, problem).await),
        Err(_) => {
            Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "timeout", "the body did not arrive in 30 s"))
        }
    }
}

/// Many clients read no answer until they have sent everything, so a refused body is read away for a moment.
pub(crate) async fn discard(body: &mut axum::body::Body, problem: Problem) -> Problem {
    drop(timeout(DISCARD_FOR, async { while let Some(Ok(_)) = body.frame().await {} }).await);
    problem
}
