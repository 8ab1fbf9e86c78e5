//! Actions outlive their workers and Redis, and end as `lost` only when they must.

use std::time::{Duration, SystemTime};

use crate::{budget::enqueue_many, support::*};

const CONFIG: &str = r#"
[fleet]
lease = "2s"
rescan = "200ms"
max_recoveries = "${MAX_RECOVERIES:-3}"

[provider.api]
url = "${PROVIDER_URL}"
fast_retry = { calls = 1 }
slow_retry = { initial = "3s" }

[provider.paused]
url = "${PROVIDER_URL}"

[action.count]
provider = "api"
method = "POST"
path = "/{{ n }}"
sql = "insert into counts values (:n, 1) on conflict (n) do update set times = counts.times + 1"
on_failure = "insert into failures values (:error)"

[action.waits]
provider = "paused"
path = "/waits"

[action.turn]
provider = "api"
lock = "lock:{{ lock | default('busy') }}"
path = "/{{ lock | default('busy') }}/{{ n }}"
"#;

const SETUP: &str =
    "create table counts (n text primary key, times int); create table failures (error jsonb)";

async fn gated() -> (Gate, Provider) {
    let gate = Gate::closed();
    (gate, Provider::start(move |_| gate.pass()).await)
}

#[tokio::test]
async fn every_kind_of_open_work_survives_redis_coming_back_empty() {
    let gate = Gate::closed();
    let provider = Provider::start(move |call| async move {
        if call.path == "/running" {
            gate.pass().await;
        }
        if call.path == "/retrying" && call.repeat == 0 {
            StatusCode::BAD_GATEWAY
        } else {
            StatusCode::OK
        }
    })
    .await;
    let mut fleet = Fleet::start(CONFIG, SETUP, &provider).await;
    let _fleet =
        (fleet.command(&["worker", "--concurrency", "1"]).start().await, fleet.coordinator().await);
    fleet.cli(&["run", "count", "n=finished", "--wait"]).await.ok();
    let retrying = fleet.run("count", &["n=retrying"]).await;
    fleet.wait_for_state(retrying, "retrying").await;
    let due = SystemTime::now() + Duration::from_secs(6);
    syncfleet::enqueue("count", &json!({ "n": "delayed" }))
        .run_at(due)
        .execute(fleet.pool())
        .await
        .unwrap();
    fleet.cli(&["pause", "paused"]).await.ok();
    let paused = fleet.run("waits", &[]).await;
    fleet.run("count", &["n=running"]).await;
    provider.wait_for_call(|call| call.path == "/running").await;
    enqueue_many(&fleet, "count", 50).await;

    fleet.redis.restart_empty().await.unwrap();
    provider.wait_for_call(|call| call.path == "/running" && call.repeat == 1).await;
    gate.open();

    fleet.wait_for_count("syncfleet.runs where state = 'succeeded'", 54).await;
    assert_eq!(
        fleet.row("select count(*), max(times) from counts").await,
        json!({ "count": 54, "max": 1 })
    );
    let calls_to = |path: &str| {
        provider.calls().into_iter().filter(|call| call.path == path).collect::<Vec<_>>()
    };
    assert_eq!((calls_to("/finished").len(), calls_to("/waits").len()), (1, 0));
    assert!(calls_to("/delayed")[0].arrived_at >= due);
    assert!(
        calls_to("/retrying")[1].arrived - calls_to("/retrying")[0].arrived
            >= Duration::from_secs(3)
    );
    assert_eq!(fleet.run_row(retrying).await["attempts"], 2);
    assert_eq!(
        fleet.count("syncfleet.jobs where recoveries > 0").await,
        0,
        "an outage is no recovery"
    );
    fleet.cli(&["resume", "paused"]).await.ok();
    fleet.wait_for_state(paused, "succeeded").await;
}

#[tokio::test]
async fn a_worker_killed_between_its_commit_and_its_settle_does_not_repeat_the_sql() {
    let (gate, provider) = gated().await;
    let fleet = Fleet::start(&CONFIG.replace("\"2s\"", "\"6s\""), SETUP, &provider).await;
    let mut doomed = fleet.worker().await;
    let run = fleet.run("count", &["n=1"]).await;
    provider.wait_for_calls(1).await;

    fleet.redis::<()>(&["CLIENT", "PAUSE", "60000", "WRITE"]).await;
    gate.open();
    fleet.wait_for_state(run, "succeeded").await;
    doomed.kill().await;
    eventually("its commands to be dropped", async || {
        fleet.redis::<String>(&["INFO", "clients"]).await.contains("blocked_clients:0")
    })
    .await;
    fleet.redis::<()>(&["CLIENT", "UNPAUSE"]).await;
    let leases = async || fleet.redis::<i64>(&["ZCARD", "syncfleet:{api}:running"]).await;
    assert_eq!(leases().await, 1);

    let _successor = fleet.worker().await;
    eventually("the job to leave Redis", async || {
        !fleet
            .redis::<bool>(&["EXISTS", "syncfleet:{api}:running", "syncfleet:{api}:queue:count"])
            .await
    })
    .await;
    assert_eq!((provider.count(), fleet.scalar::<i32>("select times from counts").await), (1, 1));
}

