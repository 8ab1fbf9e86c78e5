//! The scheduler's two tables: where each schedule stands, and what became of each instant.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use syncfleet_shared::{
    StoreError, Stores,
    postgres::{PostgresError, Tx},
};

use super::Scheduler;
use crate::services::service::{Pass, Service};

pub enum Skip {
    Active(i64),
    Recent(Option<i64>),
    NoRows,
    Missed(usize),
    Error(String),
}

impl Skip {
    fn reason(&self) -> &'static str {
        match self {
            Self::Active(_) => "active",
            Self::Recent(_) => "recent",
            Self::NoRows => "no_rows",
            Self::Missed(_) => "missed",
            Self::Error(_) => "error",
        }
    }
}

pub struct Record {
    subject: String,
    /// The run that was started.
    pub outcome: Result<i64, Skip>,
}

impl Record {
    pub fn started(scope: &str, run: i64) -> Self {
        Self { subject: scope.into(), outcome: Ok(run) }
    }

    pub fn skipped(subject: &str, skip: Skip) -> Self {
        Self { subject: subject.into(), outcome: Err(skip) }
    }

    fn reason(&self) -> Option<&'static str> {
        self.outcome.as_ref().err().map(Skip::reason)
    }

    fn run(&self) -> Option<i64> {
        match self.outcome {
            Ok(run) | Err(Skip::Active(run) | Skip::Recent(Some(run))) => Some(run),
            Err(_) => None,
        }
    }

    fn instants(&self) -> i64 {
        if let Err(Skip::Missed(count)) = self.outcome { count as i64 } else { 1 }
    }

    fn message(&self) -> Option<&str> {
        if let Err(Skip::Error(message)) = &self.outcome { Some(message) } else { None }
    }

    fn log(&self, task: &str, instant: Timestamp) {
        let (subject, reason, run) = (&self.subject, self.reason(), self.run());
        match self.outcome {
            Ok(_) => tracing::debug!(task, subject, %instant, run, "run scheduled"),
            Err(Skip::NoRows) => {
                tracing::debug!(task, subject, %instant, reason, "instant skipped")
            }
            Err(Skip::Active(_) | Skip::Recent(_)) => {
                tracing::info!(task, subject, %instant, reason, run, "instant skipped");
            }
            Err(Skip::Missed(_) | Skip::Error(_)) => {
                let (instants, error) = (self.instants(), self.message());
                tracing::warn!(task, subject, %instant, reason, instants, error, "instant skipped");
            }
        }
    }
}

pub async fn now(tx: &mut Tx) -> Result<Timestamp, PostgresError> {
    let sql = "select syncfleet.millis(date_trunc('milliseconds', clock_timestamp()))";
    tx.fetch_one(sqlx::query_as(sql)).await.map(timestamp)
}

fn timestamp((millis,): (i64,)) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or(Timestamp::MAX)
}

impl Scheduler {
    /// The first instant not yet handled, which for a new schedule is `first`.
    pub(super) async fn register(
        &self,
        tx: &mut Tx,
        first: Timestamp,
    ) -> Result<Timestamp, PostgresError> {
        // Reading first means no wait for a coordinator that is moving the row on.
        let sql = "
            with known as (select next_at from syncfleet.schedules where task = $1 and schedule = $2),
            added as (
                insert into syncfleet.schedules
                select $1, $2, $3::timestamptz where not exists (select from known)
                on conflict do nothing
            )
            select syncfleet.millis(coalesce((select next_at from known), $3::timestamptz))";
        let query = sqlx::query_as(sql).bind(&self.task.name).bind(&self.name);
        tx.fetch_one(query.bind(first.to_string())).await.map(timestamp)
    }

    /// False if another coordinator has the instant, or has already handled it.
    pub(super) async fn lock(&self, tx: &mut Tx, due: Timestamp) -> Result<bool, PostgresError> {
        let sql = "select from syncfleet.schedules
                   where task = $1 and schedule = $2 and syncfleet.millis(next_at) = $3
                   for update skip locked";
        let query = sqlx::query_as::<_, ()>(sql).bind(&self.task.name).bind(&self.name);
        Ok(!tx.fetch(query.bind(due.as_millisecond())).await?.is_empty())
    }

