//! The pages that need no session, and ending one.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::request::Parts;
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use checkrein_core::Refusal;
use checkrein_core::session::Pass;
use checkrein_engine::sign_in::{Callback, Door, SIGN_IN_PATH};
use checkrein_engine::{Engine, Error};
use checkrein_policy::{Policy, Protocol};
use maud::html;
use serde::{Deserialize, Serialize};

use crate::console::cookies::{self, DEPARTURE, SESSION};
use crate::console::frame::{self, Page};
use crate::console::visit::{AsPage, NoFields, OpenForm, Posted, Preferences, Visit};
use crate::console::{HOME, parts};
use crate::extract::{Params, Segments, client_address};
use crate::problem::Problem;

const LONGEST_ABSENCE: Duration = Duration::from_mins(10);
const PREFERENCE_LIFETIME: Duration = Duration::from_hours(365 * 24);

type Gateway = State<Arc<Engine>>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Entry {
    token: String,
    next: String,
}

/// Only ever one of our own pages, so that no link can use us to send someone elsewhere.
fn own_page(address: &str) -> &str {
    let is_ours = address.strip_prefix(HOME).is_some_and(|rest| rest.starts_with(['/', '?']));
    if is_ours && address.bytes().all(|byte| byte.is_ascii_graphic()) && !address.contains("..") {
        address
    } else {
        HOME
    }
}

