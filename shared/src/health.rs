//! Whether a store answered last time, said once when that changes.

use std::{
    fmt::Display,
    sync::atomic::{AtomicBool, Ordering},
};

#[derive(Debug)]
pub struct Health {
    store: &'static str,
    up: AtomicBool,
}

impl Health {
    pub fn new(store: &'static str) -> Self {
        Self { store, up: AtomicBool::new(true) }
    }

    pub fn is_up(&self) -> bool {
        self.up.load(Ordering::Relaxed)
    }

    pub fn answered(&self) {
        if !self.is_up() && !self.up.swap(true, Ordering::Relaxed) {
            tracing::info!("{} is back", self.store);
        }
    }

    pub fn failed(&self, error: &impl Display) {
        if self.up.swap(false, Ordering::Relaxed) {
            tracing::warn!(%error, "{} is unavailable", self.store);
        }
    }
}
