//! The football example, run by real processes on private stores against a simulated provider that
//! misbehaves.

mod archive;
mod deployment;
mod error;
mod league;
mod mischief;
mod report;
mod simulator;

use std::{io, path::Path, sync::Arc, time::Instant};

use sqlx::{Connection, PgConnection};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

pub use self::error::Error;
use self::{
    archive::{Archive, Season},
    deployment::{Deployment, WORKERS},
    mischief::Mischief,
    simulator::Simulator,
};
use crate::terminal::say;

/// A running demo. Dropping it ends every process and removes every file.
pub struct Demo {
    deployment: Deployment,
    season: Season,
    expected_rows: Vec<(&'static str, usize)>,
    mischief: Arc<Mischief>,
    _simulator: AbortOnDropHandle<io::Result<()>>,
}

impl Demo {
    pub async fn start(recordings: Option<&Path>) -> Result<Self, Error> {
        let archive = match recordings {
            Some(folder) => Archive::read(folder).map_err(Error::Recordings)?,
            None => league::generate(),
        };
        let season = archive.fullest_season().ok_or_else(|| {
            Error::Recordings("no recording answers /teams?league=…&season=…".into())
        })?;
        let expected_rows = archive.expected_rows(season).into();

        let mischief = Arc::new(Mischief::default());
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let provider_url = format!("http://{}", listener.local_addr()?);
        let simulator = Simulator::new(archive, mischief.clone()).serve(listener);

        say(format!(
            "Starting Redis, PostgreSQL, a simulated API-Football, a coordinator and {WORKERS} workers."
        ));
        let deployment = Deployment::start(provider_url).await?;
        Ok(Self { deployment, season, expected_rows, mischief, _simulator: simulator })
    }

    /// Loads the season, prints what PostgreSQL then holds, and fails unless that is everything.
    pub async fn play(&mut self) -> Result<(), Error> {
        let Season { league, year } = self.season;
        say(format!(
            "Syncing league {league}, season {year}. Some calls will fail, and a worker will be killed.\n"
        ));
        let started = Instant::now();
        let (synced, killing) = self.sync_and_kill_a_worker().await;
        let took = started.elapsed();

        let mut database = PgConnection::connect(&self.deployment.postgres.url()).await?;
        let tables = report::count_rows(&mut database, &self.expected_rows).await?;
        say(format!("\n{}\n", report::league_table(&mut database, self.season).await?));
        say(format!("{}\n", report::summary(&tables)));
        say(report::runs(&mut database).await?);
        let tally = self.mischief.tally();
        say(format!("The provider got {} calls and failed {}.", tally.calls, tally.failed));
        say(killing.as_deref().unwrap_or("No job had a second page, so no worker was killed."));

        report::verify(&tables)?;
        synced?;
        say(format!("Complete: every row arrived, in {took:.1?}."));
        Ok(())
    }

    /// Says how to reach the demo's dashboard and stores.
    pub fn invite(&self) {
        say(format!("\n{}\nPress Ctrl-C to stop and clean up.", self.deployment.directions()));
    }

    async fn sync_and_kill_a_worker(&mut self) -> (Result<(), Error>, Option<String>) {
        let Deployment { commands, workers, .. } = &mut self.deployment;
        let league = format!("league={}", self.season.league);
        let year = format!("season={}", self.season.year);
        let has_seasons = self.expected_rows.iter().any(|&(name, n)| name == "seasons" && n > 0);
        let mut sync = std::pin::pin!(async {
            if has_seasons {
                commands.show(&["run", "seasons", &league, "--wait"]).await?;
            }
            commands.show(&["run", "teams", &league, &year, "--wait"]).await
        });

        let call = tokio::select! {
            synced = &mut sync => return (synced, None),
            call = self.mischief.trapped.wait() => call,
        };
        let killed = workers.remove(&call.key).map(|worker| worker.id());
        let killing = killed
            .map(|id| format!("Worker {id} got kill -9 while it waited for {}.", call.target));
        (sync.await, killing)
    }
}
