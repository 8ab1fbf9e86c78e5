//! Which database this is.

use sqlx::{AssertSqlSafe, Executor, FromRow, PgConnection, Row};

use super::{Postgres, PostgresError};

/// The server's start, the database, and the file of a table that every restore loads anew. It
/// needs no schema and no privilege.
const INCARNATION: &str = "
    select concat_ws('/', extract(epoch from pg_postmaster_start_time()), oid, (
        select relfilenode from pg_class
        where relname = 'settings' and relnamespace = to_regnamespace('syncfleet')))
    from pg_database where datname = current_database()";

#[derive(FromRow)]
pub(crate) struct Identity {
    /// Made once, so a backup or a copy has it too.
    pub database: String,
    pub incarnation: String,
    /// Milliseconds since the schema was made. `None` if it began without an id.
    pub age: Option<i64>,
}

pub(crate) async fn read(postgres: &Postgres) -> Result<Identity, PostgresError> {
    let sql = format!(
        "select database_id::text as database, ({INCARNATION}) as incarnation, (
             select syncfleet.millis(clock_timestamp()) - syncfleet.millis(min(applied_at))
             from syncfleet.migrations where name in ('0001_tables', '0009_identity')
             having min(applied_at) = max(applied_at)) as age
         from syncfleet.settings"
    );
    let mut rows = postgres.fetch(|| sqlx::query_as(AssertSqlSafe(sql.as_str()))).await?;
    let identity: Identity = rows.pop().ok_or(PostgresError::NotMigrated)?;
    postgres.incarnation.set(&identity.incarnation);
    Ok(identity)
}

/// Asks a connection where it leads.
pub(super) async fn incarnation(connection: &mut PgConnection) -> Result<String, PostgresError> {
    Ok(connection.fetch_one(sqlx::raw_sql(INCARNATION)).await?.try_get(0)?)
}
