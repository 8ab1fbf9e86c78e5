//! Each scope's status and freshness.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::{Cause, ExactJson, Limit, List, Time, read};
use crate::{
    Stores,
    config::{Config, Kind, Task},
    json::{self, Map},
    postgres::PostgresError,
    scope,
};

/// A sync with its params.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Sync)]
pub struct SyncScope {
    pub scope: String,
    pub task: String,
    pub params: ExactJson,
    /// `ok`, `retry_pending`, `failed` or `never_synced`.
    pub status: String,
    /// Whether it has had no success within its `stale_after`.
    #[serde(skip_deserializing)]
    pub stale: bool,
    pub last_success_at: Option<Time>,
    pub last_failure_at: Option<Time>,
    pub last_run_id: Option<i64>,
    /// The run for which a manual one would be refused now.
    pub active_run_id: Option<i64>,
    pub next_retry_at: Option<Time>,
    #[serde(skip_deserializing)]
    pub next_tick_at: Option<Time>,
    /// How many keys' latest outcome is a failure.
    pub failed_keys: i64,
    /// The first 10 of those.
    pub failures: Vec<FailedKey>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FailedKey {
    /// Null for a run that failed as a whole.
    pub key: Option<String>,
    pub run_id: i64,
    pub error: Cause,
    pub failed_at: Time,
}

#[derive(Clone, Debug, Default)]
pub struct SyncFilter {
    pub task: Option<String>,
    /// Only scopes that are stale or have a failed key.
    pub troubled: bool,
    /// A page's `next`: only scopes that sort after it.
    pub cursor: Option<String>,
    pub limit: Limit,
}

const SYNCS: &str = "
    with page as materialized (
        select * from (
            (select scope, task, params from syncfleet.scopes
             where scope > $2 and ($1::text is null or task = $1)
               and ($5::jsonb is null or scope in (select scope from syncfleet.failures)
                    or coalesce(last_success_at, '-infinity') < now() - ($5 ->> task)::float8 * interval '1 second')
             order by scope limit $3)
            union all
            select scope, task, params::jsonb
            from jsonb_to_recordset($4::jsonb) expected (scope text, task text, params text, scheduled boolean)
            where scope > $2 and ($1::text is null or task = $1)
              and not exists (select from syncfleet.scopes where scope = expected.scope)
              and (scheduled or task not in (select task from syncfleet.scopes group by task))
        ) known order by scope limit $3
    )
    select to_json(sync) from (
        select page.*, coalesce(status, 'never_synced') as status,
               last_success_at, last_failure_at, last_run_id, next_retry_at,
               coalesce(slot_run, (
                   select coalesce(run_id, id) from syncfleet.jobs
                   where scope = page.scope and outcome is null and phase = 'running' limit 1
               )) as active_run_id,
               (select count(*) from syncfleet.failures where scope = page.scope) as failed_keys,
               array(
                   select json_build_object('key', nullif(key, ''), 'run_id', run_id, 'error', error, 'failed_at', failed_at)
                   from syncfleet.failures where scope = page.scope order by key limit 10
               ) as failures
        from page left join lateral (
            select * from syncfleet.scope_status where scope = page.scope limit 1
        ) known on true
    ) sync order by scope";

/// In the order of their scopes. A configured sync that has never run is listed too.
pub async fn syncs(stores: &Stores, filter: &SyncFilter) -> Result<List<SyncScope>, PostgresError> {
    let config = &stores.config;
    let query = sqlx::query_as(SYNCS)
        .bind(&filter.task)
        .bind(filter.cursor.as_deref().unwrap_or_default())
        .bind(filter.limit.and_one())
        .bind(expected(config))
        .bind(filter.troubled.then(|| stale_after(config)));
    let mut syncs: Vec<SyncScope> = read(&stores.postgres, query).await?;
    let now = Timestamp::now();
    for sync in &mut syncs {
        let Some(task) = config.tasks.get(&sync.task) else { continue };
        let is_fresh = |Time(success)| {
            now < success || now.duration_since(success).unsigned_abs() <= task.stale_after
        };
        sync.stale = !sync.last_success_at.is_some_and(is_fresh);
        sync.next_tick_at = next_tick(config, task, &sync.scope, now).map(Time);
    }
    Ok(List::page(syncs, filter.limit, |sync| sync.scope.clone()))
}

/// Each task's, in seconds.
fn stale_after(config: &Config) -> serde_json::Value {
    config.tasks.values().map(|task| (&task.name, task.stale_after.as_secs_f64())).collect()
}

/// The scopes to show before they have run: those that a schedule is sure to start, and for a sync
/// with none of those, its default one until it has any other.
fn expected(config: &Config) -> String {
    let mut expected = Vec::new();
    for task in config.tasks.values().filter(|task| task.kind == Kind::Sync) {
        let sure = task.schedules.iter().filter(|schedule| schedule.when.is_none());
        let mut all: Vec<Map> =
            sure.map(|schedule| config.schedule_params(task, schedule)).collect();
        let scheduled = !all.is_empty();
        if !scheduled {
            all.push(config.accept_params(task, Map::new()).unwrap_or_default());
        }
        let mut scopes: Vec<_> =
            all.into_iter().map(|params| (scope::scope(&task.name, &params), params)).collect();
        scopes.sort_by(|(a, _), (b, _)| a.cmp(b));
        scopes.dedup_by(|(a, _), (b, _)| a == b);
        expected.extend(scopes.into_iter().map(|(scope, params)| {
            let params = json::to_json(&params.into());
            json!({ "scope": scope, "task": task.name, "params": params, "scheduled": scheduled })
        }));
    }
    json!(expected).to_string()
}

/// A schedule with a `when` may supply any params, so it counts for every scope.
fn next_tick(config: &Config, task: &Task, scope: &str, now: Timestamp) -> Option<Timestamp> {
    let schedules = task.schedules.iter().filter(|schedule| {
        schedule.when.is_some()
            || scope::scope(&task.name, &config.schedule_params(task, schedule)) == scope
    });
    schedules.filter_map(|schedule| schedule.trigger.next_after(now)).min()
}
