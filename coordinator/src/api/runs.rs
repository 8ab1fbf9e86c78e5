//! Starting, reading, cancelling and retrying runs.

use std::sync::Arc;

use axum::{
    Extension, Json,
    extract::State,
    http::{HeaderMap, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, value::RawValue};
use syncfleet_shared::{
    Stores,
    config::{Kind, Task},
    model::Priority,
    observe::reports::{self, JobFilter, List, Run, RunDetail, RunFilter},
    operations::{self, CallKey, Creation, NewRun, Origin},
};
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    answer::{Answer, answer},
    body::{self, JsonBody},
    extract::{self, Actor, Nothing, Path, Query},
    problem::Problem,
    waiters::{Wait, Waiters},
};

/// Each comes back in the answer, which the limit on the body's size alone would not bound.
const MOST_RUNS: usize = 10_000;
/// 9999-01-01, which is also where `syncfleet.enqueue` stops.
const LATEST_RUN_AT: Timestamp = Timestamp::constant(253_370_764_800, 0);

pub fn routes() -> OpenApiRouter<Stores> {
    OpenApiRouter::new()
        .routes(routes!(create_runs))
        .routes(routes!(list_runs))
        .routes(routes!(get_run))
        .routes(routes!(cancel_run))
        .routes(routes!(retry_run))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct RunRequest {
    /// Declared params that are left out take their defaults from the config.
    #[schema(value_type = Option<Object>)]
    params: Option<Box<RawValue>>,
    /// A key that the task has seen creates nothing, and gives the run that has it.
    #[schema(min_length = 1, max_length = 1000)]
    idempotency_key: Option<String>,
    /// Not before this time.
    #[schema(value_type = Option<String>, format = DateTime)]
    run_at: Option<Timestamp>,
    /// `high`, `normal` or `low`, in place of the task's.
    #[schema(value_type = Option<String>, pattern = "^(high|normal|low)$")]
    priority: Option<Priority>,
}

/// One run, or an array of up to 10,000.
#[derive(Deserialize, ToSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it only describes: an untagged enum cannot name a faulty field")]
enum RunRequests {
    One(RunRequest),
    Many(Vec<RunRequest>),
}

/// A run for an object, and a list in the same order for an array.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum Accepted {
    One(Box<Run>),
    Many(List<Run>),
}

/// Start runs of a task
///
/// An array is accepted or refused as a whole.
#[utoipa::path(
    post, path = "/v1/tasks/{task}/runs", tag = "runs",
    params(
        ("task" = String, Path), Wait,
        ("traceparent" = Option<String>, Header, nullable = false, description = "A W3C trace for the runs to continue"),
    ),
    request_body = Option<RunRequests>,
    responses(
        (status = ACCEPTED, description = "At least one run is new or, with `wait`, has not ended", body = Accepted),
        (status = OK, description = "The task has seen every idempotency key or, with `wait`, every run has ended", body = Accepted),
        (status = CONFLICT, description = "The sync is active, as `run_id`"),
    ),
)]
async fn create_runs(
    State(stores): State<Stores>,
    Path(task): Path<String>,
    Query(wait): Query<Wait>,
    Extension(waiters): Extension<Arc<Waiters>>,
    Actor(actor): Actor,
    headers: HeaderMap,
    JsonBody(body): JsonBody,
) -> Result<Response, Problem> {
    let (task, wait) = (stores.config.task(&task)?, wait.limit()?);
    let accept = |json: &RawValue| {
        new_run(&stores, task, json).map(|run| run.traceparent(extract::traceparent(&headers)))
    };
    let is_array = body.get().starts_with('[');
    let runs = if is_array { accept_each(&body, accept)? } else { vec![accept(&body)?] };
    let origin = if task.kind == Kind::Sync { Origin::Manual } else { Origin::Enqueue };
    let creations = operations::create(&stores, task, origin, &runs, &actor).await?;

    let any_new = creations.iter().any(|creation| matches!(creation, Creation::Created(_)));
    let status = |runs: &[Run]| {
        let is_open = wait.map_or(any_new, |_| runs.iter().any(|run| !run.state.is_final()));
        if is_open { StatusCode::ACCEPTED } else { StatusCode::OK }
    };
    let ids: Vec<_> = creations.into_iter().map(Creation::run).collect();
    waiters.until_ended(&ids, wait).await;
    Ok(match ids[..] {
        [id] if !is_array => {
            let run = reports::run(&stores, id).await?;
            (status(std::slice::from_ref(&run)), location(id), Json(Accepted::One(Box::new(run))))
                .into_response()
        }
        _ => {
            let runs = reports::runs_by_id(&stores.postgres, &ids).await?;
            (status(&runs), Json(Accepted::Many(List::whole(runs)))).into_response()
        }
    })
}

