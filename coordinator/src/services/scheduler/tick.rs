//! One instant of one schedule: ask `when`, then start a run for each set of params.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use syncfleet_shared::{
    config::{Config, Schedule, Task},
    model::failure::{Category, Failure},
    operations::{Batch, Creation, NewRun},
    store::postgres::{
        PostgresError, Result, Tx,
        schedules::{self, Record, ScheduleRow, Skip},
    },
    user_sql::{Sql, SqlError},
    value::{json::Map, scope, template::Context},
};

const MAX_RUNS: usize = 10_000;

/// Params by scope. Coordinators lock scopes in this order, so they cannot deadlock each other.
type Wanted = BTreeMap<String, Map>;

/// One schedule of a task.
pub struct Scheduled {
    config: Arc<Config>,
    pub task: Arc<Task>,
    pub schedule: Schedule,
    pub row: ScheduleRow,
}

impl Scheduled {
    pub fn all(config: &Arc<Config>) -> Vec<Self> {
        let mut all = Vec::new();
        for task in config.tasks.values() {
            for (schedule, name) in task.schedules.iter().cloned().zip(names(task)) {
                let row = ScheduleRow { task: task.name.clone(), name };
                all.push(Self { config: config.clone(), task: task.clone(), schedule, row });
            }
        }
        all
    }

    /// Returns how many runs it started.
    pub async fn tick(
        &self,
        tx: &mut Tx,
        batch: &mut Batch<'_>,
        instant: Timestamp,
    ) -> Result<usize> {
        let wanted = match self.wanted(tx).await? {
            Ok(wanted) if !wanted.is_empty() => wanted,
            nothing => {
                let skip = nothing.map_or_else(Skip::Error, |_| Skip::NoRows);
                self.row.skip(tx, instant, skip).await?;
                return Ok(0);
            }
        };
        let ours = self.row.claim(tx, instant, wanted.keys().collect()).await?;
        let record = |subject, outcome| Record { subject, outcome };
        let (mut records, mut scopes, mut runs) = (Vec::new(), Vec::new(), Vec::new());
        for (scope, params) in wanted.into_iter().filter(|(scope, _)| ours.contains(scope)) {
            match NewRun::new(&self.config, &self.task, params) {
                Ok(run) => {
                    scopes.push(scope);
                    runs.push(run);
                }
                Err(error) => records.push(record(scope, Err(Skip::Error(error.to_string())))),
            }
        }
        for (scope, creation) in scopes.into_iter().zip(batch.insert(tx, &runs).await?) {
            let Some(creation) = creation else { continue };
            let outcome = match creation {
                Creation::Created(run) | Creation::Seen(run) => Ok(run),
                Creation::Active(run) => Err(Skip::Active(run)),
                Creation::Recent(run) => Err(Skip::Recent(Some(run))),
            };
            records.push(record(scope, outcome));
        }
        self.row.record(tx, instant, &records).await?;
        Ok(records.iter().filter(|record| record.outcome.is_ok()).count())
    }

    /// The inner error is a fault of `when`, and skips the instant. The outer one leaves it waiting.
    async fn wanted(&self, tx: &mut Tx) -> Result<Result<Wanted, String>> {
        let params = self.config.schedule_params(&self.task, &self.schedule);
        let Some(when) = &self.schedule.when else {
            return Ok(Ok([(scope::scope(&self.task.name, &params), params)].into()));
        };
        schedules::savepoint(tx).await?;
        let fault = match self.ask(tx, when, &params).await {
            Ok(wanted) => return Ok(Ok(wanted)),
            Err(SqlError::Failed(failure)) => failure.message,
            Err(SqlError::Database(error)) => match PostgresError::from(error) {
                error if error.is_outage() || error.is_conflict() => return Err(error),
                error => error.to_string(),
            },
        };
        schedules::back_to_savepoint(tx).await?;
        Ok(Err(format!("`when` failed: {fault}")))
    }

    async fn ask(&self, tx: &mut Tx, when: &Sql, base: &Map) -> Result<Wanted, SqlError> {
        let (mut wanted, context) = (Wanted::new(), Context::new(base));
        let mut add = |row: Map| {
            let mut params = base.clone();
            params.extend(row.into_iter().filter(|(name, _)| self.task.params.contains(name)));
            wanted.insert(scope::scope(&self.task.name, &params), params);
            if wanted.len() > MAX_RUNS {
                let message = format!("it asks for more than {MAX_RUNS} runs; fan out with `each`");
                return Err(Failure::new(Category::Write, message));
            }
            Ok(())
        };
        if self.task.params.is_empty() {
            when.fetch(tx.connection(), &context, 1).await?.into_iter().try_for_each(&mut add)?;
        } else {
            when.for_each(tx.connection(), &context, add).await?;
        }
        Ok(wanted)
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
