//! Forgetting scopes, and winding up the work of tasks that were removed or renamed.

use super::{Postgres, Result, Tx, column, locks, query};
use crate::value::{
    json::{self, Map},
    scope,
};

/// Those of these scopes that have a status or a watermark.
pub async fn existing(postgres: &Postgres, scopes: &[String]) -> Result<Vec<String>> {
    let sql = "select scope from syncfleet.scopes where scope = any($1)
               union select scope from syncfleet.watermarks where scope = any($1)";
    postgres.fetch(|| query!(sql, scopes)).await.map(column)
}

/// A task's scopes that have these params, among others.
pub async fn scopes_of(postgres: &Postgres, task: &str, params: &Map) -> Result<Vec<String>> {
    let sql = "
        select scope from syncfleet.scopes
        where task = $1 and (string_to_array(scope, ':') @> $2 or params @> $3::jsonb)
        union select scope from syncfleet.watermarks
        where split_part(scope, ':', 1) = $1 and string_to_array(scope, ':') @> $2";
    let (pairs, params) = (scope::pairs(params), json::to_json(&params.clone().into()));
    postgres.fetch(|| query!(sql, task, &pairs, &params)).await.map(column)
}

/// A scope's task, and its params as JSON.
pub async fn owner(postgres: &Postgres, scope: &str) -> Result<Option<(String, String)>> {
    let sql = "select task, params::text from syncfleet.scopes where scope = $1";
    Ok(postgres.fetch(|| query!(sql, scope)).await?.pop())
}

#[derive(sqlx::FromRow)]
pub struct Dropped {
    pub scope: String,
    /// The run that kept it from being forgotten.
    pub active: Option<i64>,
    /// `None` unless it was forgotten.
    pub watermarks: Option<i64>,
    pub cancelled: Option<Vec<i64>>,
    pub touched: Option<Vec<i64>>,
}

/// `configured` are the tasks of this process's config.
pub async fn forget(tx: &mut Tx, scopes: &[String], configured: &[&str]) -> Result<Vec<Dropped>> {
    let sql = "select scope, dropped.* from unnest($1::text[]) scope,
                   syncfleet.forget_scope(scope, split_part(scope, ':', 1) = any($2)) dropped";
    tx.fetch(query!(sql, scopes, configured)).await
}

/// Ends the cancelled jobs that a dead worker has left, if no live one has the task.
pub async fn end_unserved(postgres: &Postgres, task: &str) -> Result<Vec<i64>> {
    let sql = "select unnest(syncfleet.end_unserved($1))";
    locks::unless_blocked(postgres, query!(sql, task)).await.map(column)
}

/// Ends the `on_failure` jobs of a task that no live worker has.
pub async fn end_on_failure(postgres: &Postgres, task: &str) -> Result<()> {
    let sql = "update syncfleet.jobs set outcome = 'cancelled', finished_at = now()
               where task = $1 and outcome is null and routed and role = 'on_failure' and not syncfleet.is_served($1)";
    postgres.count(|| query!(sql, task)).await.map(drop)
}

#[derive(sqlx::FromRow)]
pub struct Traces {
    /// Only those count that some process accepted: a mistyped name was never a task.
    pub has_runs: bool,
    pub is_paused: bool,
    pub is_served: bool,
    /// Whether a stopped run of it still has waiting jobs.
    pub is_unswept: bool,
    /// Every provider that `migrate` has seen in a config.
    pub providers: Vec<String>,
}

/// What is left of a task, apart from its scopes.
pub async fn traces(postgres: &Postgres, task: &str) -> Result<Traces> {
    let sql = "
        select exists (select from syncfleet.jobs where task = $1 and run_id is null and outcome is not null and routed) as has_runs,
               exists (select from syncfleet.pauses where name = $1 and paused) as is_paused,
               exists (select from syncfleet.sweeps join syncfleet.jobs on id = sweeps.run_id where task = $1) as is_unswept,
               syncfleet.is_served($1) as is_served, providers
        from syncfleet.settings";
    postgres.fetch_one(|| query!(sql, task)).await
}

/// Some scopes of a sync's former name with their params as JSON, once no live worker has that name.
pub async fn to_hand_over(postgres: &Postgres, former: &str) -> Result<Vec<(String, String)>> {
    // At random, so that locked ones do not keep the rest waiting.
    let sql = "select scope, params::text from syncfleet.scopes
               where task = $1 and not (select syncfleet.is_served($1)) order by random() limit 100";
    postgres.fetch(|| query!(sql, former)).await
}

/// Moves each of `former` to its place in `scopes`. For each that was not locked, the jobs that changed.
pub async fn hand_over_scopes(
    postgres: &Postgres,
    task: &str,
    former: &[&str],
    scopes: &[String],
) -> Result<Vec<Vec<i64>>> {
    let sql = "select syncfleet.hand_over_scope(former, scope, $1) from unnest($2::text[], $3::text[]) renamed (former, scope)";
    let moved = locks::unless_blocked(postgres, query!(sql, task, former, scopes)).await?;
    Ok(column::<Option<_>>(moved).into_iter().flatten().collect())
}

/// Hands over a batch of the runs that were enqueued under the former name, and returns how many.
pub async fn hand_over_outbox(postgres: &Postgres, task: &str, former: &str) -> Result<usize> {
    let sql = "
        select syncfleet.hand_over_run(run, $1) from (
            select run from syncfleet.jobs run
            where task = $2 and outcome is null and not routed and not (select syncfleet.is_served($2))
            order by due_at limit 500 for no key update skip locked
        ) outbox order by (run).id";
    Ok(locks::unless_blocked::<()>(postgres, query!(sql, task, former)).await?.len())
}

/// Gives the former name's `on_failure` jobs to the task, and returns them.
pub async fn hand_over_on_failure(
    postgres: &Postgres,
    task: &str,
    former: &str,
) -> Result<Vec<i64>> {
    let sql = "update syncfleet.jobs set task = $1
               where task = $2 and outcome is null and routed and role = 'on_failure' and not (select syncfleet.is_served($2))
               returning id";
    locks::unless_blocked(postgres, query!(sql, task, former)).await.map(column)
}
