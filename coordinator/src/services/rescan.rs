//! The rescan: mends whatever a crash, or a loss of Redis, has left between the two stores.
//!
//! For each provider, a pass restores the budget, finalizes the jobs that must not be recovered,
//! recovers the other expired leases, puts back open jobs that Redis lacks, and takes out ended ones.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use syncfleet_shared::{
    StoreError, Stores,
    entry::{Entry, parse_member},
    postgres::entries,
    redis::{Place, Snapshot},
};

use crate::services::service::{Pass, Service};

const BATCH: usize = 1000;

/// Started jobs that would end here if their lease had expired. `leased_at` is fresh at every
/// recovery, so the last one gets its whole lease.
const SUSPECTS: &str = "
    select * from syncfleet.entries(array(
        select id from syncfleet.jobs
        where task = any($1) and outcome is null and routed and phase = 'running'
          and (recoveries >= $2 or stop is not null)
          and leased_at < now() - $3 * interval '1 second'
        limit 1000))";

const FINALIZE: &str = "
    select unnest(syncfleet.finalize_job(job, $2)) from (
        select job from syncfleet.jobs job
        where id = $1 and outcome is null and phase = 'running' and leased_at < now() - $3 * interval '1 second'
          and (scope is null or exists (
              select from syncfleet.scopes where scope = job.scope for no key update skip locked))
        for no key update skip locked
    ) expired";

const COUNT_OPEN: &str = "
    select count(*) from syncfleet.jobs
    where task = any($1) and outcome is null and routed and phase in ('queued', 'running')";

const OPEN_AFTER: &str = "
    select * from syncfleet.entries(array(
        select id from syncfleet.jobs where task = $1 and outcome is null and routed and id > $2
        order by id limit 1000
    )) order by id";

/// A job that is running may have a living worker, which gets one lease to notice and stop.
const STILL_OPEN: &str = "
    select entry.id, entry.run_id, entry.task, entry.role, entry.scope, entry.key, entry.lock,
           case when job.phase = 'running' then syncfleet.millis(now() + $2 * interval '1 second')
                else entry.due end as due
    from (
        select id, phase from syncfleet.jobs where id = any($1) and outcome is null for key share skip locked
    ) job join syncfleet.entries($1) entry using (id)
    where entry.due is not null";

const OPEN_AMONG: &str = "select id from syncfleet.jobs where id = any($1) and outcome is null";

pub struct Rescan {
    stores: Stores,
    /// Where each task's round of its open jobs has got to. It wraps, so late commits are seen.
    cursors: HashMap<String, i64>,
}

impl Service for Rescan {
    const NAME: &'static str = "rescan";

    fn interval(&self) -> Duration {
        self.stores.config.fleet.rescan
    }

    async fn run_once(&mut self) -> Result<Pass, StoreError> {
        let stores = self.stores.clone();
        let (mut handled, mut failure) = (0, None);
        // One Cluster shard that is down must not keep the other providers waiting.
        for (provider, tasks) in stores.queues() {
            match self.rescan(provider, &tasks).await {
                Ok(count) => handled += count,
                Err(error) => failure = Some(error),
            }
        }
        failure.map_or(Ok(Pass { handled, more: false }), Err)
    }
}

impl Rescan {
    pub fn new(stores: Stores) -> Self {
        Self { stores, cursors: HashMap::new() }
    }

    fn lease(&self) -> Duration {
        self.stores.config.fleet.lease.ttl()
    }

    async fn rescan(&mut self, provider: &str, tasks: &[&str]) -> Result<usize, StoreError> {
        self.stores.restore_budget(provider).await?;
        let before = self.stores.redis.inspect(provider, tasks).await?;
        // Just after a loss of Redis, a missing lease says nothing of its worker.
        let settled = before.now - before.budget.restored_at > self.lease().as_millis() as i64
            && self.stores.are_steady();
        let mut handled = if settled { self.finalize(provider, tasks).await? } else { 0 };
        while let recovered @ 1.. = self.stores.redis.recover(provider).await? {
            handled += recovered;
        }

        // Comparing counts keeps a pass cheap however long the backlog. Stale entries can hide
        // missing ones, so each pass also checks one batch of every task.
        let query = || sqlx::query_as::<_, (i64,)>(COUNT_OPEN).bind(tasks);
        let open =
            self.stores.postgres.fetch(query).await?.first().map_or(0, |(open,)| *open as u64);
        let after = self.stores.redis.inspect(provider, tasks).await?;
        let lacking = open > jobs_in(&before).max(jobs_in(&after));
        for task in tasks.iter().filter(|_| open > 0) {
            handled += self.put_back(provider, task, lacking).await?;
        }
        if jobs_in(&before).min(jobs_in(&after)) > open {
            for task in tasks {
                handled += self.take_out(provider, task).await?;
            }
        }
        Ok(handled)
    }

