//! The fenced transaction: the user's writes and the job's report commit together, or not at all.
//!
//! The fence comes last, so the job's and the scope's rows are locked only for a moment, and a
//! cancellation never waits for the user's SQL.

use std::time::Duration;

use serde_json::Value;
use syncfleet_shared::{
    locked,
    model::{
        entry::Role,
        failure::{Category, Failure},
    },
    store::postgres::{PostgresError, Tx},
    user_sql::{Sql, SqlError},
    value::template::Context,
};
use tokio::time::sleep;

use super::{
    Done, Job, OpenTx,
    input::{parse, parse_raw},
};
use crate::{
    batcher::RETRY,
    cycle::commit::{self, Committed, Event, Report, Verdict},
    lease::Stop,
};

/// After this many deadlocks or dropped connections in a row, the write itself is the likely cause.
const TRIES: u32 = 8;

/// What a call or a handler gave, for the task's upsert and SQL.
#[derive(Default)]
pub struct Writes<'a> {
    /// The request's, if there was one.
    pub context: Option<&'a Context>,
    pub rows: &'a [&'a Value],
    pub status: Option<u16>,
    pub result: Option<&'a Value>,
}

pub enum WriteError {
    Postgres(PostgresError),
    Failed(Failure),
}

impl From<PostgresError> for WriteError {
    fn from(error: PostgresError) -> Self {
        Self::Postgres(error)
    }
}

impl From<Failure> for WriteError {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<SqlError> for WriteError {
    fn from(error: SqlError) -> Self {
        match error {
            SqlError::Database(error) => Self::Postgres(error.into()),
            SqlError::Failed(failure) => Self::Failed(failure),
        }
    }
}

/// `write` if the SQL is wrong, and `transient` if it may pass next time.
pub fn write_failure(error: &PostgresError) -> Failure {
    let passing = error.is_outage() || error.is_conflict() || error.is_impatience();
    Failure::new(if passing { Category::Transient } else { Category::Write }, error.to_string())
}

impl Job {
    /// Commits the job's last writes with its outcome.
    pub(super) async fn finish(
        &self,
        writes: &Writes<'_>,
        report: Report,
    ) -> Result<Done, Failure> {
        let event = report.event;
        if !self.has_writes(writes, event) && locked(&self.last_transaction).is_none() {
            return Ok(Done::Unreported(Box::new(report)));
        }
        Ok(Done::Committed(event, Box::pin(self.transact(writes, report)).await?))
    }

    pub(super) async fn save_page(
        &self,
        writes: &Writes<'_>,
        mut report: Report,
    ) -> Result<(), Failure> {
        if self.has_writes(writes, report.event) {
            return Box::pin(self.transact(writes, report)).await.map(drop);
        }
        let mut saves = self.saves.lock().await;
        report.saves = Some(*saves);
        self.save(report).await?;
        *saves += 1;
        Ok(())
    }

    /// The statements that go with this event, in order.
    fn statements(&self, event: Event) -> impl Iterator<Item = &Sql> {
        let task = self.task();
        let own = match self.role() {
            Role::Run | Role::Part if event != Event::FannedOut => task.sql.as_slice(),
            Role::OnFailure => &task.on_failure,
            _ => &[],
        };
        own.iter().chain(task.on_success.iter().filter(move |_| self.succeeds_run(event)))
    }

    fn succeeds_run(&self, event: Event) -> bool {
        event == Event::Succeeded && self.closes_run()
    }

    fn has_writes(&self, writes: &Writes<'_>, event: Event) -> bool {
        event == Event::FannedOut
            || self.statements(event).next().is_some()
            || (self.known.upserter.is_some() && !writes.rows.is_empty())
            || (self.succeeds_run(event) && !self.task().then.is_empty())
    }

    async fn transact(
        &self,
        writes: &Writes<'_>,
        mut report: Report,
    ) -> Result<Committed, Failure> {
        let mut saves = self.saves.lock().await;
        report.saves = Some(*saves);
        let mut handlers = locked(&self.last_transaction).take();
        let repeatable = handlers.is_none();
        let mut tries = 1;
        loop {
            let open = match handlers.take() {
                Some(open) => *open,
                None => self.begin().await,
            };
            let error = match self.commit_with(open, Some(writes), &report).await {
                Ok(committed) => {
                    *saves += 1;
                    return Ok(committed);
                }
                Err(WriteError::Failed(failure)) => return Err(failure),
                Err(WriteError::Postgres(error)) => error,
            };
            if error.is_outage() {
                // This waits out the outage, and tells whether the commit went through after all.
                let probe = self.save(Report::of(Event::Saved)).await?;
                if probe.saves > *saves {
                    *saves += 1;
                    return Ok(probe);
                } else if !repeatable {
                    return self.stop(Stop::Outage).await;
                }
            }
            if !(error.is_outage() || error.is_conflict()) || !repeatable || tries == TRIES {
                return Err(write_failure(&error));
            }
            sleep(Duration::from_millis(rand::random_range(0..10 << tries))).await;
            tries += 1;
        }
    }

