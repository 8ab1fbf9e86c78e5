//! Stopping and restarting the private stores, which only tests do.

use std::fs;

use nix::sys::signal::Signal;

use crate::private::{Error, Postgres, Redis, postgres::IMMEDIATE, redis::launch};

const FAST: Signal = Signal::SIGINT;

impl Postgres {
    pub fn password(&self) -> &str {
        &self.cluster.password
    }

    pub fn log(&self) -> String {
        self.process.log()
    }

    /// Shuts the server down in good order, cutting its clients off.
    pub async fn stop(&mut self) {
        self.process.end(FAST).await;
    }

    /// Stops the server as a crash would: its next start replays the write-ahead log.
    pub async fn kill(&mut self) {
        self.process.end(IMMEDIATE).await;
    }

    /// Stops the server if it runs, then starts it on the same port with its data.
    pub async fn restart(&mut self) -> Result<(), Error> {
        self.stop().await;
        self.process = self.cluster.launch().await?;
        Ok(())
    }
}

impl Redis {
    /// Shuts the server down in good order.
    pub async fn stop(&mut self) {
        // Redis ignores the request while it writes its first append-only file.
        let patience = std::time::Duration::from_secs(10);
        if tokio::time::timeout(patience, self.process.end(Signal::SIGTERM)).await.is_err() {
            self.kill().await;
        }
    }

    pub async fn kill(&mut self) {
        self.process.end(Signal::SIGKILL).await;
    }

    /// Stops the server if it runs, then starts it on the same port with its data.
    pub async fn restart(&mut self) -> Result<(), Error> {
        self.stop().await;
        self.process = launch(&self.folder, &self.port, &self.arguments).await?;
        Ok(())
    }

    /// Kills the server if it runs, then starts it on the same port with no data.
    pub async fn restart_empty(&mut self) -> Result<(), Error> {
        self.kill().await;
        fs::remove_dir_all(self.folder.join("data")).map_err(Error::io("empty Redis"))?;
        self.restart().await
    }
}
