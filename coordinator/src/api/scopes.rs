//! What is stored of each scope beyond its status, and forgetting it.

use axum::{Json, extract::State};
use syncfleet_shared::{
    Stores,
    observe::reports::{self, List, Reject, RejectFilter, Watermark, WatermarkFilter},
    operations::{self, Forgotten},
};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    extract::{Actor, Nothing, Path, Query},
    problem::Problem,
};

pub fn routes() -> OpenApiRouter<Stores> {
    OpenApiRouter::new()
        .routes(routes!(list_watermarks))
        .routes(routes!(list_rejects))
        .routes(routes!(forget_scope))
}

/// List where each sync's next run starts
#[utoipa::path(
    get, path = "/v1/watermarks", tag = "fleet", params(WatermarkFilter),
    responses((status = OK, description = "A page of watermarks, by scope and key", body = List<Watermark>)),
)]
async fn list_watermarks(
    State(stores): State<Stores>,
    Query(filter): Query<WatermarkFilter>,
) -> Result<Json<List<Watermark>>, Problem> {
    Ok(Json(reports::watermarks(&stores.postgres, &stores.config, &filter).await?))
}

/// List the rows that their tables refused
#[utoipa::path(
    get, path = "/v1/rejects", tag = "fleet", params(RejectFilter),
    responses((status = OK, description = "A page of rejects, newest first", body = List<Reject>)),
)]
async fn list_rejects(
    State(stores): State<Stores>,
    Query(filter): Query<RejectFilter>,
) -> Result<Json<List<Reject>>, Problem> {
    Ok(Json(reports::rejects(&stores.postgres, &filter).await?))
}

/// Forget a scope's status, failures and watermarks, and cancel its waiting retries
#[utoipa::path(
    delete, path = "/v1/syncs/{scope}", tag = "fleet",
    params(("scope" = String, Path, description = "As it is listed, with any `%` sent as `%25`")),
    responses(
        (status = OK, description = "What was forgotten", body = Forgotten),
        (status = CONFLICT, description = "The scope is active, and nothing was changed"),
    ),
)]
async fn forget_scope(
    State(stores): State<Stores>,
    Path(scope): Path<String>,
    _: Query<Nothing>,
    Actor(actor): Actor,
) -> Result<Json<Forgotten>, Problem> {
    Ok(Json(operations::forget_scope(&stores, &scope, &actor).await?))
}
