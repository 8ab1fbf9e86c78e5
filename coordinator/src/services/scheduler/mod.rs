//! The scheduler: starts runs at their instants, with no leader.
//!
//! Each schedule is a service of its own, so a slow `when` delays no other. One transaction locks
//! the schedule's row, creates the runs, records the instant and moves the row on; a coordinator
//! that dies halfway leaves the instant to another. Time comes from PostgreSQL.

mod plan;
mod records;
mod tick;

use std::{sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
pub use records::Pruner;
use syncfleet_shared::{
    StoreError, Stores,
    config::{Kind, Schedule, Task, Trigger},
    operations::{Batch, Origin},
    postgres::{PostgresError, Tx},
    scope,
};

use self::{
    plan::Plan,
    records::{Record, Skip},
};
use crate::services::service::{Pass, Service};

const STATEMENT_TIMEOUT: Duration = Duration::from_secs(30);
/// Bounds the harm if PostgreSQL's clock jumps, or this machine sleeps.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);
const SHORTEST_SLEEP: Duration = Duration::from_millis(5);
/// How soon to look again at an instant that another coordinator is handling.
const WHILE_TAKEN: Duration = Duration::from_millis(100);
/// Matches what `start_sync` allows a sync.
const BETWEEN_STARTUPS: SignedDuration = SignedDuration::from_mins(10);

pub struct Scheduler {
    stores: Stores,
    task: Arc<Task>,
    schedule: Schedule,
    /// Identifies the schedule within its task, across configs.
    name: String,
    /// When this coordinator first looked.
    started: Option<Timestamp>,
    sleep: Duration,
}

impl Scheduler {
    /// One for each schedule in the config.
    pub fn all(stores: &Stores) -> Vec<Self> {
        let mut all = Vec::new();
        for task in stores.config.tasks.values() {
            all.extend(task.schedules.iter().zip(names(task)).map(|(schedule, name)| Self {
                stores: stores.clone(),
                task: task.clone(),
                schedule: schedule.clone(),
                name,
                started: None,
                sleep: LONGEST_SLEEP,
            }));
        }
        all
    }

    /// Handles the next instant if it has come, and says how long to wait before looking again.
    async fn on_time(
        &mut self,
        tx: &mut Tx,
        batch: &mut Batch<'_>,
    ) -> Result<Duration, PostgresError> {
        let now = records::now(tx).await?;
        let started = *self.started.get_or_insert(now);
        let first = self.schedule.trigger.next_after(now).unwrap_or(Timestamp::MAX);
        let due = self.register(tx, first).await?;
        if due > now {
            return Ok(due.duration_since(now).unsigned_abs().clamp(SHORTEST_SLEEP, LONGEST_SLEEP));
        }
        if !self.lock(tx, due).await? {
            return Ok(WHILE_TAKEN);
        }
        let plan = Plan::new(&self.schedule, due, now, started);
        if let Some((last, instants)) = plan.missed {
            self.record(tx, last, &[Record::skipped(&self.name, Skip::Missed(instants))]).await?;
        }
        if let Some(instant) = plan.run {
            self.tick(tx, batch, instant).await?;
        }
        self.advance(tx, plan.next).await?;
        Ok(Duration::ZERO)
    }

    /// Coordinators that start together take turns here, so the later ones see the first one's run.
    async fn on_start(
        &self,
        tx: &mut Tx,
        batch: &mut Batch<'_>,
    ) -> Result<Duration, PostgresError> {
        let allowed = self.await_turn(tx).await?;
        let now = records::now(tx).await?;
        if self.task.kind == Kind::Action && now < allowed {
            self.record(tx, now, &[Record::skipped(&self.name, Skip::Recent(None))]).await?;
        } else if self.tick(tx, batch, now).await? > 0 {
            self.advance(tx, now.checked_add(BETWEEN_STARTUPS).unwrap_or(now)).await?;
        }
        Ok(Duration::MAX)
    }
}

impl Service for Scheduler {
    const NAME: &'static str = "scheduler";

    fn interval(&self) -> Duration {
        self.sleep.min(LONGEST_SLEEP)
    }

    async fn run_once(&mut self) -> Result<Pass, StoreError> {
        if self.sleep == Duration::MAX {
            return Ok(Pass::default());
        }
        let (task, lease) = (self.task.clone(), self.stores.config.fleet.lease.ttl());
        let is_startup = matches!(self.schedule.trigger, Trigger::OnStart);
        let mut batch =
            Batch::new(&task, if is_startup { Origin::Startup } else { Origin::Schedule });
        let mut tx = self.stores.postgres.begin_with(lease, Some(STATEMENT_TIMEOUT)).await?;
        let handled = match is_startup {
            true => self.on_start(&mut tx, &mut batch).await,
            false => self.on_time(&mut tx, &mut batch).await,
        };
        let sleep = match handled {
            Ok(sleep) => sleep,
            Err(error) => {
                tx.abandon(&error).await;
                return Err(error.into());
            }
        };
        tx.commit().await?;
        batch.announce(&self.stores).await;
        self.sleep = sleep;
        Ok(Pass::of(usize::from(sleep.is_zero())))
    }
}

/// A name for each of a task's schedules. `when` is left out, so editing it loses no instant.
fn names(task: &Task) -> Vec<String> {
    let name = |schedule: &Schedule| scope::scope(&schedule.trigger.to_string(), &schedule.params);
    let plain = Vec::from_iter(task.schedules.iter().map(name));
    let numbered = plain.iter().enumerate().map(|(index, name)| {
        match plain[..index].iter().filter(|earlier| *earlier == name).count() {
            0 => name.clone(),
            earlier => format!("{name} ({})", earlier + 1),
        }
    });
    numbered.collect()
}
