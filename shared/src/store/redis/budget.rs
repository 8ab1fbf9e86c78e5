//! A provider's budget: admitting calls, hearing how they went, and reading its state.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    Redis, RedisError,
    script::{Script, millis, script, wait},
};
use crate::{
    model::{Limits, parse_member},
    store::trouble::{Fault, Trouble},
};

static ADMIT: Script = script!(" flags=allow-oom", "admit", "ours", "budget");
static RESTORE: Script = script!(" flags=allow-oom", "restore", "ours", "budget");
static INSPECT: Script = script!(" flags=no-writes", "inspect");

/// Calls are spaced this much wider than the rate asks, since some travel faster than others.
const HEADROOM: f64 = 0.04;
/// A worker that comes for its call this late, in milliseconds, does not delay the next.
const MAX_LATENESS: f64 = 8.0;

pub(super) fn limits_argument(limits: &Limits, now: impl Fn() -> Timestamp) -> String {
    // Redis picks the window by its own clock, which may be a little off what we know of it.
    let quotas = limits.quotas.iter().map(|quota| {
        let earlier = now() - Duration::from_secs(1);
        let next = |end: &Timestamp| Some(limits.window_end(quota.window, *end));
        let ends = std::iter::successors(Some(earlier), next).skip(1).take(3);
        let ends: Vec<_> = ends.map(Timestamp::as_millisecond).collect();
        json!({ "id": quota.id(), "unit": quota.unit, "limit": quota.limit, "ends": ends })
    });
    let mut argument = json!({
        "failures": limits.breaker.failures,
        "cooldown": millis(limits.breaker.cooldown),
        "quotas": quotas.collect::<Vec<_>>(),
    });
    if let Some(concurrency) = limits.concurrency {
        argument["concurrency"] = concurrency.into();
    }
    if let Some(rate) = limits.rate {
        let period = rate.per.as_secs_f64() * 1000.0;
        let interval = period * (1.0 + HEADROOM) / f64::from(rate.calls);
        let lateness = MAX_LATENESS.min(period * HEADROOM / 5.0);
        argument["interval"] = interval.into();
        argument["tolerance"] =
            (interval * f64::from(rate.burst.saturating_sub(1)) + lateness).into();
    }
    argument.to_string()
}

/// A call that wants to go. Its ticket is unique in the fleet.
#[derive(Serialize)]
pub struct Ask<'a> {
    pub ticket: &'a str,
    pub job: &'a str,
    pub rank: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Admission {
    Go,
    /// The one call that an open breaker lets through.
    Probe,
    /// Ask again after this long, or when woken. The call stays in the line.
    Wait(Duration),
    /// The rate admits no call for this long.
    Far(Duration),
    /// Held, out of quota or behind an open breaker for this long; `None` while paused.
    Closed(Option<Duration>),
}

/// What the breaker is told.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Heard {
    Success,
    Failure,
}

/// Lua reads a JSON null as true, so what is absent is left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct CallReport {
    /// The call that has ended, or has stopped waiting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ticket: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<BTreeMap<String, f64>>,
    /// Milliseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub breaker: Option<Heard>,
    /// With a failure: whose call it was, so that a report can look up the answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<Arc<str>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub probe: bool,
}

/// The fields of the `budget` hash. Times are Unix milliseconds, and 0 if there is none.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Budget {
    pub restored_at: i64,
    pub hold_until: i64,
    pub hold_reason: String,
    pub hold_version: i64,
    pub breaker_failures: u32,
    /// When the next probe may go. In the past, the breaker is open and waits for one.
    pub breaker_open_until: i64,
    /// The job whose call failed last, while `breaker_failures` counts it.
    pub last_failure: Option<i64>,
    pub next_slot: i64,
    /// By [`crate::model::Quota::id`].
    pub quotas: BTreeMap<String, Spent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct Spent {
    pub spent: f64,
    /// Once this has passed, nothing is spent.
    pub window_end: i64,
}

