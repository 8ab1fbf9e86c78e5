//! Cancel, retry, pause and resume say what the stores say they did.

use crate::{support::*, trouble::locked_scopes::lock};

const CONFIG: &str = r#"
[fleet]
lease = "2s"
rescan = "1h"

[provider.api]
url = "${PROVIDER_URL}"
timeout = "10m"
fast_retry = { calls = 1 }
slow_retry = { initial = "30m" }
breaker = { failures = 2, cooldown = "1h" }

[sync.teams]
provider = "api"
params = ["status"]
path = "/{{ status }}"

[action.send]
provider = "api"
path = "/{{ status }}"
"#;

/// Answers with the status in the path, until it is mended. Path 200 waits for that.
async fn provider(mended: Gate) -> Provider {
    Provider::start(move |call| async move {
        let status: StatusCode = call.path[1..].parse().unwrap();
        if status == StatusCode::OK {
            mended.pass().await;
        }
        match status {
            _ if mended.is_open() => "{}".into_response(),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                (status, [("retry-after", "3600")]).into_response()
            }
            _ => status.into_response(),
        }
    })
    .await
}

async fn run_until(fleet: &Fleet, task: &str, status: u16, state: &str) -> i64 {
    let run = fleet.run(task, &[&format!("status={status}")]).await;
    fleet.wait_for_state(run, state).await;
    run
}

async fn post(coordinator: &Process, path: &str, body: Value) -> Value {
    let request = http().post(format!("{}/v1/{path}", coordinator.url().await));
    request.json(&body).send().await.unwrap().json().await.unwrap()
}

#[tokio::test]
async fn cancel_and_retry_count_what_they_did_and_what_they_left_out() {
    let mended = Gate::closed();
    let provider = provider(mended).await;
    let fleet = Fleet::start(CONFIG, "", &provider).await;
    let (_worker, coordinator) = tokio::join!(fleet.worker(), fleet.coordinator());
    for _ in 1..=3 {
        run_until(&fleet, "teams", 404, "failed").await;
    }
    run_until(&fleet, "send", 200, "running").await;
    let paused = fleet.cli(&["pause", "api"]).await.ok();
    assert_eq!(paused.stdout, "paused api\n");
    fleet.cli(&["pause", "api"]).await.ok().says("api was already paused by cli");
    fleet.cli(&["pause", "send"]).await.ok();
    fleet.cli(&["resume", "send"]).await.ok().says("work still waits, because api is paused");
    fleet.cli(&["resume", "send"]).await.ok().says("send was not paused");
    run_until(&fleet, "send", 200, "queued").await;

    assert_eq!(
        fleet.cli(&["cancel", "1", "2", "4", "5", "99"]).await.exits(1).stdout,
        "cancelled run 5\n\
         asked run 4 to stop: an action that is under way may still succeed\n\
         left out 3: there is no run 99; 2 have already ended (runs 2, 1)\n"
    );
    assert_eq!(fleet.cli(&["cancel", "5"]).await.ok().stdout, "run 5 was already cancelled\n");
    let again = post(&coordinator, "runs/5/cancel", json!({})).await;
    assert_eq!([&again["state"], &again["changed"]], [&json!("cancelled"), &json!(false)]);

    assert_eq!(
        fleet.cli_json(&["retry", "--task", "teams"]).await,
        json!({
            "items": [{ "id": 6, "retry_of": 3 }], "next": null, "changed": 1,
            "skipped": [{ "reason": "outdated", "count": 2, "runs": [1, 2] }],
        })
    );
    assert_eq!(
        fleet.cli(&["retry", "2", "3"]).await.exits(3).stdout,
        "retried 0 runs\n\
         left out 2: teams:status=404 is already active, as run 6; run 3 was already retried, as run 6\n"
    );
    let again = post(&coordinator, "runs/3/retry", json!({})).await;
    assert_eq!([&again["id"], &again["changed"]], [&json!(6), &json!(false)]);
    assert_eq!(again["message"], "Run 3 was already retried, as run 6.");
    let failed = fleet.cli_json(&["runs", "--state", "failed"]).await;
    assert_eq!(failed["items"][0]["retried_as"], 6);
    assert_eq!(failed["items"][1]["retried_as"], Value::Null);
}

#[tokio::test]
async fn a_run_that_stays_locked_does_not_hide_what_was_done_to_the_others() {
    let fleet = Fleet::builder("fleet.lease = '1s'\n[action.note]").start().await;
    fleet.execute("select syncfleet.enqueue('note', '{}') from generate_series(1, 3)").await;
    let _holder = lock(&fleet, "jobs where id = 2").await;

    assert_eq!(
        fleet.cli(&["cancel", "--task", "note"]).await.exits(1).stdout,
        "cancelled 2 runs\nleft out 1: run 2 is locked by another transaction in PostgreSQL\n"
    );
}

#[tokio::test]
async fn clearing_a_hold_releases_the_jobs_that_met_it_and_can_leave_a_pause() {
    let mended = Gate::closed();
    let provider = provider(mended).await;
    let fleet = Fleet::start(CONFIG, "", &provider).await;
    let (_worker, coordinator) = tokio::join!(fleet.worker(), fleet.coordinator());
    let backs_off = run_until(&fleet, "send", 500, "retrying").await;
    let held = run_until(&fleet, "send", 429, "retrying").await;
    fleet.cli(&["pause", "api"]).await.ok();

    let cleared = json!({ "clear_hold": true, "keep_pause": true });
    let api = post(&coordinator, "providers/api/resume", cleared).await;
    assert_eq!([&api["paused"], &api["hold"]], [&json!(true), &Value::Null]);
    assert_eq!(
        api["message"],
        "Cleared the hold of api. Released 1 job that it had told to wait. \
         Work still waits, because api is paused."
    );

    fleet.cli(&["resume", "api"]).await.ok();
    provider.wait_for_calls(3).await;
    fleet.wait_for_state(held, "retrying").await;
    fleet.cli(&["pause", "api"]).await.ok();
    let open_until = i64::from(u32::MAX) * 1000;
    let open = ["breaker_failures", "2", "breaker_open_until", &open_until.to_string()];
    fleet.redis::<()>(&[&["HSET", "syncfleet:{api}:budget"], &open[..]].concat()).await;
    mended.open();

    let said = fleet.cli(&["resume", "api", "--clear-hold"]).await.ok();
    said.says("resumed api, which was paused by cli").says("closed its breaker");
    fleet.wait_for_state(held, "succeeded").await;
    assert_eq!(fleet.run_row(backs_off).await["state"], "retrying");
}

#[tokio::test]
async fn clearing_a_hold_again_releases_a_job_that_was_locked_the_first_time() {
    let mended = Gate::closed();
    let provider = provider(mended).await;
    let fleet = Fleet::start(CONFIG, "", &provider).await;
    let _worker = fleet.worker().await;
    let held = run_until(&fleet, "send", 503, "retrying").await;
    mended.open();
    let mut locker = fleet.connect().await;
    sqlx::raw_sql("begin; select from syncfleet.jobs for update")
        .execute(&mut locker)
        .await
        .unwrap();
    fleet.cli(&["resume", "api", "--clear-hold"]).await.says("ask again");
    sqlx::raw_sql("commit").execute(&mut locker).await.unwrap();

    fleet.cli(&["resume", "api", "--clear-hold"]).await.ok().says("released 1 job");

    fleet.wait_for_state(held, "succeeded").await;
}
