//! Every route here needs the role `admin`.

use axum::Json;
use checkrein_core::{Day, UsageId};
use checkrein_engine::usage::{Total, Totals, UsageView};
use checkrein_engine::{List, Paging};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{Answer, Gateway, Routes};
use crate::extract::{Authenticated, Body, Id, Params};
use crate::problem::Problem;

const MOST_GROUPS: usize = 10_000;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_usage)).routes(routes!(total_usage)).routes(routes!(settle_usage))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Listed {
    Unresolved,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct UsageQuery {
    #[param(inline)]
    status: Option<Listed>,
    /// The `next` of the page before.
    cursor: Option<String>,
    #[param(minimum = 1, maximum = 200, default = 50)]
    limit: Option<usize>,
}

/// List reservations and what they came to, newest first
#[utoipa::path(get, path = "/v1/usage", tag = "usage", params(UsageQuery),
    responses((status = 200, description = "A page of records", body = List<UsageView>)))]
async fn list_usage(
    engine: Gateway,
    Authenticated(caller): Authenticated,
    Params(UsageQuery { status, cursor, limit }): Params<UsageQuery>,
) -> Answer<List<UsageView>> {
    Ok(Json(engine.admin(&caller)?.usage(status.is_some(), &Paging { cursor, limit }).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct TotalsQuery {
    /// Any of `tenant`, `model`, `run` and `day`, with commas between. By default, `model`.
    by: Option<String>,
    /// The first day, as in `2027-01-31`.
    from: Option<String>,
    /// The last day.
    to: Option<String>,
}

fn day(text: Option<&str>) -> Result<Option<Day>, Problem> {
    text.map(str::parse)
        .transpose()
        .map_err(|_| Problem::invalid("`from` and `to` are days, as in 2027-01-31"))
}

/// Add up usage
#[utoipa::path(get, path = "/v1/usage/totals", tag = "usage", params(TotalsQuery),
    responses((status = 200, description = "Up to 10,000 groups, in one page", body = List<Total>)))]
async fn total_usage(
    engine: Gateway,
    Authenticated(caller): Authenticated,
    Params(query): Params<TotalsQuery>,
) -> Answer<List<Total>> {
    let admin = engine.admin(&caller)?;
    let by = query.by.as_deref().unwrap_or("model").split(',').map(str::parse).collect::<Result<_, _>>()?;
    let mut totals = Totals::new(by, [day(query.from.as_deref())?, day(query.to.as_deref())?], MOST_GROUPS)?;
    admin.add_up_usage(&mut totals).await?;
    Ok(Json(List { items: totals.into_rows(), next: None }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Settle {
    /// What the provider billed, in millionths of a dollar.
    cost_micros: u64,
}

/// Settle an unresolved reservation
#[utoipa::path(post, path = "/v1/usage/{id}/settle", tag = "usage", params(("id" = String, Path)), request_body = Settle,
    responses((status = 200, description = "The record", body = UsageView)))]
async fn settle_usage(
    engine: Gateway,
    Authenticated(caller): Authenticated,
    Id(id): Id<UsageId>,
    Body(Settle { cost_micros }): Body<Settle>,
) -> Answer<UsageView> {
    Ok(Json(engine.admin(&caller)?.settle(id, cost_micros).await?))
}
