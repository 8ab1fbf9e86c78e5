//! Whether a store answered last time, said once when that changes.

use std::{
    fmt::Display,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

#[derive(Debug)]
pub struct Health {
    store: &'static str,
    up: AtomicBool,
    failed_at: Mutex<Option<Instant>>,
}

impl Health {
    pub fn new(store: &'static str) -> Self {
        Self { store, up: AtomicBool::new(true), failed_at: Mutex::default() }
    }

    pub fn is_up(&self) -> bool {
        self.up.load(Ordering::Relaxed)
    }

    pub fn is_up_for(&self, time: Duration) -> bool {
        self.is_up() && crate::locked(&self.failed_at).is_none_or(|at| at.elapsed() > time)
    }

    pub fn answered(&self) {
        if !self.is_up() && !self.up.swap(true, Ordering::Relaxed) {
            tracing::info!("{} is back", self.store);
        }
    }

    pub fn failed(&self, error: &impl Display) {
        *crate::locked(&self.failed_at) = Some(Instant::now());
        if self.up.swap(false, Ordering::Relaxed) {
            tracing::warn!(%error, "{} is unavailable", self.store);
        }
    }
}
