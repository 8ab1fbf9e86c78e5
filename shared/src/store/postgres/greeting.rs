//! Which incarnation of a database a connection leads to, whether we can work there, and its time.

use std::time::Instant;

use jiff::Timestamp;
use sqlx::{AssertSqlSafe, Executor, PgConnection, Row};

use super::PostgresError;
use crate::store::{
    clock,
    trouble::{Fault, Trouble},
};

/// The server's start, the database, and the file of a table that every restore loads anew. It
/// needs no schema and no privilege.
pub const INCARNATION: &str = "
    select concat_ws('/', extract(epoch from pg_postmaster_start_time()), oid, (
        select relfilenode from pg_class
        where relname = 'settings' and relnamespace = to_regnamespace('syncfleet')))
    from pg_database where datname = current_database()";

/// Null while there is no schema.
const PERMITTED: &str = "
    select has_schema_privilege(relnamespace, 'usage')
       and has_table_privilege(oid, 'select') and has_table_privilege(oid, 'update')
    from pg_class where relname = 'jobs' and relnamespace = to_regnamespace('syncfleet')";

/// How many more connections the limits of the server, the database and the role allow.
const SPARE: &str = "
    select least(
        current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int
            - coalesce(current_setting('reserved_connections', true)::int, 0) - count(*),
        nullif(datconnlimit, -1) - count(*) filter (where datid = pg_database.oid),
        nullif(rolconnlimit, -1) - count(*) filter (where usesysid = pg_roles.oid))
    from pg_stat_get_activity(null), pg_database, pg_roles
    where datid is not null and usesysid is not null and datname = current_database() and rolname = session_user
    group by datconnlimit, rolconnlimit";

pub struct Greeting {
    pub incarnation: String,
    pub bar: Option<Fault>,
    pub spare_connections: usize,
}

/// Also sets the clock by the answer.
pub async fn greet(connection: &mut PgConnection) -> Result<Greeting, PostgresError> {
    let sql = format!(
        "select ({INCARNATION}), current_setting('transaction_read_only')::boolean, ({PERMITTED}),
                current_user::text, ({SPARE}), (extract(epoch from clock_timestamp()) * 1e6)::bigint"
    );
    let asked = Instant::now();
    let row = connection.fetch_one(sqlx::raw_sql(AssertSqlSafe(sql))).await?;
    if let Ok(time) = Timestamp::from_microsecond(row.try_get(5)?) {
        clock::hear(time, asked);
    }
    let bar = match (row.try_get(1)?, row.try_get(2)?, row.try_get::<&str, _>(3)?) {
        (true, ..) => Some(read_only()),
        (_, Some(false), role) => Some(Trouble::PostgresRefuses.because(format!(
            "PostgreSQL: permission denied: the role `{role}` may not read and update syncfleet.jobs"
        ))),
        _ => None,
    };
    let spare = row.try_get::<Option<i64>, _>(4)?.unwrap_or(i32::MAX.into());
    let spare_connections = spare.try_into().unwrap_or(0);
    Ok(Greeting { incarnation: row.try_get(0)?, bar, spare_connections })
}

pub fn read_only() -> Fault {
    Trouble::PostgresReadOnly
        .because("PostgreSQL is read-only: it is a standby, or default_transaction_read_only is on")
}
