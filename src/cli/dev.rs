//! `syncfleet dev`: migrate, coordinator and worker in one process, on private stores by default.

use std::net::SocketAddr;

use syncfleet_coordinator::Access;
use syncfleet_shared::{Stores, shutdown};
use syncfleet_worker::Options;

use super::{Error, Global, global};
use crate::dev::private::{self, Postgres, Redis};
use crate::terminal::say;

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve the HTTP API and the dashboard
    #[arg(long, default_value = "127.0.0.1:8080", value_name = "ADDR")]
    listen: SocketAddr,
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let config = global.config()?;
    config.resolve_secrets()?;
    let shutdown = shutdown::on_signal().map_err(Error::failed)?;
    let access = Access::from_env()?;
    let listener = access.bind(args.listen).await?;

    let prepared = shutdown.run_until_cancelled(async {
        let postgres = Store::find("DATABASE_URL", Postgres::start(&[]), Postgres::url).await?;
        let redis = Store::find("REDIS_URL", Redis::start(&[]), Redis::url).await?;
        let stores = Stores::new(config, &postgres.url, &redis.url)?;
        super::migrate::apply(&stores.postgres, &stores.config, |_| ()).await?;
        Ok::<_, Error>((postgres, redis, stores))
    });
    let Some((postgres, redis, stores)) = prepared.await.transpose()? else { return Ok(()) };

    let exports: String = [postgres.export(), redis.export()].into_iter().flatten().collect();
    if !exports.is_empty() {
        say("Private stores are up, and their data ends with this process. In another shell:\n");
        say(exports);
    }
    say(format_args!("Dashboard: http://{}", listener.local_addr().map_err(Error::failed)?));
    say("Start a task with `syncfleet run TASK --wait`. Press Ctrl-C to stop.\n");

    let coordinator =
        syncfleet_coordinator::run(stores.clone(), listener, access, shutdown.clone());
    // With connections of its own, as in a deployment.
    let stores = Stores::new(stores.config.clone(), &postgres.url, &redis.url)?;
    let worker = syncfleet_worker::run(stores, Options::default(), shutdown);
    tokio::try_join!(async { Ok::<_, Error>(coordinator.await?) }, async { Ok(worker.await?) })?;
    Ok(())
}

/// The store that a variable names, or else a private server that lives as long as this value.
struct Store<Server> {
    variable: &'static str,
    url: String,
    private: Option<Server>,
}

impl<Server> Store<Server> {
    async fn find(
        variable: &'static str,
        start: impl Future<Output = Result<Server, private::Error>>,
        url_of: fn(&Server) -> String,
    ) -> Result<Self, Error> {
        if let Ok(url) = global::url(variable) {
            say(format_args!("Using the store that {variable} names."));
            return Ok(Self { variable, url, private: None });
        }
        let server = start.await.map_err(Error::failed)?;
        Ok(Self { variable, url: url_of(&server), private: Some(server) })
    }

    /// A line for the user's shell. A URL that they gave may hold a real password, so it has none.
    fn export(&self) -> Option<String> {
        self.private.as_ref().map(|_| format!("  export {}={}\n", self.variable, self.url))
    }
}
