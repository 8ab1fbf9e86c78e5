//! Ordinary APIs, through a real worker: a run gives the right answer, or fails and says why.

mod paging;
mod repeats;
mod replies;
mod watermarks;

use crate::support::*;

const SETUP: &str = "create table items (task text, id int, name text, primary key (task, id))";
const QUICK: &str = "fast_retry = { calls = 1 }\nslow_retry = { initial = '50ms', multiplier = 1 }";

/// A sync that calls `/NAME` and keeps its rows in `items`.
fn sync(name: &str, settings: &str) -> String {
    format!(
        "[sync.{name}]\nprovider = 'api'\npath = '/{name}'\n{settings}
         upsert = {{ table = 'items', key = ['task', 'id'], columns = {{ task = '{name}', id = '$.id', name = '$.name' }} }}\n"
    )
}

async fn serve(provider: &Provider, settings: &str, tasks: &[String]) -> (Fleet, Process) {
    let config =
        format!("[provider.api]\nurl = '${{PROVIDER_URL}}'\n{settings}\n{}", tasks.concat());
    let fleet = Fleet::start(&config, SETUP, provider).await;
    let worker = fleet.worker().await;
    (fleet, worker)
}

async fn succeed(fleet: &Fleet, task: &str) -> Value {
    fleet.wait_for_state(fleet.run(task, &[]).await, "succeeded").await
}

/// The error of a manual run.
async fn fail(fleet: &Fleet, task: &str) -> Value {
    fleet.wait_for_state(fleet.run(task, &[]).await, "failed").await["error"].take()
}

/// A run that has slow retries, which a manual sync forgoes.
async fn enqueue(fleet: &Fleet, task: &str) -> i64 {
    fleet.command(&["enqueue", task]).stdin("{}\n").output().await.ok();
    fleet.scalar(&format!("select max(id) from syncfleet.runs where task = '{task}'")).await
}

async fn ids(fleet: &Fleet, task: &str) -> Vec<i32> {
    fleet
        .scalar(&format!("select array(select id from items where task = '{task}' order by id)"))
        .await
}

fn rows(ids: impl IntoIterator<Item = i64>) -> Value {
    ids.into_iter().map(|id| json!({ "id": id })).collect()
}

fn calls_to(provider: &Provider, task: &str) -> Vec<Call> {
    provider.calls().into_iter().filter(|call| call.path[1..] == *task).collect()
}

#[track_caller]
fn assert_says(error: &Value, text: &str) {
    assert!(error["message"].as_str().unwrap().contains(text), "no {text:?} in {error}");
}

fn status(code: u16) -> StatusCode {
    StatusCode::from_u16(code).unwrap()
}
