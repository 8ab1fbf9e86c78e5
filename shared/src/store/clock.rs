//! The time by a store's clock, which this machine's need not agree with.

use std::{
    sync::{LazyLock, Mutex},
    time::Instant,
};

use jiff::Timestamp;

use crate::locked;

static DATABASE: LazyLock<Mutex<Clock>> = LazyLock::new(Mutex::default);

/// The time by PostgreSQL's clock. Until this process has first reached it, by the machine's.
pub fn now() -> Timestamp {
    locked(&DATABASE).now()
}

/// PostgreSQL has just answered what was `asked`, and said that it was `time`.
pub(super) fn hear(time: Timestamp, asked: Instant) {
    locked(&DATABASE).hear(time, asked, Instant::now());
}

/// Runs on by the monotonic clock, so setting the machine's time does not move it.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    time: Timestamp,
    at: Instant,
}

impl Default for Clock {
    #[expect(clippy::disallowed_methods, reason = "the guess before a store has answered")]
    fn default() -> Self {
        Self { time: Timestamp::now(), at: Instant::now() }
    }
}

impl Clock {
    pub fn now(&self) -> Timestamp {
        self.read(Instant::now())
    }

    fn read(&self, at: Instant) -> Timestamp {
        self.time.checked_add(at.duration_since(self.at)).unwrap_or(Timestamp::MAX)
    }

    /// The store read `time` somewhere between the two instants. Moving only as far as that demands
    /// means that a slow answer spoils nothing.
    pub fn hear(&mut self, time: Timestamp, asked: Instant, answered: Instant) {
        let latest = Self { time, at: asked }.read(answered);
        *self = Self { time: self.read(answered).clamp(time, latest), at: answered };
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_clock_moves_only_as_far_as_an_answer_demands() {
        let (start, second) = (Instant::now(), |n| Timestamp::from_second(n).unwrap());
        let after = |seconds| start + Duration::from_secs(seconds);
        // Asked at 1000 by our clock, and answered at 1010.
        for (said, expected) in [(2000, 2000), (500, 510), (1000, 1010), (1009, 1010)] {
            let mut clock = Clock { time: second(1000), at: start };

            clock.hear(second(said), start, after(10));

            assert_eq!(clock.read(after(15)), second(expected + 5), "{said}");
        }
    }
}
