//! Jobs whose work is a Rust function, and what that function may ask of them.

use std::{any::Any, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use serde_json::Value;
use syncfleet_shared::{
    config::Kind,
    locked,
    model::failure::{Category, Failure},
    store::postgres::{PostgresError, Tx},
    value::json,
};
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, timeout},
};
use tracing::Instrument;

use super::{
    Done, Ended, Job, Writes,
    input::raw,
    transaction::{WriteError, write_failure},
};
use crate::{
    cycle::commit::{Event, Report},
    http::{Reply, Request},
    lease::Stop,
};

/// Warnings about a handler that does not stop grow this far apart.
const RAREST_WARNING: Duration = Duration::from_secs(15 * 60);

/// Gives the run's result, which may be null.
pub type Handler =
    Arc<dyn Fn(Arc<Job>) -> BoxFuture<'static, Result<Value, Failure>> + Send + Sync>;

/// A transaction for the user's writes, not yet fenced.
pub struct OpenTx {
    pub tx: Tx,
    /// Ends if the connection has gone silent.
    pub(super) lost: BoxFuture<'static, PostgresError>,
    pub(super) _writer: Option<OwnedSemaphorePermit>,
}

impl Job {
    /// Runs the handler on a thread of its own, where it can hog the CPU without holding up other
    /// jobs, and waits until it has really ended, so that its lock is held for that long.
    pub(super) async fn handle(self: &Arc<Self>) -> Result<Done, Ended> {
        let Some(handler) = self.known.handler.clone() else {
            return Err(Ended::Failed(Failure::new(
                Category::Handler,
                "this worker has no handler for the task",
            )));
        };
        let (job, runtime, span) =
            (self.clone(), tokio::runtime::Handle::current(), tracing::Span::current());
        let mut thread = tokio::task::spawn_blocking(move || {
            runtime.block_on(job.guarded(handler(job.clone())).instrument(span))
        });
        // Watched from here too, for a handler that only ever looks at `is_cancelled`.
        let ended = tokio::select! {
            ended = &mut thread => ended,
            _ = self.must_stop() => self.wait_out(thread).await,
        };

        let outcome = match (ended, self.lease.reason_to_stop()) {
            // What a handler returns after it was told to stop need not be its whole work.
            (_, Some(reason)) => Err(Ended::Stopped(reason)),
            (Ok(outcome), None) => outcome,
            (Err(error), None) => Err(Ended::Failed(panicked(error.try_into_panic().ok()))),
        };
        let done = match outcome {
            Ok(result) => {
                let report = Report {
                    result: raw(&result).filter(|_| !result.is_null()),
                    ..Report::of(Event::Succeeded)
                };
                self.guarded(
                    self.finish(&Writes { result: Some(&result), ..Writes::default() }, report),
                )
                .await
            }
            // The handler's own SQL met an outage, which spends no attempt.
            Err(Ended::Failed(Failure { category: Category::Transient, .. }))
                if self.engine.stores.postgres.ping().await.is_err() =>
            {
                Err(Ended::Stopped(Stop::Outage))
            }
            Err(ended) => Err(ended),
        };
        locked(&self.last_transaction).take();
        done
    }

    /// Nothing can end a thread, so all that is left is to say which one is stuck.
    async fn wait_out<T>(&self, mut thread: impl Future<Output = T> + Unpin) -> T {
        let (told, mut patience) = (Instant::now(), self.engine.stores.config.fleet.lease.ttl());
        loop {
            if let Ok(ended) = timeout(patience, &mut thread).await {
                return ended;
            }
            tracing::warn!(
                "the handler of `{}` has not returned {}s after run {} was told to stop: \
                 it keeps its slot and its lock until it does, or this worker is restarted",
                self.task().name,
                told.elapsed().as_secs(),
                self.run_id(),
            );
            patience = RAREST_WARNING.min(patience * 2);
        }
    }

    /// The run's params with the part's columns, as JSON.
    pub fn input(&self) -> Result<String, Failure> {
        let mut input = self.params()?;
        input.extend(self.columns()?);
        Ok(json::to_json(&Value::Object(input)))
    }

    /// The result of the run whose `then` started this one, as JSON.
    pub fn previous(&self) -> &str {
        self.start.detail.previous.as_ref().map_or("null", |previous| previous.get())
    }

    pub fn is_stopping(&self) -> bool {
        self.lease.reason_to_stop().is_some()
    }

    pub async fn stopping(&self) {
        self.lease.stopped().await;
    }

    /// A call through the budget, with fast retries, recorded before it returns.
    pub async fn send(&self, request: &Request) -> Result<Reply, Failure> {
        let keyed = || {
            let mut request = request.clone();
            if self.task().kind == Kind::Action {
                request.set_idempotency_key(&self.idempotency_key());
            }
            Ok(request)
        };
        let reply = self.call(keyed).await;
        self.save_calls().await?;
        reply
    }

    /// Commits now, if the job is still ours.
    pub async fn checkpoint(&self, open: OpenTx) -> Result<(), Failure> {
        let _saves = self.saves.lock().await;
        match self.commit_with(open, None, &Report::of(Event::Saved)).await {
            Ok(_) => Ok(()),
            Err(WriteError::Postgres(error)) if error.is_outage() => self.stop(Stop::Outage).await,
            Err(WriteError::Postgres(error)) => Err(write_failure(&error)),
            Err(WriteError::Failed(failure)) => Err(failure),
        }
    }

    /// Leaves the transaction to be committed with the job's success. There can be only one.
    pub fn commit_on_success(&self, open: OpenTx) -> Result<(), Failure> {
        let mut last = locked(&self.last_transaction);
        if last.is_some() {
            return Err(Failure::new(
                Category::Handler,
                "only one transaction can be committed on success",
            ));
        }
        *last = Some(Box::new(open));
        Ok(())
    }
}

fn panicked(payload: Option<Box<dyn Any + Send>>) -> Failure {
    let text = payload.as_ref().and_then(|payload| {
        payload
            .downcast_ref::<&str>()
            .copied()
            .or_else(|| payload.downcast_ref::<String>().map(String::as_str))
    });
    let mut failure = Failure::new(
        Category::Handler,
        format!("the handler panicked: {}", text.unwrap_or("no message")),
    );
    failure.uncertain = true;
    failure
}
