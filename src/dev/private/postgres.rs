//! A private PostgreSQL cluster.

use std::{
    os::unix::{fs::chown, process::CommandExt},
    process::Command,
};

use nix::{
    sys::signal::Signal,
    unistd::{Uid, User},
};

use super::{Error, Folder, Port, Process, binaries};

/// PostgreSQL's immediate shutdown. Unlike SIGKILL, it takes backends and shared memory along.
pub const IMMEDIATE: Signal = Signal::SIGQUIT;

#[derive(Debug)]
pub struct Postgres {
    // Declared first, so that the server ends before its folder and port go.
    pub process: Process,
    pub cluster: Cluster,
}

impl Postgres {
    /// Creates a cluster and starts it. `arguments`, such as `["-c", "fsync=off"]`, follow ours.
    pub async fn start(arguments: &[&str]) -> Result<Self, Error> {
        let cluster = Cluster::new(Folder::new("postgres")?, Port::reserve()?, arguments)?;
        cluster.create(&["--no-sync"]).await?;
        Ok(Self { process: cluster.launch().await?, cluster })
    }

    /// Starts the cluster that is kept in this folder, or a new one that will be.
    pub async fn start_in(folder: Folder) -> Result<Self, Error> {
        let port = Port::as_before(&folder, "port")?;
        // A fast shutdown, which also keeps what unlogged tables hold.
        let mut cluster = Cluster { fatal: Signal::SIGINT, ..Cluster::new(folder, port, &[])? };
        if cluster.folder.join("data/PG_VERSION").exists() {
            let file = cluster.folder.join("password");
            let password = std::fs::read_to_string(&file);
            cluster.password = password.map_err(Error::io(format!("read {}", file.display())))?;
        } else {
            cluster.create(&[]).await?;
        }
        Ok(Self { process: cluster.launch().await?, cluster })
    }

    /// The URL of the database `postgres`, as the superuser `postgres`.
    pub fn url(&self) -> String {
        self.url_of("postgres")
    }

    pub fn url_of(&self, database: &str) -> String {
        format!(
            "postgres://postgres:{}@127.0.0.1:{}/{database}",
            self.cluster.password,
            self.port()
        )
    }

    pub fn port(&self) -> u16 {
        self.cluster.port.number()
    }
}

#[derive(Debug)]
pub struct Cluster {
    arguments: Vec<String>,
    pub password: String,
    owner: Option<User>,
    folder: Folder,
    port: Port,
    fatal: Signal,
}

impl Cluster {
    fn new(folder: Folder, port: Port, arguments: &[&str]) -> Result<Self, Error> {
        Ok(Self {
            arguments: arguments.iter().map(ToString::to_string).collect(),
            // Loopback is open to every local user, and a superuser can run programs.
            password: format!("{:032x}", rand::random::<u128>()),
            owner: unprivileged_owner()?,
            folder,
            port,
            fatal: IMMEDIATE,
        })
    }

    async fn create(&self, arguments: &[&str]) -> Result<(), Error> {
        let password_file = self.folder.write("password", &self.password)?;
        if let Some(owner) = &self.owner {
            for path in [self.folder.path(), &password_file] {
                chown(path, Some(owner.uid.as_raw()), Some(owner.gid.as_raw()))
                    .map_err(Error::io(format!("give {} to {}", path.display(), owner.name)))?;
            }
        }

        let mut command = self.command("initdb")?;
        command
            .args(["--username=postgres", "--auth=password", "--pwfile=password"])
            .args(["--encoding=UTF8", "--locale=C"])
            .args(arguments);
        let mut initdb = Process::spawn(&mut command, self.folder.join("initdb.log"), IMMEDIATE)?;
        if initdb.wait().await.success() {
            Ok(())
        } else {
            Err(Error::DidNotStart { program: "initdb".into(), log: initdb.log() })
        }
    }

    pub async fn launch(&self) -> Result<Process, Error> {
        let mut command = self.command("postgres")?;
        command
            .args(["-h", "127.0.0.1", "-p", &self.port.to_string()])
            .args(["-c", "unix_socket_directories=", "-c", "logging_collector=off"])
            .args(&self.arguments);
        let mut process = Process::spawn(&mut command, self.folder.join("server.log"), self.fatal)?;
        process.announced("ready to accept connections").await?;
        Ok(process)
    }

    fn command(&self, program: &str) -> Result<Command, Error> {
        let mut command = Command::new(binaries::postgres_folder()?.join(program));
        command.current_dir(self.folder.path()).env("LC_ALL", "C").args(["-D", "data"]);
        if let Some(owner) = &self.owner {
            command.uid(owner.uid.as_raw()).gid(owner.gid.as_raw());
        }
        Ok(command)
    }
}

/// PostgreSQL refuses to run as root, so root runs it as `nobody`.
fn unprivileged_owner() -> Result<Option<User>, Error> {
    if !Uid::effective().is_root() {
        return Ok(None);
    }
    User::from_name("nobody")
        .map_err(std::io::Error::from)
        .and_then(|user| user.map(Some).ok_or(std::io::ErrorKind::NotFound.into()))
        .map_err(Error::io("find the user `nobody`, to run PostgreSQL as"))
}
