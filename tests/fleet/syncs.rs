//! The life of a sync: its slot, its retries, superseding, cancelling and its status.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
};

use syncfleet_shared::operations::{self, NewRun, Origin};

use crate::support::*;

const CONFIG: &str = r#"
[fleet]
lease = "3s"

[provider.api]
url = "${PROVIDER_URL}"
fast_retry = { calls = 1 }
breaker = { failures = 100000 }

[sync.players]
provider = "api"
each = "select id as team from teams order by id"
path = "/players"
query = { team = "{{ team }}" }
rows = "$.rows[*]"
paging = { style = "page", param = "page", total = "$.total" }
on_success = "insert into log values ('on_success')"
then = ["after"]

[sync.whole]
provider = "api"
path = "/whole"
query = { team = 0, page = 2 }
slow_retry = { attempts = "${ATTEMPTS:-3}" }

[action.after]
sql = "insert into log values ('then')"
"#;

const SETUP: &str =
    "create table teams as select generate_series(1, 20) as id; create table log (entry text)";

/// A provider whose second page fails for the teams that are broken, and waits at a gate.
struct Teams {
    provider: Provider,
    broken: Arc<Mutex<HashSet<i64>>>,
    gate: Gate,
}

impl Teams {
    async fn start(broken: &[i64]) -> (Self, Fleet) {
        let (gate, broken) =
            (Gate::closed(), Arc::new(Mutex::new(HashSet::from_iter(broken.iter().copied()))));
        gate.open();
        let shared = broken.clone();
        let provider = Provider::start(move |call| {
            let broken = shared.clone();
            async move {
                gate.pass().await;
                let fails =
                    call.int("page") == 2 && broken.lock().unwrap().contains(&call.int("team"));
                let status = if fails { StatusCode::BAD_GATEWAY } else { StatusCode::OK };
                (status, Json(json!({ "total": 2, "rows": [call.number] })))
            }
        })
        .await;
        let fleet = Fleet::start(CONFIG, SETUP, &provider).await;
        (Self { provider, broken, gate }, fleet)
    }

    fn set_broken(&self, teams: &[i64]) {
        *self.broken.lock().unwrap() = teams.iter().copied().collect();
    }
}

/// A run that, unlike a manual one, gets slow retries.
async fn enqueue(fleet: &Fleet, task: &str) -> i64 {
    fleet.command(&["enqueue", task]).stdin("{}").output().await.ok();
    fleet.scalar(&format!("select max(id) from syncfleet.runs where task = '{task}'")).await
}

/// Makes the waiting retries due now, in both stores.
pub async fn hasten_retries(fleet: &Fleet, provider: &str) {
    let waiting = "syncfleet.jobs where outcome is null and phase = 'queued' and attempts > 0";
    let count = fleet.count(waiting).await as usize;
    let later = format!("({}", jiff::Timestamp::now().as_millisecond());
    let retries = eventually("the retries to be in Redis", async || {
        let mut retries = Vec::new();
        for queue in fleet
            .redis::<Vec<String>>(&["KEYS", &format!("syncfleet:{{{provider}}}:queue:*")])
            .await
        {
            let jobs: Vec<String> = fleet.redis(&["ZRANGEBYSCORE", &queue, &later, "+inf"]).await;
            retries.extend(jobs.into_iter().map(|job| (queue.clone(), job)));
        }
        (retries.len() >= count).then_some(retries)
    })
    .await;
    fleet
        .execute(&format!(
            "update syncfleet.jobs set due_at = now() where id in (select id from {waiting})"
        ))
        .await;
    for (queue, job) in retries {
        fleet.redis::<()>(&["ZADD", &queue, "XX", "1", &job]).await;
    }
    fleet.redis::<()>(&["PUBLISH", "syncfleet:wake", provider]).await;
}

async fn status(fleet: &Fleet, scope: &str) -> String {
    fleet
        .scalar(&format!("select status from syncfleet.scope_status where scope = '{scope}'"))
        .await
}

