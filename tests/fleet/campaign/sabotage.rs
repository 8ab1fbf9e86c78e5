//! The checker can fail. Each scene leans on one defence, and is played with it and without it.
//! The defence is taken away from outside, so the product has no switch for it.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::{
    checker::{verdict, violations},
    nemesis::THAW_GRACE,
    provider::{accept, unavailable},
    rig::{Links, Rig, Role},
};
use crate::support::{DEADLINE, Database, Gate, Provider, eventually, json};

const WITHOUT_FENCING: &str = "
    alter function syncfleet.commit_jobs rename to fenced_commit_jobs;
    create function syncfleet.commit_jobs(bigint[], integer[], text[], text)
    returns setof syncfleet.commit language sql as $$
        select id, 'committed', saves, due, touched from syncfleet.fenced_commit_jobs($1, $2, $3, $4)
    $$";

/// Redis caches a changed script under another hash, so each later use passes the proxy in full too.
fn without_the_owner_check(links: &Links) {
    links.redis.rewrite("owner_in(leases[n]) == owner", "true");
    links.redis.rewrite("held and 1 or 0", "1");
}

async fn assert_passes(mut rig: Rig) {
    let violations = verdict(&mut rig, DEADLINE).await;
    assert!(violations.is_empty(), "{violations:?}");
}

async fn assert_breaks(rig: &Rig, rule: &str) {
    eventually(&format!("a violation of {rule:?}"), async || {
        let found = violations(rig).await;
        found.iter().any(|violation| violation.0 == rule).then_some(()).ok_or(format!("{found:?}"))
    })
    .await;
}

async fn charge(rig: &Rig, order: u32) -> i64 {
    let params = json!({ "order": order, "account": 1, "card": "good" });
    let run = rig.fleet.enqueue("charge", params).await;
    rig.fleet.execute(&format!("insert into accepted values ({run})")).await;
    run
}

/// A retry and a newer run want one scope. Redis forgets the lock while one of them is calling, the
/// other overtakes it, and the first gets its reply long before a heartbeat would tell it.
async fn an_overtaken_holder_writes(sabotage: &str) -> Rig {
    let (both_asked, overtaken) = (Gate::closed(), Gate::closed());
    let provider = Provider::start(move |call| async move {
        match call.number {
            0 | 1 => both_asked.pass().await,
            2 => overtaken.pass().await,
            _ => {}
        }
        if call.number < 2 { unavailable() } else { accept(&call) }
    });
    let mut rig = Rig::new(provider.await, Database::create().await, &[("LEASE", "10m")]).await;
    rig.fleet.execute(sabotage).await;
    rig.add(Role::Worker).await;
    rig.add(Role::Coordinator).await;
    for runs in 1..=2 {
        rig.fleet.enqueue("stock", json!({ "store": 1 })).await;
        rig.fleet.wait_for_count("syncfleet.runs where scope is not null", runs).await;
    }
    both_asked.open();
    rig.provider.wait_for_calls(3).await;

    let since = Instant::now();
    rig.fleet.redis.restart_empty().await.unwrap();
    rig.fleet.wait_for_count("writes", 3).await;
    rig.history.excuse(since, Duration::ZERO, None);
    overtaken.open();
    rig
}

#[tokio::test]
async fn fencing_keeps_out_a_stale_write_and_the_checker_notices_when_it_is_off() {
    let (sound, broken) =
        tokio::join!(an_overtaken_holder_writes(""), an_overtaken_holder_writes(WITHOUT_FENCING));

    tokio::join!(assert_passes(sound), assert_breaks(&broken, "no stale write lands"));
}

/// A frozen worker's job is recovered, and a second job waits for its lock. Then the worker thaws
/// and lets go of what is no longer its own. The calls stay open until the gate is opened.
async fn a_late_finisher_lets_go(sabotage: fn(&Links)) -> (Rig, Gate) {
    let gate = Gate::closed();
    let provider = Provider::start(move |call| async move {
        gate.pass().await;
        accept(&call)
    });
    let mut rig = Rig::new(provider.await, Database::create().await, &[]).await;
    rig.add_with(Role::Worker, sabotage).await;
    rig.add(Role::Coordinator).await;
    charge(&rig, 1).await;
    rig.provider.wait_for_calls(1).await;

    let since = Instant::now();
    rig.nodes[0].process.freeze();
    rig.add_with(Role::Worker, sabotage).await;
    rig.provider.wait_for_calls(2).await;
    charge(&rig, 2).await;
    let waiting = ["ZCARD", "syncfleet:{bank}:queue:charge"];
    eventually("the second job", async || rig.fleet.redis::<i64>(&waiting).await == 1).await;

    let mut late = rig.nodes.remove(0);
    late.process.signal(Signal::SIGTERM);
    late.process.thaw();
    late.process.wait().await;
    rig.history.excuse(since, THAW_GRACE, Some(&late.name));
    (rig, gate)
}

#[tokio::test]
async fn only_its_owner_frees_a_lock_and_the_checker_notices_when_anyone_can() {
    let ((sound, sound_gate), (broken, broken_gate)) = tokio::join!(
        a_late_finisher_lets_go(|_| ()),
        a_late_finisher_lets_go(without_the_owner_check),
    );
    broken.provider.wait_for_calls(3).await;
    sound_gate.open();
    broken_gate.open();

    let rule = "the holders of a scope or a lock take turns";
    tokio::join!(assert_passes(sound), assert_breaks(&broken, rule));
}

async fn redis_loses_a_queued_job(rescan: &str) -> Rig {
    let provider = Provider::start(|call| async move { accept(&call) }).await;
    let mut rig = Rig::new(provider, Database::create().await, &[("RESCAN", rescan)]).await;
    rig.add(Role::Coordinator).await;
    // With no worker, only the coordinator's first rescan can have restored this, its last.
    let restored = ["HEXISTS", "syncfleet:{shop}:budget", "restored_at"];
    eventually("a rescan", async || rig.fleet.redis::<bool>(&restored).await).await;
    charge(&rig, 1).await;
    let queued = ["ZCARD", "syncfleet:{bank}:queue:charge"];
    eventually("the job", async || rig.fleet.redis::<i64>(&queued).await == 1).await;

    rig.fleet.redis.restart_empty().await.unwrap();
    rig.add(Role::Worker).await;
    rig
}

#[tokio::test]
async fn the_rescan_puts_back_a_lost_job_and_the_checker_notices_when_it_is_off() {
    let (sound, mut broken) =
        tokio::join!(redis_loses_a_queued_job("1s"), redis_loses_a_queued_job("1h"));

    assert_passes(sound).await;
    let found = verdict(&mut broken, Duration::from_secs(3)).await;

    assert!(found.iter().any(|violation| violation.0 == "every accepted run ends"), "{found:?}");
}
