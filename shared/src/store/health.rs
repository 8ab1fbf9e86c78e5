//! Whether a store answered last time. Each cause of an outage is logged once, and so is its end.

use std::{
    fmt::Display,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

const MAX_CAUSES: usize = 5;

#[derive(Debug)]
pub struct Health {
    store: &'static str,
    up: AtomicBool,
    failed_at: Mutex<Option<Instant>>,
    /// Of this outage. The first is often just a dropped connection, and the next says why.
    causes: Mutex<Vec<String>>,
}

impl Health {
    pub fn new(store: &'static str) -> Self {
        Self {
            store,
            up: AtomicBool::new(true),
            failed_at: Mutex::default(),
            causes: Mutex::default(),
        }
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

    /// A connection was closed. That is no outage, but the store may have restarted meanwhile.
    pub fn interrupted(&self) {
        *crate::locked(&self.failed_at) = Some(Instant::now());
    }

    pub fn failed(&self, error: &impl Display) {
        self.interrupted();
        let (mut causes, cause) = (crate::locked(&self.causes), error.to_string());
        if self.up.swap(false, Ordering::Relaxed) {
            causes.clear();
        }
        if causes.len() < MAX_CAUSES && !causes.contains(&cause) {
            causes.push(cause);
            tracing::warn!(%error, "{} is unavailable", self.store);
        }
    }
}
