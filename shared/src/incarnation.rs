//! What tells one life of a database from another.

use std::sync::{Arc, Mutex};

use crate::locked;

/// The incarnation that this process last found PostgreSQL in. It changes with every restart,
/// failover, restore and copy, and so whenever the database may have lost what Redis was told.
#[derive(Clone, Default)]
pub(crate) struct Incarnation(Arc<Mutex<Arc<str>>>);

impl Incarnation {
    pub fn get(&self) -> Arc<str> {
        locked(&self.0).clone()
    }

    pub fn set(&self, found: &str) {
        *locked(&self.0) = found.into();
    }
}
