//! `debounce`: a newer run supersedes the one that waits.

use super::*;

const TASKS: &str = r#"
[action.reindex]
provider = "api"
debounce = { key = "{{ user }}", wait = "${WAIT:-1h}", at_most = "${AT_MOST:-2h}" }
path = "/{{ user }}/{{ version }}"

[action.ping]
debounce = { wait = "1h" }
"#;

async fn reindex(fleet: &Fleet, user: &str, version: u32) -> i64 {
    fleet.run("reindex", &[&format!("user={user}"), &format!("version={version}")]).await
}

#[tokio::test]
async fn each_newer_run_puts_the_work_off_until_at_most() {
    let fleet = start(TASKS, &Provider::ok().await).await;
    let minutes = async |run: i64| {
        let sql = format!(
            "select round(extract(epoch from next_attempt_at - now()) / 60)::bigint from syncfleet.runs where id = {run}"
        );
        fleet.scalar::<i64>(&sql).await
    };
    let (first, other) = (reindex(&fleet, "ada", 1).await, reindex(&fleet, "ben", 1).await);
    let earlier = "update syncfleet.jobs set options = options || jsonb_build_object('debounced_since', now() - interval '110 minutes') where outcome is null";

    let second = reindex(&fleet, "ada", 2).await;
    assert_eq!(minutes(second).await, 60);
    fleet.execute(earlier).await;
    let third = reindex(&fleet, "ada", 3).await;

    assert_eq!([minutes(third).await, minutes(other).await], [10, 60]);
    assert_eq!(fleet.wait_for_state(first, "superseded").await["superseded_by"], second);
    assert_eq!(fleet.redis::<i64>(&["ZCARD", "syncfleet:{api}:queue:reindex"]).await, 2);
    assert!(waiting(&fleet, third).await["message"].as_str().unwrap().contains("debounced"));
    // Once it is overdue, newer runs keep its place in the queue.
    fleet.execute(&earlier.replace("110", "150")).await;
    assert_eq!(minutes(reindex(&fleet, "ada", 4).await).await, -30);
}

#[tokio::test]
async fn without_a_key_only_equal_params_supersede() {
    let fleet = start(TASKS, &Provider::ok().await).await;

    let lines = "{\"a\":1,\"b\":2}\n{\"a\":\"1\",\"b\":2}\n{\"b\":2,\"a\":1}";
    fleet.command(&["enqueue", "ping"]).stdin(lines).output().await.ok();

    let states: Vec<String> =
        fleet.scalar("select array_agg(state order by id) from syncfleet.runs").await;
    assert_eq!(states, ["superseded", "queued", "queued"]);
}

#[tokio::test]
async fn a_run_that_has_started_stays_and_the_last_params_are_executed() {
    let gate = Gate::closed();
    let provider = Provider::start(move |_| gate.pass()).await;
    let fleet = builder(TASKS, &provider).env("WAIT", "100ms").start().await;
    let _processes = tokio::join!(fleet.worker(), fleet.coordinator());
    let started = reindex(&fleet, "ada", 0).await;
    provider.wait_for_calls(1).await;

    let burst = "select syncfleet.enqueue('reindex', jsonb_build_object('user', 'ada', 'version', n)) from generate_series(1, 50) n";
    fleet.execute(burst).await;

    provider.wait_for_calls(2).await;
    gate.open();
    fleet.wait_for_state(started, "succeeded").await;
    assert_nothing_is_left(&fleet).await;
    assert_eq!(provider.targets(), ["/ada/0", "/ada/50"]);
}

#[tokio::test]
async fn the_retry_of_an_old_run_supersedes_no_newer_params() {
    let provider = Provider::ok().await;
    let fleet = start(TASKS, &provider).await;
    let routed = reindex(&fleet, "ada", 0).await.to_string();
    let unrouted =
        fleet.enqueue("reindex", json!({ "user": "ada", "version": 1 })).await.to_string();
    fleet.cli(&["cancel", &routed, &unrouted]).await.ok();
    let newer = reindex(&fleet, "ada", 2).await;
    let _processes = tokio::join!(fleet.worker(), fleet.coordinator());

    fleet.cli(&["retry", &routed, &unrouted]).await.ok();

    fleet.wait_for_count("syncfleet.runs where state = 'succeeded'", 2).await;
    assert_eq!(fleet.run_row(newer).await["state"], "queued");
}
