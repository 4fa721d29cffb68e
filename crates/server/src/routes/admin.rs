//! Every route here needs the role `admin`, apart from a member's own sign-in link.

use axum::Json;
use checkrein_core::session::Pass;
use checkrein_core::{KeyId, Role, UserId};
use checkrein_engine::sign_in::link_path;
use checkrein_engine::views::{KeyView, MemberView};
use checkrein_engine::{List, Paging};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{Answer, Gateway, Routes};
use crate::extract::{Authenticated, Body, Id, Params, Segments};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_members))
        .routes(routes!(grant_role, revoke_role))
        .routes(routes!(create_key, list_keys))
        .routes(routes!(revoke_key))
        .routes(routes!(create_sign_in_link))
        .routes(routes!(pause))
        .routes(routes!(resume))
}

/// List members
#[utoipa::path(get, path = "/v1/members", tag = "admin", params(Paging),
    responses((status = 200, description = "A page of members", body = List<MemberView>)))]
async fn list_members(
    engine: Gateway,
    Authenticated(caller): Authenticated,
    Params(paging): Params<Paging>,
) -> Answer<List<MemberView>> {
    Ok(Json(engine.admin(&caller)?.members(&paging).await?))
}

/// Give a role, creating the member if need be
#[utoipa::path(put, path = "/v1/members/{user}/roles/{role}", tag = "admin", params(("user" = String, Path), ("role" = String, Path)),
    responses((status = 200, description = "The member", body = MemberView)))]
async fn grant_role(
    engine: Gateway,
    Authenticated(caller): Authenticated,
    Segments((user, role)): Segments<(UserId, Role)>,
) -> Answer<MemberView> {
    Ok(Json(engine.admin(&caller)?.grant(user, vec![role]).await?))
}

/// Take a role away
///
/// It counts at once, also for what the member has approved and is not sent yet.
#[utoipa::path(delete, path = "/v1/members/{user}/roles/{role}", tag = "admin", params(("user" = String, Path), ("role" = String, Path)),
    responses((status = 200, description = "The member", body = MemberView)))]
async fn revoke_role(
    engine: Gateway,
    Authenticated(caller): Authenticated,
    Segments((user, role)): Segments<(UserId, Role)>,
) -> Answer<MemberView> {
    Ok(Json(engine.admin(&caller)?.revoke(user, vec![role]).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewKey {
    user: UserId,
    /// Added to the member's roles. A member who does not exist yet needs at least one.
    #[serde(default)]
    #[schema(max_items = 100)]
    roles: Vec<Role>,
}

/// Make a key
#[utoipa::path(post, path = "/v1/keys", tag = "admin", request_body = NewKey,
    responses((status = 200, description = "The key, which is shown only here", body = KeyView)))]
async fn create_key(
    engine: Gateway,
    Authenticated(caller): Authenticated,
    Body(new): Body<NewKey>,
) -> Answer<KeyView> {
    Ok(Json(engine.admin(&caller)?.create_key(new.user, new.roles).await?))
}

/// List keys, without their secrets
#[utoipa::path(get, path = "/v1/keys", tag = "admin", params(Paging),
    responses((status = 200, description = "A page of keys", body = List<KeyView>)))]
async fn list_keys(
    engine: Gateway,
    Authenticated(caller): Authenticated,
    Params(paging): Params<Paging>,
) -> Answer<List<KeyView>> {
    Ok(Json(engine.admin(&caller)?.keys(&paging).await?))
}

/// Revoke a key
#[utoipa::path(delete, path = "/v1/keys/{id}", tag = "admin", params(("id" = String, Path)),
    responses((status = 200, description = "The key", body = KeyView)))]
async fn revoke_key(
    engine: Gateway,
    Authenticated(caller): Authenticated,
    Id(id): Id<KeyId>,
) -> Answer<KeyView> {
    Ok(Json(engine.admin(&caller)?.revoke_key(id).await?))
}

#[derive(Serialize, ToSchema)]
struct SignInLink {
    /// Only a path, if the policy has no `public_url`.
    url: String,
}

/// Make a one-time link that signs the caller in to the console
#[utoipa::path(post, path = "/v1/sign-in-links", tag = "admin",
    responses((status = 200, description = "The link, which works once within 15 minutes", body = SignInLink)))]
async fn create_sign_in_link(engine: Gateway, Authenticated(caller): Authenticated) -> Answer<SignInLink> {
    let path = link_path(&engine.issue_pass(&caller, Pass::Link).await?);
    Ok(Json(SignInLink { url: engine.policy().public_url.clone().unwrap_or_default() + &path }))
}

#[derive(Serialize, ToSchema)]
struct Switch {
    paused: bool,
}

/// Pause the tenant
///
/// Every new call is denied, and so is every approved action that has not been sent.
#[utoipa::path(post, path = "/v1/pause", tag = "admin", responses((status = 200, description = "The switch", body = Switch)))]
async fn pause(engine: Gateway, Authenticated(caller): Authenticated) -> Answer<Switch> {
    engine.admin(&caller)?.set_paused(true).await?;
    Ok(Json(Switch { paused: true }))
}

/// Resume the tenant
#[utoipa::path(post, path = "/v1/resume", tag = "admin", responses((status = 200, description = "The switch", body = Switch)))]
async fn resume(engine: Gateway, Authenticated(caller): Authenticated) -> Answer<Switch> {
    engine.admin(&caller)?.set_paused(false).await?;
    Ok(Json(Switch { paused: false }))
}
