//! Work in every state, left by the previous release, and how it must end.

use super::previous;
use crate::support::*;

const ENDED: &str = "select * from syncfleet.runs where finished_at is not null";
const HELD_BACK: &str = "task in ('paused_task', 'of_paused', 'of_held')";

/// Until `mended` is open, some calls hang and some fail.
pub async fn provider(mended: Gate) -> Provider {
    Provider::start(move |call| async move {
        let (hangs, fails) = match call.path.as_str() {
            "/orders" => {
                let part = (call.int("store"), call.int("shelf"), call.int("since"));
                (
                    part == (1, 2, 22) && call.int("page") == 2 || part == (2, 1, 0),
                    part == (1, 3, 32),
                )
            }
            _ => (call.param("card") == Some("slow"), call.param("card") == Some("flaky")),
        };
        if hangs {
            mended.pass().await;
        }
        match call.path.as_str() {
            _ if fails && !mended.is_open() => StatusCode::SERVICE_UNAVAILABLE.into_response(),
            _ if call.param("card") == Some("declined") => {
                StatusCode::PAYMENT_REQUIRED.into_response()
            }
            "/held" if !mended.is_open() => {
                (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "3600")]).into_response()
            }
            "/orders" => {
                let updated = call.int("since") + 10 * call.int("shelf") + call.int("page");
                let name = format!("{} {} {updated}", call.int("store"), call.int("shelf"));
                Json(json!({ "pages": 2, "orders": [{ "name": name, "updated": updated }] }))
                    .into_response()
            }
            _ => Json(json!({})).into_response(),
        }
    })
    .await
}

async fn offer(fleet: &Fleet, side: &str, id: &str, card: &str) {
    let data = json!({ "card": card });
    fleet
        .execute(&format!("select syncfleet.offer('party', 'all', '{side}', '{id}', '{data}')"))
        .await;
}

async fn remember(fleet: &Fleet, name: &str, value: Value) {
    let insert = sqlx::query("insert into remembered values ($1, $2)").bind(name).bind(value);
    insert.execute(fleet.pool()).await.unwrap();
}

async fn remembered(fleet: &Fleet, name: &str) -> Value {
    fleet.scalar(&format!("select value from remembered where name = '{name}'")).await
}

/// Without times, which a stored fleet has moved, and without the columns that its view lacked.
async fn history(fleet: &Fleet, runs: &str) -> Value {
    let sql = format!(
        "select to_jsonb(run) - '{{created_at,started_at,finished_at,retried_as,progress,rejected}}'::text[] as run,
                extract(epoch from finished_at - created_at)::text as took
         from ({runs}) run order by id"
    );
    fleet.rows(&sql).await
}

async fn enqueue_with_a_key(fleet: &Fleet) -> i64 {
    fleet.scalar("select syncfleet.enqueue('note', '{}', 'once')").await
}

/// Returns the previous release's worker and coordinator, in the middle of it all.
pub async fn begin(fleet: &Fleet, provider: &Provider) -> [Process; 2] {
    previous(fleet, &["migrate"]).output().await.ok();
    let worker = previous(fleet, &["worker"]).start().await;
    let coordinator = previous(fleet, &["coordinator", "--listen", "127.0.0.1:0"]).start().await;

    fleet.enqueue("orders", json!({ "store": 1 })).await;
    fleet.enqueue("charge", json!({ "card": "good" })).await;
    fleet.enqueue("charge", json!({ "card": "declined" })).await;
    remember(fleet, "keyed run", enqueue_with_a_key(fleet).await.into()).await;
    fleet.wait_for_count("effects", 5).await;
    fleet.wait_until_idle().await;
    remember(fleet, "history", history(fleet, ENDED).await).await;

    for name in ["paused_task", "paused"] {
        previous(fleet, &["pause", name]).output().await.ok();
    }
    for task in ["paused_task", "of_paused", "of_held"] {
        fleet.enqueue(task, json!({})).await;
    }
    fleet.wait_for_count("syncfleet.budgets where hold_until_ms > 0", 1).await;

    // Store 1 has a part done, one between pages and one retrying. Store 2 has a run that follows.
    fleet.enqueue("orders", json!({ "store": 1 })).await;
    fleet.enqueue("orders", json!({ "store": 2 })).await;
    fleet.wait_for_count("pages", 6 + 3 + 4).await;
    fleet.enqueue("orders", json!({ "store": 2 })).await;

    let running = fleet.enqueue("charge", json!({ "card": "slow" })).await;
    let call = provider.wait_for_call(|call| call.param("card") == Some("slow")).await;
    remember(fleet, "running", json!([running, call.header("idempotency-key").unwrap()])).await;
    // It waits for the lock.
    fleet.enqueue("charge", json!({ "card": "slow" })).await;
    fleet.enqueue("charge", json!({ "card": "flaky" })).await;
    for (id, card) in [("1", "slow"), ("2", "flaky")] {
        offer(fleet, "owner", id, "").await;
        offer(fleet, "member", id, card).await;
    }
    offer(fleet, "owner", "3", "").await;

    let open = "syncfleet.jobs where outcome is null and task <> 'of_held' and";
    fleet.wait_for_count(&format!("{open} phase = 'queued' and attempts > 0"), 3).await;
    fleet.wait_for_count(&format!("{open} phase = 'running' and attempts = 0"), 4).await;
    fleet.wait_for_count(&format!("{open} phase = 'following'"), 1).await;
    [worker, coordinator]
}