    /// Waits for a connection, however long PostgreSQL is out.
    pub async fn begin(&self) -> OpenTx {
        let waiting = async {
            let stores = &self.engine.stores;
            let writer = self.engine.writers.clone().acquire_owned().await.ok();
            loop {
                match stores.postgres.begin_watched(self.task().attempt_timeout).await {
                    Ok((tx, lost)) => return OpenTx { tx, lost: Box::pin(lost), _writer: writer },
                    // Whatever keeps us from connecting, it is not the job's doing.
                    Err(_) => sleep(RETRY).await,
                }
            }
        };
        self.clock.paused(waiting).await
    }

    /// Applies `writes`, passes the fence and commits. It stops the job if the fence refuses.
    pub(super) async fn commit_with(
        &self,
        mut open: OpenTx,
        writes: Option<&Writes<'_>>,
        report: &Report,
    ) -> Result<Committed, WriteError> {
        let calls = self.ledger().unrecorded.len();
        let fenced = tokio::select! {
            biased;
            fenced = self.fenced(&mut open.tx, writes, report) => fenced,
            error = &mut open.lost => Err(error.into()),
        };
        match fenced {
            Ok(committed) if committed.verdict == Verdict::Committed => {
                open.tx.commit().await?;
                self.recorded(calls);
                Ok(committed)
            }
            Ok(_) => {
                open.tx.rollback().await;
                self.stop(Stop::Refused).await
            }
            Err(WriteError::Postgres(error)) => {
                open.tx.abandon(&error).await;
                Err(error.into())
            }
            Err(failed) => {
                open.tx.rollback().await;
                Err(failed)
            }
        }
    }

    async fn fenced(
        &self,
        tx: &mut Tx,
        writes: Option<&Writes<'_>>,
        report: &Report,
    ) -> Result<Committed, WriteError> {
        let mut follow_ups = Vec::new();
        if let Some(writes) = writes {
            let context = self.write(tx, writes, report.event).await?;
            if self.succeeds_run(report.event) {
                follow_ups = self.follow_ups(tx, &context).await?;
            }
        }
        let query = commit::query(&[&self.commit_of(report.clone())]);
        let committed = tx.fetch(query).await?.pop().map(Committed::from).unwrap_or_default();
        if committed.verdict == Verdict::Committed {
            self.insert_follow_ups(tx, follow_ups).await?;
        }
        Ok(committed)
    }

    /// Runs the user's upsert and statements, and returns what they saw.
    async fn write(
        &self,
        tx: &mut Tx,
        writes: &Writes<'_>,
        event: Event,
    ) -> Result<Context, WriteError> {
        let mut context =
            writes.context.map_or_else(|| self.context(), |context| Ok(context.clone()))?;
        context.set("idempotency_key", self.idempotency_key());
        if let Some(upserter) = self.known.upserter.as_ref().filter(|_| !writes.rows.is_empty()) {
            upserter.write(tx.connection(), writes.rows, &context).await?;
        }

        let uses = |name| self.task().statements().iter().any(|(_, sql)| sql.uses(name));
        context.set("status", writes.status);
        context.set("result", writes.result.cloned());
        context.set("error", parse_raw(self.start.detail.error.as_deref())?);
        if uses("rows") {
            context.set("rows", writes.rows.iter().copied().cloned().collect::<Value>());
        }
        if uses("usage") {
            context.set("usage", self.usage(tx).await?);
        }
        for statement in self.statements(event) {
            statement.execute(tx.connection(), &context).await?;
        }
        if let Some(each) = self.task().each.as_ref().filter(|_| event == Event::FannedOut) {
            self.insert_parts(tx, each, &context).await?;
        }
        Ok(context)
    }

    /// The run's sum, this job's latest calls included.
    async fn usage(&self, tx: &mut Tx) -> Result<Value, WriteError> {
        let calls = commit::calls_json(self.ledger().unrecorded.iter());
        tx.fetch(sqlx::query_as::<_, ()>("select syncfleet.record_calls($1::json)").bind(calls))
            .await?;
        let query = sqlx::query_as("select usage::text from syncfleet.runs where id = $1")
            .bind(self.run_id());
        Ok(parse(&tx.fetch_one::<(String,)>(query).await?.0)?)
    }
}
