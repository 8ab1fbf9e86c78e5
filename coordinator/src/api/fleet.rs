//! The state of the fleet, and pausing parts of it.

use axum::{Json, extract::State};
use serde::Deserialize;
use syncfleet_shared::{
    Stores,
    config::{DEFAULT_PROVIDER, UnknownName},
    observe::reports::{
        self, AuditEntry, AuditFilter, List, Obstacle, Provider, SyncFilter, SyncScope, Task,
        Worker,
    },
    operations::{self, Effect},
};
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    answer::{Answer, answer},
    body::{self, JsonBody},
    extract::{Actor, Nothing, Path, Query},
    problem::Problem,
};

pub fn routes() -> OpenApiRouter<Stores> {
    OpenApiRouter::new()
        .routes(routes!(list_syncs))
        .routes(routes!(list_tasks))
        .routes(routes!(list_providers))
        .routes(routes!(list_workers))
        .routes(routes!(list_obstacles))
        .routes(routes!(list_audit))
        .routes(routes!(pause_provider))
        .routes(routes!(resume_provider))
        .routes(routes!(pause_task))
        .routes(routes!(resume_task))
}

/// List each scope's status and freshness
#[utoipa::path(
    get, path = "/v1/syncs", tag = "fleet", params(SyncFilter),
    responses((status = OK, description = "A page of syncs, by scope", body = List<SyncScope>)),
)]
async fn list_syncs(
    State(stores): State<Stores>,
    Query(filter): Query<SyncFilter>,
) -> Result<Json<List<SyncScope>>, Problem> {
    Ok(Json(reports::syncs(&stores, &filter).await?))
}

/// List the configured tasks, and any others for which runs wait
#[utoipa::path(
    get, path = "/v1/tasks", tag = "fleet",
    responses((status = OK, description = "Every task, by name", body = List<Task>)),
)]
async fn list_tasks(State(stores): State<Stores>) -> Result<Json<List<Task>>, Problem> {
    Ok(Json(List::whole(reports::tasks(&stores).await?)))
}

/// List each provider's budget and backlog, and why its work waits
#[utoipa::path(
    get, path = "/v1/providers", tag = "fleet",
    responses((status = OK, description = "Every provider, by name", body = List<Provider>)),
)]
async fn list_providers(State(stores): State<Stores>) -> Result<Json<List<Provider>>, Problem> {
    Ok(Json(List::whole(reports::providers(&stores).await?)))
}

/// List the live workers and their leases
#[utoipa::path(
    get, path = "/v1/workers", tag = "fleet",
    responses((status = OK, description = "Every worker, oldest first", body = List<Worker>)),
)]
async fn list_workers(State(stores): State<Stores>) -> Result<Json<List<Worker>>, Problem> {
    Ok(Json(List::whole(reports::workers(&stores).await?)))
}

/// List what keeps work from running, such as a lock or a store's fault
#[utoipa::path(
    get, path = "/v1/obstacles", tag = "fleet",
    responses((status = OK, description = "Every obstacle, causes first", body = List<Obstacle>)),
)]
async fn list_obstacles(State(stores): State<Stores>) -> Json<List<Obstacle>> {
    Json(List::whole(reports::obstacles(&stores).await))
}

