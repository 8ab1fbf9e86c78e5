//! One HTTP exchange, bounded in time and size.

use std::{error::Error, time::Duration};

use axum::body::Bytes;
use reqwest::{
    Client, Response,
    header::{CONTENT_TYPE, HeaderMap},
    redirect, retry,
};
use syncfleet_shared::{
    config::Provider,
    model::failure::{Category, Failure},
};
use url::{Host, Url};

use super::refusal::refusal;

pub struct Transport {
    client: Client,
    timeout: Duration,
    max_bytes: usize,
}

pub struct Received {
    pub status: u16,
    pub headers: HeaderMap,
    /// The status and headers count even if the body never arrives whole.
    pub body: Result<Body, Failure>,
}

pub struct Body {
    pub text: String,
    /// Whether some bytes were no text in the reply's charset, and have become U+FFFD.
    pub is_garbled: bool,
}

impl Transport {
    pub fn new(provider: &Provider, base: &Url, max_bytes: usize) -> Result<Self, Failure> {
        // To a proxy, `localhost` would mean the proxy's own machine.
        let client =
            if is_loopback(base) { Client::builder().no_proxy() } else { Client::builder() };
        // Each redirect and retry must pass the budget, so the client makes none of its own.
        let client = client
            .user_agent(concat!("syncfleet/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .retry(retry::never())
            .timeout(provider.timeout)
            .connect_timeout(provider.connect_timeout)
            // Or a dead HTTP/2 connection would swallow every call that is multiplexed onto it.
            .http2_keep_alive_interval(provider.timeout / 2)
            .http2_keep_alive_timeout(provider.timeout / 2)
            .build()
            .map_err(|error| refusal(format!("cannot set up HTTP: {}", root_cause(error))))?;
        Ok(Self { client, timeout: provider.timeout, max_bytes })
    }

    pub async fn exchange(&self, request: reqwest::Request) -> Result<Received, Failure> {
        let mut response = self.client.execute(request).await.map_err(|e| self.no_reply(e))?;
        let headers = std::mem::take(response.headers_mut());
        let body = self.text(&mut response, &headers).await;
        Ok(Received { status: response.status().as_u16(), headers, body })
    }

    /// The client's own `text` has no bound, so it is given the bytes once they are read.
    async fn text(&self, response: &mut Response, headers: &HeaderMap) -> Result<Body, Failure> {
        let bytes = Bytes::from(self.read(response).await?);
        let mut whole = axum::http::Response::new(bytes.clone());
        whole.headers_mut().extend(headers.get(CONTENT_TYPE).map(|it| (CONTENT_TYPE, it.clone())));
        let text = Response::from(whole).text().await.map_err(|error| self.cut_off(error))?;
        Ok(Body { is_garbled: str::from_utf8(&bytes).is_err() && text.contains('\u{fffd}'), text })
    }

    async fn read(&self, response: &mut Response) -> Result<Vec<u8>, Failure> {
        let too_large = || {
            let limit = self.max_bytes;
            let message = format!("the reply is larger than `fleet.limits.reply` ({limit} bytes)");
            Failure::new(Category::InvalidResponse, message)
        };
        let announced = usize::try_from(response.content_length().unwrap_or(0)).ok();
        let announced = announced.filter(|&bytes| bytes <= self.max_bytes).ok_or_else(too_large)?;
        let mut body = Vec::with_capacity(announced);
        while let Some(chunk) = response.chunk().await.map_err(|error| self.cut_off(error))? {
            if chunk.len() > self.max_bytes - body.len() {
                return Err(too_large());
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    fn no_reply(&self, error: reqwest::Error) -> Failure {
        let was_sent = !error.is_connect() && !error.is_builder();
        let (category, message) = if error.is_builder() {
            (Category::Request, format!("cannot make the request: {}", root_cause(error)))
        } else if error.is_connect() {
            let origin = error.url().map(|url| url.origin().ascii_serialization());
            let origin = origin.unwrap_or_default();
            (Category::Network, format!("cannot connect to {origin}: {}", root_cause(error)))
        } else if error.is_timeout() {
            (Category::Timeout, format!("no reply within {:?}", self.timeout))
        } else {
            (Category::Network, format!("no reply: {}", root_cause(error)))
        };
        let mut failure = Failure::new(category, message);
        failure.uncertain = was_sent;
        failure
    }

    fn cut_off(&self, error: reqwest::Error) -> Failure {
        if error.is_timeout() {
            let message = format!("the reply did not end within {:?}", self.timeout);
            return Failure::new(Category::Timeout, message);
        }
        let message = format!("the reply is cut off or unreadable: {}", root_cause(error));
        Failure::new(Category::InvalidResponse, message)
    }
}

fn is_loopback(url: &Url) -> bool {
    url.host().is_some_and(|host| match host {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    })
}

fn root_cause(error: reqwest::Error) -> String {
    // The URL may hold a key.
    let error = error.without_url();
    let mut cause: &dyn Error = &error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    cause.to_string()
}
