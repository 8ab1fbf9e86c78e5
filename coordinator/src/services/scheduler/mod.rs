//! The scheduler: starts runs at their instants, with no leader.
//!
//! Each schedule is a service of its own, so a slow `when` delays no other. One transaction locks
//! the schedule's row, creates the runs, records the instant and moves the row on; a coordinator
//! that dies halfway leaves the instant to another. Time comes from PostgreSQL.

mod instants;
mod tick;

use std::{sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use syncfleet_shared::{
    StoreError, Stores,
    config::{Kind, Trigger},
    operations::{Batch, Origin},
    store::{
        clock,
        postgres::{
            Result, Tx,
            schedules::{self, Skip},
        },
    },
};

use self::instants::Instants;
pub use self::tick::Scheduled;
use super::service::{Pass, Service};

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
    scheduled: Scheduled,
    /// When this coordinator first looked.
    started: Option<Timestamp>,
    sleep: Duration,
    /// The next instant, and the incarnation of the database that said so.
    awaited: Option<(Timestamp, Arc<str>)>,
}

impl Scheduler {
    /// One for each schedule in the config.
    pub fn all(stores: &Stores) -> Vec<Self> {
        let new = |scheduled| Self {
            stores: stores.clone(),
            scheduled,
            started: None,
            sleep: LONGEST_SLEEP,
            awaited: None,
        };
        Scheduled::all(&stores.config).into_iter().map(new).collect()
    }

    /// Whether the next instant is more than a sleep away, so that PostgreSQL need not be asked.
    fn is_early(&self) -> bool {
        self.awaited.as_ref().is_some_and(|(due, incarnation)| {
            *incarnation == self.stores.postgres.incarnation()
                && due.duration_since(clock::now()).as_secs_f64() > LONGEST_SLEEP.as_secs_f64()
        })
    }

    /// Handles the next instant if it has come, and says how long to wait before looking again.
    async fn on_time(&mut self, tx: &mut Tx, batch: &mut Batch<'_>) -> Result<Duration> {
        let now = schedules::now(tx).await?;
        let started = *self.started.get_or_insert(now);
        let Scheduled { schedule, row, .. } = &self.scheduled;
        let first = schedule.trigger.next_after(now).unwrap_or(Timestamp::MAX);
        let due = row.register(tx, first).await?;
        if due > now {
            self.awaited = Some((due, self.stores.postgres.incarnation()));
            return Ok(due.duration_since(now).unsigned_abs().clamp(SHORTEST_SLEEP, LONGEST_SLEEP));
        }
        if !row.lock(tx, due).await? {
            return Ok(WHILE_TAKEN);
        }
        let Instants { missed, run, next } = Instants::new(schedule, due, now, started);
        if let Some((last, instants)) = missed {
            row.skip(tx, last, Skip::Missed(instants)).await?;
        }
        if let Some(instant) = run {
            self.scheduled.tick(tx, batch, instant).await?;
        }
        row.advance(tx, next).await?;
        Ok(Duration::ZERO)
    }

    /// Coordinators that start together take turns here, so the later ones see the first one's run.
    async fn on_start(&self, tx: &mut Tx, batch: &mut Batch<'_>) -> Result<Duration> {
        let Scheduled { task, row, .. } = &self.scheduled;
        let allowed = row.await_turn(tx).await?;
        let now = schedules::now(tx).await?;
        if task.kind == Kind::Action && now < allowed {
            row.skip(tx, now, Skip::Recent(None)).await?;
        } else if self.scheduled.tick(tx, batch, now).await? > 0 {
            row.advance(tx, now.checked_add(BETWEEN_STARTUPS).unwrap_or(now)).await?;
        }
        Ok(Duration::MAX)
    }
}

impl Service for Scheduler {
    fn interval(&self) -> Duration {
        self.sleep.min(LONGEST_SLEEP)
    }

    async fn run_once(&mut self) -> Result<Pass, StoreError> {
        if self.sleep == Duration::MAX || self.is_early() {
            return Ok(Pass::default());
        }
        let (task, lease) = (self.scheduled.task.clone(), self.stores.config.fleet.lease.ttl());
        let is_startup = matches!(self.scheduled.schedule.trigger, Trigger::OnStart);
        let mut batch =
            Batch::new(&task, if is_startup { Origin::Startup } else { Origin::Schedule });
        let mut tx = self.stores.postgres.begin_with(lease, Some(STATEMENT_TIMEOUT)).await?;
        let handled = match is_startup {
            true => self.on_start(&mut tx, &mut batch).await,
            false => self.on_time(&mut tx, &mut batch).await,
        };
        let sleep = tx.conclude(handled).await?;
        batch.announce(&self.stores).await;
        self.sleep = sleep;
        Ok(Pass::of(usize::from(sleep.is_zero())))
    }
}
