//! `/healthz`, `/readyz` and `/metrics` on a worker.
//!
//! They have a thread and connections of their own, so a busy worker still answers in time, and a
//! stuck one can say so.

use std::{
    net::TcpListener,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{Router, extract::State, http::StatusCode, routing::get};
use syncfleet_shared::{StoreError, Stores, locked, metrics};
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{WorkerError, engine::Engine};

/// A loop that has been silent for this many leases is stuck. By then its jobs have moved on.
const SILENT_LEASES: u32 = 4;
const READY_WITHIN: Duration = Duration::from_secs(3);

/// Shows that a runtime still gets round to its tasks.
pub struct Pulse(Mutex<Instant>);

impl Default for Pulse {
    fn default() -> Self {
        Self(Mutex::new(Instant::now()))
    }
}

impl Pulse {
    /// Never returns.
    pub async fn keep(&self, lease: Duration) {
        loop {
            *locked(&self.0) = Instant::now();
            sleep(lease / 4).await;
        }
    }

    fn silence(&self) -> Duration {
        locked(&self.0).elapsed()
    }
}

struct Probes {
    engine: Arc<Engine>,
    stores: Stores,
    runtime: Pulse,
}

/// Serves them, if the worker has an address, until the guard is dropped.
pub fn spawn(engine: Arc<Engine>) -> Result<Option<DropGuard>, WorkerError> {
    let Some(address) = engine.listen else { return Ok(None) };
    let io = |error| WorkerError::Io(format!("listen on {address}"), error);
    let listener = TcpListener::bind(address).map_err(io)?;
    listener.set_nonblocking(true).map_err(io)?;
    tracing::info!("listening on http://{}", listener.local_addr().map_err(io)?);

    let lease = engine.stores.config.fleet.lease.ttl();
    let probes =
        Arc::new(Probes { stores: engine.stores.apart()?, engine, runtime: Pulse::default() });
    let app = Router::new()
        .route("/healthz", get(healthz))
        .route("/readyz", get(readyz))
        .route("/metrics", get(scrape))
        .with_state(probes.clone());
    let end = CancellationToken::new();
    let guard = end.clone().drop_guard();
    tokio::spawn(
        end.clone().run_until_cancelled_owned(async move { probes.runtime.keep(lease).await }),
    );

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(io)?;
    let serve = async { axum::serve(tokio::net::TcpListener::from_std(listener)?, app).await };
    let thread = move || {
        if let Some(Err(error)) = runtime.block_on(end.run_until_cancelled(serve)) {
            tracing::error!(%error, "cannot serve the probes");
        }
    };
    std::thread::Builder::new().name("probes".into()).spawn(thread).map_err(io)?;
    Ok(Some(guard))
}

async fn healthz(State(probes): State<Arc<Probes>>) -> (StatusCode, String) {
    let limit = probes.stores.config.fleet.lease.ttl() * SILENT_LEASES;
    let pulses = [("heartbeat", &probes.engine.pulse), ("runtime", &probes.runtime)];
    verdict(pulses.into_iter().find(|(_, pulse)| pulse.silence() > limit).map(|(name, pulse)| {
        format!("the {name} has been stuck for {} seconds", pulse.silence().as_secs())
    }))
}

async fn readyz(State(probes): State<Arc<Probes>>) -> (StatusCode, String) {
    // Anybody may ask, so the cause, which can name hosts and users, is left to the log.
    let ready = timeout(READY_WITHIN, probes.stores.ready()).await;
    verdict(match ready {
        Ok(Ok(())) => None,
        Ok(Err(StoreError::Postgres(_))) => Some("PostgreSQL is not ready".into()),
        Ok(Err(StoreError::Redis(_))) => Some("Redis is not ready".into()),
        Ok(Err(StoreError::Misfit(misfit))) => Some(misfit.to_string()),
        Err(_) => Some("a store does not answer".into()),
    })
}

async fn scrape(State(probes): State<Arc<Probes>>) -> metrics::Scrape {
    let slots = &probes.engine.slots;
    metrics::of_worker(&probes.stores, slots.capacity(), slots.in_use()).await
}

fn verdict(fault: Option<String>) -> (StatusCode, String) {
    match fault {
        Some(fault) => (StatusCode::SERVICE_UNAVAILABLE, fault + "\n"),
        None => (StatusCode::OK, "ok\n".into()),
    }
}
