//! Logs, on standard error.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

/// Keep it until the process ends.
pub struct Telemetry;

pub fn init() -> Telemetry {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info"));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    // Fails only if the application has a subscriber of its own.
    let _ = logs.with_target(false).with_ansi(std::io::stderr().is_terminal()).try_init();
    Telemetry
}
