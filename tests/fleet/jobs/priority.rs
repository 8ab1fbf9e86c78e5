//! A priority for one run.

use super::*;

const TASKS: &str = r#"
[action.send]
provider = "api"
path = "/{{ name }}"

[sync.wide]
provider = "api"
each = "select generate_series(1, 2) as id"
path = "/part"
"#;

#[tokio::test]
async fn a_run_with_a_priority_waits_in_its_own_queue_and_goes_in_that_order() {
    let provider = Provider::ok().await;
    let fleet = builder(TASKS, &provider).env("RESCAN", "100ms").start().await;
    let coordinator = fleet.coordinator().await;
    let url = format!("{}/v1/tasks/send/runs", coordinator.url().await);
    fleet.run("send", &["name=low", "--priority", "low"]).await;
    fleet.run("send", &["name=plain"]).await;
    post(&url, None, json!({ "params": { "name": "api" }, "priority": "high" })).await;
    fleet
        .execute(r#"select syncfleet.enqueue('send', '{"name": "sql"}', priority => 'high')"#)
        .await;
    let rust =
        syncfleet::enqueue("send", &json!({ "name": "rust" })).priority(syncfleet::Priority::High);
    rust.execute(fleet.pool()).await.unwrap();
    fleet.run("wide", &["--priority", "high"]).await;

    fleet.redis::<()>(&["FLUSHALL"]).await;

    for (queue, jobs) in [
        ("send:priority=high", 3),
        ("send:priority=low", 1),
        ("send", 1),
        ("wide:priority=high", 1),
    ] {
        let key = format!("syncfleet:{{api}}:queue:{queue}");
        eventually(queue, async || fleet.redis::<i64>(&["ZCARD", &key]).await == jobs).await;
    }
    assert_eq!(fleet.cli_json(&["status"]).await["providers"]["items"][0]["backlog"]["due"], 6);
    let _worker = fleet.command(&["worker", "--concurrency", "1"]).start().await;
    assert_nothing_is_left(&fleet).await;
    let mut targets = provider.targets();
    assert_eq!(targets.split_off(5), ["/plain", "/low"]);
    targets.retain(|target| target != "/part");
    assert_eq!(targets, ["/api", "/sql", "/rust"]);
}

#[tokio::test]
async fn an_unknown_priority_is_refused_everywhere() {
    let fleet = start(TASKS, &Provider::ok().await).await;
    let coordinator = fleet.coordinator().await;
    let url = format!("{}/v1/tasks/send/runs", coordinator.url().await);

    let in_sql = sqlx::raw_sql("select syncfleet.enqueue('send', priority => 'top')")
        .execute(fleet.pool())
        .await;

    assert!(in_sql.unwrap_err().to_string().contains("high, normal or low"));
    assert_eq!(post(&url, None, json!({ "priority": "top" })).await.0, 422);
    fleet.cli(&["run", "send", "--priority", "top"]).await.exits(2).says("high, normal or low");
    assert_eq!(fleet.count("syncfleet.runs").await, 0);
}
