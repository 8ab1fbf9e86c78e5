//! `forget`, and what a task that was removed from the config leaves behind.

use super::shop::{PROVIDER, audit, calls_from, shop, sync, watermarks};
use crate::support::*;

const BY_ID: &str = "params = ['id']";

#[tokio::test]
async fn a_forgotten_scope_stops_alarming_and_starts_from_nothing() {
    let mended = Gate::closed();
    let provider = shop(mended).await;
    let config = format!("{PROVIDER}{}[action.note]", sync("orders", BY_ID));
    let fleet = Fleet::start(&config, "", &provider).await;
    let (_worker, coordinator) = tokio::join!(fleet.worker(), fleet.coordinator());
    let url = coordinator.url().await;
    let delete =
        async |scope| http().delete(format!("{url}/v1/syncs/{scope}")).send().await.unwrap();
    for id in [1, 2] {
        let run = fleet.enqueue("orders", json!({ "id": id })).await;
        fleet.wait_for_state(run, "succeeded").await;
    }
    let (retrying, running) = (
        fleet.enqueue("orders", json!({ "id": 500 })).await,
        fleet.run("orders", &["id=900"]).await,
    );
    fleet.wait_for_state(retrying, "retrying").await;
    fleet.wait_for_state(running, "running").await;
    fleet.execute(r#"insert into syncfleet.scopes values ('orders:shop=a%20b', 'orders', '{"shop": "a b"}')"#).await;

    fleet.cli(&["forget", "orders", "id=900"]).await.exits(3).says(&format!("run {running}"));
    assert_eq!(delete("orders:id=900").await.status(), 409);
    fleet
        .cli(&["forget", "orders", "id=3"])
        .await
        .exits(2)
        .says("nothing is stored of a scope orders:id=3");
    fleet.cli(&["forget", "orders"]).await.exits(2);
    fleet.cli(&["forget", "ordres"]).await.exits(2).says("did you mean `orders`");
    fleet.cli(&["forget", "note"]).await.exits(2).says("is an action");
    assert_eq!(
        fleet.cli_json(&["forget", "orders", "id=500"]).await,
        json!({ "scopes": ["orders:id=500"], "watermarks": 0, "cancelled": [retrying] })
    );
    fleet.cli(&["forget", "orders", "id=1"]).await.ok().says("forgot orders:id=1 (watermarks: 1,");
    assert_eq!(delete("orders:shop=a%2520b").await.status(), 200);
    assert_eq!(delete("orders:shop=a%2520b").await.status(), 404);
    mended.open();
    fleet.wait_for_state(running, "succeeded").await;

    assert_eq!(fleet.run_row(retrying).await["state"], "cancelled");
    let status = fleet.cli_json(&["status"]).await;
    let scopes = status["syncs"]["items"].as_array().unwrap().iter().map(|it| &it["scope"]);
    assert_eq!(Vec::from_iter(scopes), ["orders:id=2", "orders:id=900"]);
    let metrics = http().get(format!("{url}/metrics")).send().await.unwrap().text().await.unwrap();
    for gauge in ["failing_scopes", "stale_scopes"] {
        assert!(metrics.contains(&format!("{gauge}{{task=\"orders\"}} 0")), "{metrics}");
    }
    assert_eq!(
        audit(&fleet, "forget").await,
        ["forget orders:id=500", "forget orders:id=1", "forget orders:shop=a%20b"]
    );
    eventually("Redis to be empty", async || leftovers(&fleet).await.is_empty()).await;
    let before = provider.count();
    fleet.cli(&["run", "orders", "id=1", "--wait"]).await.ok();
    assert_eq!(calls_from(&provider, before), ["/1?since=0"]);
}

#[tokio::test]
async fn a_holder_from_before_the_scope_was_forgotten_commits_nothing() {
    let mended = Gate::closed();
    let provider = shop(mended).await;
    let writes = "params = ['id']\nsql = 'insert into writes values (:run_id)'";
    let config = format!("fleet.lease = '5m'\n{PROVIDER}{}", sync("orders", writes));
    let fleet = Fleet::start(&config, "create table writes (run bigint)", &provider).await;
    let mut worker = fleet.worker().await;
    let run = fleet.run("orders", &["id=900"]).await;
    provider.wait_for_calls(1).await;

    // As if it had been frozen for long enough to count as gone.
    worker.freeze();
    fleet.execute("delete from syncfleet.workers").await;
    fleet.command(&["forget", "orders"]).config(PROVIDER).output().await.ok();
    // The scope is back, with the epoch that the job started under.
    fleet.execute("insert into syncfleet.scopes (scope, task, params, epoch) values ('orders:id=900', 'orders', '{}', 1)").await;
    mended.open();
    worker.thaw();

    eventually("the job to let go", async || leftovers(&fleet).await.is_empty()).await;
    assert_eq!(fleet.run_row(run).await["state"], "cancelled");
    assert_eq!(fleet.count("writes").await + fleet.count("syncfleet.watermarks").await, 0);
}

#[tokio::test]
async fn nothing_is_left_of_a_removed_task_after_forget_and_cancel() {
    let provider = shop(Gate::closed()).await;
    let parts = "params = ['n']\neach = 'select generate_series(1, :n::int) as id'";
    let retired = format!(
        "{PROVIDER}{}{}[action.old_mail]\nprovider = 'shop'\npath = '/{{{{ id }}}}'\nlock = '{{{{ id }}}}'\non_failure = 'select 1'",
        sync("old_orders", BY_ID),
        sync("old_lines", parts),
    );
    let kept = "fleet.lease = '2s'\n[sync.kept]\nsql = 'select 1'\n";
    let fleet = Fleet::start(&format!("{kept}{retired}"), "", &provider).await;
    let (mut worker, mut coordinator) = tokio::join!(fleet.worker(), fleet.coordinator());
    for (task, id, state) in [
        ("old_orders", 1, "succeeded"),
        ("old_orders", 500, "retrying"),
        ("old_orders", 900, "running"),
        ("old_mail", 500, "retrying"),
        ("old_mail", 900, "running"),
    ] {
        fleet.wait_for_state(fleet.enqueue(task, json!({ "id": id })).await, state).await;
    }
    fleet.cli(&["pause", "old_mail"]).await.ok();
    fleet.command(&["enqueue", "old_mail"]).stdin("{\"id\": 1}\n".repeat(1100)).output().await.ok();
    fleet.cli(&["run", "old_lines", "n=2", "--wait"]).await.ok();
    tokio::join!(worker.kill(), coordinator.kill());
    // More parts than one transaction cancels.
    let wide = fleet.run("old_lines", &["n=1500"]).await;
    let fan_out = format!(
        "update syncfleet.jobs set phase = 'parts' where id = {wide};
         insert into syncfleet.jobs (run_id, role, task, origin, scope, turn, key)
         select id, 'part', task, origin, scope, turn, 'id=' || n from syncfleet.jobs, generate_series(1, 1500) n where id = {wide}"
    );
    fleet.execute(&fan_out).await;
    fleet.run("old_lines", &["n=3"]).await;
    fleet.enqueue("old_orders", json!({ "id": 2 })).await;
    // The provider goes too, and the dead worker's leases run out.
    fleet.write("syncfleet.toml", kept);
    fleet.execute("delete from syncfleet.workers").await;
    let lock = ["EXISTS", "syncfleet:{shop}:lock:900", "syncfleet:{shop}:lock:old_orders:id=900"];
    eventually("the leases to end", async || fleet.redis::<i64>(&lock).await == 0).await;
    let probed =
        ["HSET", "syncfleet:{shop}:budget", "last_probe", "run=000000002 scope=old_orders:id=500"];
    fleet.redis::<()>(&probed).await;
    fleet.cli(&["status"]).await.ok().says("old_orders").says("old_mail");

    assert_eq!(
        watermarks(&fleet, &["old_lines", "--part", "id=2"]).await,
        ["old_lines:n=2 id=2 20"]
    );
    fleet
        .cli(&["forget", "old_lines", "n=2"])
        .await
        .ok()
        .says("forgot old_lines:n=2 (watermarks: 2,");
    for (first, second) in
        [("forget", "old_orders"), ("cancel", "old_mail"), ("forget", "old_lines")]
    {
        let mut commands = [&["forget", second][..], &["cancel", "--task", second]];
        commands.sort_by_key(|command| command[0] != first);
        for command in commands {
            fleet.cli(command).await.ok();
        }
    }

    assert_eq!(leftovers(&fleet).await, [""; 0]);
    for budget in fleet.redis::<Vec<String>>(&["KEYS", "*:budget"]).await {
        let fields = fleet.redis::<Vec<String>>(&["HVALS", &budget]).await.join(" ");
        assert!(!fields.contains("old_"), "{budget} has {fields}");
    }
    for table in ["scopes", "failures", "watermarks", "sweeps", "jobs where outcome is null"] {
        assert_eq!(fleet.count(&format!("syncfleet.{table}")).await, 0, "{table}");
    }
    let coordinator = fleet.coordinator().await;
    let metrics = http().get(coordinator.url().await + "/metrics").send().await.unwrap();
    let metrics = metrics.text().await.unwrap();
    assert!(metrics.contains("unknown_task_runs 0"), "{metrics}");
    for shown in [metrics, fleet.cli_json(&["status"]).await.to_string()] {
        assert!(shown.contains("kept") && !shown.contains("\"old_"), "{shown}");
    }
}

#[tokio::test]
async fn a_status_goes_once_no_process_has_known_its_task_for_keep_and_watermarks_stay() {
    let config = "fleet.keep = '1h'\n[sync.kept]\n[sync.renamed]\nrenamed_from = 'former'";
    let fleet = Fleet::builder(config).start().await;
    let _others = fleet.command(&["worker"]).config("[sync.served]\n[sync.former]").start().await;
    let seed = "
        insert into syncfleet.scopes (scope, task, params, last_success_at, unknown_since)
        select task, task, '{}', now() - interval '1 year', case when task <> 'just_removed' then now() - interval '2 hours' end
        from unnest('{kept,served,former,just_removed,long_gone}'::text[]) task;
        insert into syncfleet.watermarks select scope, '', '1' from syncfleet.scopes";
    fleet.execute(seed).await;

    let _coordinator = fleet.coordinator().await;

    fleet.wait_for_count("syncfleet.scopes", 4).await;
    let sql = "select array_agg(scope || ' ' || (unknown_since is null) order by scope) from syncfleet.scopes";
    assert_eq!(
        fleet.scalar::<Vec<String>>(sql).await,
        ["former true", "just_removed false", "kept true", "served true"]
    );
    assert_eq!(watermarks(&fleet, &["long_gone"]).await, ["long_gone - 1"]);
    fleet.cli(&["forget", "long_gone"]).await.ok();
    assert_eq!(fleet.count("syncfleet.watermarks").await, 4);
}
