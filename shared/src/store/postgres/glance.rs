//! What can be told of new work without reading a table, and so whatever dead rows it has.

use super::{Postgres, Result, query};

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct Glance {
    /// Unix milliseconds, from before the rest was read.
    pub now: i64,
    /// Moves as soon as any transaction makes a job, before it commits.
    pub next_job: i64,
    /// Above every transaction that has ended.
    pub horizon: i64,
    /// The transactions that have an id and have not ended, on the whole server.
    pub open: Vec<i64>,
}

impl Glance {
    pub async fn take(postgres: &Postgres) -> Result<Self> {
        // A snapshot lists no transaction from its `xmax` on. `age` counts those, and runs after the
        // sequence was read, so that whoever moved the sequence is among them.
        let sql = "
            select floor(extract(epoch from now()) * 1000)::bigint as now, next_job, xmax::text::bigint as horizon,
                   array(select pg_snapshot_xip(snapshot)::text::bigint union all
                         select xmax::text::bigint + generate_series(0, age(xmax::xid) - 1)) as open
            from (
                select last_value + is_called::integer as next_job, pg_current_snapshot() as snapshot,
                       pg_snapshot_xmax(pg_current_snapshot()) as xmax
                from syncfleet.jobs_id_seq offset 0
            ) seen";
        postgres.fetch_one(|| query!(sql)).await
    }

    /// Whether no write can have been committed between the two.
    pub fn sees_the_same_as(&self, other: &Self) -> bool {
        self.horizon == other.horizon && self.open == other.open
    }
}
