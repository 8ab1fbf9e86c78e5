//! Each scope's status and freshness.

use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};

use super::{Cause, ExactJson, Limit, Time, read};
use crate::{
    config::{Config, Kind},
    store::postgres::{Postgres, Result, query},
    value::{
        json::{self, Map},
        scope,
    },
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

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SyncFilter {
    pub task: Option<String>,
    /// Only scopes that are stale or have a failed key.
    #[serde(skip)]
    pub troubled: bool,
    /// The previous page's `next`.
    pub cursor: Option<String>,
    #[param(value_type = Option<i64>, minimum = 1, maximum = 200, default = 50)]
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

/// One more than a page, with `stale` and `next_tick_at` left to the caller.
pub async fn scopes(
    postgres: &Postgres,
    config: &Config,
    filter: &SyncFilter,
) -> Result<Vec<SyncScope>> {
    let (after, limit) = (filter.cursor.as_deref().unwrap_or_default(), filter.limit.and_one());
    let troubled = filter.troubled.then(|| stale_after(config));
    read::json(postgres, query!(SYNCS, &filter.task, after, limit, expected(config), troubled))
        .await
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
