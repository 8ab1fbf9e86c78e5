//! Each provider's budget and backlog.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Time, read,
    waiting::{self, Circumstances, Waiting},
};
use crate::{
    Stores,
    limits::{self, Limits},
    postgres::{PostgresError, presence},
    redis::{Budget, Snapshot, Spent},
};

/// A provider, with the limits of the newest config that a live worker has.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Provider {
    /// `default` is the queue of the tasks that have no provider.
    pub name: String,
    pub paused: bool,
    pub hold: Option<Hold>,
    /// Null while Redis is out.
    pub breaker: Option<Breaker>,
    pub rate: Option<Rate>,
    pub quotas: Vec<Quota>,
    pub concurrency: Option<u32>,
    /// Counted only under a `concurrency`.
    pub calls_in_flight: Option<u64>,
    /// Null while Redis is out.
    pub backlog: Option<Backlog>,
    /// Null if nothing holds its work back.
    pub waiting: Option<Waiting>,
}

/// A wait that the provider asked for.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Hold {
    pub until: Time,
    /// The category of the reply that asked.
    pub reason: String,
}

#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct Breaker {
    pub state: BreakerState,
    /// In a row.
    pub failures: u32,
    /// How many failures open it.
    pub threshold: u32,
    pub next_probe_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum BreakerState {
    Closed,
    Open,
    /// The cooldown is over, and the next call is the probe.
    HalfOpen,
}

impl BreakerState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::Open => "open",
            Self::HalfOpen => "half_open",
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct Rate {
    pub calls: u32,
    pub per_seconds: f64,
    pub burst: u32,
}

impl std::fmt::Display for Rate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let units = [(1.0, "s"), (60.0, "min"), (3600.0, "h"), (86_400.0, "day")];
        match units.iter().find(|(seconds, _)| *seconds == self.per_seconds) {
            Some((_, unit)) => write!(f, "{}/{unit}", self.calls),
            None => write!(f, "{}/{}s", self.calls, self.per_seconds),
        }
    }
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Quota {
    /// `calls`, or a name from the provider's `usage`.
    pub unit: String,
    /// Such as `day`.
    pub window: &'static str,
    pub limit: u64,
    pub spent: f64,
    pub left: f64,
    pub resets_at: Time,
}

#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct Backlog {
    /// Jobs in its queues, due or not.
    pub queued: u64,
    pub due: u64,
    /// Jobs that hold a lease.
    pub running: u64,
    /// When the first in its queues was due, or will be.
    pub first_due_at: Option<Time>,
}

/// What PostgreSQL knows of all providers.
#[derive(Default, Deserialize)]
struct Saved {
    paused: Vec<String>,
    /// Provider, until, reason.
    holds: Vec<(String, i64, String)>,
    /// Provider, quota, window's end, spent.
    quotas: Vec<(String, String, i64, f64)>,
    /// Each live worker's tasks, and whether it has room.
    workers: Vec<(Vec<String>, bool)>,
}

const SAVED: &str = "
    select json_build_object(
        'paused', array(select name from syncfleet.pauses where paused),
        'holds', array(select json_build_array(provider, hold_until_ms, hold_reason) from syncfleet.budgets),
        'quotas', array(select json_build_array(provider, quota, window_end_ms, spent) from syncfleet.quotas),
        'workers', array(
            select json_build_array(tasks, running < concurrency) from syncfleet.workers where expires_at > now()))";

impl Saved {
    fn budget(&self, provider: &str) -> Budget {
        let mut budget = Budget::default();
        if let Some((_, until, reason)) = self.holds.iter().find(|hold| hold.0 == provider) {
            (budget.hold_until, budget.hold_reason) = (*until, reason.clone());
        }
        for (_, id, window_end, spent) in self.quotas.iter().filter(|quota| quota.0 == provider) {
            budget.quotas.insert(id.clone(), Spent { spent: *spent, window_end: *window_end });
        }
        budget
    }

    fn is_paused(&self, name: &str) -> bool {
        self.paused.iter().any(|paused| paused == name)
    }

    fn circumstances(&self, tasks: &[&str], snapshot: &Snapshot) -> Circumstances {
        let queues = tasks.iter().zip(&snapshot.queues);
        let due = queues.filter(|(_, queue)| queue.due + queue.closing_due > 0);
        let (paused, going): (Vec<_>, Vec<_>) =
            due.map(|(task, _)| task.to_string()).partition(|task| self.is_paused(task));
        let able = |task: &String| self.workers.iter().any(|(tasks, _)| tasks.contains(task));
        let (served, unserved): (Vec<_>, Vec<_>) = going.into_iter().partition(able);
        let has_room = |(tasks, room): &(Vec<String>, bool)| {
            *room && served.iter().any(|task| tasks.contains(task))
        };
        Circumstances {
            paused,
            unserved,
            workers_full: !served.is_empty() && !self.workers.iter().any(has_room),
            paced: snapshot.budget.next_slot > snapshot.now,
        }
    }
}

