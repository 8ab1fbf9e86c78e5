//! The configured tasks, and any others for which runs wait.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{FailedTick, Time, read};
use crate::{
    config::{Config, Kind, Priority},
    store::postgres::{Postgres, Result, query},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Task {
    pub name: String,
    /// False for a task that is not in this process's config, but has jobs waiting.
    pub known: bool,
    /// `sync` or `action`. Null if it is not known.
    #[serde(skip_deserializing)]
    #[schema(value_type = Option<String>)]
    pub kind: Option<Kind>,
    pub provider: Option<String>,
    /// `high`, `normal` or `low`.
    #[serde(skip_deserializing)]
    #[schema(value_type = Option<String>)]
    pub priority: Option<Priority>,
    /// The names that it declares.
    pub params: Vec<String>,
    /// Such as `every 1m`.
    pub schedules: Vec<String>,
    pub next_tick_at: Option<Time>,
    /// One for each schedule whose latest tick failed.
    pub failed_ticks: Vec<FailedTick>,
    pub paused: bool,
    /// Runs and parts that have not ended.
    pub open_jobs: i64,
    /// How many live workers can execute it. With none, its jobs wait.
    pub workers: i64,
}

const TASKS: &str = "
    with open as (
        select task as name, sum(jobs) as jobs from (
            select task, count(*) from syncfleet.jobs where outcome is null and routed group by task
            union all
            select task, count(*) from syncfleet.jobs where outcome is null and not routed group by task
        ) counts (task, jobs) group by task
    )
    select json_build_object(
        'name', name,
        'open_jobs', coalesce(jobs, 0),
        'paused', name in (select name from syncfleet.pauses where paused),
        'workers', (select count(*) from syncfleet.workers where expires_at > now() and name = any(tasks)))
    from unnest($1::text[]) configured (name) full join open using (name)";

/// With only what PostgreSQL knows of each.
pub async fn task_counts(postgres: &Postgres, config: &Config) -> Result<Vec<Task>> {
    read::json(postgres, query!(TASKS, Vec::from_iter(config.tasks.keys()))).await
}

/// Runs of tasks that the config lacks. It stops counting where it would get slow.
pub async fn unknown_runs(postgres: &Postgres, config: &Config) -> Result<i64> {
    let sql = "select count(*) from (
                   select from syncfleet.jobs where outcome is null and not routed and task <> all($1) limit 10000
               ) unknown";
    postgres
        .fetch_one(|| query!(sql, Vec::from_iter(config.tasks.keys())))
        .await
        .map(|(runs,)| runs)
}