/// List manual runs, cancels, retries and pauses
#[utoipa::path(
    get, path = "/v1/audit", tag = "fleet", params(AuditFilter),
    responses((status = OK, description = "A page of entries, newest first", body = List<AuditEntry>)),
)]
async fn list_audit(
    State(stores): State<Stores>,
    Query(filter): Query<AuditFilter>,
) -> Result<Json<List<AuditEntry>>, Problem> {
    Ok(Json(reports::audit(&stores.postgres, &filter).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ResumeRequest {
    /// Also end the wait that the provider asked for, release the jobs that met it, and close its breaker.
    #[serde(default)]
    clear_hold: bool,
    /// With `clear_hold`: do only that, and leave a pause as it is.
    #[serde(default)]
    keep_pause: bool,
}

impl ResumeRequest {
    async fn carry_out(self, stores: &Stores, name: &str, actor: &str) -> Result<Effect, Problem> {
        Ok(match (self.keep_pause, self.clear_hold) {
            (true, true) => operations::clear_hold(stores, name, actor).await?,
            (true, false) => return Err(Problem::invalid("keep_pause: it needs clear_hold")),
            (false, clears_hold) => operations::resume(stores, name, clears_hold, actor).await?,
        })
    }
}

/// Stop calling a provider
#[utoipa::path(
    post, path = "/v1/providers/{name}/pause", tag = "fleet", params(("name" = String, Path)),
    responses((status = OK, description = "The provider", body = Answer<Provider>)),
)]
async fn pause_provider(
    State(stores): State<Stores>,
    Path(name): Path<String>,
    Actor(actor): Actor,
) -> Result<Json<Answer<Provider>>, Problem> {
    check_provider(&stores, &name)?;
    let effect = operations::pause(&stores, &name, &actor).await?;
    Ok(answer(provider(&stores, &name).await?, &effect))
}

/// Call a paused provider again
#[utoipa::path(
    post, path = "/v1/providers/{name}/resume", tag = "fleet", params(("name" = String, Path)),
    request_body = Option<ResumeRequest>,
    responses((status = OK, description = "The provider", body = Answer<Provider>)),
)]
async fn resume_provider(
    State(stores): State<Stores>,
    Path(name): Path<String>,
    _: Query<Nothing>,
    Actor(actor): Actor,
    JsonBody(body): JsonBody,
) -> Result<Json<Answer<Provider>>, Problem> {
    check_provider(&stores, &name)?;
    let effect = body::object::<ResumeRequest>(&body)?.carry_out(&stores, &name, &actor).await?;
    Ok(answer(provider(&stores, &name).await?, &effect))
}

/// Stop starting a task's jobs
#[utoipa::path(
    post, path = "/v1/tasks/{task}/pause", tag = "fleet", params(("task" = String, Path)),
    responses((status = OK, description = "The task", body = Answer<Task>)),
)]
async fn pause_task(
    State(stores): State<Stores>,
    Path(name): Path<String>,
    Actor(actor): Actor,
) -> Result<Json<Answer<Task>>, Problem> {
    stores.config.task(&name)?;
    let effect = operations::pause(&stores, &name, &actor).await?;
    Ok(answer(task(&stores, &name).await?, &effect))
}

/// Start a paused task's jobs again
#[utoipa::path(
    post, path = "/v1/tasks/{task}/resume", tag = "fleet", params(("task" = String, Path)),
    request_body = Option<ResumeRequest>,
    responses((status = OK, description = "The task", body = Answer<Task>)),
)]
async fn resume_task(
    State(stores): State<Stores>,
    Path(name): Path<String>,
    _: Query<Nothing>,
    Actor(actor): Actor,
    JsonBody(body): JsonBody,
) -> Result<Json<Answer<Task>>, Problem> {
    stores.config.task(&name)?;
    let effect = body::object::<ResumeRequest>(&body)?.carry_out(&stores, &name, &actor).await?;
    Ok(answer(task(&stores, &name).await?, &effect))
}

fn check_provider(stores: &Stores, name: &str) -> Result<(), UnknownName> {
    let providers = &stores.config.providers;
    let is_default = name == DEFAULT_PROVIDER && stores.tasks_by_provider().contains_key(name);
    if is_default || providers.contains_key(name) {
        return Ok(());
    }
    Err(UnknownName::new("provider", name, providers.keys()))
}

async fn provider(stores: &Stores, name: &str) -> Result<Provider, Problem> {
    let found =
        reports::providers(stores).await?.into_iter().find(|provider| provider.name == name);
    found.ok_or_else(|| Problem::internal(format!("no report on {name}")))
}

async fn task(stores: &Stores, name: &str) -> Result<Task, Problem> {
    let found = reports::tasks(stores).await?.into_iter().find(|task| task.name == name);
    found.ok_or_else(|| Problem::internal(format!("no report on {name}")))
}