/// With today's processes running and the provider mended.
pub async fn assert_ends_rightly(fleet: &Fleet, provider: &Provider) {
    offer(fleet, "member", "3", "good").await;
    fleet.wait_for_count("syncfleet.offers where state = 'used'", 6).await;
    let open = "syncfleet.runs where finished_at is null";
    fleet.wait_for_count(&format!("{open} and not {HELD_BACK}"), 0).await;

    assert_eq!(fleet.count(&format!("{open} and {HELD_BACK}")).await, 3);
    assert!(!provider.targets().contains(&"/paused".to_owned()));
    fleet.cli(&["resume", "paused_task"]).await.ok();
    fleet.cli(&["resume", "paused"]).await.ok();
    let behind_the_hold = fleet.run("of_held", &[]).await;
    fleet.wait_for_count(&format!("{open} and task <> 'of_held'"), 0).await;
    assert_eq!(fleet.count("syncfleet.calls where request like '%/held%'").await, 1);
    let in_an_hour = "select id from syncfleet.runs where next_attempt_at > now() + '30 minutes'";
    let told_to_wait: i64 = fleet.scalar(in_an_hour).await;
    fleet.cli(&["cancel", &told_to_wait.to_string()]).await.ok();
    fleet.cli(&["resume", "held", "--clear-hold"]).await.ok();
    fleet.wait_for_state(behind_the_hold, "succeeded").await;
    fleet.wait_until_idle().await;

    let others = format!("syncfleet.runs where id <> {told_to_wait}");
    let unsuccessful = format!("select params, state from {others} and state <> 'succeeded'");
    let declined = json!([{ "params": { "card": "declined" }, "state": "failed" }]);
    assert_eq!(fleet.rows(&unsuccessful).await, declined);
    let not_once = format!(
        "select id, task from {others}
         and task <> 'plain' and (select count(*) from effects where run = id) <> 1"
    );
    assert_eq!(fleet.rows(&not_once).await, json!([]));
    assert_eq!(fleet.count("syncfleet.runs where task = 'join'").await, 3);
    assert_eq!(fleet.count("syncfleet.jobs where cardinality(follow_ups) = 1").await, 4);

    assert_syncs_are_whole(fleet, provider).await;
    let before = remembered(fleet, "history").await;
    let first = format!("{ENDED} order by id limit {}", before.as_array().unwrap().len());
    assert_eq!(history(fleet, &first).await, before);
    assert_eq!(enqueue_with_a_key(fleet).await, remembered(fleet, "keyed run").await);
    let running = remembered(fleet, "running").await;
    let call =
        provider.wait_for_call(|call| call.param("run") == Some(&running[0].to_string())).await;
    assert_eq!(call.header("idempotency-key"), running[1].as_str());
}

/// Each store was synced twice, the second time from the watermarks of the first.
async fn assert_syncs_are_whole(fleet: &Fleet, provider: &Provider) {
    let pages =
        "select array_agg(pages) from (select count(*) as pages from pages group by run) runs";
    assert_eq!(fleet.scalar::<Vec<i64>>(pages).await, [6; 4]);
    let expected = "
        select concat_ws(' ', store, shelf, (10 * shelf + 2) * earlier + 10 * shelf + page) as name
        from generate_series(1, 2) store, generate_series(1, 3) shelf,
             generate_series(0, 1) earlier, generate_series(1, 2) page order by 1";
    assert_eq!(fleet.rows("select name from orders order by 1").await, fleet.rows(expected).await);
    assert_eq!(fleet.count("syncfleet.scope_status where status = 'ok'").await, 2);

    fleet.cli(&["run", "orders", "store=1", "--wait"]).await.ok();
    for shelf in 1..=3 {
        let asked = |call: &Call| call.path == "/orders" && call.int("shelf") == shelf;
        let last = provider.calls().into_iter().rfind(asked).unwrap();
        assert_eq!(last.int("since"), 2 * (10 * shelf + 2));
    }
}
