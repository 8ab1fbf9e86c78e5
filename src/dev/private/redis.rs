//! A private, append-only redis-server.

use std::{fs, process::Command};

use nix::sys::signal::Signal;

use super::{Error, Folder, Port, Process, binaries};

#[derive(Debug)]
pub struct Redis {
    // Declared first, so that the server ends before its folder and port go.
    pub process: Process,
    pub arguments: Vec<String>,
    pub folder: Folder,
    pub port: Port,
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
}

pub async fn launch(folder: &Folder, port: &Port, arguments: &[String]) -> Result<Process, Error> {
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
