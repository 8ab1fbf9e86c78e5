//! Bringing the `syncfleet` schema up to date, and applying the user's `setup`.

use std::time::Duration;

use sqlx::{AssertSqlSafe, Executor};
use syncfleet_shared::{
    config::Config,
    postgres::{Postgres, PostgresError},
};

macro_rules! migration {
    ($name:literal) => {
        ($name, include_str!(concat!("../migrations/", $name, ".sql")))
    };
}

/// In order. A released one is never edited.
const MIGRATIONS: &[(&str, &str)] = &[
    migration!("0001_tables"),
    migration!("0002_lifecycle"),
    migration!("0003_job_cycle"),
    migration!("0004_runs"),
    migration!("0005_schedules"),
    migration!("0006_matching"),
    migration!("0007_samples"),
];

/// The lock, "syncflet" in ASCII, lasts for the transaction, so it works through a pooler.
const PREPARE: &str = "
    set local client_min_messages = warning;
    select pg_advisory_xact_lock(x'73796e63666c6574'::bigint);
    do $$ begin
        if to_regnamespace('syncfleet') is null then create schema syncfleet; end if;
    end $$;
    create table if not exists syncfleet.migrations (
        name text primary key,
        applied_at timestamptz not null default now()
    )";

#[derive(Debug, thiserror::Error)]
pub enum MigrateError {
    #[error("cannot read {path}: {source}")]
    Read { path: String, source: std::io::Error },
    #[error("{place}: {source}")]
    Script { place: String, source: PostgresError },
    #[error(transparent)]
    Postgres(#[from] PostgresError),
}

/// Applies everything or nothing, and returns the names of the migrations that were new.
/// Migrations that only a later version knows are left alone.
pub async fn migrate(
    postgres: &Postgres,
    config: &Config,
) -> Result<Vec<&'static str>, MigrateError> {
    let setup = config.fleet.setup.as_ref().map(|file| {
        let path = file.display().to_string();
        match std::fs::read_to_string(file) {
            Ok(sql) => Ok((path, sql)),
            Err(source) => Err(MigrateError::Read { path, source }),
        }
    });
    let setup = setup.transpose()?;

    let mut tx = postgres.begin_with(Duration::from_secs(60), Some(Duration::ZERO)).await?;
    run(tx.connection(), "the syncfleet schema", PREPARE).await?;
    let known: Vec<(String,)> =
        tx.fetch(sqlx::query_as("select name from syncfleet.migrations")).await?;
    let mut applied = Vec::new();
    for &(name, sql) in
        MIGRATIONS.iter().filter(|(name, _)| known.iter().all(|(known,)| known != name))
    {
        run(tx.connection(), name, sql).await?;
        tx.fetch(
            sqlx::query_as::<_, ()>("insert into syncfleet.migrations values ($1)").bind(name),
        )
        .await?;
        applied.push(name);
    }
    let settings =
        "update syncfleet.settings set max_params_bytes = $1 where max_params_bytes <> $1";
    tx.fetch(sqlx::query_as::<_, ()>(settings).bind(config.fleet.limits.params as i64)).await?;
    if let Some((path, sql)) = setup {
        run(tx.connection(), &path, sql.trim_start_matches('\u{feff}')).await?;
    }
    tx.commit().await?;
    Ok(applied)
}

async fn run(
    connection: &mut sqlx::PgConnection,
    name: &str,
    sql: &str,
) -> Result<(), MigrateError> {
    let Err(error) = connection.execute(sqlx::raw_sql(AssertSqlSafe(sql))).await else {
        return Ok(());
    };
    let position = error
        .as_database_error()
        .and_then(|error| error.try_downcast_ref::<sqlx::postgres::PgDatabaseError>()?.position());
    let place = match position {
        Some(sqlx::postgres::PgErrorPosition::Original(at)) => {
            format!("{name}:{}", 1 + sql.chars().take(at).filter(|c| *c == '\n').count())
        }
        _ => name.to_owned(),
    };
    Err(MigrateError::Script { place, source: error.into() })
}
