//! The providers' own routes. Every answer, an error too, has the shape that their clients expect.

use axum::Json;
use axum::body::Body;
use axum::extract::{FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use checkrein_core::action::Code;
use checkrein_dialects::{Dialect, Vendor};
use checkrein_engine::models::{ModelError, ModelReply, ModelRequest, ReplyBody};
use checkrein_engine::sign_in::Door;
use checkrein_engine::{Caller, Error};
use serde_json::Value;
use utoipa_axum::routes;

use super::{Gateway, Routes};
use crate::extract::{RunName, Segments, bearer, client_address, discard, read_body};
use crate::problem::Problem;

const MAX_BODY_MIB: usize = 32;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(create_chat_completion))
        .routes(routes!(create_response))
        .routes(routes!(create_message))
        .routes(routes!(count_response_tokens))
        .routes(routes!(count_message_tokens))
        .routes(routes!(list_models))
        // A model's name may hold slashes.
        .route("/v1/models/{*model}", axum::routing::get(get_model))
}

/// An error of the gateway's own, before it is given a vendor's shape.
struct Failure(Problem, Option<&'static str>);

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self(problem, None)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Problem::from(error).into()
    }
}

impl From<ModelError> for Failure {
    fn from(error: ModelError) -> Self {
        match error {
            ModelError::Gateway(error) => error.into(),
            ModelError::Rejected(why) => {
                Self(Problem::new(StatusCode::BAD_REQUEST, why.code, why.message), why.param)
            }
            ModelError::Denied(why) => {
                let is_spent = matches!(why.code, Code::Budget | Code::Limit);
                let status = if is_spent { StatusCode::PAYMENT_REQUIRED } else { StatusCode::FORBIDDEN };
                Problem::new(status, why.code.as_str(), why.message).into()
            }
        }
    }
}

fn in_shape(vendor: Vendor, answer: Result<impl IntoResponse, Failure>) -> Response {
    let Failure(problem, param) = match answer {
        Ok(answer) => return answer.into_response(),
        Err(failure) => failure,
    };
    let mut response =
        problem.around(Json(vendor.error(problem.status, problem.code, &problem.detail, param)));
    if !matches!(response.status(), StatusCode::REQUEST_TIMEOUT | StatusCode::SERVICE_UNAVAILABLE) {
        response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
    }
    response
}

/// Some clients send both headers, and one of the two is left over from the provider.
async fn authenticate(engine: &Gateway, parts: &Parts) -> Result<Caller, Error> {
    let api_key = parts.headers.get("x-api-key").and_then(|key| key.to_str().ok());
    let mut caller =
        Err(Error::Unauthenticated("send a key or a run token as `Authorization: Bearer` or `x-api-key`"));
    if bearer(parts).or(api_key).is_none() {
        return caller;
    }
    let either = async {
        for credential in [bearer(parts), api_key].into_iter().flatten() {
            if matches!(caller, Err(Error::Unauthenticated(_))) {
                caller = engine.authenticate(credential.trim()).await;
            }
        }
        caller
    };
    engine.attempt(Door::Api, client_address(parts, &engine.policy()), either).await
}

async fn receive(
    engine: &Gateway,
    dialect: Dialect,
    request: Request,
) -> Result<(Caller, ModelRequest), Failure> {
    let (mut parts, mut body) = request.into_parts();
    let admitted = async {
        let caller = authenticate(engine, &parts).await?;
        let RunName(run_name) = RunName::from_request_parts(&mut parts, &()).await?;
        Ok::<_, Problem>((caller, run_name, engine.room()?))
    };
    let (caller, run_name, mut room) = match admitted.await {
        Ok(admitted) => admitted,
        Err(problem) => return Err(discard(&mut body, problem).await.into()),
    };
    let body = read_body(body, MAX_BODY_MIB, |bytes| Ok(room.grow_to(bytes)?)).await?;
    let is_beta = parts.uri.query().is_some_and(|query| query.split('&').any(|pair| pair == "beta=true"));
    Ok((caller, ModelRequest { dialect, body, headers: parts.headers, is_beta, run_name, room }))
}

fn relay(reply: ModelReply) -> Response {
    reply.map(|body| match body {
        ReplyBody::Whole(bytes) => Body::from(bytes),
        ReplyBody::Stream(chunks) => Body::from_stream(chunks),
    })
}

async fn call(engine: Gateway, dialect: Dialect, request: Request) -> Response {
    let reply = async {
        let (caller, request) = receive(&engine, dialect, request).await?;
        Ok(relay(engine.call_model(caller, request).await?))
    };
    in_shape(dialect.vendor(), reply.await)
}

async fn count(engine: Gateway, dialect: Dialect, request: Request) -> Response {
    let reply = async {
        let (caller, request) = receive(&engine, dialect, request).await?;
        Ok(relay(engine.count_tokens(caller, request).await?))
    };
    in_shape(dialect.vendor(), reply.await)
}

macro_rules! provider_route {
    ($(#[$doc:meta])* $name:ident, $path:literal, $handle:ident, $dialect:ident) => {
        $(#[$doc])*
        #[utoipa::path(post, path = $path, tag = "models", request_body = Object,
            responses((status = 200, description = "The provider's answer", body = Object)))]
        async fn $name(engine: Gateway, request: Request) -> Response {
            $handle(engine, Dialect::$dialect, request).await
        }
    };
}

provider_route!(
    /// Call a model with OpenAI's Chat Completions
    create_chat_completion, "/v1/chat/completions", call, Chat
);
provider_route!(
    /// Call a model with OpenAI's Responses
    create_response, "/v1/responses", call, Responses
);
provider_route!(
    /// Call a model with Anthropic's Messages
    create_message, "/v1/messages", call, Messages
);
provider_route!(
    /// Count the input tokens of a Responses request
    count_response_tokens, "/v1/responses/input_tokens", count, Responses
);
provider_route!(
    /// Count the input tokens of a Messages request
    count_message_tokens, "/v1/messages/count_tokens", count, Messages
);

fn vendor_of(parts: &Parts) -> Vendor {
    if parts.headers.contains_key("anthropic-version") { Vendor::Anthropic } else { Vendor::OpenAi }
}

/// List the models that have a price
///
/// Anthropic's, in its shape, if the request has `anthropic-version`; otherwise OpenAI's. `/v1/models/{model}` reads one.
#[utoipa::path(get, path = "/v1/models", tag = "models",
    responses((status = 200, description = "All of them, in one page", body = Object)))]
async fn list_models(engine: Gateway, parts: Parts) -> Response {
    let vendor = vendor_of(&parts);
    let list = authenticate(&engine, &parts).await.map(|caller| Json(engine.models(&caller, vendor)));
    in_shape(vendor, list.map_err(Failure::from))
}

async fn get_model(engine: Gateway, mut parts: Parts) -> Response {
    let vendor = vendor_of(&parts);
    let model = async {
        let caller = authenticate(&engine, &parts).await?;
        let Segments(name) = Segments::<String>::from_request_parts(&mut parts, &()).await?;
        Ok::<Json<Value>, Failure>(Json(engine.model(&caller, vendor, &name)?))
    };
    in_shape(vendor, model.await)
}
