//! The sweeper: ends the waiting jobs of runs that were too large to stop in one transaction.

use std::time::Duration;

use syncfleet_shared::{StoreError, Stores, operations};

use crate::services::service::{Pass, Service};

pub struct Sweeper(pub Stores);

impl Service for Sweeper {
    const NAME: &'static str = "sweeper";

    fn interval(&self) -> Duration {
        Duration::from_secs(1)
    }

    async fn run_once(&mut self) -> Result<Pass, StoreError> {
        operations::sweep(&self.0).await.map(Pass::of)
    }
}
