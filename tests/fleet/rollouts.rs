//! Replacing workers, and two configs side by side.

use std::time::Duration;

use crate::support::*;

const CONFIG: &str = r#"
[fleet]
shutdown = "300ms"

[provider.api]
url = "${PROVIDER_URL}"
# limits

[action.work]
provider = "api"
path = "/work"
query = { run = "{{ run_id }}" }
sql = "insert into done values (:run_id)"
"#;

const ADDED_TASK: &str = r#"
[action.added]
provider = "api"
path = "/added"
"#;

const SETUP: &str = "create table done (run bigint)";

async fn enqueue(fleet: &Fleet, count: usize) {
    fleet.command(&["enqueue", "work"]).stdin("{}\n".repeat(count)).output().await.ok();
}

#[tokio::test]
async fn a_rolling_restart_under_load_spends_no_attempt_and_no_recovery() {
    // Most calls end within `shutdown`. One in ten outlasts every old worker.
    let rolled = Gate::closed();
    let provider = Provider::start(move |call| async move {
        tokio::time::sleep(Duration::from_millis(100)).await;
        if call.int("run") % 10 == 0 {
            rolled.pass().await;
        }
        Json(json!({}))
    })
    .await;
    let fleet = Fleet::start(CONFIG, SETUP, &provider).await;
    let _coordinator = fleet.coordinator().await;
    let worker = || fleet.command(&["worker", "--concurrency", "16"]).start();
    let mut workers = vec![worker().await, worker().await, worker().await];

    for place in &mut workers {
        let calls = provider.count();
        enqueue(&fleet, 100).await;
        provider.wait_for_calls(calls + 48).await;
        let mut old = std::mem::replace(place, worker().await);
        enqueue(&fleet, 30).await;
        assert!(old.terminate().await.success());
    }
    rolled.open();

    fleet.wait_for_count("syncfleet.runs where state = 'succeeded' and attempts = 1", 390).await;
    let done = fleet.row("select count(*) as rows, count(distinct run) as runs from done").await;
    assert_eq!(done, json!({ "rows": 390, "runs": 390 }));
    assert_eq!(fleet.count("syncfleet.jobs where recoveries > 0").await, 0);
    let interruptions = fleet.rows("select distinct outcome from syncfleet.attempts").await;
    assert_eq!(interruptions, json!([{ "outcome": "handed_back" }]));
}

#[tokio::test]
async fn old_processes_leave_the_runs_of_an_added_task_alone() {
    let provider = Provider::ok().await;
    let fleet = Fleet::start(CONFIG, SETUP, &provider).await;
    let new = format!("{CONFIG}{ADDED_TASK}");
    let _old = (fleet.worker().await, fleet.coordinator().await);

    // One run reaches Redis at once, and one waits for a relay that knows the task.
    fleet.command(&["run", "added"]).config(&new).output().await.ok();
    fleet.enqueue("added", json!({})).await;
    fleet.wait_for_state(fleet.enqueue("work", json!({})).await, "succeeded").await;

    let untouched = "syncfleet.runs where state = 'queued' and started_at is null";
    assert_eq!((fleet.count(untouched).await, provider.count()), (2, 1));

    let coordinator = fleet.command(&["coordinator", "--listen", "127.0.0.1:0"]);
    let _coordinator = coordinator.config(&new).start().await;
    let _worker = fleet.command(&["worker"]).config(&new).start().await;

    fleet.wait_for_count("syncfleet.runs where state = 'succeeded' and attempts = 1", 3).await;
    assert_eq!(fleet.count("syncfleet.attempts").await, 0);
}

#[tokio::test]
async fn limits_follow_the_newest_config_and_go_back_with_a_rollback() {
    let gate = Gate::closed();
    let provider = Provider::start(move |_| async move {
        gate.pass().await;
        Json(json!({}))
    })
    .await;
    let limited =
        |calls: u32| CONFIG.replace("# limits", &format!("concurrency = {calls}\ntimeout = '5m'"));
    let fleet = Fleet::start(&limited(2), SETUP, &provider).await;
    let _old = fleet.worker().await;
    enqueue(&fleet, 20).await;
    provider.wait_for_calls(2).await;

    // The new worker has room for one job, so the other two calls are the old worker's.
    let new = fleet.command(&["worker", "--concurrency", "1"]).config(&limited(5));
    let mut new = new.start().await;
    provider.wait_for_calls(5).await;
    assert_eq!(provider.count(), 5);
    gate.open();
    fleet.wait_until_idle().await;

    // The second beat shows that the old worker has acted on the answer to the first.
    assert!(new.terminate().await.success());
    let beats = "select min(expires_at)::text from syncfleet.workers";
    for _ in 0..2 {
        let before: String = fleet.scalar(beats).await;
        eventually("a worker's beat", async || fleet.scalar::<String>(beats).await != before).await;
    }
    gate.close();
    let calls = provider.count();
    enqueue(&fleet, 20).await;
    provider.wait_for_calls(calls + 2).await;
    // A ticket is in the line only once its call has been told to wait.
    eventually("a call to wait its turn", async || {
        let line: Vec<String> = fleet.redis(&["ZRANGE", "syncfleet:{api}:line", "0", "-1"]).await;
        line.iter().any(|ticket| ticket.contains('#'))
    })
    .await;
    let in_flight: i64 = fleet.redis(&["ZCARD", "syncfleet:{api}:calls"]).await;
    assert_eq!((in_flight, provider.count()), (2, calls + 2));
}