impl Budget {
    fn from_fields(fields: &HashMap<String, String>) -> Self {
        let number =
            |name: &str| fields.get(name).and_then(|text| text.parse().ok()).unwrap_or(0.0);
        let quota = |id: &str| {
            let window_end = number(&format!("window_end:{id}")) as i64;
            (id.to_owned(), Spent { spent: number(&format!("spent:{id}")), window_end })
        };
        Self {
            restored_at: number("restored_at") as i64,
            hold_until: number("hold_until") as i64,
            hold_reason: fields.get("hold_reason").cloned().unwrap_or_default(),
            hold_version: number("hold_version") as i64,
            breaker_failures: number("breaker_failures") as u32,
            breaker_open_until: number("breaker_open_until") as i64,
            last_failure: fields
                .get("last_failure")
                .filter(|_| number("breaker_failures") > 0.0)
                .and_then(|member| Some(parse_member(member)?.0)),
            next_slot: number("next_slot") as i64,
            quotas: fields
                .keys()
                .filter_map(|name| name.strip_prefix("spent:"))
                .map(quota)
                .collect(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct QueueDepth {
    pub total: u64,
    pub due: u64,
    /// Due `on_success` and `on_failure` jobs, which need no budget.
    pub closing_due: u64,
    pub earliest_due: Option<i64>,
    /// Whether a key of the task holds something else than a queue.
    pub is_damaged: bool,
}

#[derive(Clone, Debug)]
pub struct Snapshot {
    /// By Redis's clock.
    pub now: i64,
    pub budget: Budget,
    pub leases: u64,
    /// Counted only for a provider with a `concurrency`.
    pub calls_in_flight: u64,
    /// In the order of the tasks that were asked for.
    pub queues: Vec<QueueDepth>,
    /// One for each damaged key.
    pub faults: Vec<Fault>,
}

impl Snapshot {
    pub fn queued(&self) -> u64 {
        self.queues.iter().map(|queue| queue.total).sum()
    }

    pub fn due(&self) -> u64 {
        self.queues.iter().map(|queue| queue.due + queue.closing_due).sum()
    }
}

impl Redis {
    /// `None` if the budget must be restored first. A batch that is sent again keeps its number.
    pub async fn admit(
        &self,
        provider: &str,
        limits: &Limits,
        lease: Duration,
        (worker, batch): (&str, u64),
        reports: &[CallReport],
        asks: &[Ask<'_>],
    ) -> Result<Option<Vec<Admission>>, RedisError> {
        let limits = limits_argument(limits, || self.now(provider));
        let reports = serde_json::to_string(reports).unwrap_or_default();
        let asks = serde_json::to_string(asks).unwrap_or_default();
        let reply = self.run_restored(&ADMIT, provider, |command| {
            command.arg(&limits).arg(millis(lease)).arg(worker).arg(batch).arg(&reports).arg(&asks);
        });
        let (verdict, answers): (String, Vec<(String, i64)>) = reply.await?.unwrap_or_default();
        let admission = |(verdict, micros): (String, i64)| match verdict.as_str() {
            "go" => Admission::Go,
            "probe" => Admission::Probe,
            "wait" => Admission::Wait(wait(micros).unwrap_or_default()),
            "far" => Admission::Far(wait(micros).unwrap_or_default()),
            _ => Admission::Closed(wait(micros)),
        };
        Ok((verdict == "answered").then(|| answers.into_iter().map(admission).collect()))
    }

    /// `from` is the incarnation of the database before it was asked what it has saved.
    pub(crate) async fn restore(
        &self,
        provider: &str,
        saved: &str,
        from: Arc<str>,
    ) -> Result<(), RedisError> {
        let (generation, _) = self.link.primary().await?;
        let asked = Instant::now();
        let now =
            self.run(&RESTORE, provider, |command| _ = command.arg(saved).arg(&*from)).await?;
        self.hear(provider, now, asked);
        crate::locked(&self.restored).insert(provider.to_owned(), (generation, from));
        Ok(())
    }

    pub async fn inspect(&self, provider: &str, tasks: &[&str]) -> Result<Snapshot, RedisError> {
        type Queue = (u64, u64, u64, Option<i64>, Option<String>);
        type Reply = (i64, HashMap<String, String>, u64, u64, Vec<Queue>);
        let asked = Instant::now();
        let (now, fields, leases, calls_in_flight, queues): Reply =
            self.run(&INSPECT, provider, |command| _ = command.arg(tasks)).await?;
        self.hear(provider, now, asked);
        let fault = |(task, queue): (_, &Queue)| {
            Some(Trouble::WrongType.because(format!(
                "{task} cannot be queued, because the Redis key `{}` holds a value of the wrong type: delete that key",
                queue.4.as_ref()?
            )))
        };
        let faults = tasks.iter().zip(&queues).filter_map(fault).collect();
        let depth = |(total, due, closing_due, earliest_due, damaged): Queue| QueueDepth {
            total,
            due,
            closing_due,
            earliest_due,
            is_damaged: damaged.is_some(),
        };
        let (budget, queues) =
            (Budget::from_fields(&fields), queues.into_iter().map(depth).collect());
        Ok(Snapshot { now, budget, leases, calls_in_flight, queues, faults })
    }
}
