//! The state of the whole fleet. Every coordinator gives the same figures.

use std::collections::BTreeMap;

use futures_util::future::join_all;

use super::{
    Freshness, Scrape,
    demand::{Due, demand},
    freshness,
};
use crate::{
    Stores,
    config::Config,
    postgres::PostgresError,
    redis::{QueueDepth, Snapshot},
    reports::{self, BreakerState, Provider},
};

/// Over the configured tasks, `$1`. It stops counting unknown runs where it would get slow.
const FLEET: &str = "
    select (select count(*) from syncfleet.workers where expires_at > now()),
           array(select distinct unnest(tasks) from syncfleet.workers where expires_at > now()),
           array(select name from syncfleet.pauses where paused),
           (select count(*) from (
               select from syncfleet.jobs where outcome is null and not routed and task <> all($1) limit 10000
           ) unknown)";

pub struct State {
    providers: Vec<Provider>,
    /// By provider, with the tasks whose queues were counted. Missing while Redis is out.
    snapshots: BTreeMap<String, (Vec<String>, Snapshot)>,
    syncs: Vec<Freshness>,
    workers: i64,
    /// The tasks that some live worker has.
    served: Vec<String>,
    paused: Vec<String>,
    unknown_runs: i64,
}

impl State {
    pub async fn read(stores: &Stores) -> Result<Self, PostgresError> {
        let names: Vec<_> = stores.config.tasks.keys().cloned().collect();
        let inspect = async |(provider, tasks): (&str, Vec<&str>)| {
            let snapshot = stores.redis.inspect(provider, &tasks).await.ok()?;
            Some((provider.to_owned(), (tasks.into_iter().map(String::from).collect(), snapshot)))
        };
        let mut inspections = Vec::new();
        for queue in stores.queues() {
            inspections.push(inspect(queue));
        }
        let (providers, snapshots, syncs, fleet) = tokio::join!(
            reports::providers(stores),
            join_all(inspections),
            freshness(stores),
            stores.postgres.fetch(|| sqlx::query_as(FLEET).bind(&names)),
        );
        let (workers, served, paused, unknown_runs) = fleet?.pop().unwrap_or_default();
        let snapshots = snapshots.into_iter().flatten().collect();
        let (providers, syncs) = (providers?, syncs?);
        Ok(Self { providers, snapshots, syncs, workers, served, paused, unknown_runs })
    }

    pub fn describe(&self, config: &Config, scrape: &mut Scrape) {
        scrape.gauge("workers", "Live workers").set(&[], self.workers as f64);
        scrape
            .gauge("unknown_task_runs", "Runs of tasks that this config lacks, up to 10,000")
            .set(&[], self.unknown_runs as f64);
        let paused = scrape.gauge("task_paused", "Whether an operator has paused the task");
        for task in config.tasks.keys() {
            paused.set(&[("task", task)], self.paused.contains(task));
        }
        self.describe_budgets(scrape);
        self.describe_queues(scrape);
        self.describe_syncs(scrape);
    }

    fn describe_budgets(&self, scrape: &mut Scrape) {
        let paused = scrape.gauge("provider_paused", "Whether an operator has paused the provider");
        let hold = scrape.gauge("hold_seconds", "What is left of the wait that it asked for");
        let open = scrape.gauge("breaker_open", "Whether the breaker is open or waits for a probe");
        let rate = scrape.gauge("rate_limit", "Calls a second that the rate allows");
        let concurrency = scrape.gauge("concurrency_limit", "Calls that may be in flight");
        let in_flight = scrape.gauge("calls_in_flight", "Calls in flight under a concurrency");
        let quota_limit = scrape.gauge("quota_limit", "What the quota allows in its window");
        let quota_spent = scrape.gauge("quota_spent", "What is spent of the quota in its window");

        let now = jiff::Timestamp::now();
        for provider in &self.providers {
            let name = ("provider", provider.name.as_str());
            paused.set(&[name], provider.paused);
            let left =
                provider.hold.as_ref().map(|it| it.until.0.duration_since(now).as_secs_f64());
            hold.set(&[name], left.unwrap_or_default().max(0.0));
            if let Some(breaker) = provider.breaker {
                open.set(&[name], breaker.state != BreakerState::Closed);
            }
            if let Some(limit) = provider.rate {
                rate.set(&[name], f64::from(limit.calls) / limit.per_seconds);
            }
            if let Some((limit, calls)) = provider.concurrency.zip(provider.calls_in_flight) {
                concurrency.set(&[name], limit);
                in_flight.set(&[name], calls as f64);
            }
            for quota in &provider.quotas {
                let labels = [name, ("unit", &quota.unit), ("window", quota.window)];
                quota_limit.set(&labels, quota.limit as f64);
                quota_spent.set(&labels, quota.spent);
            }
        }
    }

    fn describe_queues(&self, scrape: &mut Scrape) {
        let depth = scrape.gauge("queue_jobs", "Jobs in the queue, due or delayed");
        let age = scrape.gauge("queue_age_seconds", "How long the oldest due job has been due");
        let running = scrape.gauge("running_jobs", "Jobs that hold a lease");
        let wanted = scrape.gauge("demand", "Jobs that run or could start now");

        for provider in &self.providers {
            let Some((tasks, snapshot)) = self.snapshots.get(&provider.name) else { continue };
            let name = ("provider", provider.name.as_str());
            let mut startable = Due::default();
            for (task, queue) in tasks.iter().zip(&snapshot.queues) {
                let QueueDepth { total, due, closing_due, earliest_due, .. } = *queue;
                let in_state = |state| [name, ("task", task.as_str()), ("state", state)];
                depth.set(&in_state("due"), (due + closing_due) as f64);
                depth.set(&in_state("delayed"), total.saturating_sub(due + closing_due) as f64);
                let overdue = earliest_due.map_or(0, |earliest| (snapshot.now - earliest).max(0));
                age.set(&[name, ("task", task)], overdue as f64 / 1000.0);
                if self.can_start(task) {
                    startable.calling += due;
                    startable.closing += closing_due;
                }
            }
            running.set(&[name], snapshot.leases as f64);
            wanted.set(&[name], demand(provider, snapshot.leases, &startable) as f64);
        }
    }

    /// With no worker at all, every task counts, or the fleet could not scale up from zero.
    fn can_start(&self, task: &String) -> bool {
        !self.paused.contains(task) && (self.workers == 0 || self.served.contains(task))
    }

    fn describe_syncs(&self, scrape: &mut Scrape) {
        let success = scrape.gauge("last_success_timestamp_seconds", "A sync's latest success");
        let stale = scrape.gauge("stale_scopes", "Scopes with no success within stale_after");
        let failing = scrape.gauge("failing_scopes", "Scopes with a key whose last try failed");
        for sync in &self.syncs {
            let task = [("task", sync.task.as_str())];
            if let Some(millis) = sync.last_success {
                success.set(&task, millis as f64 / 1000.0);
            }
            stale.set(&task, sync.stale as f64);
            failing.set(&task, sync.failing as f64);
        }
    }
}