/// Waits for attempt `number` to fail, and gives the seconds from then until the next.
async fn delay_after(fleet: &Fleet, number: u32) -> f64 {
    fleet.wait_for_count(&format!("syncfleet.attempts where attempt = {number}"), 1).await;
    let delay = "extract(epoch from due_at - ended_at)::float8";
    fleet.scalar(&format!("select {delay} from syncfleet.attempts join syncfleet.jobs on id = job_id where attempt = {number}")).await
}

#[track_caller]
fn assert_about(seconds: f64, expected: f64) {
    assert!((expected - 1.0..=expected * 1.1).contains(&seconds), "{seconds} s, not {expected}");
}

#[tokio::test]
async fn a_failed_scheduled_sync_is_due_after_one_minute_then_five_and_then_fails() {
    let (_teams, fleet) = Teams::start(&[0]).await;
    let scheduled = CONFIG.replace(
        "[sync.whole]",
        "[sync.whole]\nschedule = [{ cron = \"0 0 1 1 *\" }, { on_start = true }]",
    );
    fleet.write("syncfleet.toml", &scheduled);
    let _fleet = (fleet.workers(2).await, fleet.coordinator().await, fleet.coordinator().await);

    assert_about(delay_after(&fleet, 1).await, 60.0);
    assert_eq!(status(&fleet, "whole").await, "retry_pending");
    hasten_retries(&fleet, "api").await;
    assert_about(delay_after(&fleet, 2).await, 300.0);
    hasten_retries(&fleet, "api").await;

    fleet
        .wait_for_count(
            "syncfleet.runs where state = 'failed' and attempts = 3 and origin = 'startup'",
            1,
        )
        .await;
    assert_eq!(status(&fleet, "whole").await, "failed");
}

#[tokio::test]
async fn with_more_attempts_the_delay_stops_at_thirty_minutes() {
    let (_teams, mut fleet) = Teams::start(&[0]).await;
    fleet.set_env("ATTEMPTS", "9");
    let _workers = fleet.workers(2).await;
    enqueue(&fleet, "whole").await;

    for (number, minutes) in [(1, 1.0), (2, 5.0), (3, 25.0), (4, 30.0), (5, 30.0)] {
        assert_about(delay_after(&fleet, number).await, minutes * 60.0);
        hasten_retries(&fleet, "api").await;
    }
}

#[tokio::test]
async fn each_replys_retry_after_sets_the_next_delay() {
    let provider = Provider::start(|call| async move {
        (StatusCode::SERVICE_UNAVAILABLE, [("retry-after", ["7200", "90"][call.number])])
    })
    .await;
    let fleet = Fleet::start(CONFIG, SETUP, &provider).await;
    let _workers = fleet.workers(2).await;
    enqueue(&fleet, "whole").await;

    assert!((delay_after(&fleet, 1).await - 7200.0).abs() < 1.0);
    fleet.wait_for_count("syncfleet.budgets where hold_until_ms > 0", 1).await;
    fleet.cli(&["resume", "api", "--clear-hold"]).await.ok();
    assert!((delay_after(&fleet, 2).await - 90.0).abs() < 1.0);
}

#[tokio::test]
async fn a_manual_failure_and_one_that_is_not_retryable_schedule_nothing_and_show() {
    let provider = Provider::start(|call| async move {
        if call.path == "/whole" { StatusCode::BAD_GATEWAY } else { StatusCode::NOT_FOUND }
    })
    .await;
    let fleet = Fleet::start(CONFIG, SETUP, &provider).await;
    let _workers = fleet.workers(2).await;

    fleet.cli(&["run", "whole", "--wait"]).await.exits(1).says("server");
    let run = enqueue(&fleet, "players").await;

    let run = fleet.wait_for_state(run, "failed").await;
    assert_eq!(
        (&run["error"]["category"], &run["parts"]["failed"]),
        (&json!("request"), &json!(20))
    );
    assert_eq!(
        [status(&fleet, "whole").await, status(&fleet, "players").await],
        ["failed", "failed"]
    );
    assert_eq!(
        (provider.count(), fleet.count("syncfleet.jobs where outcome is null").await),
        (21, 0)
    );
}

