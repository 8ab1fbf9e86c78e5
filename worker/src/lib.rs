//! The worker: claims jobs, calls providers and commits what they return.

mod batcher;
pub mod call;
mod claim;
mod commit;
mod engine;
pub mod executor;
mod gate;
mod heartbeat;
pub mod job;
mod lease;
mod presence;
mod probes;
mod queue;
mod settle;
mod slots;
mod start;
mod tally;
pub mod write;

use std::{collections::HashMap, net::SocketAddr, sync::Arc, time::Duration};

use syncfleet_shared::{StoreError, Stores, config::ConfigError, postgres::presence::leave};
use tokio::{task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;

use crate::{engine::Engine, job::Handler, lease::Stop};

/// How long each step of leaving may take once `shutdown` is over. A store may be unreachable.
const HAND_BACK: Duration = Duration::from_secs(3);
const FAREWELL: Duration = Duration::from_secs(1);

pub struct Options {
    pub concurrency: usize,
    /// Where to serve the probes and the metrics.
    pub listen: Option<SocketAddr>,
    pub handlers: HashMap<String, Handler>,
}

impl Default for Options {
    fn default() -> Self {
        Self { concurrency: 64, listen: None, handlers: HashMap::new() }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum WorkerError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("{0}")]
    Setup(String),
    #[error("cannot {0}: {1}")]
    Io(String, #[source] std::io::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Works until `shutdown`, then finishes what it can and hands back the rest.
pub async fn run(
    stores: Stores,
    options: Options,
    shutdown: CancellationToken,
) -> Result<(), WorkerError> {
    stores.config.resolve_secrets()?;
    let (engine, inboxes) = Engine::new(stores, options)?;
    let _heartbeat = heartbeat::spawn(engine.clone())?;
    let _probes = probes::spawn(engine.clone())?;
    match shutdown.run_until_cancelled(engine.stores.await_usable()).await {
        Some(usable) => usable?,
        None => return Ok(()),
    }
    syncfleet_shared::settings::log(&engine.stores.config);
    shutdown.run_until_cancelled(presence::arrive(&engine)).await;

    // Dropping the set ends these, however this function returns.
    let mut services = JoinSet::new();
    services.spawn(engine.stores.clone().keep_fit());
    services.spawn(presence::stay(engine.clone()));
    services.spawn(presence::listen(engine.clone()));
    services.spawn(tally::serve(engine.clone()));
    services.spawn(commit::serve(engine.clone(), inboxes.commits));
    for (queue, settlements) in engine.queues.iter().zip(inboxes.settlements) {
        services.spawn(settle::serve(engine.clone(), queue.clone(), settlements));
        services.spawn(gate::serve(engine.clone(), queue.clone()));
        services.spawn(gate::keep_saved(engine.clone(), queue.clone()));
        engine.jobs.spawn(claim::serve(engine.clone(), queue.clone(), shutdown.clone()));
    }
    let (worker, config) = (&engine.id, &engine.stores.config.hash);
    tracing::info!(worker, config, concurrency = engine.slots.capacity(), "worker started");

    let _abandoned = StopOnDrop(engine.clone());
    shutdown.cancelled().await;
    drain(&engine).await;
    Ok(())
}

async fn drain(engine: &Engine) {
    tracing::info!(jobs = engine.slots.in_use(), "worker is shutting down");
    engine.jobs.close();
    if timeout(engine.stores.config.fleet.shutdown, engine.jobs.wait()).await.is_err() {
        tracing::info!(jobs = engine.slots.in_use(), "handing back unfinished jobs");
        engine.leases.stop_all(Stop::Shutdown);
        let _ = timeout(HAND_BACK, engine.jobs.wait()).await;
    }
    let farewell = async {
        for queue in &engine.queues {
            queue.gate.flushed().await;
            gate::save_budget(engine, queue).await?;
        }
        Ok::<_, StoreError>(leave(&engine.stores.postgres, &engine.id).await?)
    };
    let _ = tokio::join!(timeout(FAREWELL, farewell), timeout(FAREWELL, tally::save(engine)));
}

/// If the application drops the worker's future, its jobs must not go on without a heartbeat.
struct StopOnDrop(Arc<Engine>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.abandoned.cancel();
        self.0.leases.stop_all(Stop::Shutdown);
    }
}
