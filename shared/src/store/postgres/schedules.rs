//! Where each schedule stands, and what became of each instant.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{Result, Tx, array, query};
use crate::{
    config::{Schedule, Task},
    value::scope,
};

/// Of a batch with more records than this, the log has one for each reason.
const LOGGED_IN_FULL: usize = 20;

pub enum Skip {
    Active(i64),
    Recent(Option<i64>),
    Locked,
    NoRows,
    Missed(usize),
    Error(String),
}

pub struct Record {
    /// A scope, or the schedule's name.
    pub subject: String,
    /// The run that was started.
    pub outcome: Result<i64, Skip>,
}

impl Record {
    fn reason(&self) -> Option<&'static str> {
        Some(match self.outcome.as_ref().err()? {
            Skip::Active(_) => "active",
            Skip::Recent(_) => "recent",
            Skip::Locked => "locked",
            Skip::NoRows => "no_rows",
            Skip::Missed(_) => "missed",
            Skip::Error(_) => "error",
        })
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
        match &self.outcome {
            Err(Skip::Error(message)) => Some(message),
            Err(Skip::Locked) => {
                Some("another transaction kept a scope locked until the next instant")
            }
            _ => None,
        }
    }

    /// `more` is how many like it go unlogged.
    fn log(&self, task: &str, instant: Timestamp, more: Option<usize>) {
        let (subject, reason, run) = (&self.subject, self.reason(), self.run());
        match self.outcome {
            Ok(_) => tracing::debug!(task, subject, %instant, run, more, "run scheduled"),
            Err(Skip::NoRows) => {
                tracing::debug!(task, subject, %instant, reason, "instant skipped")
            }
            Err(Skip::Active(_) | Skip::Recent(_)) => {
                tracing::info!(task, subject, %instant, reason, run, more, "instant skipped");
            }
            Err(Skip::Locked | Skip::Missed(_) | Skip::Error(_)) => {
                let (instants, error) = (self.instants(), self.message());
                tracing::warn!(task, subject, %instant, reason, instants, error, more, "instant skipped");
            }
        }
    }
}

pub async fn now(tx: &mut Tx) -> Result<Timestamp> {
    let sql = "select syncfleet.millis(date_trunc('milliseconds', clock_timestamp()))";
    tx.fetch_one(query!(sql)).await.map(timestamp)
}

fn timestamp((millis,): (i64,)) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or(Timestamp::MAX)
}

/// Before `when` is asked or its rows are used, so that a fault of theirs need not end the transaction.
pub async fn savepoint(tx: &mut Tx) -> Result<()> {
    tx.execute(query!("savepoint before_when")).await
}

pub async fn back_to_savepoint(tx: &mut Tx) -> Result<()> {
    tx.execute(query!("rollback to savepoint before_when")).await
}

#[derive(Clone, sqlx::FromRow)]
pub struct ScheduleRow {
    pub task: String,
    /// Identifies the schedule within its task, across configs.
    pub name: String,
}

impl ScheduleRow {
    /// One for each of a task's schedules. `when` is no part of the name, so editing it loses no instant.
    pub fn of(task: &Task) -> Vec<Self> {
        let name =
            |schedule: &Schedule| scope::scope(&schedule.trigger.to_string(), &schedule.params);
        let plain = Vec::from_iter(task.schedules.iter().map(name));
        let numbered = plain.iter().enumerate().map(|(index, name)| {
            match plain[..index].iter().filter(|earlier| *earlier == name).count() {
                0 => name.clone(),
                earlier => format!("{name} ({})", earlier + 1),
            }
        });
        numbered.map(|name| Self { task: task.name.clone(), name }).collect()
    }

    /// The first instant not yet handled, which for a new schedule is `first`.
    pub async fn register(&self, tx: &mut Tx, first: Timestamp) -> Result<Timestamp> {
        // Reading first means no wait for a coordinator that is moving the row on.
        let sql = "
            with known as (select next_at from syncfleet.schedules where task = $1 and schedule = $2),
            added as (
                insert into syncfleet.schedules
                select $1, $2, $3::timestamptz where not exists (select from known)
                on conflict do nothing
            )
            select syncfleet.millis(coalesce((select next_at from known), $3::timestamptz))";
        tx.fetch_one(query!(sql, &self.task, &self.name, first.to_string())).await.map(timestamp)
    }

