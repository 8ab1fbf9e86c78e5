//! A handler's requests to its provider, and the replies.

use std::fmt::{self, Display};

use serde::{Serialize, de::DeserializeOwned};
use syncfleet_shared::{
    model::{Category, Failure},
    value::json,
};
use syncfleet_worker::http;

/// A request to the task's provider, which adds its own address and credentials.
#[derive(Clone)]
#[must_use]
pub struct Request(pub(crate) Result<http::Request, Failure>);

impl Request {
    /// `path` lies below the provider's `url`, and is sent as it is: escape what you put into it.
    /// One that would climb out is refused when it is sent.
    pub fn new(method: &str, path: &str) -> Self {
        Self(Ok(http::Request::new(method, path)))
    }

    /// A GET request.
    pub fn get(path: &str) -> Self {
        Self::new("GET", path)
    }

    /// A POST request.
    pub fn post(path: &str) -> Self {
        Self::new("POST", path)
    }

    /// Adds a query parameter, escaped.
    pub fn query(self, name: &str, value: impl Display) -> Self {
        Self(self.0.map(|request| request.query(name, value)))
    }

    /// Sets a header. An action that makes several different writes should give each an
    /// `Idempotency-Key` of its own, made from [`Job::idempotency_key`](crate::Job::idempotency_key).
    pub fn header(self, name: &str, value: impl Display) -> Self {
        Self(self.0.map(|request| request.header(name, value)))
    }

    /// Sets a JSON body.
    pub fn json(self, body: &impl Serialize) -> Self {
        Self(self.0.and_then(|request| Ok(request.json(&to_value(body, Category::Request)?))))
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Request").field(&self.0.as_ref().map(http::Request::describe)).finish()
    }
}

/// Through text, which keeps integers beyond 64 bits exact.
pub(crate) fn to_value(
    value: &impl Serialize,
    category: Category,
) -> Result<serde_json::Value, Failure> {
    let text =
        serde_json::to_string(value).map_err(|error| Failure::new(category, error.to_string()))?;
    json::parse_reply(text.as_bytes(), 128)
        .map_err(|error| Failure::new(category, error.to_string()))
}

/// A reply that the task's and the provider's rules count as a success.
pub struct Reply(pub(crate) http::Reply);

impl Reply {
    /// The HTTP status.
    pub fn status(&self) -> u16 {
        self.0.status
    }

    /// A header's value, if it is there and is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.0.headers.get(name)?.to_str().ok()
    }

    /// The body. One that is not JSON reads as a string, and an empty one as null.
    /// A body of another shape is an `invalid_response`.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        serde_json::from_str(&self.0.body.to_json())
            .map_err(|error| Failure::new(Category::InvalidResponse, error.to_string()))
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").field("status", &self.status()).finish_non_exhaustive()
    }
}
