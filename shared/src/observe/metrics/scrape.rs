//! The answer to a scrape.

use std::time::Duration;

use axum::{
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use prometheus_client::{
    encoding::text::{encode_eof, encode_registry},
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use tokio::time::timeout;

use super::process::{self, Labels, labels};
use crate::Stores;

/// A scrape must answer while a store hangs, since that is when it is needed.
pub(super) const PATIENCE: Duration = Duration::from_secs(3);

/// The answer to one scrape: its own gauges, and all that the process has counted.
pub struct Scrape(Registry);

pub async fn of_worker(stores: &Stores, concurrency: usize, in_use: usize) -> Scrape {
    let mut scrape = Scrape::new();
    scrape.stores_up(stores).await;
    scrape
        .gauge("worker_slots", "Jobs that this worker can execute at once")
        .set(&[], concurrency as f64);
    scrape.gauge("worker_slots_in_use", "Slots that are taken").set(&[], in_use as f64);
    scrape
}

impl Scrape {
    pub(super) fn new() -> Self {
        Self(Registry::with_prefix("syncfleet"))
    }

    pub(super) fn gauge(&mut self, name: &str, help: &str) -> Gauges {
        let family = Family::default();
        self.0.register(name, help, family.clone());
        Gauges(family)
    }

    pub(super) async fn stores_up(&mut self, stores: &Stores) {
        let (postgres, redis) = tokio::join!(
            timeout(PATIENCE, stores.postgres.ping()),
            timeout(PATIENCE, stores.redis.ping()),
        );
        let postgres = postgres
            .is_ok_and(|answer| answer.err().is_none_or(|it| stores.postgres.does_without(&it)));
        let up = self.gauge("store_up", "Whether the store answers this process");
        up.set(&[("store", "postgresql")], postgres);
        up.set(&[("store", "redis")], matches!(redis, Ok(Ok(()))));
    }
}

impl IntoResponse for Scrape {
    fn into_response(self) -> Response {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = encode_registry(&mut text, process::registry())
            .and_then(|()| encode_registry(&mut text, &self.0))
            .and_then(|()| encode_eof(&mut text));
        let format = "application/openmetrics-text; version=1.0.0; charset=utf-8";
        ([(CONTENT_TYPE, format)], text).into_response()
    }
}

pub(super) struct Gauges(Family<Labels, Gauge<f64, std::sync::atomic::AtomicU64>>);

impl Gauges {
    pub fn set(&self, pairs: &[(&'static str, &str)], value: impl Into<f64>) {
        self.0.get_or_create(&labels(pairs)).set(value.into());
    }
}
