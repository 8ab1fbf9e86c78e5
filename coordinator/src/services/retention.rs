//! Retention: deletes history that is older than `keep`. Scope status and watermarks stay.

use std::time::Duration;

use syncfleet_shared::{StoreError, Stores};

use crate::services::service::{Pass, Service};

/// Ids rise with time, so the walk along them ends at the first job that is too young, and needs
/// no index that every job would have to pay for.
///
/// A run's own row goes last, which lets one with a million parts be deleted over many passes.
const DELETE_RUNS: &str = "
    with cutoff as (select now() - $2 * interval '1 second' as at),
    page as materialized (
        select id, run_id, created_at, finished_at from syncfleet.jobs where id > $1 order by id limit 2000
    ), expired as materialized (
        select id from syncfleet.jobs run
        where id = any(array(select id from page, cutoff where run_id is null and finished_at < at))
          and not exists (select from syncfleet.jobs where run_id = run.id and outcome is null)
        for update skip locked
    ), parts as (
        delete from syncfleet.jobs where id = any(array(
            select id from syncfleet.jobs where run_id = any(array(select id from expired)) limit 5000))
        returning 1
    ), calls as (
        delete from syncfleet.calls where ctid = any(array(
            select ctid from syncfleet.calls where run_id = any(array(select id from expired)) limit 5000))
        returning 1
    ), attempts as (
        delete from syncfleet.attempts where ctid = any(array(
            select ctid from syncfleet.attempts where run_id = any(array(select id from expired)) limit 5000))
        returning 1
    ), progress as (
        select greatest((select count(*) from parts), (select count(*) from calls), (select count(*) from attempts))
               < 5000 as complete
    ), runs as (
        delete from syncfleet.jobs where id = any(array(select id from expired, progress where complete))
        returning id, task, idempotency_key
    ), keys as (
        delete from syncfleet.idempotency_keys seen using runs
        where seen.task = runs.task and seen.key = runs.idempotency_key
    )
    select (select count(*) from runs), case
        when not complete then $1
        when (select count(*) = 2000 and min(created_at) < (select at from cutoff) from page)
            then (select max(id) from page)
    end from progress";

const DELETE_THE_REST: &str = "
    with workers as (delete from syncfleet.workers where expires_at < now() - interval '10 minutes')
    delete from syncfleet.audit where id = any(array(
        select id from (select * from syncfleet.audit order by id limit 5000) oldest
        where at < now() - $1 * interval '1 second'))
    returning id";

pub struct Retention {
    stores: Stores,
    after: i64,
}

impl Retention {
    pub fn new(stores: Stores) -> Self {
        Self { stores, after: 0 }
    }
}

impl Service for Retention {
    const NAME: &'static str = "retention";

    fn interval(&self) -> Duration {
        (self.stores.config.fleet.keep / 4)
            .clamp(Duration::from_millis(250), Duration::from_secs(60))
    }

    async fn run_once(&mut self) -> Result<Pass, StoreError> {
        let (postgres, keep) = (&self.stores.postgres, self.stores.config.fleet.keep.as_secs_f64());
        let query =
            || sqlx::query_as::<_, (i64, Option<i64>)>(DELETE_RUNS).bind(self.after).bind(keep);
        let (runs, next) = postgres.fetch(query).await?.pop().unwrap_or_default();
        let entries =
            postgres.fetch(|| sqlx::query_as::<_, ()>(DELETE_THE_REST).bind(keep)).await?.len();
        self.after = next.unwrap_or(0);
        Ok(Pass { handled: runs as usize + entries, more: next.is_some() || entries > 0 })
    }
}
