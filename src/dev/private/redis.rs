//! A private, append-only redis-server.

use std::{fs, process::Command};

use nix::sys::signal::Signal;

use super::{Error, Folder, Port, Process, binaries};

#[derive(Debug)]
pub struct Redis {
    // Declared first, so that the server ends before its folder and port go.
    process: Process,
    arguments: Vec<String>,
    folder: Folder,
    port: Port,
}

impl Redis {
    /// Starts a server. `arguments` follow ours on its command line, and so override them.
    pub async fn start(arguments: &[&str]) -> Result<Self, Error> {
        Self::start_on(Port::reserve()?, arguments).await
    }

    /// As [`Self::start`], for arguments that must name the port, such as `--tls-port`.
    pub async fn start_on(port: Port, arguments: &[&str]) -> Result<Self, Error> {
        let folder = Folder::new("redis")?;
        let arguments: Vec<_> = arguments.iter().map(ToString::to_string).collect();
        let process = launch(&folder, &port, &arguments).await?;
        Ok(Self { process, arguments, folder, port })
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn process(&mut self) -> &mut Process {
        &mut self.process
    }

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

async fn launch(folder: &Folder, port: &Port, arguments: &[String]) -> Result<Process, Error> {
    let data = folder.join("data");
    fs::create_dir_all(&data).map_err(Error::io("create a folder for Redis"))?;

    let mut command = Command::new(binaries::redis_server()?);
    command
        .current_dir(data)
        .env("LC_ALL", "C")
        .args(["--bind", "127.0.0.1", "--port", &port.to_string()])
        .args(["--appendonly", "yes", "--save", ""])
        .args(arguments);
    let mut process = Process::spawn(&mut command, folder.join("redis.log"), Signal::SIGKILL)?;
    process.announced("Ready to accept connections").await?;
    Ok(process)
}
