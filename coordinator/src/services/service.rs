//! The one loop that every background service runs in.

use std::time::{Duration, Instant};

use futures_util::{FutureExt, future::BoxFuture};
use rand::RngExt;
use syncfleet_shared::{StoreError, Stores, observe::metrics};
use tokio::time::sleep;
use tracing::Instrument;

const AFTER_FAILURE: Duration = Duration::from_millis(500);

/// What one pass did.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pass {
    pub handled: usize,
    /// Whether it stopped at a batch's end, so that the next pass should follow at once.
    pub more: bool,
}

impl Pass {
    /// For a service that goes on for as long as it finds work.
    pub fn of(handled: usize) -> Self {
        Self { handled, more: handled > 0 }
    }
}

/// A service is safe on every replica at once, and safe to stop in the middle of a pass.
pub trait Service: Send + 'static {
    /// The time between passes.
    fn interval(&self) -> Duration;

    fn run_once(&mut self) -> impl Future<Output = Result<Pass, StoreError>> + Send;
}

/// A service that keeps nothing between its passes, each of which says how much it handled.
pub struct Every<F>(pub Duration, pub Stores, pub fn(Stores) -> F);

impl<F: Future<Output = Result<usize, StoreError>> + Send + 'static> Service for Every<F> {
    fn interval(&self) -> Duration {
        self.0
    }

    async fn run_once(&mut self) -> Result<Pass, StoreError> {
        self.2(self.1.clone()).await.map(Pass::of)
    }
}

/// Goes on until it is dropped.
pub fn run(name: &'static str, mut service: impl Service) -> BoxFuture<'static, ()> {
    let passes = async move {
        loop {
            let began = Instant::now();
            let pass = service.run_once().await;
            metrics::service_pass(name, pass.is_ok(), began.elapsed());
            let pause = match pass {
                Ok(pass) => {
                    if pass.handled > 0 {
                        tracing::debug!(handled = pass.handled, "pass done");
                    }
                    if pass.more {
                        continue;
                    }
                    // Replicas that started together drift apart.
                    service.interval().mul_f64(rand::rng().random_range(0.9..1.0))
                }
                Err(error) => {
                    // An outage is logged once, when it begins.
                    if !error.is_outage() {
                        tracing::error!(%error, "pass failed");
                    }
                    AFTER_FAILURE
                }
            };
            sleep(pause).await;
        }
    };
    passes.instrument(tracing::info_span!("service", name)).boxed()
}
