//! The Rust library: handlers in a worker of the application's own, and `enqueue`.

use std::time::{Duration, Instant, SystemTime};

use serde::Deserialize;
use sqlx::{ConnectOptions, postgres::PgConnectOptions};
use syncfleet::{Category, Failure, HandlerError, Job, Request, Worker};

use crate::support::*;

const CONFIG: &str = r#"
[fleet]
lease = "2s"

[provider.api]
url = "${PROVIDER_URL}"
usage = { tokens = "$.tokens" }
fast_retry = { initial = "10ms" }

[action.store]
provider = "api"
handler = true
slow_retry = { initial = "10ms" }
then = ["stock"]

[action.tolerant]
provider = "api"
handler = true

[action.stock]
sql = "insert into notes values (:previous)"

[action.misbehave]
handler = true
on_failure = "insert into notes values (:error::jsonb ->> 'category')"

[action.moods]
handler = true

[action.weigh]
provider = "api"
handler = true

[action.once]
handler = true
at_most_once = true
slow_retry = { initial = "10ms" }

[action.delegate]
handler = true
await = {}

[action.locked]
handler = true
lock = "one"
"#;

const SETUP: &str = "create table notes (text text); create type mood as enum ('calm', 'cross')";

#[derive(Deserialize)]
struct Item {
    id: u128,
}

async fn store(job: Job, item: Item) -> Result<String, HandlerError> {
    let reply: Value = job.call(Request::post("/items").query("id", item.id)).await?.json()?;
    let mut tx = job.transaction().await;
    sqlx::query("insert into notes values ($1)")
        .bind(reply["name"].as_str())
        .execute(&mut *tx)
        .await?;
    tx.commit_on_success()?;
    match job.attempt() {
        1 => Err(Failure::new(Category::Transient, "not yet").into()),
        attempt => Ok(format!("attempt {attempt}")),
    }
}

async fn tolerant(job: Job, _: Value) -> Result<Category, HandlerError> {
    let failure = job.call(Request::get("/optional")).await.unwrap_err();
    job.call(Request::get("/flaky")).await?;
    Ok(failure.category)
}

async fn weigh(job: Job, _: Value) -> Result<usize, HandlerError> {
    let reply = job.call(Request::get("/")).await?;
    Ok(reply.json::<Vec<Item>>()?.len())
}

#[derive(sqlx::Type, serde::Serialize)]
#[sqlx(type_name = "mood", rename_all = "lowercase")]
enum Mood {
    Calm,
    Cross,
}

async fn moods(job: Job, params: Value) -> Result<(Mood, Vec<Mood>), HandlerError> {
    let mut tx = job.transaction().await;
    let one = sqlx::query_scalar("select 'calm'::mood").fetch_one(&mut *tx).await?;
    let many = sqlx::query_scalar("select $1").bind([Mood::Cross]).fetch_one(&mut *tx).await?;
    if params["wrong"] == true {
        sqlx::query("select 1 / 0").execute(&mut *tx).await.unwrap_err();
    }
    tx.commit_on_success()?;
    Ok((one, many))
}

async fn once(_: Job, _: Value) -> Result<(), HandlerError> {
    Err(Failure::new(Category::Transient, "half done").into())
}

async fn delegate(job: Job, _: Value) -> Result<(), HandlerError> {
    job.progress(1, 4, "handed over").await?;
    let mut tx = job.transaction().await;
    sqlx::query("insert into notes values ($1)")
        .bind(job.callback_token())
        .execute(&mut *tx)
        .await?;
    Ok(tx.commit().await?)
}