    /// False if another coordinator has the instant, or has already handled it.
    pub async fn lock(&self, tx: &mut Tx, due: Timestamp) -> Result<bool> {
        let sql = "select from syncfleet.schedules
                   where task = $1 and schedule = $2 and syncfleet.millis(next_at) = $3
                   for update skip locked";
        Ok(!tx
            .fetch::<()>(query!(sql, &self.task, &self.name, due.as_millisecond()))
            .await?
            .is_empty())
    }

    /// Waits for the schedule's row, and returns its time.
    pub async fn await_turn(&self, tx: &mut Tx) -> Result<Timestamp> {
        let sql = "insert into syncfleet.schedules values ($1, $2, 'epoch')
                   on conflict (task, schedule) do update set next_at = schedules.next_at
                   returning syncfleet.millis(next_at)";
        tx.fetch_one(query!(sql, &self.task, &self.name)).await.map(timestamp)
    }

    pub async fn advance(&self, tx: &mut Tx, next: Timestamp) -> Result<()> {
        let sql = "update syncfleet.schedules set next_at = $3::timestamptz
                   where task = $1 and schedule = $2";
        tx.execute(query!(sql, &self.task, &self.name, next.to_string())).await
    }

    /// Those of the scopes that no other schedule has taken this instant for.
    pub async fn claim(
        &self,
        tx: &mut Tx,
        instant: Timestamp,
        scopes: Vec<&String>,
    ) -> Result<BTreeSet<String>> {
        let sql = "insert into syncfleet.ticks (task, instant, subject)
                   select $1, $2::timestamptz, unnest($3::text[])
                   on conflict do nothing returning subject";
        let query = query!(sql, &self.task, instant.to_string(), scopes);
        Ok(tx.fetch(query).await?.into_iter().map(|(scope,)| scope).collect())
    }

    /// Gives up the claim to scopes that will be tried again.
    pub async fn unclaim(&self, tx: &mut Tx, instant: Timestamp, scopes: &[String]) -> Result<()> {
        let sql = "delete from syncfleet.ticks where task = $1 and instant = $2::timestamptz and subject = any($3)";
        tx.execute(query!(sql, &self.task, instant.to_string(), scopes)).await
    }

    /// A new tick is under way, and has not failed so far.
    pub async fn clear_failure(&self, tx: &mut Tx) -> Result<()> {
        let sql = "delete from syncfleet.tick_failures where task = $1 and schedule = $2";
        tx.execute(query!(sql, &self.task, &self.name)).await
    }

    pub async fn skip(&self, tx: &mut Tx, instant: Timestamp, skip: Skip) -> Result<()> {
        self.record(tx, instant, &[Record { subject: self.name.clone(), outcome: Err(skip) }]).await
    }

    pub async fn record(&self, tx: &mut Tx, instant: Timestamp, records: &[Record]) -> Result<()> {
        let sql = "
            insert into syncfleet.ticks (task, instant, subject, skipped, run_id, instants, message)
            select $1, $2::timestamptz, *
            from unnest($3::text[], $4::text[], $5::bigint[], $6::bigint[], $7::text[])
            on conflict (task, instant, subject) do update
            set skipped = excluded.skipped, run_id = excluded.run_id, message = excluded.message";
        let query = query!(sql, &self.task, instant.to_string())
            .bind(array(records, |record| &record.subject))
            .bind(array(records, Record::reason))
            .bind(array(records, Record::run))
            .bind(array(records, Record::instants))
            .bind(array(records, Record::message));
        tx.execute(query).await?;
        if let Some(message) = records.iter().find_map(Record::message) {
            let sql = "insert into syncfleet.tick_failures values ($1, $2, $3::timestamptz, $4) on conflict do nothing";
            tx.execute(query!(sql, &self.task, &self.name, instant.to_string(), message)).await?;
        }

        let mut sorted = Vec::from_iter(records);
        sorted.sort_by_key(|record| record.reason());
        for alike in
            sorted.chunk_by(|a, b| records.len() > LOGGED_IN_FULL && a.reason() == b.reason())
        {
            alike[0].log(&self.task, instant, Some(alike.len() - 1).filter(|more| *more > 0));
        }
        Ok(())
    }
}
