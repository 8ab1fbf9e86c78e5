//! The whole fleet as one client: rate, quota, concurrency, priority, holds and pauses.

use std::time::{Duration, Instant};

use crate::support::*;

/// A provider `api` with these settings, and an action `ping` that calls it.
pub fn config(provider: &str, rest: &str) -> String {
    format!(
        r#"
        [provider.api]
        url = "${{PROVIDER_URL}}"
        {provider}

        [action.ping]
        provider = "api"
        path = "/ping"
        query = {{ n = "{{{{ n }}}}" }}
        {rest}
        "#
    )
}

pub async fn enqueue_many(fleet: &Fleet, task: &str, count: usize) {
    let lines: String = (0..count).map(|n| format!("{{\"n\": {n}}}\n")).collect();
    fleet.command(&["enqueue", task]).stdin(lines).output().await.ok();
}

/// A number in the budget of `api`, or 0.
pub async fn budget(fleet: &Fleet, field: &str) -> i64 {
    fleet.redis::<Option<i64>>(&["HGET", "syncfleet:{api}:budget", field]).await.unwrap_or(0)
}

pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// Shows that the workers are up and claiming, by having them finish a task with no provider.
pub async fn let_workers_look(fleet: &Fleet) {
    let run = fleet.run("marker", &[]).await;
    fleet.wait_for_state(run, "succeeded").await;
}

const MARKER: &str = "[action.marker]";

