//! What every command starts from: the config and the stores.

use std::{path::PathBuf, sync::Arc};

use syncfleet_shared::{Stores, config::Config};

use super::Error;

#[derive(clap::Args)]
pub struct Global {
    /// The config file
    #[arg(
        long,
        global = true,
        env = "SYNCFLEET_CONFIG",
        default_value = "syncfleet.toml",
        value_name = "FILE"
    )]
    pub config: PathBuf,
}

impl Global {
    pub fn config(&self) -> Result<Arc<Config>, Error> {
        Ok(Arc::new(Config::load(&self.config)?))
    }

    /// For a process that waits for its stores.
    pub fn unchecked_stores(&self) -> Result<Stores, Error> {
        Ok(Stores::new(self.config()?, &url("DATABASE_URL")?, &url("REDIS_URL")?)?)
    }

    /// For a command that needs a migrated database now.
    pub async fn stores(&self) -> Result<Stores, Error> {
        let mut stores = self.unchecked_stores()?;
        stores.redis.pool_reads();
        stores.postgres.ping().await?;
        Ok(stores)
    }

    /// For a command that changes things.
    pub async fn fitting_stores(&self) -> Result<Stores, Error> {
        let stores = self.stores().await?;
        stores.require_fit().await?;
        Ok(stores)
    }

    /// Who the audit log says it was.
    pub fn actor(&self) -> String {
        std::env::var("USER").map_or_else(|_| "cli".into(), |user| format!("cli:{user}"))
    }
}

pub fn url(variable: &str) -> Result<String, Error> {
    let url = std::env::var(variable).ok().filter(|url| !url.is_empty());
    url.ok_or_else(|| {
        Error::usage(format!(
            "{variable} is not set; `syncfleet dev` starts private stores to try things on"
        ))
    })
}
