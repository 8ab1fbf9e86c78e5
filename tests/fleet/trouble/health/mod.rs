//! Each way of being stuck is blamed on its true cause, shows, and ends unaided.

mod connections;
mod locks;
mod setup;
mod users_sql;

use crate::support::{
    Command, Database, Fleet, Gate, Json, Process, Provider, Proxy, Value, eventually, http, json,
};

/// With one attempt and no recovery, whatever is wrongly spent ends its run.
const CONFIG: &str = r#"
[fleet]
lease = "${LEASE:-3s}"
rescan = "500ms"
max_recoveries = 0

[provider.bank]
url = "${PROVIDER_URL}"
timeout = "5m"
slow_retry = { attempts = 1 }

[action.charge]
provider = "bank"
path = "/charges"
sql = "insert into charges values (:run_id)"

[action.ping]
provider = "bank"
path = "/ping"

[sync.rates]
params = ["currency"]
sql = "update rates set rate = rate + 1"
"#;
const TABLES: &str = "create table charges (run bigint); create table rates as select 1 as rate";

/// A bank that answers once its gate is open.
async fn gated_bank() -> (Provider, Gate) {
    let gate = Gate::closed();
    let bank = Provider::start(move |_| async move {
        gate.pass().await;
        Json(json!({}))
    });
    (bank.await, gate)
}

fn worker(fleet: &Fleet) -> Command {
    fleet.command(&["worker", "--listen", "127.0.0.1:0"])
}

/// Makes a role that is no superuser and may use every table. Returns its name and URL.
async fn role(fleet: &Fleet, options: &str) -> (String, String) {
    let (role, port) = (format!("{}_app", fleet.name()), fleet.server().port());
    let sql = format!(
        "create role {role} login password 'secret' {options};
         grant usage on schema syncfleet to {role};
         grant all on all tables in schema syncfleet, public to {role};
         grant all on all sequences in schema syncfleet to {role}"
    );
    fleet.execute(&sql).await;
    let url = format!("postgres://{role}:secret@127.0.0.1:{port}/{}", fleet.name());
    (role, url)
}

async fn page(process: &Process, path: &str) -> String {
    http().get(process.url().await + path).send().await.unwrap().text().await.unwrap()
}

async fn wait_for_readiness(process: &Process, is_ready: bool) {
    eventually("/readyz", async || match page(process, "/readyz").await {
        page if (page == "ok\n") == is_ready => Ok(()),
        page => Err(page),
    })
    .await;
}

/// Waits until `status` names this cause in these words, as reported by so many processes.
pub async fn wait_for_obstacle(fleet: &Fleet, cause: &str, words: &[&str], processes: usize) {
    let is_wanted = |it: &Value| {
        it["cause"] == cause
            && words.iter().all(|word| it["message"].as_str().unwrap().contains(word))
            && it["processes"].as_array().unwrap().len() == processes
    };
    eventually(cause, async || {
        let obstacles = fleet.cli_json(&["status"]).await["obstacles"]["items"].take();
        if obstacles.as_array().unwrap().iter().any(is_wanted) { Ok(()) } else { Err(obstacles) }
    })
    .await;
}

async fn wait_for_no_obstacle(fleet: &Fleet) {
    eventually("no obstacle", async || {
        let obstacles = fleet.cli_json(&["status"]).await["obstacles"]["items"].take();
        if obstacles == json!([]) { Ok(()) } else { Err(obstacles) }
    })
    .await;
}

async fn assert_first_attempt_succeeds(fleet: &Fleet, run: i64) {
    assert_eq!(fleet.wait_for_state(run, "succeeded").await["attempts"], 1);
}

#[track_caller]
fn assert_logged(process: &Process, text: &str, times: usize) {
    let log = process.log();
    assert_eq!(log.matches(text).count(), times, "`{text}` in {log}");
}