#[tokio::test]
async fn a_worker_killed_between_the_call_and_the_commit_repeats_the_call_with_the_same_key() {
    let provider = Provider::ok().await;
    let fleet = Fleet::start(CONFIG, SETUP, &provider).await;
    let mut doomed = fleet.worker().await;
    let mut in_the_way = fleet.pool().begin().await.unwrap();
    sqlx::query("lock table counts").execute(&mut *in_the_way).await.unwrap();
    let run = fleet.run("count", &["n=1"]).await;
    fleet
        .wait_for_count(
            "pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'",
            1,
        )
        .await;

    doomed.kill().await;
    in_the_way.rollback().await.unwrap();
    let _successor = fleet.worker().await;

    assert_eq!(fleet.wait_for_state(run, "succeeded").await["attempts"], 1);
    let keys: Vec<_> = provider
        .calls()
        .iter()
        .map(|call| call.header("idempotency-key").unwrap().to_owned())
        .collect();
    assert_eq!(keys, [keys[0].clone(), keys[0].clone()]);
    assert_eq!(fleet.scalar::<i32>("select times from counts").await, 1);
}

#[tokio::test]
async fn the_last_recovery_really_runs_on_a_fresh_lease() {
    let (gate, provider) = gated().await;
    let fleet = Fleet::builder(CONFIG)
        .setup(SETUP)
        .provider(&provider)
        .env("MAX_RECOVERIES", "1")
        .start()
        .await;
    let run = fleet.run("count", &["n=1"]).await;
    let mut doomed = fleet.worker().await;
    provider.wait_for_calls(1).await;
    doomed.kill().await;
    let (_coordinator, killed): (_, f64) =
        (fleet.coordinator().await, fleet.scalar("select extract(epoch from now())::float8").await);

    let _last = fleet.worker().await;
    provider.wait_for_calls(2).await;

    assert_eq!(
        fleet
            .count(&format!(
                "syncfleet.jobs where recoveries = 1 and leased_at > to_timestamp({killed})"
            ))
            .await,
        1
    );
    fleet
        .wait_for_count(
            "syncfleet.jobs where leased_at < now() - interval '3s' and outcome is null",
            1,
        )
        .await;
    gate.open();
    fleet.wait_for_state(run, "succeeded").await;
}

/// Kills the only worker during the only start that the run is allowed.
async fn kill_its_last_worker(provider: &Provider) -> (Fleet, i64) {
    let fleet = Fleet::builder(CONFIG)
        .setup(SETUP)
        .provider(provider)
        .env("MAX_RECOVERIES", "0")
        .start()
        .await;
    let run = fleet.run("count", &["n=1"]).await;
    let mut doomed = fleet.worker().await;
    provider.wait_for_calls(1).await;
    doomed.kill().await;
    (fleet, run)
}

#[tokio::test]
async fn with_no_coordinator_a_worker_ends_the_job_as_lost_and_on_failure_runs_once() {
    let (_gate, provider) = gated().await;
    let (fleet, run) = kill_its_last_worker(&provider).await;

    let _worker = fleet.worker().await;

    assert_eq!(fleet.wait_for_state(run, "failed").await["error"]["category"], "lost");
    fleet.wait_for_count("syncfleet.jobs where outcome is null", 0).await;
    let failures = fleet.rows("select error -> 'category' as category, error -> 'uncertain' as uncertain from failures").await;
    assert_eq!(
        (failures, provider.count()),
        (json!([{ "category": "lost", "uncertain": true }]), 1)
    );
}

