//! Step two of the job cycle: PostgreSQL hands out each claimed job's params and token, or refuses it.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::value::RawValue;
use syncfleet_shared::{entry::Role, postgres::PostgresError, redis::Due};
use tokio::time::sleep;
use uuid::Uuid;

use crate::{
    batcher::RETRY,
    engine::{Engine, Known},
    job::{self, Progress},
    lease::Held,
    queue::Queue,
    settle::settle,
    slots::Taken,
};

/// From this many recoveries on, a job never shares a worker with another such.
const SUSPECT: u32 = 2;

pub struct Unstarted {
    pub known: Arc<Known>,
    pub held: Held,
    pub slot: Taken,
}

pub struct Start {
    pub token: i32,
    pub manual: bool,
    /// The run's first start, in Unix milliseconds.
    pub started_at: i64,
    pub call_key: Uuid,
    pub params: String,
    pub detail: Box<Detail>,
}

/// What a plain action's first start leaves out.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Detail {
    pub run: Option<i64>,
    pub role: Role,
    pub scope: Option<String>,
    pub key: Option<String>,
    pub attempts: u32,
    pub recoveries: u32,
    /// Whether this very start is a recovery.
    pub recovered: bool,
    pub saves: i32,
    pub progress: Option<Progress>,
    pub part: Option<Box<RawValue>>,
    pub watermark: Option<Box<RawValue>>,
    pub error: Option<Box<RawValue>>,
    pub previous: Option<Box<RawValue>>,
    pub traceparent: Option<String>,
    pub no_then: bool,
    pub full: bool,
}

/// A row of `syncfleet.start`.
type Row = (
    i64,
    Option<i32>,
    Option<i64>,
    Option<i64>,
    Option<String>,
    Option<i64>,
    Option<Uuid>,
    Option<String>,
    Option<String>,
    Option<Vec<i64>>,
);

enum Answer {
    Started(Start),
    Refused(Option<Due>),
}

fn answer((job, token, due, wait, origin, started_at, call_key, params, detail, _): Row) -> Answer {
    let (Some(token), Some(started_at), Some(call_key), Some(params)) =
        (token, started_at, call_key, params)
    else {
        // A wait is measured by Redis's own clock, in case that is ahead of PostgreSQL's.
        let wait = wait.map(|millis| Due::In(Duration::from_millis(millis.unsigned_abs())));
        return Answer::Refused(wait.or(due.map(Due::At)));
    };
    match detail.map_or_else(|| Ok(Box::default()), |detail| serde_json::from_str(&detail)) {
        Ok(detail) => {
            let manual = origin.as_deref() == Some("manual");
            Answer::Started(Start { token, manual, started_at, call_key, params, detail })
        }
        Err(error) => {
            tracing::error!(job, %error, "cannot read a job's saved state");
            Answer::Refused(Some(Due::In(Duration::from_secs(1))))
        }
    }
}

pub async fn start(
    engine: Arc<Engine>,
    queue: Arc<Queue>,
    owner: Uuid,
    incarnation: Arc<str>,
    jobs: Vec<Unstarted>,
) {
    let mut suspect = engine.suspect.clone().try_acquire_owned().ok();
    let Some(rows) =
        ask_within_a_lease(&engine, owner, &incarnation, &jobs, suspect.is_some()).await
    else {
        return give_up(&engine, &queue, owner, jobs).await;
    };
    let touched: Vec<_> = rows.iter().flat_map(|row| row.9.iter().flatten().copied()).collect();
    let mut answers: HashMap<_, _> = rows.into_iter().map(|row| (row.0, answer(row))).collect();

    let mut refused = Vec::new();
    for job in jobs {
        match answers.remove(&job.held.lease.job) {
            Some(Answer::Started(start)) => {
                let suspect = suspect.take_if(|_| start.detail.recoveries >= SUSPECT);
                engine.jobs.spawn(job::execute(engine.clone(), queue.clone(), job, start, suspect));
            }
            Some(Answer::Refused(due)) => refused.push(settle(&queue, job.held.lease.clone(), due)),
            None => refused.push(settle(&queue, job.held.lease.clone(), None)),
        }
    }
    drop(suspect);
    if !refused.is_empty() {
        tokio::join!(join_all(refused), engine.stores.announce_jobs(&touched));
    }
}

/// Asking again with the same owner is safe: a start whose reply was lost is recognised.
async fn ask_within_a_lease(
    engine: &Engine,
    owner: Uuid,
    incarnation: &str,
    jobs: &[Unstarted],
    take_suspect: bool,
) -> Option<Vec<Row>> {
    let fleet = &engine.stores.config.fleet;
    let ids: Vec<_> = jobs.iter().map(|job| job.held.lease.job).collect();
    let tasks: Vec<_> = jobs.iter().map(|job| job.known.task.name.as_str()).collect();
    // Without its lease, a start would take the job away from whoever holds it now. And in
    // another incarnation of the database than it was claimed for, its id may be another job's.
    let leased = || {
        *engine.stores.postgres.incarnation() == *incarnation
            && jobs.iter().all(|job| job.held.lease.reason_to_stop().is_none())
    };
    let ask = async || {
        let query =
            sqlx::query_as("select * from syncfleet.start_jobs($1, $2, $3, $4, $5, $6, $7, $8)")
                .bind(&ids)
                .bind(&tasks)
                .bind(owner)
                .bind(&engine.id)
                .bind(fleet.lease.ttl().as_millis() as i64)
                .bind(i32::try_from(fleet.max_recoveries).unwrap_or(i32::MAX))
                .bind(take_suspect)
                .bind(engine.stores.are_steady());
        let mut tx = engine.stores.postgres.begin().await?;
        let rows = tx.fetch(query).await?;
        if !leased() {
            tx.rollback().await;
            return Ok(None);
        }
        tx.commit().await.map(|()| Some(rows))
    };
    let began = Instant::now();
    while leased() && began.elapsed() < fleet.lease.ttl() {
        match ask().await {
            Ok(rows) => return rows,
            Err(error) => note(&error),
        }
        sleep(RETRY).await;
    }
    None
}

/// Lets other workers have the jobs, and undoes any start that PostgreSQL made without our hearing.
async fn give_up(engine: &Engine, queue: &Queue, owner: Uuid, jobs: Vec<Unstarted>) {
    let ids: Vec<_> = jobs.iter().map(|job| job.held.lease.job).collect();
    let requeue = |job: Unstarted| {
        settle(queue, job.held.lease.clone(), Some(Due::In(Duration::from_secs(1))))
    };
    let sql = r#"
        select syncfleet.commit_job(id, token, '{"event": "handed_back", "has_on_failure": true}') is null
        from (select * from syncfleet.jobs where id = any($1) and owner = $2 order by scope nulls first, id) job"#;
    let undo = async {
        while let Err(error) = engine
            .stores
            .postgres
            .fetch(|| sqlx::query_as::<_, ()>(sql).bind(&ids).bind(owner))
            .await
        {
            note(&error);
            if !error.is_outage() {
                break;
            }
            sleep(RETRY).await;
        }
    };
    tokio::join!(
        join_all(jobs.into_iter().map(requeue)),
        engine.abandoned.run_until_cancelled(undo)
    );
}

fn note(error: &PostgresError) {
    if !error.is_outage() && !error.is_conflict() {
        tracing::error!(%error, "cannot start jobs");
    }
}
