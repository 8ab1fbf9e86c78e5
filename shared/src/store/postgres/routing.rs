//! Taking runs out of the outbox.

use super::{Postgres, Result, Tx, array, column, query, runs::NewRun};
use crate::config::{Kind, Task};

#[derive(sqlx::FromRow)]
pub struct Unrouted {
    pub id: i64,
    pub task: String,
    pub params: String,
}

/// An enqueued run whose params its task has accepted.
pub struct Accepted<'a> {
    pub id: i64,
    pub task: &'a Task,
    pub run: NewRun,
}

/// A task, and a time in Unix milliseconds before which none of its runs in the outbox is due.
/// Starting there passes over the routed rows that an old snapshot keeps in the index.
pub type Start<'a> = (&'a Task, i64);

/// For each task that has a run in the outbox, the first due time, rounded down.
pub async fn earliest(postgres: &Postgres, tasks: &[Start<'_>]) -> Result<Vec<(String, i64)>> {
    let sql = "
        select task, floor(extract(epoch from due_at) * 1000)::bigint - 1
        from unnest($1::text[], $2::bigint[]) known (task, start), lateral (
            select due_at from syncfleet.jobs
            where task = known.task and outcome is null and not routed
              and due_at >= to_timestamp(start / 1000.0)
            order by due_at limit 1
        ) run";
    let (names, starts) = (array(tasks, |it| &it.0.name), array(tasks, |it| it.1));
    postgres.fetch(|| query!(sql, &names, &starts)).await
}

/// Picks by due time, never by id, since transactions commit out of order.
/// A sync that is not due yet stays as it is, so that it does not hold its scope's turn.
pub async fn pick(tx: &mut Tx, tasks: &[Start<'_>]) -> Result<Vec<Unrouted>> {
    let sql = "
        select run.* from unnest($1::text[], $2::boolean[], $3::bigint[]) known (task, is_sync, start), lateral (
            select id, task, params::text from syncfleet.jobs
            where task = known.task and outcome is null and not routed
              and due_at >= to_timestamp(start / 1000.0)
              and due_at <= case when is_sync then now() else 'infinity' end
            order by due_at limit case when is_sync then 100 else 1000 end
            for no key update skip locked
        ) run";
    let syncs = array(tasks, |it| it.0.kind == Kind::Sync);
    tx.fetch(query!(sql, array(tasks, |it| &it.0.name), syncs, array(tasks, |it| it.1))).await
}

/// Like the next two, returns the jobs that it changed.
pub async fn actions(tx: &mut Tx, actions: &[Accepted<'_>]) -> Result<Vec<i64>> {
    let sql = "
        update syncfleet.jobs job
        set routed = true, lock = run.lock, has_on_failure = run.has_on_failure,
            params = coalesce(run.params::jsonb, job.params)
        from unnest($1::bigint[], $2::text[], $3::boolean[], $4::text[]) run (id, lock, has_on_failure, params)
        where job.id = run.id and job.id = any($1)";
    let ids = array(actions, |it| it.id);
    if !ids.is_empty() {
        let locks = array(actions, |it| &it.run.scope_or_lock);
        let on_failure = array(actions, |it| !it.task.on_failure.is_empty());
        // Only a task that declares params can have had defaults filled in.
        let params = array(actions, |it| (!it.task.params.is_empty()).then_some(&it.run.params));
        tx.execute(query!(sql, &ids, locks, on_failure, params)).await?;
    }
    Ok(ids)
}

pub async fn sync(tx: &mut Tx, Accepted { id, task, run }: &Accepted<'_>) -> Result<Vec<i64>> {
    let sql = "select unnest(syncfleet.route_sync($1, $2, $3, $4::jsonb, $5))";
    let (scope, on_failure) = (&run.scope_or_lock, !task.on_failure.is_empty());
    tx.fetch(query!(sql, id, &task.name, scope, &run.params, on_failure)).await.map(column)
}

/// Fails a run whose params its task does not accept.
pub async fn refuse(tx: &mut Tx, run: i64, task: &Task, message: &str) -> Result<Vec<i64>> {
    let sql = "update syncfleet.jobs set has_on_failure = $2 where id = $1";
    tx.execute(query!(sql, run, !task.on_failure.is_empty())).await?;
    let sql = "select syncfleet.finish_run($1, 'failed', syncfleet.failure('request', $2))";
    tx.fetch_one(query!(sql, run, message)).await.map(|(touched,)| touched)
}
