//! Jobs whose work is a Rust function, and what that function may ask of them.

use std::{
    any::Any,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::BoxFuture;
use serde_json::Value;
use syncfleet_shared::{
    config::Kind,
    locked,
    model::{Category, Failure},
    store::postgres::{
        commit::{Event, Report},
        reports::Reported,
    },
    value::json,
};
use tokio::time::{Instant, timeout};
use tracing::Instrument;

use super::{
    attempt::Attempt,
    guard::Ended,
    transaction::{Done, OpenTx, Writes},
};
use crate::{
    http::{Reply, Request},
    lease::Stop,
};

/// Warnings about a handler that does not stop grow this far apart.
const RAREST_WARNING: Duration = Duration::from_secs(15 * 60);

/// Gives the run's result, which may be null.
pub type Handler =
    Arc<dyn Fn(Arc<Job>) -> BoxFuture<'static, Result<Value, Failure>> + Send + Sync>;

/// Runs the handler on a thread of its own, where it can hog the CPU without holding up other
/// jobs, and waits until it has really ended, so that its lock is held for that long.
pub async fn run(attempt: &Arc<Attempt>, handler: &Handler) -> Result<Done, Ended> {
    if attempt.input.is_unrepeatable() {
        // What a handler does is not known, so starting it counts as the call.
        attempt.guard.watch(attempt.ledger.intend()).await?;
        attempt.ledger.books().uncertain = true;
    }
    let job = Arc::new(Job { attempt: attempt.clone(), last_transaction: Mutex::default() });
    let (guard, runtime, span) =
        (&attempt.guard, tokio::runtime::Handle::current(), tracing::Span::current());
    let (handler, given) = (handler.clone(), job.clone());
    let mut thread = tokio::task::spawn_blocking(move || {
        runtime.block_on(given.attempt.guard.watch(handler(given.clone())).instrument(span))
    });
    // Watched from here too, for a handler that only ever looks at `is_cancelled`.
    let ended = tokio::select! {
        ended = &mut thread => ended,
        _ = guard.must_stop() => wait_out(attempt, thread).await,
    };

    let open = locked(&job.last_transaction).take();
    let result = match (ended, guard.lease.reason_to_stop()) {
        // What a handler returns after it was told to stop need not be its whole work.
        (_, Some(reason)) => return Err(Ended::Stopped(reason)),
        (Err(error), None) => return Err(Ended::Failed(panicked(error.try_into_panic().ok()))),
        // The handler's own SQL met an outage, which spends no attempt.
        (Ok(Err(Ended::Failed(Failure { category: Category::Transient, .. }))), None)
            if attempt.tools.stores.postgres.check().await.is_err() =>
        {
            return Err(Ended::Stopped(Stop::Outage));
        }
        (Ok(outcome), None) => outcome?,
    };
    let (keeps_result, result) = (!result.is_null(), Some(result.into()));
    let writes = Writes { result, keeps_result, ..Writes::default() };
    guard.watch(attempt.writer().finish(&writes, Report::of(Event::Succeeded), open)).await
}

/// Nothing can end a thread, so all that is left is to say which one is stuck.
async fn wait_out<T>(attempt: &Attempt, mut thread: impl Future<Output = T> + Unpin) -> T {
    let (told, mut patience) = (Instant::now(), attempt.tools.stores.config.fleet.lease.ttl());
    loop {
        if let Ok(ended) = timeout(patience, &mut thread).await {
            return ended;
        }
        tracing::warn!(
            "the handler of `{}` has not returned {}s after run {} was told to stop: \
             it keeps its slot and its lock until it does, or this worker is restarted",
            attempt.input.task.name,
            told.elapsed().as_secs(),
            attempt.input.run_id(),
        );
        patience = RAREST_WARNING.min(patience * 2);
    }
}

/// A job as its handler sees it.
pub struct Job {
    attempt: Arc<Attempt>,
    /// Left for the job's outcome to go into.
    last_transaction: Mutex<Option<Box<OpenTx>>>,
}

impl Job {
    pub fn run_id(&self) -> i64 {
        self.attempt.input.run_id()
    }

    pub fn attempt(&self) -> u32 {
        self.attempt.input.attempt()
    }

    pub fn idempotency_key(&self) -> String {
        self.attempt.ledger.idempotency_key()
    }

    /// The run's params with the part's columns, as JSON.
    pub fn input(&self) -> Result<String, Failure> {
        let mut input = self.attempt.input.params()?;
        input.extend(self.attempt.input.columns()?);
        Ok(json::to_json(&Value::Object(input)))
    }

    /// The result of the run whose `then` started this one, as JSON.
    pub fn previous(&self) -> &str {
        self.attempt.input.start.detail.previous.as_ref().map_or("null", |previous| previous.get())
    }

    pub fn callback_token(&self) -> Option<String> {
        self.attempt.ledger.callback_token()
    }

    pub async fn report(&self, reported: Reported) -> Result<(), Failure> {
        self.attempt.ledger.books().progress.reported = Some(Box::new(reported.storable()));
        self.attempt.ledger.save_calls().await
    }

    pub fn is_stopping(&self) -> bool {
        self.attempt.guard.lease.reason_to_stop().is_some()
    }

    pub async fn stopping(&self) {
        self.attempt.guard.lease.stopped().await;
    }

    /// A call through the budget, with fast retries, recorded before it returns.
    pub async fn send(&self, request: &Request) -> Result<Reply, Failure> {
        let keyed = || {
            let mut request = request.clone();
            if self.attempt.input.task.kind == Kind::Action {
                request.idempotency_key = Some(self.idempotency_key());
            }
            Ok(request.hiding(self.callback_token().as_deref()))
        };
        // A handler may keep one reply while it asks for the next, so its own are not counted.
        let reply = self.attempt.calls().call(keyed).await.map(|(_, reply)| reply);
        self.attempt.ledger.save_calls().await?;
        reply
    }

    pub async fn begin(&self) -> OpenTx {
        self.attempt.writer().begin(None).await
    }

    pub async fn checkpoint(&self, open: OpenTx) -> Result<(), Failure> {
        self.attempt.writer().checkpoint(open).await
    }

    /// Leaves the transaction to be committed with the job's success. There can be only one.
    pub fn commit_on_success(&self, open: OpenTx) -> Result<(), Failure> {
        if self.attempt.input.awaits().is_some() {
            let message = "with `await`, the run succeeds after its handler has returned: write in the task's `sql`";
            return Err(Failure::new(Category::Handler, message).for_good());
        }
        let mut last = locked(&self.last_transaction);
        if last.is_some() {
            let message = "only one transaction can be committed on success";
            return Err(Failure::new(Category::Handler, message));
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
    let message = format!("the handler panicked: {}", text.unwrap_or("no message"));
    let mut failure = Failure::new(Category::Handler, message);
    failure.uncertain = true;
    failure
}
