//! When a schedule ticks. These are pure functions of the time given.

use std::time::Duration;

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule, Seconds, Year},
};
use jiff::{Timestamp, tz::TimeZone};

use crate::{user_sql::Sql, value::json::Map};

#[derive(Clone, Debug)]
pub struct Schedule {
    /// Its place within the task, such as `schedule.0`.
    pub key: String,
    pub trigger: Trigger,
    pub params: Map,
    pub missed: Missed,
    pub when: Option<Sql>,
    /// Its runs ignore the watermark.
    pub full: bool,
}

#[derive(Clone, Debug)]
pub enum Trigger {
    Cron {
        pattern: Box<Cron>,
        source: String,
        timezone: TimeZone,
    },
    /// Aligned to the Unix epoch. A whole number of milliseconds.
    Every(Duration),
    OnStart,
}

/// What becomes of instants that passed while no coordinator ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missed {
    Latest,
    Skip,
    All,
}

impl Trigger {
    /// Reads five fields, or six with seconds first.
    pub fn cron(source: &str, timezone: TimeZone) -> Result<Self, String> {
        let source = source.split_whitespace().collect::<Vec<_>>().join(" ");
        let parser = CronParser::builder()
            .seconds(Seconds::Optional)
            .year(Year::Disallowed)
            .sloppy_ranges(true)
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .build();
        let pattern = parser.parse(&source).map_err(|error| {
            format!("invalid cron ({error}); the fields are [second] minute hour day month weekday")
        })?;
        let trigger = Self::Cron { pattern: Box::new(pattern), source, timezone };
        match trigger.next_after(Timestamp::UNIX_EPOCH) {
            Some(_) => Ok(trigger),
            None => Err("no date matches this cron".into()),
        }
    }

    /// The first instant later than `time`. `on_start` has none.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Cron { pattern, timezone, .. } => {
                let second = Timestamp::from_second(time.as_second()).ok()?;
                let from = second.to_zoned_datetime(timezone.clone());
                // Inside a repeated hour, a fixed time resolves to its first pass, which is over.
                pattern.iter_after(from).map(|next| next.timestamp()).find(|&next| next > time)
            }
            Self::Every(period) => {
                let period = i64::try_from(period.as_millis()).ok()?;
                let periods = time.as_millisecond().checked_div_euclid(period)?;
                Timestamp::from_millisecond((periods + 1).checked_mul(period)?).ok()
            }
            Self::OnStart => None,
        }
    }

    /// The instants later than `time`, in order.
    pub fn instants_after(&self, time: Timestamp) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(self.next_after(time), |&last| self.next_after(last))
    }
}

impl std::fmt::Display for Trigger {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Cron { source, timezone, .. } => {
                write!(f, "cron {source} {}", timezone.iana_name().unwrap_or("UTC"))
            }
            Self::Every(period) => {
                let millis = period.as_millis();
                let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")];
                let whole = units.into_iter().find(|(size, _)| millis.is_multiple_of(*size));
                let (size, unit) = whole.unwrap_or((1, "ms"));
                write!(f, "every {}{unit}", millis / size)
            }
            Self::OnStart => f.write_str("on_start"),
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::{ToSpan, tz::TimeZoneDatabase};

    use super::*;

    fn london(pattern: &str) -> Trigger {
        Trigger::cron(pattern, TimeZoneDatabase::bundled().get("Europe/London").unwrap()).unwrap()
    }

    /// The next three instants, as UTC day and time.
    fn next(trigger: &Trigger, after: &str) -> Vec<String> {
        let instants = trigger.instants_after(after.parse().unwrap()).take(3);
        instants.map(|instant| instant.strftime("%d %T").to_string()).collect()
    }

    #[test]
    fn a_fixed_time_that_the_clocks_jump_over_runs_when_the_jump_ends() {
        let expected = ["28 01:30:00", "29 01:00:00", "30 00:30:00"];
        assert_eq!(next(&london("30 1 * * *"), "2026-03-28T00:00:00Z"), expected);
        let expected = ["29 01:00:00", "30 00:15:00", "30 00:45:00"];
        assert_eq!(next(&london("15,45 1 * * *"), "2026-03-29T00:00:00Z"), expected);
    }

    #[test]
    fn a_fixed_time_that_happens_twice_runs_the_first_time() {
        let expected = ["25 00:30:00", "25 13:30:00", "26 01:30:00"];
        assert_eq!(next(&london("30 1,13 * * *"), "2026-10-25T00:00:00Z"), expected);
    }

    #[test]
    fn a_wildcard_follows_real_time_through_both_changes() {
        let expected = ["25 00:30:00", "25 01:30:00", "25 02:30:00"];
        assert_eq!(next(&london("30 * * * *"), "2026-10-25T00:00:00Z"), expected);
        let expected = ["29 00:30:00", "29 01:30:00", "29 02:30:00"];
        assert_eq!(next(&london("30 * * * *"), "2026-03-29T00:00:00Z"), expected);
    }

    #[test]
    fn the_instants_do_not_depend_on_when_one_asks() {
        for midnight in ["2026-03-29T00:00:00Z", "2026-10-25T00:00:00Z"] {
            let start = midnight.parse::<Timestamp>().unwrap() - 1.hour();
            for pattern in ["30 1 * * *", "15,45 1,2 * * *", "*/20 * * * *", "*/20 1 * * *"] {
                let trigger = london(pattern);
                let all = Vec::from_iter(trigger.instants_after(start).take(20));
                for asked in start.series(299_500.milliseconds()).take(50) {
                    let expected = all.iter().copied().find(|&instant| instant > asked);
                    assert_eq!(trigger.next_after(asked), expected, "{pattern} at {asked}");
                }
            }
        }
    }

    #[test]
    fn six_fields_start_with_seconds_as_in_spring() {
        let expected = ["05 00:00:00", "05 00:00:20", "05 00:00:40"];
        assert_eq!(next(&london("0/20 0 0 ? * MON-FRI"), "2026-01-03T00:00:00Z"), expected);
    }

    #[test]
    fn every_is_aligned_to_the_epoch() {
        let trigger = Trigger::Every(Duration::from_secs(900));
        let expected = ["01 00:30:00", "01 00:45:00", "01 01:00:00"];
        assert_eq!(next(&trigger, "2026-01-01T00:15:00Z"), expected);
        assert_eq!(next(&trigger, "2026-01-01T00:29:59.9999Z"), expected);
    }
}
