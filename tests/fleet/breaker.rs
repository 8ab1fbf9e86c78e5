//! The breaker, and the fast retries that come before it.

use std::{collections::HashSet, time::Duration};

use crate::{
    budget::{budget, config, enqueue_many},
    support::*,
};

const QUICK: &str = r#"fast_retry = { initial = "5ms", rate_limited = "5ms" }"#;

/// Answers each run's calls with the statuses in its `n`, such as `500-200`. The last one repeats.
async fn scripted() -> Provider {
    Provider::start(|call| async move {
        let statuses: Vec<u16> =
            call.param("n").unwrap().split('-').map(|it| it.parse().unwrap()).collect();
        (StatusCode::from_u16(statuses[call.repeat.min(statuses.len() - 1)]).unwrap(), "{}")
    })
    .await
}

/// Runs `ping` until its first attempt is over and the budget has heard of it.
async fn attempt(fleet: &Fleet, statuses: &str, state: &str) -> Value {
    let run = fleet.run("ping", &[&format!("n={statuses}")]).await;
    let run = fleet.wait_for_state(run, state).await;
    eventually("the report", async || {
        fleet.redis::<i64>(&["EXISTS", "syncfleet:{api}:calls"]).await == 0
    })
    .await;
    run
}

#[tokio::test]
async fn the_breaker_hears_only_the_final_result_of_a_call() {
    let provider = scripted().await;
    let fleet =
        Fleet::start(&config(&format!("concurrency = 9\n{QUICK}"), ""), "", &provider).await;
    let _worker = fleet.worker().await;

    assert_eq!(attempt(&fleet, "500-503-200", "succeeded").await["calls"], 3);
    let written =
        fleet.redis::<bool>(&["HEXISTS", "syncfleet:{api}:budget", "breaker_failures"]).await;
    assert!(!written, "the failures were counted, then cleared");

    assert_eq!(attempt(&fleet, "500", "retrying").await["calls"], 3);
    eventually("one failure", async || budget(&fleet, "breaker_failures").await > 0).await;
    attempt(&fleet, "404", "failed").await;
    assert_eq!(budget(&fleet, "breaker_failures").await, 1);

    attempt(&fleet, "200", "succeeded").await;
    assert_eq!(budget(&fleet, "breaker_failures").await, 0);
}

#[tokio::test]
async fn no_number_of_auth_request_quota_or_rate_limit_errors_opens_it() {
    let provider = scripted().await;
    let rules = r#"rules = [{ when = "status == 402", is = "quota", wait = "10ms" }]"#;
    let settings = format!(
        "concurrency = 9\nbreaker = {{ failures = 1, cooldown = \"1h\" }}\n{QUICK}\n{rules}"
    );
    let fleet =
        Fleet::start(&config(&settings, "slow_retry = { attempts = 1 }"), "", &provider).await;
    let _worker = fleet.worker().await;

    for (status, category, calls) in
        [("401", "auth", 1), ("404", "request", 1), ("402", "quota", 3), ("429", "rate_limited", 3)]
    {
        for _ in 0..2 {
            let run = attempt(&fleet, status, "failed").await;
            assert_eq!(
                (&run["error"]["category"], &run["calls"]),
                (&json!(category), &json!(calls))
            );
        }
    }

    assert_eq!(budget(&fleet, "breaker_open_until").await, 0);
    attempt(&fleet, "200", "succeeded").await;
}

#[tokio::test]
async fn an_outage_sees_only_jobs_in_flight_and_then_one_probe_per_cooldown() {
    let recovered = Gate::closed();
    let provider = Provider::start(move |_| async move {
        (if recovered.is_open() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, "{}")
    })
    .await;
    let settings = format!(
        "breaker = {{ failures = 5, cooldown = \"700ms\" }}\nslow_retry = {{ initial = \"10ms\" }}\n{QUICK}"
    );
    let fleet = Fleet::start(&config(&settings, ""), "", &provider).await;
    let worker = || fleet.command(&["worker", "--concurrency", "4"]).start();
    let _workers = [worker().await, worker().await, worker().await];

    enqueue_many(&fleet, "ping", 1000).await;

    // Each probe moves the time of the next, so Redis's own clock shows how they are spaced.
    let mut probes = Vec::<(i64, String)>::new();
    eventually("four probes", async || {
        let fields = ["HMGET", "syncfleet:{api}:budget", "breaker_open_until", "last_probe"];
        if let (Some(until), Some(job)) = fleet.redis(&fields).await
            && probes.last().is_none_or(|(_, last)| *last != job)
        {
            probes.push((until, job));
        }
        probes.len() == 4
    })
    .await;
    let calls = provider.calls();
    let called: HashSet<_> = calls.iter().map(|call| call.int("n")).collect();
    let cooldowns = (calls[0].arrived.elapsed().as_millis() / 700) as usize;
    // Twelve slots, and the four failures that free one without opening the breaker.
    assert!(called.len() <= 16 + cooldowns, "{} jobs called", called.len());
    assert!(calls.len() <= 16 * 3 + cooldowns, "{} calls", calls.len());
    assert_eq!(fleet.count("syncfleet.jobs job where attempts > 0 and not exists (select from syncfleet.calls where job_id = job.id)").await, 0);
    assert!(probes[3].0 - probes[0].0 >= 2 * 700);

    recovered.open();
    let _more = fleet.worker().await;
    fleet.wait_for_count("syncfleet.jobs where outcome = 'succeeded'", 1000).await;
    assert!(
        fleet.count("syncfleet.runs where attempts = 1").await >= 1000 - 16 - cooldowns as i64 - 2
    );
}

