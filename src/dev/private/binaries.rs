//! Finds the servers' programs where package managers put them.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use super::Error;

/// Folders that hold programs but are often missing from `PATH`.
const OFF_PATH: [&str; 3] = ["/usr/sbin", "/opt/homebrew/bin", "/usr/local/bin"];

/// Folders with one PostgreSQL installation per version, and how those are named.
const VERSIONED: [(&str, &str); 4] = [
    ("/usr/lib/postgresql", ""),
    ("/usr", "pgsql-"),
    ("/opt/homebrew/opt", "postgresql@"),
    ("/usr/local/opt", "postgresql@"),
];

pub fn find_program(name: &str) -> Option<PathBuf> {
    program_folders().into_iter().map(|folder| folder.join(name)).find(|path| path.is_file())
}

pub fn redis_server() -> Result<PathBuf, Error> {
    find_program("redis-server")
        .or_else(|| find_program("valkey-server"))
        .ok_or(Error::NotInstalled { what: "Redis", apt: "redis-server", brew: "redis" })
}

/// The folder with PostgreSQL's server programs: the one on `PATH`, else the newest installed.
pub fn postgres_folder() -> Result<PathBuf, Error> {
    let mut installed: Vec<_> =
        VERSIONED.iter().flat_map(|(parent, prefix)| versions(parent.as_ref(), prefix)).collect();
    installed.sort();
    program_folders()
        .into_iter()
        .chain(installed.into_iter().rev().map(|(_, folder)| folder))
        // Client-only packages ship `initdb` without the server.
        .find(|folder| folder.join("initdb").is_file() && folder.join("postgres").is_file())
        .ok_or(Error::NotInstalled { what: "PostgreSQL", apt: "postgresql", brew: "postgresql@17" })
}

fn program_folders() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).chain(OFF_PATH.map(PathBuf::from)).collect()
}

fn versions(parent: &Path, prefix: &str) -> Vec<(u32, PathBuf)> {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| {
            let version = entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok()?;
            Some((version, entry.path().join("bin")))
        })
        .collect()
}
