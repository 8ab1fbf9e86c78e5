//! Redis forgets, goes silent, goes away and fills up.

use std::time::Duration;

use tokio::time::sleep;

use super::Scene;
use crate::support::{Effect, Replica, eventually, json, repository};

#[tokio::test]
async fn work_goes_on_when_the_script_cache_is_empty_and_a_ping_still_succeeds() {
    let scene = Scene::start(&[]).await;
    let _worker = scene.worker().await;
    let running = scene.calling().await;

    scene.fleet.redis::<()>(&["SCRIPT", "FLUSH"]).await;
    let next = scene.fleet.run("charge", &[]).await;
    scene.gate.open();

    scene.assert_charged_once(running).await;
    scene.assert_charged_once(next).await;
    assert_eq!(scene.bank.count(), 2);
}

#[tokio::test]
async fn a_promoted_replica_that_missed_a_pause_admits_no_call() {
    let mut scene = Scene::start(&[("LEASE", "1m")]).await;
    let _worker = scene.worker().await;
    let running = scene.calling().await;
    let replica = Replica::of(&scene.fleet, &[]).await;
    replica.fall_behind();
    scene.fleet.cli(&["pause", "bank"]).await.ok();

    scene.fleet.redis = replica.promote().await;
    scene.redis.switch_to(scene.fleet.redis.port());
    scene.gate.open();
    scene.assert_charged_once(running).await;
    let paused = scene.fleet.run("ping", &[]).await;

    let pause = ["HGET", "syncfleet:{bank}:budget", "paused"];
    eventually("the pause", async || scene.fleet.redis::<Option<String>>(&pause).await).await;
    assert_eq!(scene.bank.count(), 1);
    scene.fleet.cli(&["resume", "bank"]).await.ok();
    scene.fleet.wait_for_state(paused, "succeeded").await;
}

#[tokio::test]
async fn an_idle_fleet_notices_that_redis_has_gone_silent() {
    let scene = Scene::start(&[]).await;
    scene.gate.open();
    let _processes = (scene.worker().await, scene.coordinator().await);
    scene.assert_charged_once(scene.calling().await).await;
    scene.wait_for_an_empty_redis().await;

    scene.redis.silence();

    scene.assert_charged_once(scene.fleet.enqueue("charge", json!({})).await).await;
}

#[tokio::test]
async fn a_long_outage_of_redis_stops_calls_and_spends_nothing() {
    let mut scene = Scene::start(&[]).await;
    let (mut worker, mut coordinator) = (scene.worker().await, scene.coordinator().await);
    let running = scene.calling().await;

    scene.fleet.redis.kill().await;
    let waiting = scene.fleet.enqueue("charge", json!({})).await;
    scene.wait_for_hang_up(0).await;
    scene.gate.open();
    // A lease has passed. After a second one, nobody is still trying to settle.
    sleep(Duration::from_secs(4)).await;

    assert_eq!(scene.bank.count(), 1);
    for process in [&mut worker, &mut coordinator] {
        process.wait_for_log("Redis is unavailable").await;
        assert!(process.is_running());
    }
    scene.fleet.redis.restart().await.unwrap();
    scene.assert_charged_once(running).await;
    scene.assert_charged_once(waiting).await;
    scene.wait_for_an_empty_redis().await;
}

/// A script travels in full the first time that it is used, so its first line gives it away.
async fn lose_the_reply_to(script: &str) {
    let scene = Scene::start(&[]).await;
    let source =
        std::fs::read_to_string(repository(&format!("shared/src/store/redis/lua/{script}.lua")));
    let mut trap = scene.redis.trap(&[source.unwrap().lines().next().unwrap()], Effect::DropReply);
    scene.proxied(&["run", "charge"]).output().await.ok();
    let _worker = scene.worker().await;
    if script == "renew" {
        trap.sprung().await;
    }
    scene.gate.open();

    scene.assert_charged_once(scene.fleet.scalar("select id from syncfleet.runs").await).await;
    trap.sprung().await;
    scene.wait_for_an_empty_redis().await;
    assert_eq!(scene.bank.count(), 1, "after losing the reply to {script}");
}

#[tokio::test]
async fn no_job_stays_running_when_the_reply_to_a_script_is_lost() {
    let scripts = ["push", "claim", "admit", "renew", "settle"];
    futures_util::future::join_all(scripts.map(lose_the_reply_to)).await;
}

#[tokio::test]
async fn a_run_cancelled_while_redis_was_out_of_reach_still_leaves_it() {
    let scene = Scene::start(&[]).await;
    let _coordinator = scene.fleet.coordinator().await;
    let enqueue = "select syncfleet.enqueue('ping', run_at => now() + interval '1 year')";
    let run: i64 = scene.fleet.scalar(enqueue).await;
    let queued = ["EXISTS", "syncfleet:{bank}:queue:ping"];
    eventually("the job", async || scene.fleet.redis::<bool>(&queued).await).await;

    scene.redis.refuse();
    scene.proxied(&["cancel", &run.to_string()]).output().await.ok();

    scene.wait_for_an_empty_redis().await;
}

#[tokio::test]
async fn a_redis_that_may_evict_is_refused_at_start() {
    let scene = Scene::start(&[]).await;
    for policy in ["allkeys-lru", "volatile-ttl"] {
        scene.fleet.redis::<()>(&["CONFIG", "SET", "maxmemory-policy", policy]).await;
        for command in [&["worker"][..], &["coordinator", "--listen", "127.0.0.1:0"]] {
            let output = scene.fleet.cli(command).await.says(policy).says("noeviction");
            assert_ne!(output.code, 0);
        }
    }
}

#[tokio::test]
async fn a_full_redis_drains_and_takes_the_rest_when_it_has_room() {
    let scene = Scene::start(&[]).await;
    let _processes = (scene.worker().await, scene.coordinator().await);
    let running = scene.calling().await;
    let queued = scene.fleet.run("charge", &[]).await;

    scene.fleet.redis::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await;
    let refused = scene.fleet.run("charge", &[]).await;
    scene.gate.open();

    scene.assert_charged_once(running).await;
    scene.assert_charged_once(queued).await;
    assert_eq!(scene.fleet.run_row(refused).await["state"], "queued");
    scene.fleet.redis::<()>(&["CONFIG", "SET", "maxmemory", "0"]).await;
    scene.assert_charged_once(refused).await;
    assert_eq!(scene.bank.count(), 3);
}
