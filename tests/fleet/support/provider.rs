//! A scriptable stand-in for a provider, which logs every call.

use std::{
    sync::{Arc, Mutex},
    time::{Instant, SystemTime},
};

use axum::{
    Router,
    body::Bytes,
    extract::DefaultBodyLimit,
    http::{HeaderMap, Method, Uri},
    response::IntoResponse,
};
use serde_json::Value;
use tokio::{net::TcpListener, sync::watch};
use tokio_util::task::AbortOnDropHandle;

use super::eventually;

#[derive(Clone, Debug)]
pub struct Call {
    /// How many calls came before this one.
    pub number: usize,
    /// How many of those had the same method, target and body: 0 the first time.
    pub repeat: usize,
    pub arrived: Instant,
    /// `arrived` by the wall clock, to compare with the stores' times.
    pub arrived_at: SystemTime,
    /// When it was answered, or the caller hung up.
    pub ended: Option<Instant>,
    /// The status that it was answered with.
    pub status: Option<u16>,
    pub method: String,
    /// Path and query, as sent.
    pub target: String,
    /// Still percent-encoded.
    pub path: String,
    /// Decoded, in order.
    pub query: Vec<(String, String)>,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Call {
    pub fn param(&self, name: &str) -> Option<&str> {
        self.query.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// A query parameter that must be there and be an integer.
    pub fn int(&self, name: &str) -> i64 {
        let number = self.param(name).and_then(|text| text.parse().ok());
        number.unwrap_or_else(|| panic!("no integer `{name}` in {}", self.target))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| str::from_utf8(value.as_bytes()).unwrap())
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<Call>>>);

impl Log {
    fn arrive(&self, method: Method, uri: Uri, headers: HeaderMap, body: Bytes) -> Call {
        let (method, target) = (method.to_string(), uri.to_string());
        let query = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let mut calls = self.0.lock().unwrap();
        let same =
            |call: &&Call| call.target == target && call.body == body && call.method == method;
        let call = Call {
            number: calls.len(),
            repeat: calls.iter().rfind(same).map_or(0, |last| last.repeat + 1),
            arrived: Instant::now(),
            arrived_at: SystemTime::now(),
            ended: None,
            status: None,
            method,
            target,
            path: uri.path().to_owned(),
            query: query.into_owned().collect(),
            headers,
            body,
        };
        calls.push(call.clone());
        call
    }
}

/// Logs a call's end when dropped, which also happens when the caller hangs up.
struct Ending {
    log: Log,
    number: usize,
    status: Option<u16>,
}

impl Ending {
    fn answered(mut self, status: u16) {
        self.status = Some(status);
    }
}

impl Drop for Ending {
    fn drop(&mut self) {
        let call = &mut self.log.0.lock().unwrap()[self.number];
        (call.ended, call.status) = (Some(Instant::now()), self.status);
    }
}

pub struct Provider {
    url: String,
    log: Log,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Provider {
    /// Answers each call with what `answer` gives: anything that axum can make a response of.
    pub async fn start<F>(answer: impl Fn(Call) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output: IntoResponse> + Send + 'static,
    {
        let log = Log::default();
        let shared = (log.clone(), Arc::new(answer));
        let serve = move |method, uri, headers, body| {
            let (log, answer) = shared.clone();
            async move {
                let call = log.arrive(method, uri, headers, body);
                let ending = Ending { log, number: call.number, status: None };
                let response = answer(call).await.into_response();
                ending.answered(response.status().as_u16());
                response
            }
        };
        let app = Router::new().fallback(serve).layer(DefaultBodyLimit::disable());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = tokio::spawn(axum::serve(listener, app).into_future());
        Self { url, log, _server: AbortOnDropHandle::new(server) }
    }

    /// Answers `{}` to everything.
    pub async fn ok() -> Self {
        Self::start(|_| async { axum::Json(serde_json::json!({})) }).await
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Every call so far, in order of arrival.
    pub fn calls(&self) -> Vec<Call> {
        self.log.0.lock().unwrap().clone()
    }

    pub fn count(&self) -> usize {
        self.log.0.lock().unwrap().len()
    }

    /// The path and query of every call so far.
    pub fn targets(&self) -> Vec<String> {
        self.calls().into_iter().map(|call| call.target).collect()
    }

    /// Waits until at least `count` calls have arrived, and returns all.
    pub async fn wait_for_calls(&self, count: usize) -> Vec<Call> {
        eventually(&format!("{count} calls"), async || match self.count() {
            seen if seen >= count => Ok(self.calls()),
            seen => Err(seen),
        })
        .await
    }

    /// Waits for the first call that is `wanted`.
    pub async fn wait_for_call(&self, wanted: impl Fn(&Call) -> bool) -> Call {
        eventually("a call", async || self.calls().into_iter().find(&wanted)).await
    }
}

impl Drop for Provider {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let calls = self.calls();
            println!("---- the provider's last calls, of {}", calls.len());
            for call in &calls[calls.len().saturating_sub(40)..] {
                let at = call.arrived - calls[0].arrived;
                println!("{at:>9.3?} {} {} -> {:?}", call.method, call.target, call.status);
            }
        }
    }
}

/// A switch that a test shares with its provider: `gate.pass().await` holds a call while the gate is
/// closed, and `is_open` serves as a flag. It is `Copy`, so that closures need no clones.
#[derive(Clone, Copy)]
pub struct Gate(&'static watch::Sender<bool>);

impl Gate {
    pub fn closed() -> Self {
        Self(Box::leak(Box::new(watch::Sender::new(false))))
    }

    pub fn open(self) {
        self.0.send_replace(true);
    }

    pub fn close(self) {
        self.0.send_replace(false);
    }

    pub fn is_open(self) -> bool {
        *self.0.borrow()
    }

    pub async fn pass(self) {
        self.0.subscribe().wait_for(|open| *open).await.unwrap();
    }
}