fn ways_in(request: &Parts, policy: &Policy, next: &str, failure: Option<&Error>) -> Response {
    let preferences = Preferences::of(&request.headers);
    let language = preferences.language;
    let failure = failure.map(|error| match error {
        Error::TooManyFailures(_) => language.say("Too many attempts have failed. Wait a minute and try again."),
        Error::Unauthenticated(_) => language.say("That did not sign you in. A link works once and for 15 minutes, and you must be a member of the tenant."),
        Error::Refused(Refusal::Forbidden(_)) => language.say("That did not sign you in. To use the console you must be a member of the tenant, with another role than agent."),
        _ => language.say("Signing in is not possible now. Try again in a moment."),
    });
    let content = html! {
        @if let Some(failure) = failure { p.notice.bad role="alert" { (failure) } }
        @for issuer in policy.issuers.iter().filter(|issuer| matches!(issuer.protocol, Protocol::OpenId { .. })) {
            a.button.primary href=(parts::address(&format!("{SIGN_IN_PATH}/{}", issuer.name), &[("next", next)])) { (language.fill("Continue with {}", &[&issuer.name])) }
        }
        form.stack method="post" action=(SIGN_IN_PATH) {
            input type="hidden" name="next" value=(next);
            label { (language.say("Your key or token")) input #token type="password" name="token" required autocomplete="current-password"; }
            button.button { (language.say("Sign in")) }
        }
        p.muted { (language.say("Or ask an admin for a one-time link. On the gateway's host, this prints one:")) }
        pre { "checkrein login --user NAME" }
    };
    frame::lone(preferences, language.say("Sign in"), &content).into_response()
}

/// A link's page only posts it, so that a preview of the link does not use it up.
pub(super) async fn show(
    State(engine): Gateway,
    visit: Result<Visit, Response>,
    request: Parts,
    AsPage(Params(entry)): AsPage<Params<Entry>>,
) -> Response {
    if entry.token.is_empty() {
        return ways_in(&request, &engine.policy(), &entry.next, None);
    }
    let preferences = Preferences::of(&request.headers);
    let language = preferences.language;
    let content = html! {
        // Someone else's link must not replace a session unnoticed.
        form.stack method="post" action=(SIGN_IN_PATH) data-submits-itself[visit.is_err()] {
            input type="hidden" name="token" value=(entry.token);
            input type="hidden" name="next" value=(entry.next);
            @if visit.is_ok() { p { (language.say("You are signed in already. This link replaces that session.")) } }
            button #continue .button.primary { (language.say("Continue")) }
        }
    };
    frame::lone(preferences, language.say("Sign in"), &content).into_response()
}

async fn enter(
    engine: &Engine,
    request: &Parts,
    next: &str,
    session: impl Future<Output = Result<String, Error>>,
) -> Response {
    let policy = engine.policy();
    match engine.attempt(Door::SignIn, client_address(request, &policy), session).await {
        Ok(session) => {
            let cookie = cookies::set(
                &cookies::bound_to_host(SESSION, &policy),
                &session,
                Pass::Session.lifetime(),
                &policy,
            );
            (AppendHeaders([cookie]), Redirect::to(own_page(next))).into_response()
        }
        Err(error) => Problem::from(error.clone()).around(ways_in(request, &policy, next, Some(&error))),
    }
}

pub(super) async fn with_token(
    State(engine): Gateway,
    OpenForm(request, entry): OpenForm<Entry>,
) -> Response {
    enter(&engine, &request, &entry.next, engine.sign_in(entry.token.trim())).await
}

/// What the browser keeps while it is at the identity provider.
#[derive(Default, Deserialize, Serialize)]
struct Absence {
    name: String,
    secret: String,
    next: String,
}

pub(super) async fn leave(
    State(engine): Gateway,
    AsPage(Segments(name)): AsPage<Segments<String>>,
    AsPage(Params(entry)): AsPage<Params<Entry>>,
) -> Page {
    let (departure, policy) = (engine.begin_openid(&name).await?, engine.policy());
    let absence = serde_urlencoded::to_string(Absence {
        name,
        secret: departure.secret,
        next: own_page(&entry.next).into(),
    });
    let cookie = cookies::set(
        &cookies::bound_to_host(DEPARTURE, &policy),
        &absence.unwrap_or_default(),
        LONGEST_ABSENCE,
        &policy,
    );
    Ok((AppendHeaders([cookie]), Redirect::to(&departure.url)).into_response())
}

pub(super) async fn come_back(
    State(engine): Gateway,
    request: Parts,
    AsPage(Params(callback)): AsPage<Params<Callback>>,
) -> Response {
    let (policy, engine) = (engine.policy(), &engine);
    let name = cookies::bound_to_host(DEPARTURE, &policy);
    let absence: Absence = cookies::read(&request.headers, &name)
        .and_then(|kept| serde_urlencoded::from_str(&kept).ok())
        .unwrap_or_default();
    let session = async {
        engine
            .issue_pass(&engine.finish_openid(&absence.name, &absence.secret, callback).await?, Pass::Session)
            .await
    };
    (
        AppendHeaders([cookies::set(&name, "", Duration::ZERO, &policy)]),
        enter(engine, &request, &absence.next, session).await,
    )
        .into_response()
}

pub(super) async fn sign_out(Posted(visit, _): Posted<NoFields>) -> Page {
    visit.engine.sign_out(&visit.session).await?;
    let cookie =
        cookies::set(&cookies::bound_to_host(SESSION, &visit.policy), "", Duration::ZERO, &visit.policy);
    Ok((AppendHeaders([cookie]), Redirect::to(SIGN_IN_PATH)).into_response())
}

#[derive(Deserialize)]
pub(super) struct Choice {
    language: Option<String>,
    theme: Option<String>,
    #[serde(default)]
    next: String,
}

pub(super) async fn prefer(State(engine): Gateway, OpenForm(_, choice): OpenForm<Choice>) -> Response {
    let is_word = |value: &String| value.len() <= 8 && value.bytes().all(|byte| byte.is_ascii_lowercase());
    let chosen = [(cookies::LANGUAGE, choice.language), (cookies::THEME, choice.theme)];
    let set = chosen.into_iter().filter_map(|(name, value)| {
        Some(cookies::set(name, &value.filter(is_word)?, PREFERENCE_LIFETIME, &engine.policy()))
    });
    (AppendHeaders(set), Redirect::to(own_page(&choice.next))).into_response()
}
