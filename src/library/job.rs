//! What a handler is given: its job, and the job's fenced transactions.

use std::{
    fmt,
    ops::{Deref, DerefMut},
    sync::Arc,
};

use serde::de::DeserializeOwned;
use sqlx::PgConnection;
use syncfleet_shared::{
    model::{Category, Failure},
    store::postgres::reports::Reported,
};
use syncfleet_worker::job::{self, OpenTx};

use super::http::{Reply, Request};

/// The job that a handler is executing.
///
/// When the job must stop, because it was cancelled, ran out of time, lost its lease or would wait
/// long for the provider, the handler's future is dropped. It may be run again from the top.
#[derive(Clone)]
pub struct Job(pub(crate) Arc<job::Job>);

impl Job {
    /// The run's id.
    pub fn run_id(&self) -> i64 {
        self.0.run_id()
    }

    /// The number of this attempt, from 1.
    pub fn attempt(&self) -> u32 {
        self.0.attempt()
    }

    /// The `Idempotency-Key` that an action's calls carry, the same in every attempt.
    pub fn idempotency_key(&self) -> String {
        self.0.idempotency_key()
    }

    /// The result of the run whose `then` started this one, or else null.
    pub fn previous<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        serde_json::from_str(self.0.previous())
            .map_err(|error| Failure::new(Category::Request, format!("previous: {error}")))
    }

    /// For a task with `await`, the credential with which whoever does the work can call back.
    /// Once a callback has decided the run, the handler is stopped at its next call or commit.
    pub fn callback_token(&self) -> Option<String> {
        self.0.callback_token()
    }

    /// Shows how far the run has got. Each report is a write to PostgreSQL.
    pub async fn progress(&self, done: u64, total: u64, message: &str) -> Result<(), Failure> {
        let (done, total) = (Some(done.into()), Some(total.into()));
        self.0.report(Reported { done, total, message: Some(message.into()) }).await
    }

    /// Calls the task's provider: through its budget, with its rules and fast retries, metered
    /// and recorded. Returning the failure gives the job its slow retry.
    pub async fn call(&self, request: Request) -> Result<Reply, Failure> {
        self.0.send(&request.0?).await.map(Reply)
    }

    /// Begins a transaction that commits only if the job is still this worker's.
    /// PostgreSQL ends it if it is left idle for a lease, so make calls before it.
    pub async fn transaction(&self) -> Transaction {
        Transaction { open: self.0.begin().await, job: self.0.clone() }
    }

    /// Whether the job must stop. Work that does not await should look now and then, and return:
    /// the job keeps its lock until it does.
    pub fn is_cancelled(&self) -> bool {
        self.0.is_stopping()
    }

    /// Waits until the job must stop, for tasks that the handler has spawned.
    pub async fn cancelled(&self) {
        self.0.stopping().await;
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("run_id", &self.run_id()).finish_non_exhaustive()
    }
}

/// A fenced transaction at READ COMMITTED. Pass `&mut *tx` to sqlx. Dropping it rolls it back.
#[must_use]
pub struct Transaction {
    open: OpenTx,
    job: Arc<job::Job>,
}

impl Transaction {
    /// Commits now. If the job is run again, these writes are made again.
    pub async fn commit(self) -> Result<(), Failure> {
        self.job.checkpoint(self.open).await
    }

    /// Commits together with the job's success, and so exactly once. Make it the handler's last step.
    pub fn commit_on_success(self) -> Result<(), Failure> {
        self.job.commit_on_success(self.open)
    }
}

impl Deref for Transaction {
    type Target = PgConnection;

    fn deref(&self) -> &PgConnection {
        self.open.tx.as_ref()
    }
}

impl DerefMut for Transaction {
    fn deref_mut(&mut self) -> &mut PgConnection {
        self.open.tx.connection()
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").finish_non_exhaustive()
    }
}
