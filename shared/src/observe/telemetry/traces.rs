//! A span for each start of a job and for each of its calls, sent over OTLP.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use opentelemetry::{
    Key,
    propagation::TextMapPropagator,
    trace::{Status, TracerProvider},
};
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::{Resource, propagation::TraceContextPropagator, trace::SdkTracerProvider};
use tracing::{Level, Metadata, Span, Subscriber};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::{Layer, filter::filter_fn, registry::LookupSpan};

use crate::model::Failure;

/// A collector that is down delays the exit by this much.
pub(super) const FLUSH: Duration = Duration::from_secs(3);

static ON: AtomicBool = AtomicBool::new(false);

/// `None` unless the environment asks for traces.
pub(super) fn provider() -> Result<Option<SdkTracerProvider>, String> {
    let otlp = |setting| {
        variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{setting}"))
            .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{setting}")))
    };
    let wanted = match variable("OTEL_TRACES_EXPORTER") {
        Some(exporters) => {
            exporters.split(',').any(|name| name.trim().eq_ignore_ascii_case("otlp"))
        }
        None => otlp("ENDPOINT").is_some(),
    };
    if !wanted || variable("OTEL_SDK_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true")) {
        return Ok(None);
    }
    if let Some(other) = otlp("PROTOCOL").filter(|it| !it.eq_ignore_ascii_case("http/protobuf")) {
        return Err(format!("the OTLP protocol must be http/protobuf, not {other}"));
    }

    // The exporter's client needs one. Fails only if the application has already chosen.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let exporter = SpanExporter::builder().with_http().build().map_err(|it| it.to_string())?;
    let mut resource = Resource::builder().build();
    let name = resource.get(&Key::new("service.name"));
    if name.is_none_or(|name| name.as_str().starts_with("unknown_service")) {
        resource = Resource::builder().with_service_name("syncfleet").build();
    }
    ON.store(true, Ordering::Relaxed);
    Ok(Some(
        SdkTracerProvider::builder().with_resource(resource).with_batch_exporter(exporter).build(),
    ))
}

/// Takes jobs, calls and what we log about them, whatever `RUST_LOG` says.
pub(super) fn layer<S>(provider: &SdkTracerProvider) -> impl Layer<S> + use<S>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    let wanted = |site: &Metadata| {
        let told = site.is_event() && *site.level() <= Level::INFO;
        site.target().starts_with("syncfleet") && (told || matches!(site.name(), "job" | "call"))
    };
    tracing_opentelemetry::layer()
        .with_tracer(provider.tracer("syncfleet"))
        .with_location(false)
        .with_threads(false)
        .with_target(false)
        .with_tracked_inactivity(false)
        .with_filter(filter_fn(wanted))
}

/// Makes a span that has not been entered the child of a W3C `traceparent`, if that is valid.
pub fn continue_trace(span: Span, traceparent: Option<&str>) -> Span {
    if let Some(traceparent) = traceparent.filter(|_| ON.load(Ordering::Relaxed)) {
        let headers = HashMap::from([("traceparent".to_owned(), traceparent.to_owned())]);
        let _ = span.set_parent(TraceContextPropagator::new().extract(&headers));
    }
    span
}

/// One HTTP request to a provider. It is empty while traces are off.
pub struct CallSpan(Option<Span>);

impl CallSpan {
    /// `request` is the method and the target, without credentials.
    pub fn start(provider: &str, request: &str) -> Self {
        Self(ON.load(Ordering::Relaxed).then(|| {
            let method = request.split(' ').next().unwrap_or_default();
            tracing::trace_span!(
                "call",
                otel.name = format!("{method} {provider}"),
                otel.kind = "client",
                http.request.method = method,
                provider,
                request,
            )
        }))
    }

    pub fn end(&mut self, status: Option<u16>, failure: Option<&Failure>) {
        let Some(span) = self.0.take() else { return };
        if let Some(status) = status {
            span.set_attribute("http.response.status_code", i64::from(status));
        }
        if let Some(failure) = failure {
            span.set_attribute("error.type", failure.category.as_str());
            span.set_status(Status::error(failure.message.clone()));
        }
    }
}

/// An empty variable counts as unset.
pub(super) fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}
