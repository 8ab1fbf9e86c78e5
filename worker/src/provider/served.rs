//! One provider, or `default`, as a worker serves it.

use std::sync::{Arc, Mutex};

use syncfleet_shared::{
    config::{Config, Priority, Task},
    locked,
    model::limits::Limits,
    observe::metrics::ProviderMetrics,
};
use tokio::sync::Notify;

use crate::{
    WorkerError, batcher::Batcher, cycle::settle::Settle, http::Caller, provider::gate::Gate,
};

pub struct Queue {
    pub provider: String,
    /// Its place in the engine's list.
    pub index: usize,
    /// The most urgent first.
    pub tasks: Vec<(String, Priority)>,
    /// `None` for `default`.
    pub caller: Option<Caller>,
    pub metrics: Option<ProviderMetrics>,
    pub gate: Gate,
    pub settlements: Batcher<Settle, ()>,
    pub woken: Notify,
    /// The newest in the fleet, which in a rollout may not be this worker's own.
    limits: Mutex<Arc<Limits>>,
}

impl Queue {
    pub fn new(
        config: &Config,
        name: &str,
        index: usize,
        tasks: &[&Task],
        settlements: Batcher<Settle, ()>,
    ) -> Result<Self, WorkerError> {
        let provider = config.providers.get(name);
        let caller = provider.map(|provider| Caller::new(provider.clone(), config.fleet.limits));
        let caller = caller.transpose().map_err(|failure| WorkerError::Setup(failure.message))?;
        let mut tasks: Vec<_> =
            tasks.iter().map(|task| (task.name.clone(), task.priority)).collect();
        tasks.sort_by_key(|(_, priority)| *priority);
        let limits = provider.map(|provider| provider.limits.clone()).unwrap_or_default();
        Ok(Self {
            provider: name.to_owned(),
            index,
            tasks,
            caller,
            metrics: provider.map(|provider| ProviderMetrics::new(provider)),
            gate: Gate::default(),
            settlements,
            woken: Notify::new(),
            limits: Mutex::new(Arc::new(limits)),
        })
    }

    pub fn limits(&self) -> Arc<Limits> {
        locked(&self.limits).clone()
    }

    pub fn adopt(&self, limits: Limits) {
        if *self.limits() != limits {
            tracing::info!(provider = self.provider, "following the limits of the newest config");
            *locked(&self.limits) = Arc::new(limits);
            self.wake();
        }
    }

    pub fn wake(&self) {
        self.woken.notify_one();
        self.gate.wake();
    }
}