    /// Waits for the schedule's row, and returns its time.
    pub(super) async fn await_turn(&self, tx: &mut Tx) -> Result<Timestamp, PostgresError> {
        let sql = "insert into syncfleet.schedules values ($1, $2, 'epoch')
                   on conflict (task, schedule) do update set next_at = schedules.next_at
                   returning syncfleet.millis(next_at)";
        tx.fetch_one(sqlx::query_as(sql).bind(&self.task.name).bind(&self.name))
            .await
            .map(timestamp)
    }

    pub(super) async fn advance(&self, tx: &mut Tx, next: Timestamp) -> Result<(), PostgresError> {
        let sql = "update syncfleet.schedules set next_at = $3::timestamptz
                   where task = $1 and schedule = $2";
        let query = sqlx::query_as::<_, ()>(sql).bind(&self.task.name).bind(&self.name);
        tx.fetch(query.bind(next.to_string())).await.map(drop)
    }

    /// Those of the scopes that no other schedule has taken this instant for.
    pub(super) async fn claim(
        &self,
        tx: &mut Tx,
        instant: Timestamp,
        scopes: Vec<&String>,
    ) -> Result<BTreeSet<String>, PostgresError> {
        let sql = "insert into syncfleet.ticks (task, instant, subject)
                   select $1, $2::timestamptz, unnest($3::text[])
                   on conflict do nothing returning subject";
        let query =
            sqlx::query_as(sql).bind(&self.task.name).bind(instant.to_string()).bind(scopes);
        Ok(tx.fetch(query).await?.into_iter().map(|(scope,)| scope).collect())
    }

    pub(super) async fn record(
        &self,
        tx: &mut Tx,
        instant: Timestamp,
        records: &[Record],
    ) -> Result<(), PostgresError> {
        let sql = "
            insert into syncfleet.ticks (task, instant, subject, skipped, run_id, instants, message)
            select $1, $2::timestamptz, *
            from unnest($3::text[], $4::text[], $5::bigint[], $6::bigint[], $7::text[])
            on conflict (task, instant, subject) do update
            set skipped = excluded.skipped, run_id = excluded.run_id, message = excluded.message";
        let query = sqlx::query_as::<_, ()>(sql)
            .bind(&self.task.name)
            .bind(instant.to_string())
            .bind(Vec::from_iter(records.iter().map(|record| &record.subject)))
            .bind(Vec::from_iter(records.iter().map(Record::reason)))
            .bind(Vec::from_iter(records.iter().map(Record::run)))
            .bind(Vec::from_iter(records.iter().map(Record::instants)))
            .bind(Vec::from_iter(records.iter().map(Record::message)));
        tx.fetch(query).await?;
        records.iter().for_each(|record| record.log(&self.task.name, instant));
        Ok(())
    }
}

/// Deletes records older than `keep`, and the schedules of configs that nobody runs any more.
pub struct Pruner(pub Stores);

/// A record outlives a very short `keep`, because a slower schedule may yet reach its instant.
/// A schedule that is dropped and later brought back must not catch up on the time between.
const PRUNE: &str = "
    with abandoned as (
        delete from syncfleet.schedules where (task, schedule) in (
            select task, schedule from syncfleet.schedules
            where next_at < now() - interval '1 hour'
              and (task, schedule) not in (select * from unnest($2::text[], $3::text[]))
            for update skip locked)
    )
    delete from syncfleet.ticks where ctid = any(array(
        select ctid from syncfleet.ticks
        where recorded_at < now() - greatest($1, 60) * interval '1 second'
        limit 5000 for update skip locked))
    returning 1";

impl Service for Pruner {
    const NAME: &'static str = "schedule_retention";

    fn interval(&self) -> Duration {
        Duration::from_secs(60)
    }

    async fn run_once(&mut self) -> Result<Pass, StoreError> {
        let known =
            Scheduler::all(&self.0).into_iter().map(|one| (one.task.name.clone(), one.name));
        let (tasks, names): (Vec<_>, Vec<_>) = known.unzip();
        let keep = self.0.config.fleet.keep.as_secs_f64();
        let query = || sqlx::query_as::<_, ()>(PRUNE).bind(keep).bind(&tasks).bind(&names);
        Ok(Pass::of(self.0.postgres.fetch(query).await?.len()))
    }
}
