//! The few hours of calls and backlog that the dashboard draws, without a Prometheus.

use std::{
    sync::atomic::{AtomicI64, Ordering::Relaxed},
    time::Duration,
};

use sqlx::{postgres::PgArguments, query::QueryAs};

use crate::{
    failure::Category,
    postgres::{Postgres, PostgresError},
    redis::Snapshot,
};

/// The time that one sample covers.
pub const STEP: Duration = Duration::from_secs(10);
pub const KEPT: Duration = Duration::from_secs(6 * 3600);

/// Processes share a sample's row. One that froze on it must not tie up the others' connections.
const LONGEST_WAIT: Duration = Duration::from_millis(500);

/// One provider's calls that are in no sample yet: ok, throttled and failed.
#[derive(Default)]
pub struct Tally([AtomicI64; 3]);

impl Tally {
    pub(super) fn count(&self, category: Option<Category>) {
        let [ok, throttled, failed] = &self.0;
        let calls = match category {
            None => ok,
            Some(Category::RateLimited | Category::Quota) => throttled,
            Some(_) => failed,
        };
        calls.fetch_add(1, Relaxed);
    }

    /// Moves the calls into the current sample. If that fails they wait for the next time.
    pub async fn save(&self, postgres: &Postgres, provider: &str) -> Result<(), PostgresError> {
        let counts @ [ok, throttled, failed] =
            self.0.each_ref().map(|calls| calls.swap(0, Relaxed));
        if counts == [0; 3] {
            return Ok(());
        }
        let sql = "
            insert into syncfleet.samples as sample (provider, ok, throttled, failed) values ($1, $2, $3, $4)
            on conflict (at, provider) do update
            set ok = sample.ok + $2, throttled = sample.throttled + $3, failed = sample.failed + $4";
        let query = sqlx::query_as(sql).bind(provider).bind(ok).bind(throttled).bind(failed);
        write(postgres, query).await.inspect_err(|_| {
            for (calls, unsaved) in self.0.iter().zip(counts) {
                calls.fetch_add(unsaved, Relaxed);
            }
        })
    }
}

/// A sample keeps the largest backlog that was seen during it.
pub async fn save_backlog(
    postgres: &Postgres,
    provider: &str,
    snapshot: &Snapshot,
) -> Result<(), PostgresError> {
    let queues = || snapshot.queues.iter();
    let due: u64 = queues().map(|queue| queue.due + queue.closing_due).sum();
    let delayed = queues().map(|queue| queue.total).sum::<u64>().saturating_sub(due);
    let sql = "
        insert into syncfleet.samples as sample (provider, running, due, delayed) values ($1, $2, $3, $4)
        on conflict (at, provider) do update set running = $2, due = $3, delayed = $4
        where $2 + $3 + $4 > coalesce(sample.running + sample.due + sample.delayed, -1)";
    let query = sqlx::query_as(sql).bind(provider).bind(snapshot.leases as i64);
    write(postgres, query.bind(due as i64).bind(delayed as i64)).await
}

pub async fn delete_old(postgres: &Postgres) -> Result<(), PostgresError> {
    let sql = "delete from syncfleet.samples where ctid = any(array(
                   select ctid from syncfleet.samples where at < now() - $1 * interval '1 second'
                   order by at limit 5000 for update skip locked))";
    postgres.fetch(|| sqlx::query_as::<_, ()>(sql).bind(KEPT.as_secs_f64())).await.map(drop)
}

async fn write(
    postgres: &Postgres,
    query: QueryAs<'_, sqlx::Postgres, (), PgArguments>,
) -> Result<(), PostgresError> {
    let mut tx = postgres.begin_with(postgres.patience(), Some(LONGEST_WAIT)).await?;
    match tx.fetch(query).await {
        Ok(_) => tx.commit().await,
        Err(error) => {
            tx.abandon(&error).await;
            Err(error)
        }
    }
}

/// A provider's samples over one stretch of time.
pub struct Column {
    pub provider: String,
    /// How many stretches ago. The current one is 0.
    pub age: usize,
    /// Ok, throttled and failed.
    pub calls: [i64; 3],
    /// Running, due and delayed, at their peak.
    pub backlog: [i64; 3],
}

/// The latest `count` stretches of `width`, a multiple of [`STEP`]. Empty ones are left out.
pub async fn columns(
    postgres: &Postgres,
    width: Duration,
    count: usize,
) -> Result<Vec<Column>, PostgresError> {
    let sql = "
        with chart as (
            select date_bin(width, now(), 'epoch') as latest, width from make_interval(secs => $1) width
        )
        select provider, (extract(epoch from latest - start) / $1)::integer, calls, peak[2:] from chart, lateral (
            select provider, date_bin(width, at, 'epoch') as start,
                   array[sum(ok), sum(throttled), sum(failed)]::bigint[] as calls,
                   max(array[running + due + delayed, running, due, delayed]) filter (where due is not null) as peak
            from syncfleet.samples where at > latest - width * ($2 - 1) - interval '1 second' and at <= now()
            group by provider, start
        ) stretch";
    let query = || sqlx::query_as(sql).bind(width.as_secs_f64()).bind(count as i32);
    let column =
        |(provider, age, calls, backlog): (String, i32, [i64; 3], Option<[i64; 3]>)| Column {
            provider,
            age: age.unsigned_abs() as usize,
            calls,
            backlog: backlog.unwrap_or_default(),
        };
    Ok(postgres.fetch(query).await?.into_iter().map(column).collect())
}
