//! The relay: takes runs from the outbox to their queues.
//!
//! It polls, because NOTIFY would make the user's commits queue up, and LISTEN needs a session.

use std::{sync::Arc, time::Duration};

use syncfleet_shared::{StoreError, Stores, operations};

use crate::services::service::{Pass, Service};

pub struct Relay(pub Stores);

impl Service for Relay {
    const NAME: &'static str = "relay";

    fn interval(&self) -> Duration {
        Duration::from_millis(50)
    }

    async fn run_once(&mut self) -> Result<Pass, StoreError> {
        let tasks: Vec<_> = self.0.config.tasks.values().map(Arc::as_ref).collect();
        operations::route(&self.0, &tasks).await.map(Pass::of)
    }
}
