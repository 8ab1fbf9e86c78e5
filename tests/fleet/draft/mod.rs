//! `syncfleet draft`: from a URL to all its rows, with no edit between.

mod credentials;
mod files;
mod paging;
mod refusals;
mod rows;

use std::{fs, path::Path};

use crate::support::*;

/// `syncfleet draft URL ARGUMENTS`, in a folder that has no stores.
fn draft(folder: &Path, url: &str, arguments: &[&str]) -> Command {
    Command::new(folder, &[&["draft", url], arguments].concat())
}

async fn printed(provider: &Provider, target: &str) -> Output {
    let folder = tempfile::tempdir().unwrap();
    draft(folder.path(), &format!("{}{target}", provider.url()), &[]).output().await
}

async fn answering(body: Value) -> Provider {
    Provider::start(move |_| std::future::ready(Json(body.clone()))).await
}

fn read(folder: &Path, name: &str) -> String {
    fs::read_to_string(folder.join(name)).unwrap()
}

/// Stores, and a folder with no config.
async fn bare_fleet() -> Fleet {
    let fleet = Fleet::builder("").unmigrated().await;
    fs::remove_file(fleet.folder().join("syncfleet.toml")).unwrap();
    fleet
}

async fn write(fleet: &Fleet, provider: &Provider, target: &str) -> Output {
    fleet.cli(&["draft", &format!("{}{target}", provider.url()), "--write"]).await.ok()
}

/// Migrates, checks and starts a worker.
async fn serve(fleet: &Fleet) -> Process {
    fleet.cli(&["migrate"]).await.ok();
    fleet.cli(&["check", "--strict"]).await.ok();
    fleet.worker().await
}

async fn sync(fleet: &Fleet, task: &str) {
    fleet.wait_for_state(fleet.run(task, &[]).await, "succeeded").await;
}

/// Drafts the target, and runs the sync once.
async fn synced(provider: &Provider, target: &str, task: &str) -> (Fleet, Process, Output) {
    let fleet = bare_fleet().await;
    let output = write(&fleet, provider, target).await;
    let worker = serve(&fleet).await;
    sync(&fleet, task).await;
    (fleet, worker, output)
}
