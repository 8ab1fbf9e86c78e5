//! `migrate` and a rolling restart, under load.

use std::time::{Duration, Instant};

use sqlx::Executor;

use super::{previous, work};
use crate::support::*;

/// Enqueues until told to stop. Returns the runs, and the longest that one `enqueue` took.
async fn application(fleet: &Fleet, stop: Gate) -> (Vec<i64>, Duration) {
    let mut connection = fleet.connect().await;
    connection.execute("set lock_timeout = '1s'").await.unwrap();
    let (mut runs, mut longest) = (Vec::new(), Duration::ZERO);
    let mut pace = tokio::time::interval(Duration::from_millis(10));
    while !stop.is_open() {
        pace.tick().await;
        let task = ["plain", "note"][runs.len() % 2];
        let began = Instant::now();
        let enqueue = sqlx::query_scalar("select syncfleet.enqueue($1)").bind(task);
        runs.push(enqueue.fetch_one(&mut connection).await.unwrap());
        longest = longest.max(began.elapsed());
    }
    (runs, longest)
}

/// Waits until the worker has finished fifty more jobs.
async fn wait_for_work(fleet: &Fleet, worker: &Process) {
    let done =
        format!("syncfleet.jobs where outcome is not null and worker like '{}:%'", worker.id());
    let before = fleet.count(&done).await;
    eventually("fifty more jobs", async || fleet.count(&done).await >= before + 50).await;
}

async fn migrate_behind_an_open_transaction(fleet: &Fleet, worker: &Process) {
    let mut open = fleet.connect().await;
    open.execute("begin; select syncfleet.enqueue('note'); select from syncfleet.runs")
        .await
        .unwrap();
    let mut migrate = fleet.command(&["migrate"]).spawn();
    // A release that changes no table or view has nothing to wait for.
    eventually("migrate to wait or end", async || {
        migrate.log().contains("waiting for process") || !migrate.is_running()
    })
    .await;
    for _ in 0..5 {
        wait_for_work(fleet, worker).await;
    }
    open.execute("commit").await.unwrap();
    assert!(migrate.wait().await.success());
}

#[tokio::test]
#[ignore = "needs the previous release: scripts/test-upgrade"]
async fn a_rolling_upgrade_under_load_loses_and_doubles_nothing() {
    let (mended, stop) = (Gate::closed(), Gate::closed());
    let provider = work::provider(mended).await;
    let fleet = super::fleet(&provider).env("LEASE", "30s").unmigrated().await;
    let [mut old_worker, mut old_coordinator] = work::begin(&fleet, &provider).await;

    let upgrade = async {
        wait_for_work(&fleet, &old_worker).await;
        migrate_behind_an_open_transaction(&fleet, &old_worker).await;
        // As in a rollback, or when one of its pods restarts.
        previous(&fleet, &["migrate"]).output().await.ok();
        assert_eq!(fleet.cli(&["migrate"]).await.ok().stdout, "the database is up to date\n");
        previous(&fleet, &["run", "note", "--wait"]).output().await.ok();
        previous(&fleet, &["status"]).output().await.ok();

        let new = (fleet.worker().await, fleet.coordinator().await);
        wait_for_work(&fleet, &new.0).await;
        mended.open();
        fleet
            .wait_for_count("syncfleet.runs where task = 'orders' and state = 'succeeded'", 4)
            .await;
        wait_for_work(&fleet, &old_worker).await;

        assert!(old_worker.terminate().await.success());
        assert!(old_coordinator.terminate().await.success());
        wait_for_work(&fleet, &new.0).await;
        stop.open();
        new
    };
    let ((runs, longest), _new) = tokio::join!(application(&fleet, stop), upgrade);

    work::assert_ends_rightly(&fleet, &provider).await;
    let at_once = format!("syncfleet.runs where id = any(array{runs:?}) and attempts = 1");
    assert_eq!(fleet.count(&at_once).await, runs.len() as i64);
    let calls = provider.calls().into_iter().filter(|call| call.path == "/plain");
    let mut called: Vec<_> = calls.map(|call| call.int("run")).collect();
    called.sort_unstable();
    assert_eq!(called, runs.iter().copied().step_by(2).collect::<Vec<_>>());
    for (name, log) in fleet.logs() {
        assert!(!log.contains("ERROR"), "{name} has an error");
    }
    println!("{} runs were enqueued meanwhile; the slowest enqueue took {longest:?}", runs.len());
}