#[tokio::test]
async fn only_failed_parts_are_retried_from_their_page_and_the_last_success_closes_the_run() {
    let (teams, fleet) = Teams::start(&[3, 7]).await;
    let _workers = fleet.workers(3).await;
    let run = enqueue(&fleet, "players").await;
    assert_eq!(
        fleet.wait_for_state(run, "retrying").await["parts"],
        json!({ "total": 20, "succeeded": 18, "failed": 0 })
    );

    teams.set_broken(&[7]);
    hasten_retries(&fleet, "api").await;
    fleet.wait_for_count("syncfleet.jobs where attempts = 2", 2).await;
    assert_eq!(
        (status(&fleet, "players").await.as_str(), fleet.count("log").await),
        ("retry_pending", 0)
    );
    teams.set_broken(&[]);
    hasten_retries(&fleet, "api").await;

    fleet.wait_for_state(run, "succeeded").await;
    fleet.wait_until_idle().await;
    let mut retried = teams.provider.targets().split_off(40);
    retried.sort();
    assert_eq!(
        retried,
        ["/players?team=3&page=2", "/players?team=7&page=2", "/players?team=7&page=2"]
    );
    assert_eq!(status(&fleet, "players").await, "ok");
    assert_eq!(
        fleet.rows("select * from log").await,
        json!([{ "entry": "on_success" }, { "entry": "then" }])
    );
}

#[tokio::test]
async fn a_whole_success_cancels_older_retries_and_clears_exhausted_failures() {
    let (teams, fleet) = Teams::start(&[20]).await;
    let _workers = fleet.workers(2).await;
    fleet.cli(&["run", "players", "--wait"]).await.exits(1);
    // No later run has a part for the team that failed, or for one of those that wait.
    fleet.execute("delete from teams where id = 20").await;
    teams.set_broken(&[3, 19]);
    let old = enqueue(&fleet, "players").await;
    fleet.wait_for_state(old, "retrying").await;
    fleet.execute("delete from teams where id = 19").await;

    teams.set_broken(&[]);
    let new = fleet.run("players", &[]).await;

    fleet.wait_for_state(new, "succeeded").await;
    assert_eq!(fleet.wait_for_state(old, "superseded").await["superseded_by"], new);
    assert_eq!(status(&fleet, "players").await, "ok");
    eventually("an empty queue", async || {
        !fleet.redis::<bool>(&["EXISTS", "syncfleet:{api}:queue:players"]).await
    })
    .await;
    assert_eq!(fleet.count("log where entry = 'on_success'").await, 1);
}

#[tokio::test]
async fn an_older_retry_mends_what_a_manual_run_failed_on() {
    let (teams, fleet) = Teams::start(&[3]).await;
    let _workers = fleet.workers(2).await;
    let old = enqueue(&fleet, "players").await;
    fleet.wait_for_state(old, "retrying").await;
    fleet.cli(&["run", "players", "--wait"]).await.exits(1);
    assert_eq!(status(&fleet, "players").await, "retry_pending");

    teams.set_broken(&[]);
    hasten_retries(&fleet, "api").await;

    fleet.wait_for_state(old, "succeeded").await;
    assert_eq!(status(&fleet, "players").await, "ok");
}

#[tokio::test]
async fn a_newer_retry_replaces_an_older_one_for_the_same_key() {
    let (_teams, fleet) = Teams::start(&[3]).await;
    let _workers = fleet.workers(2).await;
    let old = enqueue(&fleet, "players").await;
    fleet.wait_for_state(old, "retrying").await;

    let new = enqueue(&fleet, "players").await;

    fleet.wait_for_state(new, "retrying").await;
    assert_eq!(fleet.wait_for_state(old, "superseded").await["superseded_by"], new);
    assert_eq!(fleet.count("syncfleet.jobs where outcome is null and role = 'part'").await, 1);
}

