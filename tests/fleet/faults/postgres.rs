//! PostgreSQL goes silent, goes away, refuses writes, and commits without our hearing of it.

use std::time::Duration;

use tokio::time::sleep;

use super::Scene;
use crate::support::{COMMIT, Database, Effect, json};

const BLOCKED: &str =
    "pg_stat_activity where datname = current_database() and wait_event = 'advisory'";

#[tokio::test]
async fn an_idle_fleet_notices_that_postgres_has_gone_silent() {
    let scene = Scene::start(&[("LEASE", "15s")]).await;
    scene.gate.open();
    let _processes = (scene.worker().await, scene.coordinator().await);
    scene.assert_charged_once(scene.calling().await).await;
    scene.wait_for_an_empty_redis().await;

    scene.postgres.silence();

    scene.assert_charged_once(scene.fleet.enqueue("charge", json!({})).await).await;
}

#[tokio::test]
async fn a_connection_that_goes_silent_during_the_users_sql_spends_no_attempt() {
    let scene = Scene::start(&[]).await;
    scene.gate.open();
    let trap = scene.postgres.trap(&["into charges"], Effect::Silence);
    let _worker = scene.worker().await;

    let run = scene.fleet.run("charge", &[]).await;

    scene.assert_charged_once(run).await;
    assert!(trap.is_sprung());
    assert_eq!(scene.bank.count(), 1);
}

#[tokio::test]
async fn a_long_outage_of_postgres_stops_calls_and_spends_nothing() {
    let mut scene = Scene::on(Database::on_own_server(&[]).await, &[]).await;
    let (mut worker, mut coordinator) = (scene.worker().await, scene.coordinator().await);
    let running = scene.calling().await;
    let waiting = scene.fleet.run("charge", &[]).await;

    scene.fleet.database.own_server().kill().await;
    scene.gate.open();
    sleep(Duration::from_secs(7)).await;

    for process in [&mut worker, &mut coordinator] {
        process.wait_for_log("PostgreSQL is unavailable").await;
        assert!(process.is_running());
    }
    assert_eq!(scene.bank.count(), 1);
    scene.fleet.database.own_server().restart().await.unwrap();
    scene.assert_charged_once(running).await;
    scene.assert_charged_once(waiting).await;
    assert_eq!(scene.bank.count(), 2);
}

#[tokio::test]
async fn a_success_waits_while_postgres_refuses_the_workers_login() {
    let scene = Scene::start(&[]).await;
    let role = format!("{}_worker", scene.fleet.name());
    scene.fleet.execute(&format!("create role {role} superuser login password 'first'")).await;
    let url = format!(
        "postgres://{role}:first@127.0.0.1:{}/{}",
        scene.postgres.port(),
        scene.fleet.name()
    );
    let worker = scene.fleet.command(&["worker"]).env("DATABASE_URL", url).start().await;
    let run = scene.fleet.run("ping", &[]).await;
    scene.bank.wait_for_calls(1).await;

    scene.fleet.execute(&format!("alter role {role} password 'second'")).await;
    scene.postgres.cut();
    scene.gate.open();
    worker.wait_for_log("password authentication failed").await;
    sleep(Duration::from_secs(1)).await;
    scene.fleet.execute(&format!("alter role {role} password 'first'")).await;

    scene.fleet.wait_for_state(run, "succeeded").await;
    assert_eq!(scene.bank.count(), 1);
}

#[tokio::test]
async fn a_start_or_a_commit_whose_reply_is_lost_counts_once() {
    let scene = Scene::start(&[]).await;
    scene.gate.open();
    let _worker = scene.worker().await;

    for (calls, statement) in [(1, "start_jobs"), (2, "into charges")] {
        let mut trap = scene.postgres.trap(&[statement, COMMIT], Effect::DropReply);
        let run = scene.fleet.run("charge", &[]).await;

        trap.sprung().await;
        scene.wait_for_an_empty_redis().await;
        assert_eq!(scene.assert_charged_once(run).await["calls"], 1);
        assert_eq!(scene.bank.count(), calls);
    }
}

#[tokio::test]
async fn a_job_dropped_during_begin_leaves_no_open_transaction_in_the_pool() {
    // PostgreSQL itself would end the transaction after a lease.
    let scene = Scene::start(&[("LEASE", "10m")]).await;
    scene.gate.open();
    let _worker = scene.worker().await;
    let mut begin = scene.postgres.trap(&["set local statement_timeout"], Effect::Hold);
    let dropped = scene.fleet.run("charge", &[]).await;
    begin.sprung().await;

    scene.fleet.cli(&["cancel", &dropped.to_string()]).await.ok();
    scene.fleet.wait_for_state(dropped, "cancelled").await;
    drop(begin);

    scene.assert_charged_once(scene.fleet.run("charge", &[]).await).await;
    let open =
        "pg_stat_activity where datname = current_database() and state = 'idle in transaction'";
    scene.fleet.wait_for_count(open, 0).await;
    assert_eq!(scene.fleet.count("charges").await, 1);
    // PostgreSQL warns of a BEGIN inside a transaction, which the next user would have sent.
    assert!(!scene.fleet.server().log().contains("already a transaction in progress"));
}

#[tokio::test]
async fn the_statement_of_a_cancelled_job_ends_with_it() {
    let scene = Scene::start(&[]).await;
    scene.gate.open();
    let mut blocker = scene.fleet.connect().await;
    sqlx::raw_sql("select pg_advisory_lock(1)").execute(&mut blocker).await.unwrap();
    let _worker = scene.worker().await;
    let run = scene.fleet.run("charge", &[]).await;
    scene.fleet.wait_for_count(BLOCKED, 1).await;

    scene.fleet.cli(&["cancel", &run.to_string()]).await.ok();

    assert_eq!(scene.fleet.wait_for_state(run, "cancelled").await["error"]["uncertain"], true);
    scene.fleet.wait_for_count(BLOCKED, 0).await;
}

#[tokio::test]
async fn a_charge_accepted_while_both_stores_refuse_writes_is_recorded_once() {
    let scene = Scene::start(&[]).await;
    let worker = scene.worker().await;
    let run = scene.calling().await;
    let mut operator = scene.fleet.connect().await;
    let mut refuse_writes = async |refuse: bool| {
        let name = scene.fleet.name();
        let sql = format!("alter database {name} set default_transaction_read_only = {refuse}");
        sqlx::raw_sql(sqlx::AssertSqlSafe(sql)).execute(&mut operator).await.unwrap();
        scene.postgres.cut();
        let replicas = u8::from(refuse).to_string();
        scene.fleet.redis::<()>(&["CONFIG", "SET", "min-replicas-to-write", &replicas]).await;
    };

    refuse_writes(true).await;
    scene.gate.open();
    worker.wait_for_log("job stopped").await;
    assert_eq!(scene.fleet.count("charges").await, 0);
    refuse_writes(false).await;

    scene.assert_charged_once(run).await;
    let calls = scene.bank.calls();
    let key = calls[0].header("idempotency-key").unwrap();
    assert_eq!(calls[0].status, Some(200));
    assert!(calls.iter().all(|call| call.header("idempotency-key") == Some(key)));
}
