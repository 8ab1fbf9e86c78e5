//! The HTTP API of a real coordinator.

mod access;
mod malformed;
mod outages;
mod runs;
mod secrets;

use reqwest::{Method, RequestBuilder, header::HeaderMap};
use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::support::*;

/// The rescan is off, so a run that is queued was queued by its request.
const CONFIG: &str = r#"
[fleet]
rescan = "1h"
limits = { params = 1000, request = 100000 }

[params]
league = 39

[provider.api]
url = "${PROVIDER_URL}"
fast_retry = { calls = 1 }

[sync.teams]
provider = "api"
params = ["league"]
path = "/teams/{{ league }}"

[action.note]
provider = "api"
path = "/notes"
json = "{{ params }}"
result = { path = "$" }

[match.party]
sides = ["owner", "member"]
start = "note"
"#;

struct Api {
    url: String,
    client: reqwest::Client,
    coordinator: Process,
}

impl Api {
    async fn start(fleet: &Fleet) -> Self {
        Self::of(fleet.coordinator().await).await
    }

    async fn of(coordinator: Process) -> Self {
        Self { url: coordinator.url().await, client: http(), coordinator }
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    async fn get(&self, path: &str) -> Answer {
        Answer::to(self.request(Method::GET, path)).await
    }

    async fn post(&self, path: &str, body: impl ToString) -> Answer {
        let request = self.request(Method::POST, path).header("content-type", "application/json");
        Answer::to(request.body(body.to_string())).await
    }

    /// Sends a POST that promises `length` bytes, and leaves the connection open.
    async fn begin_post(&self, path: &str, length: usize, body: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.url.trim_start_matches("http://")).await.unwrap();
        let request = format!(
            "POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n\
             content-length: {length}\r\n\r\n{body}"
        );
        stream.write_all(request.as_bytes()).await.unwrap();
        stream
    }
}

#[derive(Debug)]
struct Answer {
    status: u16,
    headers: HeaderMap,
    text: String,
}

impl Answer {
    async fn to(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self { status, headers, text: response.text().await.unwrap() }
    }

    #[track_caller]
    fn json(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        serde_json::from_str(&self.text).unwrap()
    }

    /// Asserts that it is a problem with this status, whose detail contains `cause`.
    #[track_caller]
    fn problem(&self, status: u16, cause: &str) -> Value {
        let problem = self.json(status);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        assert_eq!(problem["status"], status);
        assert!(problem["detail"].as_str().unwrap().contains(cause), "no {cause:?} in {problem}");
        problem
    }
}
