//! One instant of one schedule: ask `when`, then start a run for each set of params.

use std::collections::BTreeMap;

use jiff::Timestamp;
use syncfleet_shared::{
    failure::{Category, Failure},
    json::Map,
    operations::{Batch, Creation, NewRun},
    postgres::{PostgresError, Tx},
    scope,
    sql::{Sql, SqlError},
    template::Context,
};

use super::{
    Scheduler,
    records::{Record, Skip},
};

const MAX_RUNS: usize = 10_000;

/// Params by scope. Coordinators lock scopes in this order, so they cannot deadlock each other.
type Wanted = BTreeMap<String, Map>;

impl Scheduler {
    /// Returns how many runs it started.
    pub(super) async fn tick(
        &self,
        tx: &mut Tx,
        batch: &mut Batch<'_>,
        instant: Timestamp,
    ) -> Result<usize, PostgresError> {
        let wanted = match self.wanted(tx).await? {
            Ok(wanted) if !wanted.is_empty() => wanted,
            nothing => {
                let skip = nothing.map_or_else(Skip::Error, |_| Skip::NoRows);
                self.record(tx, instant, &[Record::skipped(&self.name, skip)]).await?;
                return Ok(0);
            }
        };
        let ours = self.claim(tx, instant, wanted.keys().collect()).await?;
        let (mut records, mut scopes, mut runs) = (Vec::new(), Vec::new(), Vec::new());
        for (scope, params) in wanted.into_iter().filter(|(scope, _)| ours.contains(scope)) {
            match NewRun::new(&self.stores.config, &self.task, params) {
                Ok(run) => {
                    scopes.push(scope);
                    runs.push(run);
                }
                Err(error) => records.push(Record::skipped(&scope, Skip::Error(error.to_string()))),
            }
        }
        for (scope, creation) in scopes.iter().zip(batch.insert(tx, &runs).await?) {
            records.push(match creation {
                Creation::Created(run) | Creation::Seen(run) => Record::started(scope, run),
                Creation::Active(run) => Record::skipped(scope, Skip::Active(run)),
                Creation::Recent(run) => Record::skipped(scope, Skip::Recent(Some(run))),
            });
        }
        self.record(tx, instant, &records).await?;
        Ok(records.iter().filter(|record| record.outcome.is_ok()).count())
    }

    /// The inner error is a fault of `when`, and skips the instant. The outer one leaves it waiting.
    async fn wanted(&self, tx: &mut Tx) -> Result<Result<Wanted, String>, PostgresError> {
        let params = self.stores.config.schedule_params(&self.task, &self.schedule);
        let Some(when) = &self.schedule.when else {
            return Ok(Ok([(scope::scope(&self.task.name, &params), params)].into()));
        };
        tx.fetch(sqlx::query_as::<_, ()>("savepoint before_when")).await?;
        let fault = match self.ask(tx, when, &params).await {
            Ok(wanted) => return Ok(Ok(wanted)),
            Err(SqlError::Failed(failure)) => failure.message,
            Err(SqlError::Database(error)) => match PostgresError::from(error) {
                error if error.is_outage() || error.is_conflict() => return Err(error),
                error => error.to_string(),
            },
        };
        tx.fetch(sqlx::query_as::<_, ()>("rollback to savepoint before_when")).await?;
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