#[tokio::test]
async fn a_retry_that_comes_due_while_its_scope_is_busy_spends_no_attempt() {
    let (teams, fleet) = Teams::start(&[0]).await;
    let _workers = fleet.workers(2).await;
    let old = enqueue(&fleet, "whole").await;
    fleet.wait_for_state(old, "retrying").await;
    teams.gate.close();
    let manual = fleet.run("whole", &[]).await;
    teams.provider.wait_for_calls(2).await;

    hasten_retries(&fleet, "api").await;

    eventually("the retry to wait", async || {
        fleet.redis::<bool>(&["EXISTS", "syncfleet:{api}:waiting:whole"]).await
    })
    .await;
    assert_eq!((teams.provider.count(), &fleet.run_row(old).await["attempts"]), (2, &json!(1)));
    teams.gate.open();
    fleet.wait_for_state(manual, "failed").await;
    // Woken by the lock's release: `busy_recheck` is as long as this test's patience.
    assert_about(delay_after(&fleet, 2).await, 300.0);
}

#[tokio::test]
async fn a_manual_request_is_refused_while_the_slot_is_held_or_a_retry_executes() {
    let (teams, fleet) = Teams::start(&[0]).await;
    let run = enqueue(&fleet, "whole").await;
    fleet.cli(&["run", "whole"]).await.exits(3).says(&format!("run {run}"));
    let _worker = fleet.worker().await;
    fleet.wait_for_state(run, "retrying").await;

    teams.gate.close();
    hasten_retries(&fleet, "api").await;
    teams.provider.wait_for_calls(2).await;

    fleet.cli(&["run", "whole"]).await.exits(3).says(&format!("run {run}"));
}

#[tokio::test]
async fn enqueued_runs_follow_the_active_one_and_merge() {
    let (teams, fleet) = Teams::start(&[]).await;
    teams.gate.close();
    let _fleet = (fleet.workers(2).await, fleet.coordinator().await);
    let active = fleet.run("whole", &[]).await;
    teams.provider.wait_for_calls(1).await;

    let mut followers = Vec::new();
    for _ in 0..3 {
        followers.push(fleet.enqueue("whole", json!({})).await);
    }
    fleet.wait_for_count("syncfleet.runs where state = 'superseded'", 2).await;
    teams.gate.open();

    fleet.wait_for_state(active, "succeeded").await;
    fleet.wait_for_state(followers[2], "succeeded").await;
    assert_eq!(teams.provider.count(), 2);
}

#[tokio::test]
async fn a_fan_out_of_no_parts_succeeds() {
    let (_teams, fleet) = Teams::start(&[]).await;
    fleet.execute("delete from teams").await;
    let _worker = fleet.worker().await;

    fleet.cli(&["run", "players", "--wait", "--no-then"]).await.ok();

    assert_eq!(fleet.rows("select * from log").await, json!([{ "entry": "on_success" }]));
}

#[tokio::test]
async fn a_queued_run_is_cancelled_at_once_and_a_running_one_holds_its_scope_until_it_stops() {
    let (teams, fleet) = Teams::start(&[]).await;
    let queued = fleet.run("players", &[]).await;
    fleet.cli(&["cancel", &queued.to_string()]).await.ok();
    assert_eq!(fleet.run_row(queued).await["state"], "cancelled");
    assert!(!fleet.redis::<bool>(&["EXISTS", "syncfleet:{api}:queue:players"]).await);

    teams.gate.close();
    let patient = CONFIG.replace("lease = \"3s\"", "lease = \"60s\"\nheartbeat = \"300ms\"");
    let mut worker =
        fleet.command(&["worker", "--concurrency", "3"]).config(&patient).start().await;
    let running = fleet.run("players", &[]).await;
    teams.provider.wait_for_calls(3).await;
    worker.freeze();
    fleet.cli(&["cancel", "--task", "players"]).await.ok();

    assert_eq!(fleet.run_row(running).await["state"], "cancel_requested");
    fleet.cli(&["run", "players"]).await.exits(3);
    assert!(fleet.redis::<bool>(&["EXISTS", "syncfleet:{api}:lock:players"]).await);
    worker.thaw();
    // The calls are never answered, so only the heartbeat can have stopped them.
    fleet.wait_for_state(running, "cancelled").await;
    eventually("the lock to go", async || {
        !fleet.redis::<bool>(&["EXISTS", "syncfleet:{api}:lock:players"]).await
    })
    .await;
    assert_eq!((teams.provider.count(), fleet.count("log").await), (3, 0));
}

