//! Which of the instants that have come are run, and which are missed.

use jiff::{SignedDuration, Timestamp};
use syncfleet_shared::config::{Missed, Schedule};

/// After a long outage, missed instants are recorded this many at a time.
const BATCH: usize = 1000;
const TOO_LATE: SignedDuration = SignedDuration::from_mins(1);
/// An instant this close before our start may belong to a replica that was up and about to take it.
const START_MARGIN: SignedDuration = SignedDuration::from_secs(1);

#[derive(Debug, PartialEq)]
pub struct Instants {
    /// The last missed instant, and how many there are.
    pub missed: Option<(Timestamp, usize)>,
    pub run: Option<Timestamp>,
    /// The first instant left for later.
    pub next: Timestamp,
}

impl Instants {
    /// `due` is the first instant not yet handled, and `started` is when this coordinator was.
    pub fn new(schedule: &Schedule, due: Timestamp, now: Timestamp, started: Timestamp) -> Self {
        let mut instants = Self { missed: None, run: None, next: due };
        for count in 1..=BATCH {
            let instant = instants.next;
            if instant > now {
                break;
            }
            instants.next = schedule.trigger.next_after(instant).unwrap_or(Timestamp::MAX);
            let runs = match schedule.missed {
                Missed::All => true,
                Missed::Latest => instants.next > now,
                Missed::Skip => {
                    instants.next > now
                        && now.duration_since(instant) <= TOO_LATE
                        && started.duration_since(instant) <= START_MARGIN
                }
            };
            if runs {
                instants.run = Some(instant);
                break;
            }
            instants.missed = Some((instant, count));
        }
        instants
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use syncfleet_shared::config::Trigger;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// Every 100 seconds, with the instant at 100 due.
    fn instants(missed: Missed, now: i64, started: i64) -> Instants {
        let (trigger, (key, params, when)) =
            (Trigger::Every(Duration::from_secs(100)), Default::default());
        Instants::new(
            &Schedule { key, trigger, params, missed, when, full: false },
            at(100),
            at(now),
            at(started),
        )
    }

    #[test]
    fn an_instant_on_time_runs_under_every_policy() {
        for missed in [Missed::Latest, Missed::Skip, Missed::All] {
            assert_eq!(
                instants(missed, 105, 0),
                Instants { missed: None, run: Some(at(100)), next: at(200) }
            );
        }
    }

    #[test]
    fn after_an_outage_the_policy_decides() {
        let latest = Instants { missed: Some((at(200), 2)), run: Some(at(300)), next: at(400) };
        assert_eq!(instants(Missed::Latest, 310, 310), latest);
        let skip = Instants { missed: Some((at(300), 3)), run: None, next: at(400) };
        assert_eq!(instants(Missed::Skip, 310, 310), skip);
        assert_eq!(instants(Missed::Skip, 370, 0), skip);
        let all = Instants { missed: None, run: Some(at(100)), next: at(200) };
        assert_eq!(instants(Missed::All, 310, 310), all);
    }

    #[test]
    fn a_long_outage_is_worked_off_in_batches() {
        let first = Instants { missed: Some((at(100_000), BATCH)), run: None, next: at(100_100) };
        assert_eq!(instants(Missed::Latest, 9_000_000, 0), first);
    }
}
