//! Enqueueing in the application's own transaction.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::Serialize;
use sqlx::PgExecutor;
use syncfleet_shared::{model::Priority, store::postgres::runs};

use super::error::Error;

/// Describes a run, which exists once the transaction that it is executed in has committed.
///
/// `params` must serialize to a JSON object.
///
/// ```no_run
/// # async fn order(pool: syncfleet::sqlx::PgPool) -> Result<(), Box<dyn std::error::Error>> {
/// let mut tx = pool.begin().await?;
/// syncfleet::sqlx::query("insert into orders (id) values (7)").execute(&mut *tx).await?;
/// let run = syncfleet::enqueue("send_receipt", &serde_json::json!({ "order": 7 }))
///     .idempotency_key("receipt-7")
///     .execute(&mut *tx)
///     .await?;
/// tx.commit().await?;
/// # Ok(()) }
/// ```
pub fn enqueue(task: &str, params: &impl Serialize) -> Enqueue {
    Enqueue {
        task: task.to_owned(),
        params: serde_json::to_string(params),
        idempotency_key: None,
        run_at: None,
        priority: None,
    }
}

/// A run that is yet to be enqueued. See [`enqueue`].
#[derive(Debug)]
#[must_use = "nothing is enqueued until `execute` is awaited"]
pub struct Enqueue {
    task: String,
    params: serde_json::Result<String>,
    idempotency_key: Option<String>,
    run_at: Option<SystemTime>,
    priority: Option<Priority>,
}

impl Enqueue {
    /// If the task has seen this key, the run that has it is returned and no new one is made.
    pub fn idempotency_key(mut self, key: impl Into<String>) -> Self {
        self.idempotency_key = Some(key.into());
        self
    }

    /// The run does not start before this time.
    pub fn run_at(mut self, time: impl Into<SystemTime>) -> Self {
        self.run_at = Some(time.into());
        self
    }

    /// In place of the task's priority.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.priority = Some(priority);
        self
    }

    /// Inserts the run, and returns its id.
    pub async fn execute(self, transaction: impl PgExecutor<'_>) -> Result<i64, Error> {
        let run_at = self.run_at.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let run_at = run_at.map(|since_epoch| since_epoch.as_secs_f64());
        let (params, key) = (self.params.map_err(Error::new)?, self.idempotency_key.as_deref());
        runs::enqueue(transaction, &self.task, &params, key, run_at, self.priority)
            .await
            .map_err(Error::new)
    }
}
