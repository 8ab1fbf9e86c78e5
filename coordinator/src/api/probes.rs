//! The routes that an orchestrator asks, which need no token.

use std::time::Duration;

use axum::extract::State;
use syncfleet_shared::{StoreError, Stores, observe::metrics};
use tokio::time::timeout;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::problem::Problem;

const PATIENCE: Duration = Duration::from_secs(3);

pub fn routes() -> OpenApiRouter<Stores> {
    OpenApiRouter::new().routes(routes!(healthz)).routes(routes!(readyz)).routes(routes!(scrape))
}

/// Whether the process is alive
///
/// It answers on the runtime that the services use, and asks no store.
#[utoipa::path(
    get, path = "/healthz", tag = "probes",
    responses((status = OK, description = "It is", body = String)),
)]
async fn healthz() -> &'static str {
    "ok\n"
}

/// Whether it can accept work
///
/// It can while Redis is merely down.
#[utoipa::path(
    get, path = "/readyz", tag = "probes",
    responses(
        (status = OK, description = "It can", body = String),
        (status = SERVICE_UNAVAILABLE, description = "PostgreSQL takes no writes, or Redis is set up wrongly"),
    ),
)]
async fn readyz(State(stores): State<Stores>) -> Result<&'static str, Problem> {
    // Anyone may ask, so the cause, which can name hosts and roles, is left out.
    let store = match timeout(PATIENCE, stores.can_accept()).await {
        Ok(Ok(())) => return Ok("ok\n"),
        Ok(Err(StoreError::Postgres(_))) => "PostgreSQL",
        Ok(Err(StoreError::Redis(_))) => "Redis",
        Ok(Err(StoreError::Misfit(misfit))) => return Err(Problem::unavailable(misfit)),
        Err(_) => "a store",
    };
    Err(Problem::unavailable(format!("{store} is unavailable")))
}

/// Metrics for Prometheus
#[utoipa::path(
    get, path = "/metrics", tag = "probes", operation_id = "metrics",
    responses((
        status = OK, description = "This process's counts and the fleet's state",
        body = String, content_type = "application/openmetrics-text",
    )),
)]
async fn scrape(State(stores): State<Stores>) -> metrics::Scrape {
    metrics::of_coordinator(&stores).await
}
