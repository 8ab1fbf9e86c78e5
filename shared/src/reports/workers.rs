//! The live workers and their leases.

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Time, read};
use crate::{Stores, postgres::PostgresError};

/// For each provider.
const MOST_LEASES: usize = 1000;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Worker {
    pub id: String,
    pub config_hash: String,
    /// The tasks that it can execute.
    pub tasks: Vec<String>,
    pub concurrency: i64,
    /// How many jobs it had when it last reported, a few seconds ago at most.
    pub running: i64,
    pub started_at: Time,
    /// Oldest first, out of the first 1,000 of each provider. Null while Redis is out.
    pub leases: Option<Vec<Lease>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Lease {
    pub run_id: i64,
    pub job_id: i64,
    pub task: String,
    pub scope: Option<String>,
    pub key: Option<String>,
    pub started_at: Time,
    /// Unless the worker renews it.
    pub expires_at: Time,
}

const WORKERS: &str = "
    with leases as (
        select worker, json_agg(json_build_object(
            'run_id', coalesce(run_id, id), 'job_id', id, 'task', task, 'scope', scope, 'key', nullif(key, ''),
            'started_at', leased_at, 'expires_at', to_timestamp(expiry / 1000.0)) order by leased_at, id) as held
        from unnest($1::bigint[], $2::bigint[]) lease (id, expiry) join syncfleet.jobs using (id)
        where outcome is null and phase = 'running' group by worker
    )
    select to_json(report) from (
        select id, config_hash, tasks, concurrency, running, started_at,
               case when $3 then coalesce(held, '[]') end as leases
        from syncfleet.workers left join leases on worker = id where expires_at > now()
    ) report order by started_at, id";

/// Oldest first.
pub async fn workers(stores: &Stores) -> Result<Vec<Worker>, PostgresError> {
    // Redis says which jobs are leased, since PostgreSQL would have to read its whole backlog.
    let asked = stores.queues().into_keys().map(|queue| stores.redis.leases(queue, MOST_LEASES));
    let leases: Result<Vec<_>, _> = join_all(asked).await.into_iter().collect();
    let answered = leases.is_ok();
    let (jobs, expiries): (Vec<_>, Vec<_>) = leases.into_iter().flatten().flatten().unzip();
    read(&stores.postgres, sqlx::query_as(WORKERS).bind(jobs).bind(expiries).bind(answered)).await
}