#[tokio::test]
async fn a_probe_is_one_call_and_a_job_that_always_fails_does_not_keep_the_breaker_open() {
    let provider = scripted().await;
    let settings = format!("breaker = {{ failures = 1, cooldown = \"300ms\" }}\n{QUICK}");
    let rest = "priority = \"high\"\nslow_retry = { attempts = 1000, initial = \"1ms\", max = \"1ms\" }\n\
                [action.fine]\nprovider = \"api\"\npath = \"/fine?n=200\"";
    let fleet = Fleet::start(&config(&settings, rest), "", &provider).await;
    let _worker = fleet.worker().await;

    let poison = fleet.run("ping", &["n=500"]).await;
    fleet.wait_for_count("syncfleet.attempts where attempt = 4 and outcome = 'failed'", 1).await;
    let sql = format!(
        "select count(*) from syncfleet.calls join syncfleet.attempts using (job_id, token) where job_id = {poison} and attempt = 4"
    );
    assert_eq!(fleet.scalar::<i64>(&sql).await, 1);

    let fine = fleet.run("fine", &[]).await;
    fleet.wait_for_state(fine, "succeeded").await;
}

#[tokio::test]
async fn fast_retries_back_off_and_are_not_renewed_by_going_back_to_the_queue() {
    let provider = scripted().await;
    let settings = "rate = \"25/min\"\nburst = 2\nfast_retry = { initial = \"100ms\" }";
    let fleet = Fleet::start(&config(settings, ""), "", &provider).await;
    let _worker = fleet.worker().await;

    let run = fleet.run("ping", &["n=500"]).await;

    assert_eq!(fleet.wait_for_state(run, "retrying").await["calls"], 3);
    let calls = provider.calls();
    assert!(calls[1].arrived - calls[0].arrived >= Duration::from_millis(100));
}

#[tokio::test]
async fn a_redirect_on_the_way_to_a_failure_is_no_success() {
    let provider = Provider::start(|call| async move {
        let status = if call.path == "/ping" {
            StatusCode::TEMPORARY_REDIRECT
        } else {
            StatusCode::BAD_GATEWAY
        };
        (status, [("location", "/moved")])
    })
    .await;
    let fleet = Fleet::start(&config(QUICK, ""), "", &provider).await;
    let _worker = fleet.worker().await;

    attempt(&fleet, "1", "retrying").await;
    attempt(&fleet, "2", "retrying").await;

    eventually("two failures", async || budget(&fleet, "breaker_failures").await == 2).await;
}

#[tokio::test]
async fn a_token_endpoint_that_is_down_gets_one_probe_per_cooldown() {
    let provider = Provider::start(|_| async { StatusCode::BAD_GATEWAY }).await;
    let oauth = r#"oauth = { token_url = "${PROVIDER_URL}/token", client_id = "id", client_secret = "secret" }"#;
    let settings = format!("{oauth}\nbreaker = {{ failures = 1, cooldown = \"200ms\" }}\n{QUICK}");
    let fleet = Fleet::start(&config(&settings, ""), "", &provider).await;
    let _worker = fleet.worker().await;
    attempt(&fleet, "1", "retrying").await;
    let opened = eventually("the breaker", async || {
        Some(budget(&fleet, "breaker_open_until").await).filter(|until| *until > 0)
    })
    .await;

    assert_eq!(attempt(&fleet, "2", "retrying").await["calls"], 1);

    assert!(budget(&fleet, "breaker_open_until").await >= opened + 200);
}
