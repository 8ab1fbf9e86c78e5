//! The library's errors.

use std::fmt;

use syncfleet_shared::{
    model::{Category, Failure},
    store::postgres::PostgresError,
};
use syncfleet_worker::write::write_failure;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a worker could not start, or a run could not be enqueued.
#[derive(thiserror::Error)]
#[error(transparent)]
pub struct Error(Cause);

impl Error {
    pub(crate) fn new(cause: impl Into<Cause>) -> Self {
        Self(cause.into())
    }
}

/// As readable as `Display`, since this is what `main` prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Why a handler failed. `?` makes one of any error.
///
/// A [`Failure`] keeps its category, which decides whether there is a slow retry. An error from
/// PostgreSQL is `write`, or `transient` if it may pass. Anything else is `handler`, and final.
///
/// ```
/// use syncfleet::{Category, Failure, HandlerError};
///
/// let later = HandlerError::from(Failure::new(Category::Transient, "not indexed yet"));
/// assert_eq!(later.to_string(), "transient: not indexed yet");
///
/// let never = HandlerError::from("x".parse::<u8>().unwrap_err());
/// assert_eq!(never.to_string(), "handler: invalid digit found in string");
/// ```
#[derive(Debug)]
pub struct HandlerError(pub(crate) Failure);

impl<E: Into<Cause>> From<E> for HandlerError {
    fn from(error: E) -> Self {
        let cause = match error.into().downcast::<Failure>() {
            Ok(failure) => return Self(*failure),
            Err(cause) => cause,
        };
        Self(match cause.downcast::<sqlx::Error>() {
            Ok(error) => write_failure(&PostgresError::Query(*error)),
            Err(cause) => Failure::new(Category::Handler, cause.to_string()),
        })
    }
}

impl fmt::Display for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
