//! The configured tasks, and any others for which runs wait.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Time, read};
use crate::{
    Stores,
    config::{Kind, Priority},
    postgres::PostgresError,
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

/// In the order of their names.
pub async fn tasks(stores: &Stores) -> Result<Vec<Task>, PostgresError> {
    let configured = &stores.config.tasks;
    let query = sqlx::query_as(TASKS).bind(Vec::from_iter(configured.keys().cloned()));
    let now = Timestamp::now();
    let mut tasks = BTreeMap::new();
    for mut report in read::<Task>(&stores.postgres, query).await? {
        if let Some(task) = configured.get(&report.name) {
            report = Task {
                known: true,
                kind: Some(task.kind),
                provider: task.provider.as_ref().map(|provider| provider.name.clone()),
                priority: Some(task.priority),
                params: task.params.clone(),
                schedules: task.schedules.iter().map(|each| each.trigger.to_string()).collect(),
                next_tick_at: task.next_tick(now).map(Time),
                ..report
            };
        }
        tasks.insert(report.name.clone(), report);
    }
    Ok(tasks.into_values().collect())
}
