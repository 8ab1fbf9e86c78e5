//! What callbacks read and change of a run, and which runs are still open.

use sqlx::{FromRow, types::Json};

use super::{Postgres, Result, Tx, column, query, reports::Reported};

/// The run's callback token, and that of its attempt before.
pub async fn tokens(postgres: &Postgres, run: i64) -> Result<Vec<String>> {
    let sql = "select given.token from syncfleet.jobs job, unnest(array[progress ->> 'callback_token', progress ->> 'former_token']) given (token)
               where id = $1 and given.token is not null";
    postgres.fetch(|| query!(sql, run)).await.map(column)
}

#[derive(FromRow)]
pub struct Target {
    pub outcome: Option<String>,
    pub is_stopping: bool,
    pub is_running: bool,
    pub is_decided: bool,
    pub callback_token: Option<String>,
}

pub async fn lock(tx: &mut Tx, run: i64) -> Result<Option<Target>> {
    let sql = "
        select outcome, stop is not null as is_stopping, phase in ('running', 'parts') as is_running,
               (progress ? 'is_decided') is true as is_decided, progress ->> 'callback_token' as callback_token
        from syncfleet.lock_job($1) where id is not null and run_id is null";
    Ok(tx.fetch(query!(sql, run)).await?.pop())
}

/// Like `fail`, returns the jobs that it changed.
pub async fn complete(tx: &mut Tx, run: i64, result: &str) -> Result<Vec<i64>> {
    let sql = "select unnest(syncfleet.decide($1, jsonb_build_object('result', $2::jsonb), true))";
    tx.fetch(query!(sql, run, result)).await.map(column)
}

pub async fn fail(tx: &mut Tx, run: i64, message: &str, retry: bool) -> Result<Vec<i64>> {
    let sql = "select unnest(syncfleet.decide($1, syncfleet.declared_failure($2, $3), true))";
    tx.fetch(query!(sql, run, message, retry)).await.map(column)
}

pub async fn report(tx: &mut Tx, run: i64, reported: &Reported) -> Result<()> {
    let sql = "update syncfleet.jobs set progress = coalesce(progress, '{}') || jsonb_build_object('reported', $2::jsonb) where id = $1";
    tx.execute(query!(sql, run, Json(reported))).await
}

pub async fn open_among(postgres: &Postgres, runs: &[i64]) -> Result<Vec<i64>> {
    let sql = "select id from syncfleet.jobs where id = any($1) and case when outcome is null then run_id is null end";
    postgres.fetch(|| query!(sql, runs)).await.map(column)
}
