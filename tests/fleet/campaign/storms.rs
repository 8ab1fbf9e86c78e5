//! Ordered locks, `at_most_once`, batches and `await` in bulk, each against its own worst case.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream};
use tokio::time::sleep;

use crate::support::*;

const CONFIG: &str = r#"
[fleet]
lease = "2s"
rescan = "1s"
max_recoveries = 100

[provider.api]
url = "${PROVIDER_URL}"
breaker = { failures = 100000 }
fast_retry = { calls = 1 }
slow_retry = { attempts = 100, initial = "${RETRY:-50ms}", multiplier = 1, max = "1h" }

[action.post]
provider = "api"
lock = "{{ lock }}"
ordered = true
path = "/post"
query = { run = "{{ run_id }}", lock = "{{ lock }}" }
sql = "insert into effects (run, kind) values (:run_id, 'post')"

[action.wire]
provider = "api"
at_most_once = true
path = "/wire"
query = { run = "{{ run_id }}" }

[action.bulk]
provider = "api"
each = "select generate_series(1, 10) as item"
path = "/bulk"
query = { run = "{{ run_id }}", item = "{{ item }}" }
sql = "insert into effects (run, kind) values (:run_id, 'item')"
then = [{ task = "tally", after = "any" }]

[action.tally]
sql = "insert into effects (run, kind) values (:n, 'tally ' || (cast(:previous as jsonb) ->> 'succeeded'))"

[action.render]
provider = "api"
path = "/render"
query = { run = "{{ run_id }}" }
await = {}
sql = "insert into effects (run, kind) values (:run_id, 'succeeded')"
on_failure = "insert into effects (run, kind) values (:run_id, 'on_failure')"
"#;

const SETUP: &str = "create table effects (number serial, run bigint, kind text)";
const PATIENCE: Duration = Duration::from_secs(900);

async fn enqueue(fleet: &Fleet, task: &str, count: i64, lock: &str) {
    let params = format!("jsonb_build_object('n', n, 'lock', {lock})");
    fleet
        .execute(&format!(
            "select count(syncfleet.enqueue('{task}', {params})) from generate_series(1, {count}) n"
        ))
        .await;
}

async fn wait_for_none(fleet: &Fleet, jobs: &str) {
    eventually_within(PATIENCE, jobs, async || {
        fleet.count(&format!("(select from syncfleet.jobs where {jobs} limit 1) job")).await == 0
    })
    .await;
}

/// A fifth of the calls fail, workers are killed and Redis is emptied, until all the work has ended.
async fn jobs_in_a_storm(runs: i64, locks: i64, batches: i64) {
    let provider = Provider::start(|call| async move {
        sleep(Duration::from_millis(rand::random_range(0..30))).await;
        match rand::random_range(0..10) {
            _ if call.param("item") == Some("3") && call.int("run") % 2 == 0 => {
                StatusCode::NOT_FOUND
            }
            0 => StatusCode::SERVICE_UNAVAILABLE,
            1 => StatusCode::REQUEST_TIMEOUT,
            _ => StatusCode::OK,
        }
    })
    .await;
    let fleet = Fleet::start(CONFIG, SETUP, &provider).await;
    let (mut workers, _coordinators) =
        (fleet.workers(3).await, [fleet.coordinator().await, fleet.coordinator().await]);
    enqueue(&fleet, "post", runs, &format!("n % {locks}")).await;
    enqueue(&fleet, "wire", runs / 5, "0").await;
    enqueue(&fleet, "bulk", batches, "0").await;

    // Faults come by the number of calls, so a slow machine gets as many.
    let faults = runs as usize / 500 + 3;
    for fault in 1..=faults {
        let due = runs as usize * fault / faults;
        eventually_within(PATIENCE, "more calls", async || provider.count() >= due).await;
        workers[fault % 3].kill().await;
        workers[fault % 3] = fleet.command(&["worker"]).spawn();
        if fault % 2 == 0 {
            fleet.redis::<()>(&["FLUSHALL"]).await;
        }
    }
    wait_for_none(&fleet, "outcome is null").await;

    let (mut latest, mut wired) = (HashMap::new(), HashSet::new());
    for call in provider.calls() {
        let run = call.int("run");
        if call.path == "/post" {
            let before = latest.insert(call.int("lock"), run);
            assert!(before <= Some(run), "run {run} was called after run {before:?}");
        } else if call.path == "/wire" && call.status != Some(408) {
            assert!(wired.insert(run), "two calls of run {run} may have taken effect");
        }
    }
    let posts = "select run, lag(run) over (partition by params -> 'lock' order by number) from effects join syncfleet.runs on id = run where kind = 'post'";
    assert_eq!(fleet.count(&format!("({posts}) post where run > coalesce(lag, 0)")).await, runs);
    assert_eq!(fleet.count("effects where kind = 'post'").await, runs);
    assert_eq!(
        fleet.count("syncfleet.runs where task = 'wire' and error -> 'uncertain' = 'false'").await,
        0
    );
    let ended_once = "syncfleet.runs, lateral (select 9 + id % 2 as items) _ where task = 'bulk'
        and items = (select count(*) from effects where run = id and kind = 'item')
        and array['tally ' || items] = array(select kind from effects where run = (params ->> 'n')::bigint and kind like 'tally%')";
    assert_eq!(fleet.count(ended_once).await, batches);
    eventually("an empty Redis", async || leftovers(&fleet).await.is_empty()).await;
    let lost = fleet.count("syncfleet.runs where error ->> 'category' = 'lost'").await;
    println!(
        "{runs} ordered runs, {batches} batches, {} calls, {faults} kills: {lost} at_most_once runs lost their worker",
        provider.count()
    );
}

