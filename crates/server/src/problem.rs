//! Errors as RFC 9457 problems.

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use checkrein_core::{Conflict, Refusal};
use checkrein_engine::{Error, FactsNeeded};
use serde::Serialize;
use utoipa::ToSchema;

pub(crate) const MEDIA_TYPE: &str = "application/problem+json";
const LONGEST_DETAIL: usize = 1000;

#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct Problem {
    /// Always `about:blank`; `code` tells problems apart.
    r#type: &'static str,
    title: &'static str,
    pub status: u16,
    /// What a program should branch on.
    pub code: &'static str,
    pub detail: String,
    /// With `facts_needed`.
    #[serde(flatten)]
    needed: Option<Box<FactsNeeded>>,
    /// In seconds.
    #[serde(skip)]
    retry_after: Option<u64>,
}

impl Problem {
    pub fn new(status: StatusCode, code: &'static str, detail: impl Into<String>) -> Self {
        let mut detail = detail.into();
        detail.truncate(detail.floor_char_boundary(LONGEST_DETAIL));
        Self {
            r#type: "about:blank",
            title: status.canonical_reason().unwrap_or_default(),
            status: status.as_u16(),
            code,
            detail,
            needed: None,
            retry_after: (status == StatusCode::SERVICE_UNAVAILABLE).then_some(1),
        }
    }

    pub fn invalid(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", detail)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let (status, code) = match &error {
            Error::Unauthenticated(_) => (StatusCode::UNAUTHORIZED, "unauthenticated"),
            Error::TooManyFailures(wait) => {
                let problem = Self::new(StatusCode::TOO_MANY_REQUESTS, "rate_limited", error.to_string());
                return Self { retry_after: Some(wait.as_secs() + 1), ..problem };
            }
            Error::FactsNeeded(needed) => {
                let problem = Self::new(StatusCode::CONFLICT, "facts_needed", error.to_string());
                return Self { needed: Some(Box::new(needed.clone())), ..problem };
            }
            Error::Invalid(detail) => return Self::invalid(detail),
            Error::Refused(Refusal::NotFound(_)) => (StatusCode::NOT_FOUND, "not_found"),
            Error::Refused(Refusal::Forbidden(_)) => (StatusCode::FORBIDDEN, "forbidden"),
            Error::Refused(Refusal::Conflict(kind @ Conflict::PolicyOutdated, _)) => {
                (StatusCode::SERVICE_UNAVAILABLE, kind.as_str())
            }
            Error::Refused(Refusal::Conflict(kind, _)) => (StatusCode::CONFLICT, kind.as_str()),
            Error::Unavailable(_) | Error::IntentModel(_) => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
            // The cause names hosts and files, which is for the operator and not for the caller.
            Error::Store(checkrein_store::Error::Unavailable(_)) => {
                return Self::new(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "unavailable",
                    "the gateway's database is unavailable",
                );
            }
            Error::Store(cause) => {
                tracing::error!(%cause, "a request failed");
                return Self::new(
                    StatusCode::INTERNAL_SERVER_ERROR,
                    "internal",
                    "the gateway failed; its log says why",
                );
            }
        };
        Self::new(status, code, error.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = self.around(axum::Json(&self));
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE));
        response
    }
}

impl Problem {
    /// The problem's status and headers, around any body.
    pub fn around(&self, body: impl IntoResponse) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (status, body).into_response();
        let headers = response.headers_mut();
        headers.extend(self.retry_after.map(|seconds| (RETRY_AFTER, seconds.into())));
        if status == StatusCode::UNAUTHORIZED {
            headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
