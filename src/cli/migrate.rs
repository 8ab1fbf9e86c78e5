//! `syncfleet migrate`: the schema, and then the config's `setup`.

use syncfleet_shared::{
    config::Config,
    store::postgres::{
        Postgres,
        schema::{self, Script},
    },
};

use super::{Error, Global, global};
use crate::terminal::{printable, say};

pub async fn run(global: &Global) -> Result<(), Error> {
    let config = global.config()?;
    let postgres = Postgres::new(&global::url("DATABASE_URL")?, 1, config.fleet.lease.ttl())?;
    apply(&postgres, &config, |name| say(format_args!("applied {name}"))).await?;
    say("the database is up to date");
    Ok(())
}

pub async fn apply(postgres: &Postgres, config: &Config, applied: fn(&str)) -> Result<(), Error> {
    let setup = config.fleet.setup.as_ref().map(|file| {
        let name = file.display().to_string();
        match std::fs::read_to_string(file) {
            Ok(sql) => Ok((name, sql)),
            Err(error) => Err(Error::failed(format_args!("cannot read {name}: {error}"))),
        }
    });
    let setup = setup.transpose()?;
    let setup =
        setup.as_ref().map(|(name, sql)| Script { name, sql: sql.trim_start_matches('\u{feff}') });
    let waiting = |holder: &str| say(format_args!("waiting for {}", printable(holder)));

    schema::migrate(postgres, waiting).await.map_err(Error::failed)?.into_iter().for_each(applied);
    schema::configure(postgres, config, setup, waiting).await.map_err(Error::failed)
}
