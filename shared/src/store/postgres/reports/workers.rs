//! The live workers and their leases.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Time, read};
use crate::store::postgres::{Postgres, Result, query};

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

/// `leases` are jobs with their expiries, if Redis has told them.
pub async fn live_workers(
    postgres: &Postgres,
    leases: Option<Vec<(i64, i64)>>,
) -> Result<Vec<Worker>> {
    let (jobs, expiries): (Vec<_>, Vec<_>) = leases.iter().flatten().copied().unzip();
    read::json(postgres, query!(WORKERS, jobs, expiries, leases.is_some())).await
}
