//! Retry policies: pure functions from a failure to the delay before the next try.

use std::time::Duration;

use rand::RngExt;

use crate::failure::{Category, Failure};

/// How a call is repeated inside the worker.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FastRetry {
    /// The first call counts.
    pub calls: u32,
    pub initial: Duration,
    pub multiplier: f64,
    pub max: Duration,
    /// The wait after a `rate_limited` reply that names none.
    pub rate_limited: Duration,
    pub max_wait: Duration,
}

impl Default for FastRetry {
    fn default() -> Self {
        Self {
            calls: 3,
            initial: Duration::from_millis(500),
            multiplier: 2.0,
            max: Duration::from_secs(5),
            rate_limited: Duration::from_millis(2500),
            max_wait: Duration::from_secs(30),
        }
    }
}

impl FastRetry {
    /// The delay after call number `call` failed, or `None` if the fast retries end here.
    pub fn delay(&self, call: u32, failure: &Failure) -> Option<Duration> {
        let delay = match (failure.category, failure.retry_after) {
            (Category::InvalidResult, _) => Duration::ZERO,
            (_, Some(wait)) => wait,
            (Category::RateLimited, None) => self.rate_limited,
            _ => jitter(backoff(self.initial, self.multiplier, self.max, call)),
        };
        (call < self.calls && delay <= self.max_wait).then_some(delay)
    }
}

/// How a job is attempted again from the sorted set.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SlowRetry {
    /// The first attempt counts.
    pub attempts: u32,
    pub initial: Duration,
    pub multiplier: f64,
    pub max: Duration,
}

impl SlowRetry {
    pub const SYNC: Self = Self {
        attempts: 3,
        initial: Duration::from_secs(60),
        multiplier: 5.0,
        max: Duration::from_secs(30 * 60),
    };
    pub const ACTION: Self = Self { attempts: 10, ..Self::SYNC };

    /// The delay after attempt number `attempt` failed, or `None` if the job has failed for good.
    pub fn delay(&self, attempt: u32, failure: &Failure) -> Option<Duration> {
        let computed = || jitter(backoff(self.initial, self.multiplier, self.max, attempt));
        (failure.is_retryable() && attempt < self.attempts)
            .then(|| failure.retry_after.unwrap_or_else(computed))
    }
}

fn backoff(initial: Duration, multiplier: f64, max: Duration, nth: u32) -> Duration {
    let factor = multiplier.powf(f64::from(nth.saturating_sub(1))).min(f64::MAX);
    Duration::try_from_secs_f64(initial.as_secs_f64() * factor).map_or(max, |delay| delay.min(max))
}

/// Adds up to a tenth, so that jobs which failed together do not return together.
fn jitter(delay: Duration) -> Duration {
    delay.saturating_add(delay.mul_f64(rand::rng().random_range(0.0..0.1)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failure(category: Category) -> Failure {
        Failure::new(category, "")
    }

    #[track_caller]
    fn assert_jittered(delay: Option<Duration>, seconds: f64) {
        let delay = delay.unwrap().as_secs_f64();
        assert!((seconds..=seconds * 1.1).contains(&delay), "{delay} is not about {seconds}");
    }

    #[test]
    fn slow_retries_wait_one_minute_then_five_and_stop_growing_at_thirty() {
        let server = failure(Category::Server);
        assert_jittered(SlowRetry::SYNC.delay(1, &server), 60.0);
        assert_jittered(SlowRetry::SYNC.delay(2, &server), 300.0);
        assert_eq!(SlowRetry::SYNC.delay(3, &server), None);
        let endless = SlowRetry { attempts: u32::MAX, ..SlowRetry::SYNC };
        assert_jittered(endless.delay(4, &server), 1800.0);
        assert_jittered(endless.delay(5000, &server), 1800.0);
    }

    #[test]
    fn retry_after_replaces_the_slow_delay_up_to_a_day() {
        let after = |s| failure(Category::Server).with_retry_after(Duration::from_secs(s));
        assert_eq!(SlowRetry::SYNC.delay(1, &after(7200)), Some(Duration::from_secs(7200)));
        assert_eq!(SlowRetry::SYNC.delay(1, &after(999_999)), Some(Duration::from_secs(86_400)));
    }

    #[test]
    fn some_categories_get_no_slow_retry() {
        for category in [Category::Auth, Category::Request, Category::InvalidResult] {
            assert_eq!(SlowRetry::ACTION.delay(1, &failure(category)), None);
        }
    }

    #[test]
    fn the_fast_delay_depends_on_the_call_and_the_category() {
        let policy = FastRetry::default();
        assert_jittered(policy.delay(1, &failure(Category::Network)), 0.5);
        assert_jittered(policy.delay(2, &failure(Category::Server)), 1.0);
        assert_eq!(policy.delay(3, &failure(Category::Server)), None);
        assert_eq!(policy.delay(2, &failure(Category::RateLimited)), Some(policy.rate_limited));
        assert_eq!(policy.delay(1, &failure(Category::InvalidResult)), Some(Duration::ZERO));
        let long = failure(Category::RateLimited).with_retry_after(Duration::from_secs(31));
        assert_eq!(policy.delay(1, &long), None);
    }
}
