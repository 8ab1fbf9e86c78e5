//! The few hours of calls and backlog that the dashboard draws, without a Prometheus.

use std::time::Duration;

use super::{Postgres, Query, Result, query};
use crate::store::redis::Snapshot;

const KEPT: Duration = Duration::from_secs(6 * 3600);

/// Processes share a sample's row. One that froze on it must not tie up the others' connections.
const LONGEST_WAIT: Duration = Duration::from_millis(500);

/// Adds to the current sample's calls: ok, throttled and failed.
pub async fn add_calls(postgres: &Postgres, provider: &str, calls: [i64; 3]) -> Result<()> {
    let sql = "
        insert into syncfleet.samples as sample (provider, ok, throttled, failed) values ($1, $2, $3, $4)
        on conflict (at, provider) do update
        set ok = sample.ok + $2, throttled = sample.throttled + $3, failed = sample.failed + $4";
    write(postgres, query!(sql, provider, calls[0], calls[1], calls[2])).await
}

/// A sample keeps the largest backlog that was seen during it.
pub async fn save_backlog(postgres: &Postgres, provider: &str, snapshot: &Snapshot) -> Result<()> {
    let (running, due) = (snapshot.leases as i64, snapshot.due() as i64);
    let delayed = (snapshot.queued() as i64 - due).max(0);
    let sql = "
        insert into syncfleet.samples as sample (provider, running, due, delayed) values ($1, $2, $3, $4)
        on conflict (at, provider) do update set running = $2, due = $3, delayed = $4
        where $2 + $3 + $4 > coalesce(sample.running + sample.due + sample.delayed, -1)";
    write(postgres, query!(sql, provider, running, due, delayed)).await
}

pub async fn delete_old(postgres: &Postgres) -> Result<()> {
    let sql = "delete from syncfleet.samples where ctid = any(array(
                   select ctid from syncfleet.samples where at < now() - $1 * interval '1 second'
                   order by at limit 5000 for update skip locked))";
    postgres.count(|| query!(sql, KEPT.as_secs_f64())).await.map(drop)
}

async fn write(postgres: &Postgres, query: Query<'_, ()>) -> Result<()> {
    let mut tx = postgres.begin_with(postgres.patience(), Some(LONGEST_WAIT)).await?;
    let written = tx.execute(query).await;
    tx.conclude(written).await
}

/// A provider's samples over one stretch of time.
#[derive(sqlx::FromRow)]
pub struct Column {
    pub provider: String,
    /// How many stretches ago. The current one is 0.
    #[sqlx(try_from = "i32")]
    pub age: usize,
    /// Ok, throttled and failed.
    pub calls: [i64; 3],
    /// Running, due and delayed, at their peak.
    pub backlog: [i64; 3],
}

/// The latest `count` stretches of `width`, a multiple of a sample's. Empty ones are left out.
pub async fn columns(postgres: &Postgres, width: Duration, count: usize) -> Result<Vec<Column>> {
    let sql = "
        with chart as (
            select date_bin(width, now(), 'epoch') as latest, width from make_interval(secs => $1) width
        )
        select provider, (extract(epoch from latest - start) / $1)::integer as age, calls,
               coalesce(peak[2:], '{0, 0, 0}') as backlog from chart, lateral (
            select provider, date_bin(width, at, 'epoch') as start,
                   array[sum(ok), sum(throttled), sum(failed)]::bigint[] as calls,
                   max(array[running + due + delayed, running, due, delayed]) filter (where due is not null) as peak
            from syncfleet.samples where at > latest - width * ($2 - 1) - interval '1 second' and at <= now()
            group by provider, start
        ) stretch";
    postgres.fetch(|| query!(sql, width.as_secs_f64(), count as i32)).await
}
