//! Processes on stores that they do not fit, or that change under them.

mod prefix;
mod restores;
mod versions;

use sqlx::{AssertSqlSafe, Connection, PgConnection};

use crate::{budget::enqueue_many, support::*};

const CONFIG: &str = r#"
[fleet]
rescan = "500ms"

[provider.api]
url = "${PROVIDER_URL}"

[provider.other]
url = "${PROVIDER_URL}"

[action.ping]
provider = "api"
path = "/ping"

[action.pong]
provider = "other"
path = "/pong"
"#;

const BUDGET: &str = "syncfleet:{api}:budget";
const QUEUE: &str = "syncfleet:{api}:queue:ping";
const TAKEN: &str = "belongs to another database: give this fleet another `prefix`";
const WORKER: &[&str] = &["worker", "--listen", "127.0.0.1:0"];
const COORDINATOR: &[&str] = &["coordinator", "--listen", "127.0.0.1:0"];

async fn start() -> (Fleet, Provider) {
    let provider = Provider::ok().await;
    (Fleet::start(CONFIG, "", &provider).await, provider)
}

/// A command with the fleet's config and Redis, on another database.
fn on(database: &Database, fleet: &Fleet, arguments: &[&str]) -> Command {
    fleet.command(arguments).env("DATABASE_URL", database.url())
}

async fn migrated(fleet: &Fleet) -> Database {
    let database = Database::create().await;
    on(&database, fleet, &["migrate"]).output().await.ok();
    database
}

/// Replaces `target` with a copy of `source`, and cuts off the clients of both.
async fn overwrite(target: &Database, source: &Database) {
    let mut admin = PgConnection::connect(&source.server().url()).await.unwrap();
    let (target, source) = (target.name(), source.name());
    for sql in [
        format!("drop database {target} with (force)"),
        format!(
            "select pg_terminate_backend(pid) from pg_stat_activity where datname = '{source}'"
        ),
        format!("create database {target} template {source}"),
    ] {
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut admin).await.unwrap();
    }
}

async fn copy_of(database: &Database) -> Database {
    let copy = Database::create().await;
    overwrite(&copy, database).await;
    copy
}

async fn queued(fleet: &Fleet) -> Vec<String> {
    fleet.redis(&["ZRANGE", QUEUE, "0", "-1", "WITHSCORES"]).await
}

async fn wait_for_readiness(process: &Process, status: u16) {
    let url = process.url().await + "/readyz";
    eventually("/readyz", async || http().get(&url).send().await.unwrap().status() == status).await;
}

async fn assert_refuses(process: &Process, saying: &str) {
    process.wait_for_log(saying).await;
    wait_for_readiness(process, 503).await;
}

/// Leaves Redis as a release that records no holder would have.
async fn forget_holder(fleet: &Fleet) {
    for key in fleet.redis::<Vec<String>>(&["KEYS", "*:budget"]).await {
        fleet.redis::<()>(&["HDEL", &key, "database", "incarnation", "seen_at", "adopted"]).await;
    }
}
