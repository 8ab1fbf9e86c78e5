//! PostgreSQL has few connections to give, or none for one worker.

use super::*;

const SLOW: &str = r#"
fleet.lease = "${LEASE}"
action.slow = { sql = "select pg_sleep(0.05)", slow_retry = { attempts = 1 } }
"#;

async fn enqueue_slow(fleet: &Fleet, runs: usize) {
    fleet
        .execute(&format!("select syncfleet.enqueue('slow') from generate_series(1, {runs})"))
        .await;
}

async fn wait_for_at_most(fleet: &Fleet, role: &str, connections: i64) {
    eventually("connections to be given back", async || {
        match fleet.count(&format!("pg_stat_activity where usename = '{role}'")).await {
            held if held <= connections => Ok(()),
            held => Err(held),
        }
    })
    .await;
}

#[tokio::test]
async fn idle_connections_are_given_back() {
    let fleet = Fleet::builder(SLOW).env("LEASE", "3s").start().await;
    let (role, url) = role(&fleet, "").await;
    let _coordinator = fleet.coordinator().await;
    let _worker = fleet.command(&["worker"]).env("DATABASE_URL", url).start().await;

    enqueue_slow(&fleet, 100).await;
    let held = format!("pg_stat_activity where usename = '{role}'");
    eventually("many connections", async || fleet.count(&held).await > 3).await;
    fleet.wait_until_idle().await;

    wait_for_at_most(&fleet, &role, 2).await;
}

#[tokio::test]
async fn workers_share_fewer_connections_than_they_want_and_leave_one_for_others() {
    // No connection is given back for its age.
    let fleet = Fleet::builder(SLOW).env("LEASE", "10m").start().await;
    let (role, url) = role(&fleet, "connection limit 4").await;
    let _coordinator = fleet.coordinator().await;
    let start = || worker(&fleet).env("DATABASE_URL", &url).start();
    let first = start().await;
    enqueue_slow(&fleet, 60).await;
    first.wait_for_log("working with fewer").await;
    fleet.wait_until_idle().await;

    let second = start().await;
    enqueue_slow(&fleet, 60).await;

    fleet.wait_for_count("syncfleet.runs where state = 'succeeded' and attempts = 1", 120).await;
    wait_for_at_most(&fleet, &role, 3).await;
    wait_for_readiness(&second, true).await;
    assert_logged(&first, "working with fewer", 1);
    assert_logged(&first, "PostgreSQL is", 0);
}

#[tokio::test]
async fn a_worker_that_gets_no_connection_leaves_its_jobs_to_others_with_nothing_spent() {
    let (bank, gate) = gated_bank().await;
    let fleet = Fleet::start(CONFIG, TABLES, &bank).await;
    let (role, url) = role(&fleet, "").await;
    let stranded = worker(&fleet).env("DATABASE_URL", url).start().await;
    let runs = [fleet.run("charge", &[]).await, fleet.run("ping", &[]).await];
    bank.wait_for_calls(2).await;
    let _other = fleet.worker().await;

    fleet.execute(&format!("alter role {role} connection limit 0")).await;
    let cut =
        format!("select pg_terminate_backend(pid) from pg_stat_activity where usename = '{role}'");
    fleet.execute(&cut).await;
    gate.open();

    wait_for_obstacle(&fleet, "postgres_connections", &["too many connections"], 1).await;
    wait_for_readiness(&stranded, false).await;
    for run in runs {
        assert_first_attempt_succeeds(&fleet, run).await;
    }

    fleet.execute(&format!("alter role {role} connection limit -1")).await;
    wait_for_readiness(&stranded, true).await;
    wait_for_no_obstacle(&fleet).await;
    assert_eq!(fleet.count("charges").await, 1);
    assert_eq!(fleet.count("syncfleet.jobs where recoveries > 0").await, 0);
}
