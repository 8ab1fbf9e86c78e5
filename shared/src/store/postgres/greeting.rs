//! Which incarnation of a database a connection leads to.

use sqlx::{Executor, PgConnection, Row};

use super::PostgresError;

/// The server's start, the database, and the file of a table that every restore loads anew. It
/// needs no schema and no privilege.
pub const INCARNATION: &str = "
    select concat_ws('/', extract(epoch from pg_postmaster_start_time()), oid, (
        select relfilenode from pg_class
        where relname = 'settings' and relnamespace = to_regnamespace('syncfleet')))
    from pg_database where datname = current_database()";

/// Asks a connection where it leads.
pub async fn incarnation(connection: &mut PgConnection) -> Result<String, PostgresError> {
    Ok(connection.fetch_one(sqlx::raw_sql(INCARNATION)).await?.try_get(0)?)
}