#[tokio::test]
async fn with_no_worker_the_rescan_finalizes_before_it_recovers() {
    let (_gate, provider) = gated().await;
    let (fleet, run) = kill_its_last_worker(&provider).await;
    let expiry = async || {
        fleet
            .redis::<Vec<(String, i64)>>(&[
                "ZRANGE",
                "syncfleet:{api}:running",
                "0",
                "0",
                "WITHSCORES",
            ])
            .await[0]
            .1
    };
    eventually("the lease to expire", async || expiry().await + 500 < crate::budget::now_ms())
        .await;
    fleet.wait_for_count("syncfleet.jobs where leased_at < now() - interval '2s'", 1).await;
    fleet
        .redis::<()>(&["CONFIG", "SET", "slowlog-log-slower-than", "0", "slowlog-max-len", "10000"])
        .await;

    let _coordinator = fleet.coordinator().await;

    assert_eq!(fleet.wait_for_state(run, "failed").await["error"]["category"], "lost");
    eventually("the job to leave Redis", async || {
        !fleet
            .redis::<bool>(&["EXISTS", "syncfleet:{api}:running", "syncfleet:{api}:queue:count"])
            .await
    })
    .await;
    let log: Vec<(i64, i64, i64, Vec<String>, String, String)> =
        fleet.redis(&["SLOWLOG", "GET", "-1"]).await;
    let requeued =
        |command: &[String]| command[0] == "ZADD" && command[1].ends_with(":queue:count");
    assert!(!log.iter().any(|entry| requeued(&entry.3)), "it was recovered first");
}

#[tokio::test]
async fn on_failure_runs_for_failed_and_cancelled_runs_and_retry_keeps_the_key() {
    let mended = Gate::closed();
    let provider = Provider::start(move |_| async move {
        if mended.is_open() { StatusCode::OK } else { StatusCode::PAYMENT_REQUIRED }
    })
    .await;
    let fleet = Fleet::start(CONFIG, SETUP, &provider).await;
    let cancelled = fleet.run("count", &["n=cancelled"]).await;
    fleet.cli(&["cancel", &cancelled.to_string()]).await.ok();
    enqueue_many(&fleet, "count", 3).await;
    let _worker = fleet.worker().await;

    fleet.wait_for_count("failures where error @> '{\"category\": \"request\", \"status\": 402, \"uncertain\": false}'", 3).await;
    fleet
        .wait_for_count(
            "failures where error @> '{\"category\": \"cancelled\", \"uncertain\": false}'",
            1,
        )
        .await;
    mended.open();
    let retried = fleet.cli_json(&["retry", "--task", "count"]).await;
    fleet.cli(&["retry", "--task", "count"]).await.ok().says("nothing to retry");
    let first = &retried["items"][0];
    assert_eq!(
        &fleet.cli_json(&["retry", &first["retry_of"].to_string()]).await["items"][0],
        first
    );

    fleet.wait_until_idle().await;
    assert_eq!(
        fleet.row("select count(*), max(times) from counts").await,
        json!({ "count": 3, "max": 1 })
    );
    let keys = provider
        .calls()
        .into_iter()
        .map(|call| (call.header("idempotency-key").unwrap().to_owned(), call.path));
    assert_eq!((provider.count(), keys.collect::<std::collections::HashSet<_>>().len()), (6, 3));
    fleet.cli(&["retry", &first["id"].to_string()]).await.exits(1).says("succeeded");
}

#[tokio::test]
async fn a_thousand_actions_on_one_lock_go_one_at_a_time_in_order_and_hold_up_no_other_lock() {
    let gate = Gate::closed();
    let provider = Provider::start(move |call| async move {
        if call.path == "/busy/0" {
            gate.pass().await;
        }
    })
    .await;
    // With no recheck to fall back on, each must be woken by the one before.
    let toml = CONFIG
        .replace("lease = \"2s\"", "busy_recheck = \"1h\"")
        .replace("[provider.api]", "[provider.api]\ntimeout = \"2m\"");
    let fleet = Fleet::start(&toml, SETUP, &provider).await;
    let _workers = fleet.workers(3).await;
    enqueue_many(&fleet, "turn", 1000).await;

    fleet.cli(&["run", "turn", "lock=other", "n=0", "--wait"]).await.ok();
    gate.open();

    eventually_within(DEADLINE * 3, "every call", async || provider.count() == 1001).await;
    fleet.wait_for_count("syncfleet.jobs where outcome = 'succeeded' and token = 1", 1001).await;
    let calls: Vec<_> =
        provider.calls().into_iter().filter(|call| call.path.starts_with("/busy")).collect();
    assert!(
        calls.iter().enumerate().all(|(n, call)| call.path == format!("/busy/{n}")),
        "out of order"
    );
    assert!(calls.windows(2).all(|pair| pair[0].ended.unwrap() <= pair[1].arrived), "two at once");
}

#[tokio::test]
async fn a_redis_that_may_evict_is_refused_and_one_without_persistence_is_warned_of() {
    let builder = Fleet::builder("[action.noop]");
    let fleet = builder
        .redis_arguments(&["--appendonly", "no", "--maxmemory-policy", "allkeys-lru"])
        .start()
        .await;

    fleet.cli(&["worker"]).await.exits(2).says("noeviction");
    fleet.redis::<()>(&["CONFIG", "SET", "maxmemory-policy", "noeviction"]).await;

    assert!(fleet.worker().await.log().contains("no append-only persistence"));
}
