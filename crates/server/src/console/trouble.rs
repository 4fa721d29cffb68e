//! Errors as pages.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use checkrein_engine::Error;
use maud::html;

use super::language::Language;
use super::visit::Preferences;
use super::{HOME, frame, parts};
use crate::problem::Problem;

/// It travels in a response's extensions, until the layer that knows the visitor's language gives it a page.
#[derive(Clone)]
pub(super) struct Trouble {
    status: StatusCode,
    /// In English, as the engine put it.
    detail: Option<String>,
}

impl Trouble {
    pub fn new(status: StatusCode) -> Self {
        Self { status, detail: None }
    }

    fn advice(&self, language: &'static Language) -> [&'static str; 2] {
        match self.status.as_u16() {
            403 => [
                language.say("Not allowed"),
                language
                    .say("Your roles do not allow this, or the page was out of date. Nothing was changed."),
            ],
            404 | 405 => [
                language.say("Not found"),
                language.say("There is no such page, or it belongs to another tenant."),
            ],
            ..500 => [
                language.say("That did not work"),
                language.say("Nothing was changed. Go back and check what you entered."),
            ],
            _ => [language.say("The gateway cannot answer now"), language.say("Try again in a moment.")],
        }
    }

    pub fn page(&self, preferences: Preferences) -> Response {
        let [title, advice] = self.advice(preferences.language);
        let body = html! {
            p { (advice) }
            @if let Some(detail) = &self.detail { p.muted lang="en" { (parts::text(detail)) } }
            a.button href=(HOME) { (preferences.language.say("Back to the inbox")) }
        };
        (self.status, frame::lone(preferences, title, &body)).into_response()
    }
}

impl From<Problem> for Trouble {
    fn from(problem: Problem) -> Self {
        let status = StatusCode::from_u16(problem.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        Self { status, detail: Some(problem.detail).filter(|_| status != StatusCode::NOT_FOUND) }
    }
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        Problem::from(error).into()
    }
}

impl IntoResponse for Trouble {
    fn into_response(self) -> Response {
        (self.status, axum::Extension(self)).into_response()
    }
}
