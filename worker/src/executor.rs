//! The retry executor: the one loop that repeats a call.

use std::{pin::Pin, time::Duration};

use syncfleet_shared::model::{Category, Failure};

type Sleeper<'a> =
    Box<dyn FnMut(Duration) -> Pin<Box<dyn Future<Output = ()> + Send + 'a>> + Send + 'a>;
type Backoff<'a> = Box<dyn FnMut(u32, &Failure) -> Option<Duration> + Send + 'a>;
type Hook<'a> = Box<dyn FnMut(u32, &Failure) + Send + 'a>;

/// Repeats a call until it succeeds, fails for good, or the backoff policy gives up.
///
/// Tries are numbered from 1. Bookkeeping belongs in the three hooks, each of which is given the
/// number of the try and its failure.
#[must_use]
pub struct Retry<'a> {
    first: u32,
    backoff: Backoff<'a>,
    sleeper: Sleeper<'a>,
    on_failure: Hook<'a>,
    on_not_retryable: Hook<'a>,
    on_used_up: Hook<'a>,
}

impl<'a> Retry<'a> {
    /// `backoff` is asked after each retryable failure for the delay, or `None` to give up.
    pub fn new(backoff: impl FnMut(u32, &Failure) -> Option<Duration> + Send + 'a) -> Self {
        Self {
            first: 1,
            backoff: Box::new(backoff),
            sleeper: Box::new(|delay| Box::pin(tokio::time::sleep(delay))),
            on_failure: Box::new(|_, _| ()),
            on_not_retryable: Box::new(|_, _| ()),
            on_used_up: Box::new(|_, _| ()),
        }
    }

    /// Carries on from tries that were made earlier.
    pub fn starting_at(mut self, number: u32) -> Self {
        self.first = number;
        self
    }

    /// Replaces Tokio's `sleep`.
    pub fn sleeper<F>(mut self, mut sleep: impl FnMut(Duration) -> F + Send + 'a) -> Self
    where
        F: Future<Output = ()> + Send + 'a,
    {
        self.sleeper = Box::new(move |delay| Box::pin(sleep(delay)));
        self
    }

    /// Called for every failed try, before anything is decided.
    pub fn on_failure(mut self, hook: impl FnMut(u32, &Failure) + Send + 'a) -> Self {
        self.on_failure = Box::new(hook);
        self
    }

    /// Called when a failure's category rules out another try.
    pub fn on_not_retryable(mut self, hook: impl FnMut(u32, &Failure) + Send + 'a) -> Self {
        self.on_not_retryable = Box::new(hook);
        self
    }

    /// Called when the backoff policy gives up.
    pub fn on_used_up(mut self, hook: impl FnMut(u32, &Failure) + Send + 'a) -> Self {
        self.on_used_up = Box::new(hook);
        self
    }

    /// Calls `call` with the number of each try. The error is the last try's failure.
    pub async fn run<T, F>(mut self, mut call: impl FnMut(u32) -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let mut number = self.first;
        loop {
            let failure = match call(number).await {
                Ok(value) => return Ok(value),
                Err(failure) => failure,
            };
            (self.on_failure)(number, &failure);
            // An invalid result is worth asking for again now, though not worth a slow retry.
            if !failure.is_retryable() && failure.category != Category::InvalidResult {
                (self.on_not_retryable)(number, &failure);
                return Err(failure);
            }
            let Some(delay) = (self.backoff)(number, &failure) else {
                (self.on_used_up)(number, &failure);
                return Err(failure);
            };
            (self.sleeper)(delay).await;
            number = number.saturating_add(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    /// Fails with each of `categories` in turn, then succeeds. Returns all that happened.
    async fn story(first: u32, categories: &[Category]) -> String {
        let events = Mutex::new(Vec::new());
        let note = |event: String| events.lock().unwrap().push(event);
        let mut failures = categories.iter();
        let outcome = Retry::new(|number, failure| {
            let base = if failure.category == Category::RateLimited { 100 } else { 1 };
            (number < 3).then(|| Duration::from_secs(base * u64::from(number)))
        })
        .starting_at(first)
        .sleeper(|delay| async move { note(format!("sleep {delay:?}")) })
        .on_failure(|number, failure| note(format!("{number} {}", failure.category)))
        .on_not_retryable(|number, _| note(format!("not retryable at {number}")))
        .on_used_up(|number, _| note(format!("used up at {number}")))
        .run(|number| {
            std::future::ready(failures.next().map_or(Ok(number), |c| Err(Failure::new(*c, ""))))
        })
        .await;
        note(format!("{:?}", outcome.map_err(|failure| failure.category)));
        events.into_inner().unwrap().join(", ")
    }

    #[tokio::test]
    async fn the_policy_is_asked_after_each_failure_with_that_failure() {
        assert_eq!(
            story(1, &[Category::Server, Category::RateLimited]).await,
            "1 server, sleep 1s, 2 rate_limited, sleep 200s, Ok(3)"
        );
    }

    #[tokio::test]
    async fn the_last_failure_is_returned_when_the_calls_are_used_up() {
        assert_eq!(
            story(2, &[Category::InvalidResult, Category::Timeout]).await,
            "2 invalid_result, sleep 2s, 3 timeout, used up at 3, Err(Timeout)"
        );
    }

    #[tokio::test]
    async fn a_failure_that_is_not_retryable_ends_it_at_once() {
        assert_eq!(story(1, &[Category::Auth]).await, "1 auth, not retryable at 1, Err(Auth)");
    }
}