async fn misbehave(job: Job, params: Value) -> Result<(), HandlerError> {
    match params["how"].as_str() {
        Some("panic") => panic!("out of cheese"),
        Some("abort") => std::process::abort(),
        Some("spin") => {
            let mut tx = job.transaction().await;
            sqlx::query("insert into notes values ('spinning')").execute(&mut *tx).await?;
            tx.commit().await?;
            let end = Instant::now() + Duration::from_secs(6);
            while Instant::now() < end {
                std::hint::spin_loop();
            }
        }
        // Takes no notice of a cancellation until the file is there.
        Some("block") => {
            while !std::path::Path::new("release").exists() {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
        _ => tokio::time::sleep(Duration::from_millis(20)).await,
    }
    Ok(())
}

/// The application's worker is this test binary again, running the same test with this set.
const AS_WORKER: &str = "BE_THE_WORKER";

/// `None` in the worker's process, once it has ended.
async fn start(provider: &Provider) -> Option<Fleet> {
    if std::env::var_os(AS_WORKER).is_none() {
        return Some(Fleet::start(CONFIG, SETUP, provider).await);
    }
    let worker = Worker::new().handler("store", store).handler("misbehave", misbehave);
    let worker = worker.handler("moods", moods).handler("weigh", weigh);
    let worker = worker.handler("once", once).handler("delegate", delegate);
    worker.handler("tolerant", tolerant).handler("locked", misbehave).run().await.unwrap();
    None
}

fn own_worker(fleet: &Fleet) -> Command {
    let test = std::thread::current().name().unwrap().to_owned();
    let binary = std::env::current_exe().unwrap();
    fleet
        .equip(Command::of(
            binary,
            fleet.folder(),
            &[&test, "--exact", "--nocapture", "--include-ignored"],
        ))
        .env(AS_WORKER, "1")
}

#[tokio::test]
async fn a_handler_calls_and_commits_once_in_a_fleet_shared_with_stock_workers() {
    let provider = Provider::start(|call| async move {
        let status = if call.number == 0 { StatusCode::BAD_GATEWAY } else { StatusCode::OK };
        (status, Json(json!({ "name": "bolt", "tokens": 5 })))
    })
    .await;
    let Some(fleet) = start(&provider).await else { return };
    let _stock = fleet.worker().await;
    let run = fleet.run("store", &["id=123456789012345678901234567890"]).await;
    let other = fleet.run("stock", &[]).await;
    fleet.wait_for_state(other, "succeeded").await;
    assert_eq!(fleet.run_row(run).await["state"], "queued");

    let _own = own_worker(&fleet).start().await;

    let run = fleet.wait_for_state(run, "succeeded").await;
    assert_eq!([&run["attempts"], &run["calls"], &run["usage"]["tokens"]], [2, 3, 15]);
    fleet.wait_until_idle().await;
    let notes = fleet.rows("select text from notes where text is not null order by 1").await;
    assert_eq!(notes, json!([{ "text": "attempt 2" }, { "text": "bolt" }]));
    let calls = provider.calls();
    assert_eq!(calls[0].target, "/items?id=123456789012345678901234567890");
    assert!(calls[0].header("idempotency-key").is_some());
    assert_eq!(calls[0].header("idempotency-key"), calls[2].header("idempotency-key"));
}

#[tokio::test]
async fn a_handler_may_run_at_most_once_report_progress_and_await_a_callback() {
    let Some(fleet) = start(&Provider::ok().await).await else { return };
    let (_worker, coordinator) = (own_worker(&fleet).start().await, fleet.coordinator().await);

    let once = fleet.wait_for_state(fleet.run("once", &[]).await, "failed").await;
    assert_eq!((&once["attempts"], &once["error"]["uncertain"]), (&json!(1), &json!(true)));
    let run = fleet.run("delegate", &[]).await;
    let awaiting = fleet.wait_for_state(run, "awaiting").await;
    assert_eq!(awaiting["progress"], json!({ "done": 1, "total": 4, "message": "handed over" }));

    let token: String = fleet.scalar("select text from notes").await;
    let request = http().post(format!("{}/v1/runs/{run}/complete", coordinator.url().await));
    request.bearer_auth(token).json(&json!({ "result": 5 })).send().await.unwrap();
    assert_eq!(fleet.wait_for_state(run, "succeeded").await["result"], 5);
}

#[tokio::test]
async fn a_failure_that_a_handler_tolerates_leaves_its_next_call_all_its_fast_retries() {
    let statuses = [404, 500, 500, 200];
    let provider =
        Provider::start(
            move |call| async move { StatusCode::from_u16(statuses[call.number]).unwrap() },
        )
        .await;
    let Some(fleet) = start(&provider).await else { return };
    let _worker = own_worker(&fleet).start().await;

    let run = fleet.run("tolerant", &[]).await;

    let run = fleet.wait_for_state(run, "succeeded").await;
    assert_eq!((&run["attempts"], &run["result"]), (&json!(1), &json!("request")));
}

#[tokio::test]
async fn a_handler_reads_and_binds_custom_types_and_leaves_no_statement_in_a_pooler() {
    let Some(fleet) = start(&Provider::ok().await).await else { return };
    let (_pooler, url) = crate::pooler::pgbouncer(&fleet).await;

    let _worker = own_worker(&fleet).env("DATABASE_URL", &url).start().await;

    for (params, state) in [("{}", "succeeded"), (r#"{"wrong":true}"#, "failed")] {
        fleet.command(&["enqueue", "moods"]).stdin(params).output().await.ok();
        fleet.wait_for_state(fleet.scalar("select max(id) from syncfleet.runs").await, state).await;
    }

    assert_eq!(fleet.count(r#"syncfleet.runs where result = '["Calm", ["Cross"]]'"#).await, 1);
    // The pooler hands out its four connections in turn.
    let options = url.parse::<PgConnectOptions>().unwrap().extra_float_digits(None);
    let mut pooled = options.connect().await.unwrap();
    for _ in 0..8 {
        let left = sqlx::raw_sql("select from pg_prepared_statements").fetch_all(&mut pooled).await;
        assert_eq!(left.unwrap().len(), 0);
    }
}

#[tokio::test]
async fn a_panic_fails_the_job_and_frees_its_lock_but_not_the_worker() {
    let Some(fleet) = start(&Provider::ok().await).await else { return };
    let _worker = own_worker(&fleet).start().await;

    let (panics, next) =
        (fleet.run("locked", &["how=panic"]).await, fleet.run("locked", &[]).await);

    let error = &fleet.wait_for_state(panics, "failed").await["error"];
    assert_eq!(
        [&error["category"], &error["message"]],
        ["handler", "the handler panicked: out of cheese"]
    );
    fleet.wait_for_state(next, "succeeded").await;
    let keys = async || fleet.redis::<Vec<String>>(&["KEYS", "*"]).await;
    eventually("only the budget", async || keys().await.iter().all(|key| key.ends_with(":budget")))
        .await;
}

#[tokio::test]
async fn a_handler_that_spins_for_three_leases_runs_once() {
    let Some(fleet) = start(&Provider::ok().await).await else { return };
    let _workers = [own_worker(&fleet).start().await, own_worker(&fleet).start().await];

    let run = fleet.run("misbehave", &["how=spin"]).await;

    fleet.wait_for_state(run, "succeeded").await;
    assert_eq!(fleet.count("notes").await, 1);
}

#[tokio::test]
async fn a_cancelled_handler_keeps_its_lock_until_it_has_really_ended() {
    let Some(fleet) = start(&Provider::ok().await).await else { return };
    let worker = own_worker(&fleet).start().await;
    let blocked = fleet.run("locked", &["how=block"]).await;
    fleet.wait_for_state(blocked, "running").await;
    let next = fleet.run("locked", &[]).await;

    fleet.cli(&["cancel", &blocked.to_string()]).await.ok();
    let expiry = async || {
        fleet
            .redis::<Vec<(String, i64)>>(&[
                "ZRANGE",
                "syncfleet:{default}:running",
                "0",
                "0",
                "WITHSCORES",
            ])
            .await[0]
            .1
    };
    let first = expiry().await;
    eventually("a whole lease of heartbeats", async || expiry().await > first + 2000).await;

    let warning = format!("run {blocked} was told to stop");
    eventually("two warnings", async || worker.log().matches(&warning).count() >= 2).await;
    assert!(worker.log().contains("the handler of `locked` has not returned"));
    assert_eq!(fleet.run_row(blocked).await["state"], "cancel_requested");
    assert_eq!(fleet.run_row(next).await["state"], "queued");
    fleet.write("release", "");
    fleet.wait_for_state(blocked, "cancelled").await;
    fleet.wait_for_state(next, "succeeded").await;
}

#[tokio::test]
async fn a_handler_that_aborts_its_process_is_lost_while_its_neighbours_succeed() {
    let Some(fleet) = start(&Provider::ok().await).await else { return };
    let lines = ["{}\n".repeat(20), "{\"how\": \"abort\"}\n".into(), "{}\n".repeat(80)].concat();
    fleet.command(&["enqueue", "misbehave"]).stdin(lines).output().await.ok();

    let (mut worker, mut deaths) = (own_worker(&fleet).spawn(), 0);
    eventually_within(DEADLINE * 3, "every run to end", async || {
        if !worker.is_running() {
            (worker, deaths) = (own_worker(&fleet).spawn(), deaths + 1);
        }
        fleet.count("syncfleet.runs where finished_at is null").await == 0
    })
    .await;

    assert_eq!(deaths, 4, "the first start and three recoveries");
    assert_eq!(fleet.count("syncfleet.runs where state = 'succeeded' and attempts = 1").await, 100);
    let lost = fleet.row("select params, error from syncfleet.runs where state = 'failed'").await;
    assert_eq!(
        (&lost["params"]["how"], &lost["error"]["category"]),
        (&json!("abort"), &json!("lost"))
    );
    fleet.wait_for_count("notes where text = 'lost'", 1).await;
}

#[tokio::test]
async fn enqueue_is_part_of_the_callers_transaction() {
    let fleet = Fleet::start(CONFIG, SETUP, &Provider::ok().await).await;
    let later = SystemTime::UNIX_EPOCH + Duration::from_secs(4_000_000_000);
    let run =
        |n| syncfleet::enqueue("stock", &json!({ "n": n })).idempotency_key("k").run_at(later);

    let mut tx = fleet.pool().begin().await.unwrap();
    run(1).execute(&mut *tx).await.unwrap();
    tx.rollback().await.unwrap();
    let mut tx = fleet.pool().begin().await.unwrap();
    let (first, again) =
        (run(2).execute(&mut *tx).await.unwrap(), run(3).execute(&mut *tx).await.unwrap());
    tx.commit().await.unwrap();

    assert_eq!(first, again);
    let runs = fleet
        .rows(
            "select params, extract(epoch from next_attempt_at)::bigint as at from syncfleet.runs",
        )
        .await;
    assert_eq!(runs, json!([{ "params": { "n": 2 }, "at": 4_000_000_000_u64 }]));
}

#[tokio::test]
async fn a_handler_for_a_task_that_takes_none_is_refused() {
    let fleet = Fleet::builder("[action.plain]").start().await;
    let worker = Worker::new().config(fleet.folder().join("syncfleet.toml"));
    let worker = worker.database_url(fleet.database.url()).redis_url(fleet.redis.url());

    let error =
        worker.handler("plain", misbehave).run_until(std::future::pending()).await.unwrap_err();

    assert_eq!(error.to_string(), "`plain` has a handler, but is no task with `handler = true`");
}

#[tokio::test]
#[ignore = "measures memory, on Linux: run it by name, with --release"]
async fn a_reply_costs_a_handler_at_most_four_times_its_size() {
    let item = json!({ "id": 1, "tags": ["a", "b"], "owner": { "name": "someone ".repeat(13) } });
    let body = format!("[{}]", vec![item.to_string(); 200_000].join(","));
    let bytes = body.len() as f64;
    let provider = Provider::start(move |_| std::future::ready(body.clone())).await;
    let Some(fleet) = start(&provider).await else { return };
    let worker = own_worker(&fleet).start().await;
    let idle = worker.peak_memory();

    let run = fleet.run("weigh", &[]).await;
    eventually_within(Duration::from_secs(600), "the run to end", async || {
        !fleet.run_row(run).await["finished_at"].is_null()
    })
    .await;

    let times = (worker.peak_memory() - idle) as f64 / bytes;
    println!("{times:.2} times");
    assert!(fleet.run_row(run).await["result"] == 200_000 && times <= 4.0);
}
