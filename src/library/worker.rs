//! A worker with the application's own handlers.

use std::{env, fmt, net::SocketAddr, path::PathBuf, sync::Arc};

use serde::{Serialize, de::DeserializeOwned};
use syncfleet_shared::{
    Stores,
    config::Config,
    model::{Category, Failure},
    observe::telemetry,
    shutdown,
};
use syncfleet_worker::{Options, job::Handler};
use tokio_util::sync::CancellationToken;

use super::{
    error::{Error, HandlerError},
    http::to_value,
    job::Job,
};

/// `syncfleet worker`, with handlers of your own.
///
/// Unless it is told otherwise, it reads `SYNCFLEET_CONFIG` (or `syncfleet.toml`), `DATABASE_URL`
/// and `REDIS_URL`.
#[derive(Default)]
#[must_use]
pub struct Worker {
    config: Option<PathBuf>,
    database_url: Option<String>,
    redis_url: Option<String>,
    options: Options,
}

impl Worker {
    /// A worker with no handlers yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads this config file.
    pub fn config(mut self, path: impl Into<PathBuf>) -> Self {
        self.config = Some(path.into());
        self
    }

    /// Uses this PostgreSQL.
    pub fn database_url(mut self, url: impl Into<String>) -> Self {
        self.database_url = Some(url.into());
        self
    }

    /// Uses this Redis.
    pub fn redis_url(mut self, url: impl Into<String>) -> Self {
        self.redis_url = Some(url.into());
        self
    }

    /// How many jobs to execute at once: 64 unless it is set, and at least 1.
    pub fn concurrency(mut self, jobs: usize) -> Self {
        self.options.concurrency = jobs.max(1);
        self
    }

    /// Serves `/healthz`, `/readyz` and `/metrics` here.
    pub fn listen(mut self, address: SocketAddr) -> Self {
        self.options.listen = Some(address);
        self
    }

    /// Does the work of a task that has `handler = true`.
    ///
    /// The handler is given the run's params, with a part's `each` columns among them. What it
    /// returns is the run's result. It runs on a thread of its own, so it may compute or block.
    /// A panic fails the job.
    pub fn handler<Params, Output, Work>(
        mut self,
        task: &str,
        handler: impl Fn(Job, Params) -> Work + Send + Sync + 'static,
    ) -> Self
    where
        Params: DeserializeOwned,
        Output: Serialize,
        Work: Future<Output = Result<Output, HandlerError>> + Send + 'static,
    {
        let untyped: Handler = Arc::new(move |job| {
            let unfit = |error| Failure::new(Category::Request, format!("params: {error}"));
            let params = job.input().and_then(|input| serde_json::from_str(&input).map_err(unfit));
            let work = params.map(|params| handler(Job(job), params));
            Box::pin(
                async move { to_value(&work?.await.map_err(|error| error.0)?, Category::Handler) },
            )
        });
        self.options.handlers.insert(task.to_owned(), untyped);
        self
    }

    /// Works until SIGTERM or Ctrl-C, then shuts down gracefully.
    /// It logs to standard error, unless the application has set a `tracing` subscriber.
    pub async fn run(self) -> Result<(), Error> {
        let _telemetry = telemetry::init();
        self.run_until(shutdown::on_signal().map_err(Error::new)?.cancelled_owned()).await
    }

    /// Works until `shutdown` completes. Signals and logging are left to the application.
    pub async fn run_until(self, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        let path = self.config.or_else(|| env::var_os("SYNCFLEET_CONFIG").map(PathBuf::from));
        let config =
            Config::load(&path.unwrap_or_else(|| "syncfleet.toml".into())).map_err(Error::new)?;
        let url = |given: Option<String>, variable| {
            given
                .or_else(|| env::var(variable).ok())
                .ok_or_else(|| Error::new(format!("{variable} is not set")))
        };
        let (database, redis) =
            (url(self.database_url, "DATABASE_URL")?, url(self.redis_url, "REDIS_URL")?);
        let stores = Stores::new(Arc::new(config), &database, &redis).map_err(Error::new)?;

        let stop = CancellationToken::new();
        let mut working = std::pin::pin!(syncfleet_worker::run(stores, self.options, stop.clone()));
        tokio::select! {
            outcome = &mut working => return outcome.map_err(Error::new),
            () = shutdown => stop.cancel(),
        }
        working.await.map_err(Error::new)
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker")
            .field("handlers", &self.options.handlers.keys())
            .finish_non_exhaustive()
    }
}
