//! Keeping a locked scope or job from delaying anything but its own work.
//!
//! A transaction that serves many scopes gives up after a moment, and goes on without those that are
//! locked. One that serves a single scope may wait, but only a quarter of the connections do at once.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use tokio::{sync::OwnedSemaphorePermit, time::sleep};

use super::{Postgres, Query, Result, Row, Tx, query};

/// Long enough for our own transactions to pass each other, and well short of `deadlock_timeout`.
const MOMENT: Duration = Duration::from_millis(100);
/// After this, a waiter makes way for the next.
const ALONE: Duration = Duration::from_millis(500);
const GLANCE: Duration = Duration::from_millis(10);

/// Begins a transaction that waits for any lock only a moment.
pub async fn begin_brief(postgres: &Postgres) -> Result<Tx> {
    postgres.begin_impatient(MOMENT).await
}

/// The right to keep a connection waiting for one scope's or one job's lock.
pub struct Waiter {
    postgres: Postgres,
    _permit: OwnedSemaphorePermit,
}

impl Waiter {
    /// `None` while enough others are waiting.
    pub fn new(postgres: &Postgres) -> Option<Self> {
        let permit = postgres.waiters.clone().try_acquire_owned().ok()?;
        Some(Self { postgres: postgres.clone(), _permit: permit })
    }

    pub async fn begin(&self) -> Result<Tx> {
        self.postgres.begin_impatient(ALONE).await
    }
}

/// The tries of a request that a lock may block. Between them it holds no connection.
pub struct Tries<'a> {
    postgres: &'a Postgres,
    until: Instant,
    pause_ms: u64,
    waiter: Option<Waiter>,
}

impl<'a> Tries<'a> {
    pub fn new(postgres: &'a Postgres) -> Self {
        Self { postgres, until: Instant::now() + postgres.patience(), pause_ms: 20, waiter: None }
    }

    /// For a transaction that waits, if at all, before it holds any other scope.
    pub async fn begin(&mut self) -> Result<Tx> {
        self.waiter = Waiter::new(self.postgres);
        self.postgres.begin_impatient(if self.waiter.is_some() { ALONE } else { GLANCE }).await
    }

    /// For one of many runs that are tried in turn, none of which may keep the next waiting.
    pub async fn begin_many(&self) -> Result<Tx> {
        self.postgres.begin_impatient(GLANCE).await
    }

    /// Pauses after a try that was blocked. False once there have been enough.
    pub async fn again(&mut self) -> bool {
        self.waiter = None;
        self.pause_ms = (self.pause_ms * 2).min(2000);
        sleep(Duration::from_millis(rand::random_range(self.pause_ms / 2..self.pause_ms))).await;
        Instant::now() < self.until
    }
}

/// Those of the jobs whose row, run or scope is locked now, each with its scope or else its run.
pub async fn blocked(postgres: &Postgres, jobs: &[i64]) -> Result<HashMap<i64, String>> {
    let sql = "
        select id, coalesce(scope, run_id::text, id::text) from syncfleet.jobs job
        where id = any($1) and case
            when exists (select from syncfleet.scopes where scope = job.scope offset 0) and not exists (
                select from syncfleet.scopes where scope = job.scope for no key update skip locked) then true
            when run_id is not null and not exists (
                select from syncfleet.jobs where id = job.run_id for no key update skip locked) then true
            else not exists (select from syncfleet.jobs where id = job.id for no key update skip locked) end";
    let mut tx = postgres.begin().await?;
    let rows = tx.fetch(query!(sql, jobs)).await;
    Ok(tx.conclude(rows).await?.into_iter().collect())
}

/// Waits for a scope's row, if it has one yet.
pub async fn await_scope(tx: &mut Tx, scope: &str) -> Result<()> {
    tx.execute(query!("select from syncfleet.scopes where scope = $1 for no key update", scope))
        .await
}

/// Runs a service's statement, which does nothing if it meets a lock: the next pass will try again.
pub(super) async fn unless_blocked<T: Row>(
    postgres: &Postgres,
    query: Query<'_, T>,
) -> Result<Vec<T>> {
    let mut tx = begin_brief(postgres).await?;
    let rows = tx.fetch(query).await;
    match tx.conclude(rows).await {
        Err(error) if error.is_impatience() => Ok(Vec::new()),
        rows => rows,
    }
}
