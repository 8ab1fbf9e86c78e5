//! How far runs have got, for a terminal.

use sqlx::{FromRow, PgConnection};

use crate::store::postgres::{Postgres, Result, query};

#[derive(FromRow)]
pub struct Progress {
    pub id: i64,
    pub name: String,
    pub state: String,
    pub is_final: bool,
    pub jobs: i64,
    pub jobs_done: i64,
    pub calls: i64,
    pub rows: i64,
    pub rejected: i64,
    pub error: Option<String>,
    /// Its follow-ups, or the run that superseded it.
    pub next: Vec<i64>,
}

pub async fn progress(postgres: &Postgres, runs: &[i64]) -> Result<Vec<Progress>> {
    let sql = "
        select id, coalesce(runs.scope, runs.task) as name, state, outcome is not null as is_final,
               greatest((parts ->> 'total')::bigint, 1) as jobs,
               (parts ->> 'succeeded')::bigint + (parts ->> 'failed')::bigint as jobs_done, calls, runs.rows,
               runs.rejected,
               (runs.error ->> 'category') || ': ' || (runs.error ->> 'message') as error,
               array_remove(follow_ups || runs.superseded_by, null) as next
        from syncfleet.runs join syncfleet.jobs using (id) where id = any($1) order by id";
    postgres.fetch(|| query!(sql, runs)).await
}

#[derive(FromRow)]
pub struct Totals {
    pub runs: i64,
    pub succeeded: i64,
    pub parts: i64,
}

/// Reads the whole history, so it is for the demo's.
pub async fn totals(database: &mut PgConnection) -> sqlx::Result<Totals> {
    let sql = "select count(*) as runs, count(*) filter (where state = 'succeeded') as succeeded,
                      coalesce(sum((parts ->> 'total')::int), 0) as parts from syncfleet.runs";
    query!(sql).fetch_one(database).await
}