    async fn finalize(&self, provider: &str, tasks: &[&str]) -> Result<usize, StoreError> {
        let postgres = &self.stores.postgres;
        let max = i32::try_from(self.stores.config.fleet.max_recoveries).unwrap_or(i32::MAX);
        let lease = self.lease().as_secs_f64();
        let suspects: Vec<Entry> =
            postgres.fetch(|| sqlx::query_as(SUSPECTS).bind(tasks).bind(max).bind(lease)).await?;
        let mut finalized = 0;
        for (job, place) in self.locate(provider, &suspects).await? {
            if place != Place::Leased {
                let query =
                    || sqlx::query_as::<_, (i64,)>(FINALIZE).bind(job).bind(max).bind(lease);
                let touched: Vec<_> =
                    postgres.fetch(query).await?.into_iter().map(|(id,)| id).collect();
                if !touched.is_empty() {
                    tracing::warn!(job, "ended a job whose lease had expired for good");
                    finalized += 1;
                }

                self.stores.announce(&entries::of_jobs(postgres, &touched).await?).await;
            }
        }
        Ok(finalized)
    }

    /// Checks one batch of a task's open jobs, more while some are missing, or `all` of them.
    async fn put_back(
        &mut self,
        provider: &str,
        task: &str,
        all: bool,
    ) -> Result<usize, StoreError> {
        let (postgres, lease) = (&self.stores.postgres, self.lease().as_secs_f64());
        let mut after = self.cursors.remove(task).filter(|_| !all).unwrap_or(0);
        let mut restored = 0;
        loop {
            let open: Vec<Entry> =
                postgres.fetch(|| sqlx::query_as(OPEN_AFTER).bind(task).bind(after)).await?;
            let places = self.locate(provider, &open).await?;
            let missing: Vec<_> = places
                .into_iter()
                .filter(|(_, place)| *place == Place::Missing)
                .map(|(job, _)| job)
                .collect();
            if !missing.is_empty() {
                // Most of these have merely ended since they were read.
                let jobs = postgres
                    .fetch(|| sqlx::query_as(STILL_OPEN).bind(&missing).bind(lease))
                    .await?;
                restored += self.stores.apply(&jobs).await?;
            }
            let Some(last) = open.last().filter(|_| open.len() == BATCH) else { break };
            after = last.job;
            if !all && restored == 0 {
                self.cursors.insert(task.to_owned(), after);
                break;
            }
        }
        if restored > 0 {
            tracing::info!(task, jobs = restored, "queued jobs that Redis lacked");
        }
        Ok(restored)
    }

    /// Removes the entries of jobs that have ended, which would otherwise stay until they are due.
    async fn take_out(&self, provider: &str, task: &str) -> Result<usize, StoreError> {
        let (mut from, mut removed) = (0, 0);
        loop {
            let mut members = self.stores.redis.list(provider, task, from).await?;
            let is_last = members.len() < BATCH;
            let job_of = |member: &str| parse_member(member).map(|(job, _)| job);
            let jobs: Vec<_> = members.iter().filter_map(|member| job_of(member)).collect();
            if !jobs.is_empty() {
                let open =
                    self.stores.postgres.fetch(|| sqlx::query_as(OPEN_AMONG).bind(&jobs)).await?;
                let open: HashSet<i64> = open.into_iter().map(|(job,)| job).collect();
                members.retain(|member| job_of(member).is_some_and(|job| !open.contains(&job)));
                self.stores.redis.remove(provider, &members).await?;
                removed += members.len();
            }
            if is_last {
                return Ok(removed);
            }
            from += BATCH - if jobs.is_empty() { 0 } else { members.len().min(BATCH) };
        }
    }

    async fn locate(
        &self,
        provider: &str,
        entries: &[Entry],
    ) -> Result<Vec<(i64, Place)>, StoreError> {
        let queued: Vec<_> = entries.iter().filter(|entry| entry.due.is_some()).collect();
        let members: Vec<_> = queued.iter().map(|entry| entry.member()).collect();
        let places = self.stores.redis.locate(provider, &members).await?;
        Ok(queued.iter().map(|entry| entry.job).zip(places).collect())
    }
}

fn jobs_in(snapshot: &Snapshot) -> u64 {
    snapshot.leases + snapshot.queues.iter().map(|queue| queue.total).sum::<u64>()
}
