//! `/healthz`, `/readyz` and `/metrics` on a worker.
//!
//! They have a thread and connections of their own, so a busy worker still answers in time, and a
//! stuck one can say so.

use std::{
    net::{SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use axum::{Router, extract::State, http::StatusCode, routing::get};
use syncfleet_shared::{StoreError, Stores, observe::metrics};
use tokio::time::timeout;
use tokio_util::sync::DropGuard;

use crate::{
    cycle::Slots,
    error::WorkerError,
    pulse::{Pulse, apart},
};

/// A loop that has been silent for this many leases is stuck. By then its jobs have moved on.
const SILENT_LEASES: u32 = 4;
const READY_WITHIN: Duration = Duration::from_secs(3);

pub struct Probes {
    pub stores: Stores,
    pub slots: Arc<Slots>,
    pub heartbeat: Pulse,
    pub runtime: Pulse,
}

impl Probes {
    /// Serves them until the guard is dropped.
    pub fn spawn(self, address: SocketAddr) -> Result<DropGuard, WorkerError> {
        let io = |error| WorkerError::Io(format!("listen on {address}"), error);
        let listener = TcpListener::bind(address).map_err(io)?;
        listener.set_nonblocking(true).map_err(io)?;
        tracing::info!("listening on http://{}", listener.local_addr().map_err(io)?);
        let app = Router::new()
            .route("/healthz", get(healthz))
            .route("/readyz", get(readyz))
            .route("/metrics", get(scrape))
            .with_state(Arc::new(self));
        let serve = async { axum::serve(tokio::net::TcpListener::from_std(listener)?, app).await };
        apart("probes", async {
            if let Err(error) = serve.await {
                tracing::error!(%error, "cannot serve the probes");
            }
        })
    }
}

async fn healthz(State(probes): State<Arc<Probes>>) -> (StatusCode, String) {
    let limit = probes.stores.config.fleet.lease.ttl() * SILENT_LEASES;
    let pulses = [("heartbeat", &probes.heartbeat), ("runtime", &probes.runtime)];
    verdict(pulses.into_iter().find(|(_, pulse)| pulse.silence() > limit).map(|(name, pulse)| {
        format!("the {name} has been stuck for {} seconds", pulse.silence().as_secs())
    }))
}

async fn readyz(State(probes): State<Arc<Probes>>) -> (StatusCode, String) {
    // Anybody may ask, so the cause, which can name hosts and users, is left to the log.
    let ready = timeout(READY_WITHIN, probes.stores.can_work()).await;
    verdict(match ready {
        Ok(Ok(())) => None,
        Ok(Err(StoreError::Postgres(_))) => Some("PostgreSQL is not ready".into()),
        Ok(Err(StoreError::Redis(_))) => Some("Redis is not ready".into()),
        Ok(Err(StoreError::Misfit(misfit))) => Some(misfit.to_string()),
        Err(_) => Some("a store does not answer".into()),
    })
}

async fn scrape(State(probes): State<Arc<Probes>>) -> metrics::Scrape {
    metrics::of_worker(&probes.stores, probes.slots.capacity, probes.slots.in_use()).await
}

fn verdict(fault: Option<String>) -> (StatusCode, String) {
    match fault {
        Some(fault) => (StatusCode::SERVICE_UNAVAILABLE, fault + "\n"),
        None => (StatusCode::OK, "ok\n".into()),
    }
}
