use std::time::Duration;

use super::*;

fn post(name: &str, settings: &str) -> String {
    format!("[action.{name}]\nprovider = 'api'\nmethod = 'POST'\npath = '/{name}'\n{settings}\n")
}

#[tokio::test]
async fn a_retry_after_of_zero_leaves_the_computed_delay() {
    let provider = Provider::start(async |_| (status(429), [("retry-after", "0")])).await;
    let (fleet, _worker) = serve(&provider, "fast_retry = { calls = 1 }", &[post("a", "")]).await;

    fleet.wait_for_state(fleet.run("a", &[]).await, "retrying").await;

    let waits =
        "syncfleet.runs where attempts = 1 and next_attempt_at >= started_at + interval '1 minute'";
    assert_eq!((fleet.count(waits).await, provider.count()), (1, 1));
}

#[tokio::test]
async fn a_short_retry_after_brings_retries_forward_without_using_the_job_up() {
    let provider = Provider::start(async |call: Call| {
        let code = if call.path == "/mends" && call.repeat == 3 { 200 } else { 503 };
        (status(code), [("retry-after", "0.05")])
    })
    .await;
    let tasks = [
        post("mends", "slow_retry = { attempts = 2, initial = '30m' }"),
        post("never", "slow_retry = { attempts = 2, initial = '1500ms' }"),
    ];
    let (fleet, _worker) =
        serve(&provider, "fast_retry = { calls = 1 }\nbreaker.failures = 99", &tasks).await;

    let (mended, failed) = tokio::join!(succeed(&fleet, "mends"), fail(&fleet, "never"));

    let calls = calls_to(&provider, "never");
    assert!(calls[calls.len() - 1].arrived - calls[0].arrived >= Duration::from_millis(1400));
    assert_eq!((&mended["attempts"], &failed["status"]), (&json!(2), &json!(503)));
}

#[tokio::test]
async fn a_manual_sync_waits_out_a_hold_with_nothing_spent() {
    let provider = Provider::start(async |call: Call| {
        (status(if call.number == 0 { 429 } else { 200 }), [("retry-after", "0.3")], "[]")
    })
    .await;
    let (fleet, _worker) =
        serve(&provider, "fast_retry.max_wait = '100ms'", &[sync("s", "rows = '$'")]).await;

    let run = succeed(&fleet, "s").await;

    assert_eq!(
        (&run["attempts"], &run["calls"], &run["error"]),
        (&json!(1), &json!(2), &Value::Null)
    );
}

#[tokio::test]
async fn a_write_that_is_redirected_is_not_sent_again_and_again() {
    let provider = Provider::start(async |call: Call| {
        let code = if call.path == "/moved" { 301 } else { 302 };
        (status(code), [("location", call.path)])
    })
    .await;
    let ruled = post("ruled", "rules = [{ when = 'status == 302', is = 'ok' }]");
    let (fleet, _worker) =
        serve(&provider, "", &[post("found", ""), post("moved", ""), ruled]).await;

    for (task, calls) in [("found", 1), ("moved", 2)] {
        let error = fail(&fleet, task).await;
        assert_eq!((&error["uncertain"], calls_to(&provider, task).len()), (&json!(true), calls));
        assert_says(&error, "may have taken effect");
    }
    assert_eq!(succeed(&fleet, "ruled").await["calls"], 1);
}

#[tokio::test]
async fn a_retry_after_counts_only_on_a_refusal_that_may_pass() {
    let provider = Provider::start(async |call: Call| match (&*call.path, call.repeat) {
        ("/gone", _) => (status(404), [("retry-after", "3600")]),
        ("/large", 0) => (status(413), [("retry-after", "0.05")]),
        ("/forbidden", 0) => (status(403), [("retry-after", "0.05")]),
        ("/early", 0) => (status(425), [("x-none", "")]),
        _ => (status(200), [("x-none", "")]),
    })
    .await;
    let tasks = ["gone", "large", "forbidden", "early"].map(|name| post(name, ""));
    let (fleet, _worker) = serve(&provider, "fast_retry.initial = '1ms'", &tasks).await;

    fail(&fleet, "gone").await;

    for task in ["large", "forbidden", "early"] {
        assert_eq!(succeed(&fleet, task).await["calls"], 2, "{task}");
    }
}
