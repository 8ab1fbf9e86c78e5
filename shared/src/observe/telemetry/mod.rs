//! Logs on standard error, and traces over OTLP if the standard variables ask for them.

mod printable;
mod traces;

use std::io::{IsTerminal, stderr};

use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing_subscriber::{
    EnvFilter, Layer, Registry,
    field::MakeExt,
    fmt::{self, format},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

use self::traces::{FLUSH, variable};
pub use self::{
    printable::printable,
    traces::{CallSpan, continue_trace},
};

/// Keep it until the process ends. Dropping it sends the last spans.
pub struct Telemetry(Option<SdkTracerProvider>);

pub fn init() -> Telemetry {
    let wanted = variable("SYNCFLEET_LOG_FORMAT").map(|format| format.to_lowercase());
    let logs = if wanted.as_deref() == Some("json") { json_logs() } else { text_logs() };
    // The Cluster client warns of every idle connection that is closed. We report real outages.
    let usual = |_| EnvFilter::new("info,redis::cluster_handling=error");
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(usual);
    let provider = traces::provider();
    let registry = tracing_subscriber::registry();
    // Fails only if the application has a subscriber of its own.
    let _ = match &provider {
        Ok(Some(provider)) => {
            registry.with(logs.with_filter(filter)).with(traces::layer(provider)).try_init()
        }
        _ => registry.with(logs).with(filter).try_init(),
    };

    if let Some(format) = wanted.filter(|format| format != "json" && format != "text") {
        tracing::warn!("SYNCFLEET_LOG_FORMAT is {format:?}, which is neither text nor json");
    }
    Telemetry(provider.unwrap_or_else(|error| {
        tracing::warn!(%error, "no traces will be sent");
        None
    }))
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.0.as_ref().map(|it| it.shutdown_with_timeout(FLUSH)) {
            tracing::warn!(%error, "the last traces were not sent");
        }
    }
}

type Logs = Box<dyn Layer<Registry> + Send + Sync>;

fn json_logs() -> Logs {
    let logs = fmt::layer().json().flatten_event(true).with_span_list(false);
    logs.with_target(false).with_writer(stderr).boxed()
}

/// The default format guards only the message, and lets a line break through even there.
fn text_logs() -> Logs {
    let fields = format::debug_fn(|out, field, value| match field.name() {
        "message" => write!(out, "{}", printable(&format!("{value:?}"))),
        name => write!(out, "{name}={}", printable(&format!("{value:?}"))),
    });
    let colour = stderr().is_terminal() && variable("NO_COLOR").is_none();
    let logs = fmt::layer().fmt_fields(fields.delimited(" ")).with_ansi(colour);
    logs.with_target(false).with_writer(stderr).boxed()
}
