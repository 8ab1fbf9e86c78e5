//! When a schedule ticks. These are pure functions of the time given.

use std::time::Duration;

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule, Seconds, Year},
};
use jiff::{Timestamp, tz::TimeZone};

use crate::{json::Map, sql::Sql};

#[derive(Clone, Debug)]
pub struct Schedule {
    /// Its place within the task, such as `schedule.0`.
    pub key: String,
    pub trigger: Trigger,
    pub params: Map,
    pub missed: Missed,
    pub when: Option<Sql>,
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

impl super::Task {
    /// The next instant of any of its schedules.
    pub fn next_tick(&self, now: Timestamp) -> Option<Timestamp> {
        self.schedules.iter().filter_map(|schedule| schedule.trigger.next_after(now)).min()
    }
}