fn accept_each(
    array: &RawValue,
    accept: impl Fn(&RawValue) -> Result<NewRun, Problem>,
) -> Result<Vec<NewRun>, Problem> {
    let items: Vec<&RawValue> = serde_json::from_str(array.get()).map_err(Problem::malformed)?;
    if items.len() > MOST_RUNS {
        let cause = format!("the array has {} runs, and the limit is {MOST_RUNS}", items.len());
        return Err(Problem::too_large(cause));
    }
    let accept =
        |(index, item)| accept(item).map_err(|problem| problem.at(format!("item {index}")));
    items.into_iter().enumerate().map(accept).collect()
}

fn new_run(stores: &Stores, task: &Task, json: &RawValue) -> Result<NewRun, Problem> {
    let RunRequest { params, idempotency_key, run_at, priority } = body::object(json)?;
    let params = match body::data(stores, "params", params.as_deref())? {
        Value::Object(params) => params,
        Value::Null => Map::new(),
        _ => return Err(Problem::invalid("params: expected a JSON object")),
    };
    if run_at.is_some_and(|time| time >= LATEST_RUN_AT) {
        return Err(Problem::invalid("run_at: it must be before the year 9999"));
    }
    Ok(NewRun::new(&stores.config, task, params)?
        .idempotency_key(idempotency_key)?
        .run_at(run_at)
        .priority(priority))
}

fn location(run: i64) -> [(header::HeaderName, String); 1] {
    [(header::LOCATION, format!("/v1/runs/{run}"))]
}

/// List runs, newest first
#[utoipa::path(
    get, path = "/v1/runs", tag = "runs", params(RunFilter),
    responses((status = OK, description = "A page of runs", body = List<Run>)),
)]
async fn list_runs(State(stores): State<Stores>, uri: Uri) -> Result<Json<List<Run>>, Problem> {
    let (params, filter) = extract::query_with_repeated(&uri, "param")?;
    let param = params.iter().map(|param| param.parse()).collect::<Result<_, String>>();
    let filter = RunFilter {
        param: param.map_err(|cause| Problem::malformed(cause).at("param"))?,
        ..filter
    };
    Ok(Json(reports::runs(&stores.postgres, &filter).await?))
}

/// Get a run, with its parts, attempts and calls
#[utoipa::path(
    get, path = "/v1/runs/{id}", tag = "runs", params(("id" = i64, Path), JobFilter, Wait),
    responses((status = OK, description = "The run", body = RunDetail)),
)]
async fn get_run(
    State(stores): State<Stores>,
    Path(id): Path<i64>,
    Extension(waiters): Extension<Arc<Waiters>>,
    uri: Uri,
) -> Result<Json<RunDetail>, Problem> {
    let (mut waits, only): (_, JobFilter) = extract::query_with_repeated(&uri, "wait")?;
    waiters.until_ended(&[id], Wait { wait: waits.pop() }.limit()?).await;
    Ok(Json(reports::run_detail(&stores, id, &only).await?))
}

/// Cancel a run
#[utoipa::path(
    post, path = "/v1/runs/{id}/cancel", tag = "runs", params(("id" = i64, Path)),
    responses(
        (status = OK, description = "The run: `cancelled`, or `cancel_requested` until its jobs stop", body = Answer<Run>),
        (status = CONFLICT, description = "The run has ended in another way"),
    ),
)]
async fn cancel_run(
    State(stores): State<Stores>,
    Path(id): Path<i64>,
    Actor(actor): Actor,
) -> Result<Json<Answer<Run>>, Problem> {
    let effect = operations::cancel(&stores, id, &actor).await?.effect();
    Ok(answer(reports::run(&stores, id).await?, &effect))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct RetryRequest {
    /// Send a fresh `Idempotency-Key`, so that the provider does not replay a stored refusal. If the
    /// run's error is `uncertain`, the action may then take effect twice.
    #[serde(default)]
    new_key: bool,
}

/// Start a new run from a failed or cancelled one
///
/// Asking again gives the same new run, with `changed` false.
#[utoipa::path(
    post, path = "/v1/runs/{id}/retry", tag = "runs", params(("id" = i64, Path)),
    request_body = Option<RetryRequest>,
    responses(
        (status = ACCEPTED, description = "The new run", body = Answer<Run>),
        (status = CONFLICT, description = "The run has not failed, its sync is active as `run_id`, or `new_key` comes after a retry with the old key"),
    ),
)]
async fn retry_run(
    State(stores): State<Stores>,
    Path(id): Path<i64>,
    _: Query<Nothing>,
    Actor(actor): Actor,
    JsonBody(body): JsonBody,
) -> Result<Response, Problem> {
    let RetryRequest { new_key } = body::object(&body)?;
    let (new, tally) = operations::retry(&stores, id, CallKey::new_if(new_key), &actor).await?;
    if new_key && !operations::doubtful_retries(&stores, &[id], CallKey::New).await?.is_empty() {
        tracing::warn!("run {id} may have taken effect, and run {new} repeats it under a new key");
    }
    let run = answer(reports::run(&stores, new).await?, &tally.effect());
    Ok((StatusCode::ACCEPTED, location(new), run).into_response())
}