#[tokio::test]
async fn eight_workers_with_paged_jobs_never_exceed_the_rate() {
    let provider = Provider::start(|call| async move {
        Json(json!({ "total": call.int("n") % 5 + 1, "rows": [call.number] }))
    })
    .await;
    let pages = r#"
        [sync.pages]
        provider = "api"
        each = "select n from generate_series(1, 40) n"
        path = "/pages"
        query = { n = "{{ n }}" }
        rows = "$.rows[*]"
        paging = { style = "page", param = "page", total = "$.total" }"#;
    let fleet = Fleet::start(&config(r#"rate = "40/s""#, pages), "", &provider).await;
    let _workers = fleet.workers(8).await;

    let run = fleet.run("pages", &[]).await;

    assert_eq!(fleet.wait_for_state(run, "succeeded").await["attempts"], 1);
    let mut calls = provider.calls();
    assert_eq!(calls.len(), 120);
    // A busy machine delays and bunches calls on their way. But no call can have been admitted
    // before the run began, or before its previous page arrived, so windows are measured from those.
    calls.sort_by_key(|call| call.arrived_at);
    let began: f64 =
        fleet.scalar("select extract(epoch from started_at)::float8 from syncfleet.runs").await;
    let began = std::time::UNIX_EPOCH + Duration::from_secs_f64(began);
    for (earlier, call) in calls.iter().enumerate() {
        let elapsed = call.arrived_at.duration_since(began).unwrap().as_secs_f64();
        assert!(earlier as f64 <= elapsed * 40.0 + 1.0, "call {earlier} came after {elapsed} s");
    }
    for (index, page) in calls.iter().enumerate() {
        let within = |call: &&Call| call.arrived < page.arrived + Duration::from_secs(1);
        let follows = |call: &&Call| {
            calls[index..].iter().any(|before| {
                before.int("n") == call.int("n") && before.int("page") + 1 == call.int("page")
            })
        };
        assert!(calls[index..].iter().filter(within).filter(follows).count() <= 40);
    }
}

#[tokio::test]
async fn a_burst_goes_at_once_and_the_rest_wait_in_the_queue_with_nothing_spent() {
    let provider = Provider::ok().await;
    let fleet = Fleet::start(&config("rate = \"1/h\"\nburst = 5", MARKER), "", &provider).await;
    let _workers = fleet.workers(3).await;

    enqueue_many(&fleet, "ping", 20).await;

    fleet.wait_for_count("syncfleet.runs where state = 'succeeded'", 5).await;
    let_workers_look(&fleet).await;
    fleet.wait_for_count("syncfleet.runs where state = 'queued' and attempts = 0", 15).await;
    assert_eq!(provider.count(), 5);
}

#[tokio::test]
async fn a_job_between_slow_slots_goes_back_to_the_queue_and_resumes_at_its_page() {
    let provider =
        Provider::start(|call| async move { Json(json!({ "total": 2, "rows": [call.number] })) })
            .await;
    let pages = r#"
        [sync.pages]
        provider = "api"
        path = "/pages"
        rows = "$.rows[*]"
        attempt_timeout = "2s"
        paging = { style = "page", param = "page", total = "$.total" }"#;
    let fleet =
        Fleet::start(&config("rate = \"15/min\"\ntimeout = \"2s\"", pages), "", &provider).await;
    let _worker = fleet.worker().await;

    let run = fleet.run("pages", &[]).await;

    assert_eq!(fleet.wait_for_state(run, "succeeded").await["attempts"], 1);
    assert_eq!(provider.targets(), ["/pages?page=1", "/pages?page=2"]);
    assert_eq!(fleet.count("syncfleet.attempts where outcome = 'handed_back'").await, 1);
}

#[tokio::test]
async fn concurrency_holds_across_workers_and_is_given_back_when_one_dies() {
    let gate = Gate::closed();
    let provider = Provider::start(move |_| gate.pass()).await;
    let toml = format!("[fleet]\nlease = \"2s\"\n{}", config("concurrency = 3", ""));
    let fleet = Fleet::start(&toml, "", &provider).await;
    let mut doomed = fleet.worker().await;
    enqueue_many(&fleet, "ping", 30).await;
    provider.wait_for_calls(3).await;
    let _others = fleet.workers(3).await;

    doomed.kill().await;
    provider.wait_for_calls(6).await;
    gate.open();

    fleet.wait_for_count("syncfleet.runs where state = 'succeeded' and attempts = 1", 30).await;
    let calls = provider.calls();
    let in_flight = |at: Instant| {
        calls
            .iter()
            .filter(|call| call.arrived <= at && call.ended.is_none_or(|end| end > at))
            .count()
    };
    assert_eq!(calls.iter().map(|call| in_flight(call.arrived)).max(), Some(3));
}

#[tokio::test]
async fn a_higher_priority_takes_the_next_slot_ahead_of_a_backlog() {
    let gate = Gate::closed();
    let provider = Provider::start(move |_| gate.pass()).await;
    let live = "priority = \"low\"\n[action.live]\nprovider = \"api\"\npriority = \"high\"\npath = \"/live\"";
    let fleet = Fleet::start(&config("concurrency = 1", live), "", &provider).await;
    let _workers = fleet.workers(2).await;
    enqueue_many(&fleet, "ping", 20).await;
    provider.wait_for_calls(1).await;

    fleet.run("live", &[]).await;
    let waiting =
        async || fleet.redis::<Vec<String>>(&["ZRANGE", "syncfleet:{api}:line", "0", "-1"]).await;
    eventually("both to be in line", async || {
        waiting().await.iter().filter(|ticket| ticket.contains('#')).count() == 2
    })
    .await;
    gate.open();

    assert_eq!(provider.wait_for_calls(2).await[1].path, "/live");
}

#[tokio::test]
async fn one_retry_after_silences_every_worker_and_whatever_was_waiting() {
    let gate = Gate::closed();
    let provider = Provider::start(move |call| async move {
        gate.pass().await;
        let status = if call.number == 0 { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::OK };
        (status, [("retry-after", "3")], "{}")
    })
    .await;
    let locked = "[action.locked]\nprovider = \"api\"\nlock = \"one\"\npath = \"/locked\"";
    let fleet = Fleet::start(&config("concurrency = 1", locked), "", &provider).await;
    let _workers = fleet.workers(4).await;
    enqueue_many(&fleet, "locked", 3).await;
    provider.wait_for_calls(1).await;
    enqueue_many(&fleet, "ping", 10).await;
    eventually("a job to wait for the slot", async || {
        fleet.redis::<i64>(&["ZCARD", "syncfleet:{api}:line"]).await > 0
    })
    .await;

    gate.open();

    fleet.wait_for_count("syncfleet.runs where state = 'succeeded' and attempts = 1", 13).await;
    let calls = provider.calls();
    assert_eq!(calls.len(), 14);
    assert!(calls[1].arrived - calls[0].ended.unwrap() >= Duration::from_secs(3));
}

#[tokio::test]
async fn a_long_retry_after_outlasts_busy_recheck_the_retry_cap_and_redis_until_it_is_cleared() {
    let provider = Provider::start(|call| async move {
        let status = if call.number == 0 { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::OK };
        (status, [("retry-after", "600")], "{}")
    })
    .await;
    let rest = format!("lock = \"one\"\n{MARKER}");
    let toml = format!(
        "[fleet]\nbusy_recheck = \"50ms\"\nrescan = \"200ms\"\n{}",
        config(r#"slow_retry = { initial = "10ms", max = "10ms" }"#, &rest)
    );
    let mut fleet = Fleet::start(&toml, "", &provider).await;
    let (_workers, _coordinator) = (fleet.workers(2).await, fleet.coordinator().await);

    enqueue_many(&fleet, "ping", 3).await;

    let retry = "syncfleet.runs where state = 'retrying' and next_attempt_at > created_at + interval '600s'";
    fleet.wait_for_count(retry, 1).await;
    fleet.wait_for_count("syncfleet.budgets where hold_until_ms > 0", 1).await;
    let hold = budget(&fleet, "hold_until").await;
    assert!(hold > now_ms() + 500_000);
    fleet.redis.restart_empty().await.unwrap();
    eventually("the queue", async || {
        fleet.redis::<i64>(&["ZCARD", "syncfleet:{api}:queue:ping"]).await == 3
    })
    .await;
    let_workers_look(&fleet).await;
    assert_eq!((provider.count(), budget(&fleet, "hold_until").await), (1, hold));
    fleet.cli(&["status"]).await.ok().says("rate_limited");

    fleet.cli(&["resume", "api", "--clear-hold"]).await.ok();
    fleet.wait_for_count("syncfleet.runs where task = 'ping' and state = 'succeeded'", 3).await;
}

#[tokio::test]
async fn the_wait_of_a_transient_failure_delays_only_its_own_job() {
    let provider =
        Provider::start(|call| async move { Json(json!({ "busy": call.int("n") == 0 })) }).await;
    let rules =
        "concurrency = 1\nrules = [{ when = \"body.busy\", is = \"transient\", wait = \"10m\" }]";
    let fleet = Fleet::start(&config(rules, ""), "", &provider).await;
    let _worker = fleet.worker().await;

    enqueue_many(&fleet, "ping", 5).await;

    fleet.wait_for_count("syncfleet.runs where state = 'succeeded'", 4).await;
    fleet.wait_for_count("syncfleet.runs where next_attempt_at > now() + interval '9min'", 1).await;
    assert_eq!(budget(&fleet, "hold_until").await, 0);
}

#[tokio::test]
async fn a_spent_quota_stops_calls_across_restarts_of_workers_and_redis() {
    let provider = Provider::ok().await;
    let toml = format!(
        "[fleet]\nrescan = \"200ms\"\n{}",
        config(r#"quota = ["100/day", "7/month"]"#, MARKER)
    );
    let mut fleet = Fleet::start(&toml, "", &provider).await;
    let mut workers = fleet.workers(3).await;
    enqueue_many(&fleet, "ping", 20).await;
    fleet.wait_for_count("syncfleet.runs where state = 'succeeded'", 7).await;

    for worker in &mut workers {
        worker.terminate().await;
    }
    fleet.redis.restart_empty().await.unwrap();
    let (_worker, _coordinator) = (fleet.worker().await, fleet.coordinator().await);
    eventually("the queue", async || {
        fleet.redis::<i64>(&["ZCARD", "syncfleet:{api}:queue:ping"]).await == 13
    })
    .await;
    let_workers_look(&fleet).await;

    assert_eq!((provider.count(), budget(&fleet, "spent:calls/month").await), (7, 7));
    assert_eq!(fleet.count("syncfleet.runs where state = 'queued' and attempts = 0").await, 13);
}

#[tokio::test]
async fn a_quota_of_tokens_opens_again_when_its_window_ends() {
    let provider = Provider::start(|_| async { Json(json!({ "tokens": 60 })) }).await;
    let settings = "concurrency = 1\nquota = [\"100 tokens/s\"]\nusage = { tokens = \"$.tokens\" }";
    let fleet = Fleet::start(&config(settings, ""), "", &provider).await;
    let _workers = fleet.workers(2).await;
    let began = now_ms() / 1000;

    enqueue_many(&fleet, "ping", 7).await;

    fleet.wait_for_count("syncfleet.runs where state = 'succeeded' and attempts = 1", 7).await;
    let last = jiff::Timestamp::try_from(provider.calls()[6].arrived_at).unwrap().as_second();
    assert!(last - began >= 3, "two calls spend a second's tokens, so seven need four windows");
}

#[tokio::test]
async fn a_providers_word_that_the_quota_is_spent_holds_it_until_the_window_ends() {
    let provider = Provider::start(|_| async { Json(json!({ "spent": true })) }).await;
    let settings = "quota = [\"100/month\"]\nrules = [{ when = \"body.spent\", is = \"quota\" }]";
    let fleet = Fleet::start(&config(settings, ""), "", &provider).await;
    let _worker = fleet.worker().await;

    let run = fleet.run("ping", &["n=1"]).await;

    assert_eq!(fleet.wait_for_state(run, "retrying").await["error"]["category"], "quota");
    let window_end = budget(&fleet, "window_end:calls/month").await;
    eventually("the hold", async || budget(&fleet, "hold_until").await >= window_end).await;
    assert!(budget(&fleet, "hold_until").await < window_end + 60_000);
}

#[tokio::test]
async fn a_pause_of_a_provider_or_a_task_lasts_until_resume() {
    let provider = Provider::ok().await;
    let mut fleet =
        Fleet::start(&config("", &format!("{MARKER}\n[action.other]")), "", &provider).await;
    fleet.cli(&["pause", "api"]).await.ok();
    fleet.cli(&["pause", "other"]).await.ok();
    fleet.cli(&["pause", "apy"]).await.exits(2).says("api");
    fleet.redis.restart_empty().await.unwrap();
    let _worker = fleet.worker().await;

    let (ping, other) = (fleet.run("ping", &["n=1"]).await, fleet.run("other", &[]).await);
    let_workers_look(&fleet).await;
    assert_eq!(fleet.count("syncfleet.runs where state = 'queued'").await, 2);
    fleet.cli(&["status"]).await.ok().says("paused");

    fleet.cli(&["resume", "api"]).await.ok();
    fleet.wait_for_state(ping, "succeeded").await;
    assert_eq!(fleet.run_row(other).await["state"], "queued");
    fleet.cli(&["resume", "other"]).await.ok();
    fleet.wait_for_state(other, "succeeded").await;
}

#[tokio::test]
async fn fifty_thousand_blocked_jobs_cost_redis_nothing_and_hold_up_no_other_provider() {
    let provider = Provider::ok().await;
    let other = "[provider.other]\nurl = \"${PROVIDER_URL}\"\n[action.free]\nprovider = \"other\"\npath = \"/free\"";
    let fleet = Fleet::start(&config(r#"rate = "1/h""#, other), "", &provider).await;
    enqueue_many(&fleet, "ping", 50_000).await;
    let _workers = fleet.workers(2).await;
    fleet.wait_for_count("syncfleet.jobs where outcome = 'succeeded'", 1).await;
    fleet
        .redis::<()>(&[
            "CONFIG",
            "SET",
            "slowlog-log-slower-than",
            "0",
            "slowlog-max-len",
            "100000",
        ])
        .await;
    let began = Instant::now();

    enqueue_many(&fleet, "free", 200).await;
    fleet.wait_for_count("syncfleet.jobs where task = 'free' and outcome = 'succeeded'", 200).await;

    let log: Vec<(i64, i64, i64, Vec<String>, String, String)> =
        fleet.redis(&["SLOWLOG", "GET", "-1"]).await;
    let on_blocked = |command: &[String]| {
        command[0].starts_with("EVAL") && command.iter().any(|word| word.contains("{api}"))
    };
    let scripts = log.iter().filter(|entry| on_blocked(&entry.3)).count() as u64;
    assert!(
        scripts <= 40 + began.elapsed().as_secs(),
        "{scripts} scripts ran for the blocked provider"
    );
    assert_eq!(fleet.count("syncfleet.jobs where task = 'ping' and token > 0").await, 1);
}

#[tokio::test]
async fn slow_calls_to_one_provider_leave_slots_for_another() {
    let gate = Gate::closed();
    let provider = Provider::start(move |_| gate.pass()).await;
    let fleet = Fleet::start(&config("", MARKER), "", &provider).await;
    let _worker = fleet.command(&["worker", "--concurrency", "8"]).start().await;

    enqueue_many(&fleet, "ping", 50).await;
    provider.wait_for_calls(8).await;

    let_workers_look(&fleet).await;
    assert_eq!(provider.count(), 8);
}

#[tokio::test]
async fn each_process_logs_its_settings_with_the_variables_that_supplied_them() {
    let settings = "breaker = { failures = \"${FAILURES:-5}\" }\nslow_retry = { initial = \"${NEW:-${OLD:-1}}m\" }";
    let builder = Fleet::builder(&config(settings, "")).provider(&Provider::ok().await);
    let fleet = builder.env("FAILURES", "9").env("OLD", "2").start().await;

    for process in [fleet.worker().await, fleet.coordinator().await] {
        let log = process.log();
        for text in
            ["lease=15s heartbeat=5s", "failures=9", "from $FAILURES", "initial=120s", "from $OLD"]
        {
            assert_eq!(log.matches(text).count(), 1, "{text} in {log}");
        }
    }
}

#[tokio::test]
async fn tasks_of_equal_priority_take_turns() {
    let provider = Provider::ok().await;
    let pong = "[action.pong]\nprovider = \"api\"\npath = \"/pong\"";
    let fleet = Fleet::start(&config("concurrency = 1", pong), "", &provider).await;
    enqueue_many(&fleet, "ping", 20).await;
    enqueue_many(&fleet, "pong", 20).await;

    let _worker = fleet.worker().await;

    let calls = provider.wait_for_calls(20).await;
    let pings = calls[..20].iter().filter(|call| call.path == "/ping").count();
    assert!((9..=11).contains(&pings), "{:?}", provider.targets());
}

#[tokio::test]
async fn a_paused_task_gives_up_its_turn_at_a_lock_that_another_task_shares() {
    let gate = Gate::closed();
    let provider = Provider::start(move |_| gate.pass()).await;
    let rest =
        "lock = \"one\"\n[action.pong]\nprovider = \"api\"\nlock = \"one\"\npath = \"/pong\"";
    let toml = format!("[fleet]\nbusy_recheck = \"1h\"\n{}", config("", rest));
    let fleet = Fleet::start(&toml, "", &provider).await;
    let _worker = fleet.worker().await;
    enqueue_many(&fleet, "ping", 2).await;
    enqueue_many(&fleet, "pong", 3).await;
    eventually("four to wait", async || {
        fleet.redis::<i64>(&["ZCARD", "syncfleet:{api}:waiting:one"]).await == 4
    })
    .await;

    fleet.cli(&["pause", "ping"]).await.ok();
    gate.open();

    fleet.wait_for_count("syncfleet.runs where task = 'pong' and state = 'succeeded'", 3).await;
    fleet.cli(&["resume", "ping"]).await.ok();
    fleet.wait_for_count("syncfleet.runs where state = 'succeeded'", 5).await;
}
