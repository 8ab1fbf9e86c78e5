//! What the fleet shows of itself: reports, metrics, logs and traces.

pub mod metrics;
pub mod reports;
pub mod settings;
pub mod telemetry;
