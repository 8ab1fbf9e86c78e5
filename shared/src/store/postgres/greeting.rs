//! Which incarnation of a database a connection leads to, and what time it is there.

use std::time::Instant;

use jiff::Timestamp;
use sqlx::{AssertSqlSafe, Executor, PgConnection, Row};

use super::PostgresError;
use crate::store::clock;

/// The server's start, the database, and the file of a table that every restore loads anew. It
/// needs no schema and no privilege.
pub const INCARNATION: &str = "
    select concat_ws('/', extract(epoch from pg_postmaster_start_time()), oid, (
        select relfilenode from pg_class
        where relname = 'settings' and relnamespace = to_regnamespace('syncfleet')))
    from pg_database where datname = current_database()";

/// Asks a connection where it leads, and sets the clock by the answer.
pub async fn incarnation(connection: &mut PgConnection) -> Result<String, PostgresError> {
    let sql =
        format!("select ({INCARNATION}), (extract(epoch from clock_timestamp()) * 1e6)::bigint");
    let asked = Instant::now();
    let row = connection.fetch_one(sqlx::raw_sql(AssertSqlSafe(sql))).await?;
    if let Ok(time) = Timestamp::from_microsecond(row.try_get(1)?) {
        clock::hear(time, asked);
    }
    Ok(row.try_get(0)?)
}
