//! Retry policies: pure functions from a failure to the delay before the next try.

use std::time::Duration;

use rand::RngExt;

use crate::model::{Category, Failure};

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
    /// The attempt ended `early` by what the last [`Delay`] left, less the time that it took.
    pub fn delay(&self, attempt: u32, failure: &Failure, early: Duration) -> Option<Delay> {
        let spends_attempt = early.is_zero();
        let (due, asked) = if spends_attempt {
            (jitter(self.backoff(attempt)), failure.retry_after)
        } else {
            (early, failure.retry_after.map(|wait| wait.max(MIN_FREE_WAIT.min(early))))
        };
        let wait = asked.unwrap_or(due);
        let delay = Delay { wait, spends_attempt, early: due.saturating_sub(wait) };
        (failure.is_retryable() && (attempt < self.attempts || !spends_attempt)).then_some(delay)
    }

    /// The delay of a job that forgoes slow retries. It waits out holds all the same, until it has
    /// been `held` for as long as its retries would have lasted.
    pub fn hold(&self, failure: &Failure, held: Duration) -> Option<Delay> {
        let mut patience = Duration::ZERO;
        let is_patient = held.is_zero()
            || (1..self.attempts.min(1000)).any(|attempt| {
                patience = patience.saturating_add(self.backoff(attempt));
                patience > held
            });
        let wait = failure.hold().filter(|_| is_patient && failure.is_retryable())?;
        let wait = wait.max(MIN_FREE_WAIT.min(held));
        Some(Delay { wait, spends_attempt: false, early: Duration::ZERO })
    }

    fn backoff(&self, attempt: u32) -> Duration {
        backoff(self.initial, self.multiplier, self.max, attempt)
    }
}

/// Retries that spend no attempt are bounded only in time, so they must not spin.
const MIN_FREE_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Delay {
    pub wait: Duration,
    pub spends_attempt: bool,
    /// By how much the provider has brought the retry forward. No attempt is spent in that time.
    pub early: Duration,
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

    fn wait(policy: SlowRetry, attempt: u32, failure: &Failure) -> Option<Duration> {
        policy.delay(attempt, failure, Duration::ZERO).map(|delay| delay.wait)
    }

    #[track_caller]
    fn assert_jittered(delay: Option<Duration>, seconds: f64) {
        let delay = delay.unwrap().as_secs_f64();
        assert!((seconds..=seconds * 1.1).contains(&delay), "{delay} is not about {seconds}");
    }

    #[test]
    fn slow_retries_wait_one_minute_then_five_and_stop_growing_at_thirty() {
        let server = failure(Category::Server);
        assert_jittered(wait(SlowRetry::SYNC, 1, &server), 60.0);
        assert_jittered(wait(SlowRetry::SYNC, 2, &server), 300.0);
        assert_eq!(wait(SlowRetry::SYNC, 3, &server), None);
        let endless = SlowRetry { attempts: u32::MAX, ..SlowRetry::SYNC };
        assert_jittered(wait(endless, 4, &server), 1800.0);
        assert_jittered(wait(endless, 5000, &server), 1800.0);
    }

    #[test]
    fn retry_after_replaces_the_slow_delay_up_to_a_day() {
        let after = |s| failure(Category::Server).with_retry_after(Duration::from_secs(s));
        assert_eq!(wait(SlowRetry::SYNC, 1, &after(7200)), Some(Duration::from_secs(7200)));
        assert_eq!(wait(SlowRetry::SYNC, 1, &after(999_999)), Some(Duration::from_secs(86_400)));
    }

    #[test]
    fn short_waits_use_a_job_up_no_sooner_than_the_computed_delays() {
        for asked in [Duration::from_millis(5), Duration::from_secs(1), Duration::from_secs(45)] {
            let failure = failure(Category::RateLimited).with_retry_after(asked);
            let (mut attempt, mut early, mut waits) = (1, Duration::ZERO, Vec::new());
            while let Some(delay) = SlowRetry::SYNC.delay(attempt, &failure, early) {
                attempt += u32::from(delay.spends_attempt);
                early = delay.early;
                waits.push(delay.wait);
            }
            let lasted = waits.iter().sum::<Duration>().as_secs();
            assert!((360..500).contains(&lasted) && waits.len() < 400, "{asked:?}: {lasted}");
            assert_eq!((attempt, waits[0]), (3, asked));
        }
    }

    #[test]
    fn a_job_without_retries_waits_out_holds_but_not_for_ever() {
        let minute = Duration::from_secs(60);
        let held = failure(Category::RateLimited).with_retry_after(minute);
        let wait =
            |failure, minutes| SlowRetry::SYNC.hold(failure, minute * minutes).map(|it| it.wait);
        assert_eq!(
            [0, 5, 6].map(|minutes| wait(&held, minutes)),
            [Some(minute), Some(minute), None]
        );
        assert_eq!(wait(&failure(Category::Server), 0), None);
    }

    #[test]
    fn some_categories_get_no_slow_retry() {
        for category in [Category::Auth, Category::Request, Category::InvalidResult] {
            assert_eq!(wait(SlowRetry::ACTION, 1, &failure(category)), None);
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
