//! Threads that no job can starve, and the proof that a thread still gets round to its tasks.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use syncfleet_shared::locked;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::error::WorkerError;

/// Does `work` on a thread and a runtime of its own, until the guard is dropped.
pub fn apart(
    name: &str,
    work: impl Future<Output = ()> + Send + 'static,
) -> Result<DropGuard, WorkerError> {
    let io = |error| WorkerError::Io(format!("start the {name}"), error);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(io)?;
    let end = CancellationToken::new();
    let work = end.clone().run_until_cancelled_owned(work);
    std::thread::Builder::new()
        .name(name.into())
        .spawn(move || runtime.block_on(work))
        .map_err(io)?;
    Ok(end.drop_guard())
}

#[derive(Clone)]
pub struct Pulse(Arc<Mutex<Instant>>);

impl Pulse {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }

    /// Never returns.
    pub async fn keep(self, lease: Duration) {
        loop {
            *locked(&self.0) = Instant::now();
            sleep(lease / 4).await;
        }
    }

    pub fn silence(&self) -> Duration {
        locked(&self.0).elapsed()
    }
}
