//! The demo's stores and processes, each process a copy of this program.

use std::{collections::BTreeMap, env, process::Command};

use nix::sys::signal::Signal;

use super::{
    error::Error,
    simulator::{CALLS_A_DAY, CALLS_A_MINUTE, KEY_PREFIX},
};
use crate::dev::private::{Folder, Postgres, Process, Redis};

pub const WORKERS: usize = 3;

const CONFIG: &str = include_str!("../../../examples/football/syncfleet.toml");
const SCHEMA: &str = include_str!("../../../examples/football/schema.sql");
/// Nobody wants to watch the default lease run out.
const SHORT_LEASE: &str = "[fleet]\nlease = \"5s\"";

/// All that the processes inherit, so that no real store, key or proxy can get into the demo.
const INHERITED: [&str; 4] = ["TERM", "LANG", "NO_COLOR", "RUST_BACKTRACE"];

// Fields end in this order: the processes, then their files and stores.
pub struct Deployment {
    /// By the API key that each one calls with. Dropping one kills it.
    pub workers: BTreeMap<String, Process>,
    _coordinator: Process,
    pub commands: Commands,
    redis: Redis,
    pub postgres: Postgres,
    dashboard: String,
}

impl Deployment {
    pub async fn start(provider_url: String) -> Result<Self, Error> {
        let (redis, postgres) = tokio::try_join!(Redis::start(&[]), Postgres::start(&[]))?;
        let folder = Folder::new("demo")?;
        folder.write("syncfleet.toml", &CONFIG.replacen("[fleet]", SHORT_LEASE, 1))?;
        folder.write("schema.sql", SCHEMA)?;
        let variables = vec![
            ("DATABASE_URL", postgres.url()),
            ("REDIS_URL", redis.url()),
            ("API_FOOTBALL_URL", provider_url),
            // Under the provider's limit, which counts by the clock minute.
            ("API_FOOTBALL_RATE", format!("{}/min", CALLS_A_MINUTE * 9 / 10)),
            ("API_FOOTBALL_QUOTA", format!("{CALLS_A_DAY}/day")),
        ];
        let commands = Commands { folder, variables };
        commands.migrate().await?;

        let coordinator = commands.build(&["coordinator", "--listen", "127.0.0.1:0"])?;
        let mut coordinator = commands.spawn(coordinator, "coordinator")?;
        let workers = commands.start_workers().await?;
        let address = coordinator.announced("listening on ").await?;
        let dashboard = address.split_whitespace().next().unwrap_or_default().to_owned();
        Ok(Self { workers, _coordinator: coordinator, commands, redis, postgres, dashboard })
    }

    pub fn directions(&self) -> String {
        let folder = self.commands.folder.path().display();
        let exports = self.commands.variables.iter();
        let exports: String =
            exports.map(|(name, value)| format!("  export {name}={value}\n")).collect();
        format!(
            "Dashboard: {}\nRedis:     redis-cli -p {}\nLogs:      {folder}\n\n\
             To point `syncfleet status` or `psql $DATABASE_URL` at this fleet:\n\n\
             {exports}  export SYNCFLEET_CONFIG='{folder}/syncfleet.toml'\n",
            self.dashboard,
            self.redis.port(),
        )
    }
}

pub struct Commands {
    folder: Folder,
    variables: Vec<(&'static str, String)>,
}

impl Commands {
    /// Runs a command to its end, with its output on ours.
    pub async fn show(&self, arguments: &[&str]) -> Result<(), Error> {
        let mut command = tokio::process::Command::from(self.build(arguments)?);
        let status = command.kill_on_drop(true).status().await?;
        status.success().then_some(()).ok_or_else(|| Error::Command(arguments.join(" ")))
    }

    async fn migrate(&self) -> Result<(), Error> {
        let mut migrate = self.spawn(self.build(&["migrate"])?, "migrate")?;
        migrate.announced("up to date").await?;
        migrate.wait().await;
        Ok(())
    }

    async fn start_workers(&self) -> Result<BTreeMap<String, Process>, Error> {
        let mut workers = BTreeMap::new();
        for number in 1..=WORKERS {
            let key = format!("{KEY_PREFIX}{number}");
            let mut command = self.build(&["worker"])?;
            command.env("API_FOOTBALL_KEY", &key);
            workers.insert(key, self.spawn(command, &format!("worker-{number}"))?);
        }
        for worker in workers.values_mut() {
            worker.announced("worker started").await?;
        }
        Ok(workers)
    }

    fn spawn(&self, mut command: Command, name: &str) -> Result<Process, Error> {
        let log = self.folder.join(&format!("{name}.log"));
        Ok(Process::spawn(command.env("NO_COLOR", "1"), log, Signal::SIGKILL)?)
    }

    fn build(&self, arguments: &[&str]) -> Result<Command, Error> {
        let mut command = Command::new(env::current_exe()?);
        command
            .args(arguments)
            .current_dir(self.folder.path())
            .env_clear()
            .envs(INHERITED.iter().filter_map(|name| Some((name, env::var_os(name)?))))
            .envs(self.variables.iter().cloned());
        Ok(command)
    }
}
