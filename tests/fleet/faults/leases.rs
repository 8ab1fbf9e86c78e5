//! Leases last as long as their jobs, and no longer.

use std::time::{Duration, SystemTime};

use super::{LOCK, Scene};
use crate::support::{COMMIT, Effect};

#[tokio::test]
async fn a_cancelled_job_leaves_no_heartbeat_on_its_lock() {
    let scene = Scene::start(&[]).await;
    let _worker = scene.worker().await;
    let run = scene.calling().await;
    assert!(scene.fleet.redis::<bool>(&["EXISTS", LOCK]).await);

    scene.fleet.cli(&["cancel", &run.to_string()]).await.ok();

    scene.fleet.wait_for_state(run, "cancelled").await;
    scene.wait_for_hang_up(0).await;
    scene.wait_for_an_empty_redis().await;
}

#[tokio::test]
async fn a_job_that_timed_out_leaves_no_heartbeat_on_its_lock() {
    let scene = Scene::start(&[("TIMEOUT", "1s"), ("ATTEMPT_TIMEOUT", "2s")]).await;
    let _worker = scene.worker().await;

    let run = scene.fleet.run("charge", &[]).await;

    assert_eq!(scene.fleet.wait_for_state(run, "failed").await["error"]["category"], "deadline");
    scene.wait_for_an_empty_redis().await;
}

#[tokio::test]
async fn a_job_delayed_for_ten_leases_and_one_that_runs_for_ten_each_start_once() {
    let scene = Scene::start(&[("LEASE", "1500ms")]).await;
    let _processes = (scene.fleet.workers(2).await, scene.fleet.coordinator().await);
    let long = scene.calling().await;
    let due = SystemTime::now() + Duration::from_secs(15);
    let enqueue = "select syncfleet.enqueue('ping', run_at => now() + interval '15 seconds')";
    let delayed = scene.fleet.scalar(enqueue).await;

    let ping = scene.bank.wait_for_call(|call| call.path == "/ping").await;
    scene.gate.open();

    scene.assert_charged_once(long).await;
    scene.fleet.wait_for_state(delayed, "succeeded").await;
    assert_eq!(scene.bank.targets(), ["/charges", "/ping"]);
    assert!(ping.arrived_at >= due);
}

#[tokio::test]
async fn a_worker_that_cannot_renew_hangs_up_before_its_successor_calls() {
    let scene = Scene::start(&[("RECOVERIES", "1")]).await;
    let _cut_off = scene.worker().await;
    let run = scene.calling().await;
    let _successor = scene.fleet.worker().await;

    scene.redis.blackhole();
    scene.postgres.blackhole();

    let calls = scene.bank.wait_for_calls(2).await;
    assert!(calls[0].ended.is_some_and(|ended| ended <= calls[1].arrived));
    scene.gate.open();
    scene.assert_charged_once(run).await;
}

#[tokio::test]
async fn a_start_that_arrives_after_its_lease_leaves_the_next_holder_alone() {
    let scene = Scene::start(&[]).await;
    let mut late_start = scene.postgres.trap(&["start_jobs"], Effect::Hold);
    let mut slow = scene.worker().await;
    let run = scene.fleet.run("charge", &[]).await;
    late_start.sprung().await;
    scene.redis.blackhole();
    let _holder = scene.fleet.worker().await;
    scene.bank.wait_for_calls(1).await;

    drop(late_start);
    scene.redis.heal();
    slow.terminate().await;

    scene.gate.open();
    scene.assert_charged_once(run).await;
    assert_eq!(scene.bank.count(), 1);
}

#[tokio::test]
async fn a_worker_frozen_inside_its_transaction_still_records_its_call() {
    let scene = Scene::start(&[("RECOVERIES", "1")]).await;
    scene.gate.open();
    let mut commit = scene.postgres.trap(&["into charges", COMMIT], Effect::Hold);
    let mut frozen = scene.worker().await;
    let run = scene.fleet.run("charge", &[]).await;
    commit.sprung().await;

    frozen.freeze();
    let _successor = scene.fleet.worker().await;

    scene.fleet.wait_for_state(run, "succeeded").await;
    drop(commit);
    frozen.thaw();
    frozen.terminate().await;
    let row = scene.assert_charged_once(run).await;
    assert_eq!(row["calls"], 2, "the earlier holder's call is still recorded");
}