async fn runs_behind_a_blocked_lock(blocked: i64, others: i64) {
    let provider = Provider::start(|call| async move {
        if call.int("lock") < 0 { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK }
    })
    .await;
    let fleet =
        Fleet::builder(CONFIG).setup(SETUP).provider(&provider).env("RETRY", "1h").start().await;
    let _processes = tokio::join!(fleet.worker(), fleet.coordinator());
    let mut done = 0;
    let mut time_others = async || {
        let began = Instant::now();
        enqueue(&fleet, "post", others, "n % 100").await;
        done += others;
        eventually_within(PATIENCE, "the other locks", async || {
            fleet.count("effects").await == done
        })
        .await;
        began.elapsed()
    };
    let alone = time_others().await;

    let began = Instant::now();
    enqueue(&fleet, "post", blocked, "-1").await;
    wait_for_none(&fleet, "outcome is null and not routed").await;
    let routing = began.elapsed();

    let beside = time_others().await;
    assert_eq!(fleet.redis::<i64>(&["ZCARD", "syncfleet:{api}:queue:post"]).await, 1);
    assert_eq!(provider.count() as i64, 2 * others + 1);
    println!(
        "{others} runs on other locks took {alone:.1?} alone, and {beside:.1?} beside {blocked} blocked ones, which took {routing:.1?} to enqueue and route"
    );
}

async fn awaiting_runs_race(runs: i64) {
    let provider = Provider::ok().await;
    let builder = Fleet::builder(CONFIG).setup(SETUP).provider(&provider);
    let mut fleet = builder.database(Database::on_own_server(&[]).await).start().await;
    let (mut worker, mut coordinator) = tokio::join!(fleet.worker(), fleet.coordinator());
    enqueue(&fleet, "render", runs, "0").await;
    wait_for_none(&fleet, "role = 'run' and phase <> 'awaiting'").await;
    let has_leases = async || fleet.redis::<bool>(&["EXISTS", "syncfleet:{api}:running"]).await;
    eventually("no lease", async || !has_leases().await).await;

    // With no coordinator, every command is the worker's.
    coordinator.kill().await;
    let commands = async || {
        let stats: redis::InfoDict = fleet.redis(&["INFO", "stats"]).await;
        stats.get::<i64>("total_commands_processed").unwrap()
    };
    let before = commands().await;
    sleep(Duration::from_secs(3)).await;
    let idle = commands().await - before;
    assert!(idle < 100, "an idle worker sent {idle} commands");

    worker.kill().await;
    // The timeouts come while the callbacks and the cancels do.
    let soon = "update syncfleet.jobs set due_at = now() + run_id * interval '8 milliseconds' + run_id % 3 * interval '1 hour' where role = 'timeout'";
    fleet.execute(soon).await;
    fleet.redis.restart_empty().await.unwrap();
    fleet.database.own_server().kill().await;
    fleet.database.own_server().restart().await.unwrap();
    let (_workers, coordinator) = tokio::join!(fleet.workers(2), fleet.coordinator());
    let (url, client) = (coordinator.url().await, http());
    let wins = async |run: i64, verb: &str| {
        sleep(Duration::from_millis(rand::random_range(0..20))).await;
        let status =
            client.post(format!("{url}/v1/runs/{run}/{verb}")).send().await.unwrap().status();
        assert!(status == 200 || status == 409, "{verb} of {run}: {status}");
        status == 200
    };
    let race = async |run: i64| match run % 30 {
        0 => "failed",
        _ => match tokio::join!(wins(run, "complete"), wins(run, "cancel")) {
            (true, true) => panic!("both the callback and the cancel decided run {run}"),
            (true, _) => "succeeded",
            (_, true) => "cancelled",
            _ => "failed",
        },
    };
    let told: Vec<_> = stream::iter(1..=runs).map(race).buffered(8).collect().await;

    eventually("PostgreSQL", async || sqlx::raw_sql("select").execute(fleet.pool()).await).await;
    wait_for_none(&fleet, "outcome is null").await;
    assert_eq!(
        fleet
            .scalar::<Vec<String>>("select array_agg(state order by id) from syncfleet.runs")
            .await,
        told
    );
    let effects = "(select run, array_agg(kind) as kinds from effects group by run) effects join syncfleet.runs on id = run
                   where kinds = array[case state when 'succeeded' then state else 'on_failure' end]";
    assert_eq!((fleet.count(effects).await, provider.count() as i64), (runs, runs));
    eventually("an empty Redis", async || leftovers(&fleet).await.is_empty()).await;
    let ends = ["succeeded", "cancelled", "failed"]
        .map(|end| told.iter().filter(|it| **it == end).count());
    assert!(!ends.contains(&0), "it was no race: {ends:?}");
    println!(
        "{runs} awaiting runs: {idle} Redis commands in 3 idle seconds; callbacks, cancels and timeouts won {ends:?}"
    );
}

#[tokio::test]
async fn order_and_at_most_once_hold_and_batches_end_once_in_a_storm() {
    jobs_in_a_storm(300, 30, 10).await;
}

#[tokio::test]
async fn runs_behind_a_blocked_lock_stay_out_of_redis() {
    runs_behind_a_blocked_lock(1500, 100).await;
}

#[tokio::test]
async fn awaiting_runs_outlast_a_restart_and_end_once_in_a_race() {
    awaiting_runs_race(200).await;
}

#[tokio::test]
#[ignore = "takes minutes: run scripts/campaign"]
async fn the_promises_of_jobs_hold_at_full_size() {
    jobs_in_a_storm(10_000, 100, 200).await;
    runs_behind_a_blocked_lock(100_000, 2000).await;
    awaiting_runs_race(10_000).await;
}
