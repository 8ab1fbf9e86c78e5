//! Which database this is.

use sqlx::{AssertSqlSafe, FromRow};

use super::{Postgres, PostgresError, greeting::INCARNATION};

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