#[tokio::test]
async fn no_retry_calls_or_reschedules_after_a_success_that_raced_it() {
    // The first run's calls fail and the second's succeed.
    let provider = Provider::start(|call| async move {
        if call.param("by") == Some("true") { StatusCode::OK } else { StatusCode::BAD_GATEWAY }
    })
    .await;
    let toml = r#"
        [provider.api]
        url = "${PROVIDER_URL}"
        fast_retry = { calls = 1 }
        breaker = { failures = 100000 }
        slow_retry = { attempts = 1000, initial = "30ms", multiplier = 1 }
        [sync.raced]
        provider = "api"
        params = ["n"]
        path = "/"
        query = { n = "{{ n }}", by = "{{ run_id % 2 == 0 }}" }"#;
    let fleet = Fleet::start(toml, "", &provider).await;
    let _workers = fleet.workers(2).await;
    let stores =
        crate::sync_model::stores(&fleet, &toml.replace("${PROVIDER_URL}", provider.url()));
    let task = stores.config.task("raced").unwrap();
    let create = async |n: usize, origin| {
        let run = NewRun::new(&stores.config, task, json!({ "n": n }).as_object().unwrap().clone())
            .unwrap();
        operations::create(&stores, task, origin, &[run], "test").await
    };

    for n in 0..200 {
        create(n, Origin::Schedule).await.unwrap();
        provider.wait_for_call(|call| call.int("n") == n as i64).await;
        // Spreads the manual run over the retry's cycle.
        tokio::time::sleep(std::time::Duration::from_millis(n as u64 % 35)).await;
        eventually("the scope to be free", async || create(n, Origin::Manual).await.is_ok()).await;
    }

    fleet.wait_until_idle().await;
    assert_eq!(fleet.count("syncfleet.runs where state = 'superseded'").await, 200);
    assert_eq!(fleet.count("syncfleet.scope_status where status = 'ok'").await, 200);
    eventually("an empty queue", async || {
        !fleet.redis::<bool>(&["EXISTS", "syncfleet:{api}:queue:raced"]).await
    })
    .await;
    let mut mended = HashSet::new();
    for call in provider.calls() {
        assert!(!mended.contains(&call.int("n")), "{} came after the success", call.target);
        mended.extend((call.param("by") == Some("true")).then(|| call.int("n")));
    }
}

#[tokio::test]
async fn keep_bounds_history_and_idempotency_keys_but_not_status() {
    let (_teams, fleet) = Teams::start(&[3]).await;
    fleet.write("syncfleet.toml", &CONFIG.replace("[fleet]", "[fleet]\nkeep = \"1s\""));
    let _worker = fleet.worker().await;
    fleet.cli(&["run", "players", "--wait"]).await.exits(1);
    let keyed = "select syncfleet.enqueue('after', idempotency_key => 'once')";
    let first: i64 = fleet.scalar(keyed).await;
    let open: i64 =
        fleet.scalar("select syncfleet.enqueue('after', run_at => now() + interval '1h')").await;

    let _coordinator = fleet.coordinator().await;

    fleet.wait_for_count("syncfleet.jobs", 1).await;
    fleet.wait_for_count("syncfleet.audit", 0).await;
    assert_eq!(
        (fleet.count("syncfleet.calls").await, status(&fleet, "players").await.as_str()),
        (0, "failed")
    );
    assert_eq!(fleet.run_row(open).await["state"], "queued");
    assert_ne!(fleet.scalar::<i64>(keyed).await, first);
}