/// In the order of their names.
pub async fn providers(stores: &Stores) -> Result<Vec<Provider>, PostgresError> {
    let mut queues: BTreeMap<_, _> =
        stores.config.providers.keys().map(|name| (name.as_str(), Vec::new())).collect();
    queues.extend(stores.queues());
    let (snapshots, saved, in_force) = tokio::join!(
        join_all(queues.iter().map(|(name, tasks)| stores.redis.inspect(name, tasks))),
        read::<Saved>(&stores.postgres, sqlx::query_as(SAVED)),
        presence::limits(&stores.postgres),
    );
    let (saved, in_force) = (saved?.pop().unwrap_or_default(), in_force?);

    let mut providers = Vec::new();
    for ((&name, tasks), snapshot) in queues.iter().zip(snapshots) {
        let configured = stores.config.providers.get(name).map(|provider| &provider.limits);
        let limits = in_force.get(name).or(configured).cloned().unwrap_or_default();
        let snapshot = snapshot.ok();
        let mut provider = describe(name, &limits, &saved, snapshot.as_ref());
        let circumstances = snapshot.map(|snapshot| saved.circumstances(tasks, &snapshot));
        provider.waiting = waiting::explain(&provider, circumstances.as_ref());
        providers.push(provider);
    }
    Ok(providers)
}

fn describe(name: &str, limits: &Limits, saved: &Saved, snapshot: Option<&Snapshot>) -> Provider {
    let now = snapshot.map_or_else(|| Timestamp::now().as_millisecond(), |snapshot| snapshot.now);
    // A Redis that has lost the budget is given the saved one before it admits a call.
    let budget = match snapshot {
        Some(snapshot) if snapshot.budget.restored_at > 0 => snapshot.budget.clone(),
        _ => saved.budget(name),
    };
    let rate =
        |limits::Rate { calls, per, burst }| Rate { calls, per_seconds: per.as_secs_f64(), burst };
    Provider {
        name: name.to_owned(),
        paused: saved.is_paused(name),
        hold: (budget.hold_until > now).then(|| Hold {
            until: Time::from_millis(budget.hold_until),
            reason: budget.hold_reason.clone(),
        }),
        breaker: snapshot.map(|_| breaker(limits, &budget, now)),
        rate: limits.rate.map(rate),
        quotas: limits.quotas.iter().map(|each| quota(limits, each, &budget, now)).collect(),
        concurrency: limits.concurrency,
        calls_in_flight: limits.concurrency.and(snapshot).map(|snapshot| snapshot.calls_in_flight),
        backlog: snapshot.map(|Snapshot { queues, leases, .. }| Backlog {
            queued: queues.iter().map(|queue| queue.total).sum(),
            due: queues.iter().map(|queue| queue.due + queue.closing_due).sum(),
            running: *leases,
            first_due_at: queues
                .iter()
                .filter_map(|queue| queue.earliest_due)
                .min()
                .map(Time::from_millis),
        }),
        waiting: None,
    }
}

fn breaker(limits: &Limits, budget: &Budget, now: i64) -> Breaker {
    let state = match budget.breaker_open_until {
        0 => BreakerState::Closed,
        until if until > now => BreakerState::Open,
        _ => BreakerState::HalfOpen,
    };
    Breaker {
        state,
        failures: budget.breaker_failures,
        threshold: limits.breaker.failures,
        next_probe_at: (state == BreakerState::Open)
            .then(|| Time::from_millis(budget.breaker_open_until)),
    }
}

fn quota(limits: &Limits, quota: &limits::Quota, budget: &Budget, now: i64) -> Quota {
    let current = budget.quotas.get(&quota.id()).filter(|spent| spent.window_end > now);
    let spent = current.map_or(0.0, |current| current.spent);
    Quota {
        unit: quota.unit.clone(),
        window: quota.window.as_str(),
        limit: quota.limit,
        spent,
        left: (quota.limit as f64 - spent).max(0.0),
        resets_at: match current {
            Some(current) => Time::from_millis(current.window_end),
            None => Time(limits.window_end(quota.window, Time::from_millis(now).0)),
        },
    }
}
