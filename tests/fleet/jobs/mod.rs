//! What makes actions a job queue: order, debounce, batches, `at_most_once`, `await` and priorities.

mod at_most_once;
mod awaiting;
mod batches;
mod debounce;
mod mistakes;
mod ordered;
mod polls;
mod priority;
mod waiting;

use crate::support::*;

/// Nothing waits for the rescan, so what is queued was queued by whoever made it.
const HEAD: &str = r#"
[fleet]
lease = "2s"
rescan = "${RESCAN:-1h}"

[provider.api]
url = "${PROVIDER_URL}"
timeout = "10m"
fast_retry = { calls = 2, initial = "10ms" }
slow_retry = { attempts = 3, initial = "${RETRY:-50ms}", multiplier = 1, max = "1h" }
breaker = { failures = 1000 }
"#;

const SETUP: &str = "create table notes (number serial, run bigint, note jsonb)";

fn builder(tasks: &str, provider: &Provider) -> Builder {
    Fleet::builder(&format!("{HEAD}{tasks}")).setup(SETUP).provider(provider)
}

async fn start(tasks: &str, provider: &Provider) -> Fleet {
    builder(tasks, provider).start().await
}

async fn notes(fleet: &Fleet) -> Value {
    fleet.scalar("select coalesce(jsonb_agg(note order by number), '[]') from notes").await
}

/// The status and the body.
async fn post(url: &str, token: Option<&str>, body: Value) -> (u16, Value) {
    let request = token.into_iter().fold(http().post(url), |request, it| request.bearer_auth(it));
    let response = request.json(&body).send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

async fn waiting(fleet: &Fleet, run: i64) -> Value {
    fleet.cli_json(&["show", &run.to_string()]).await["waiting"].take()
}

async fn assert_nothing_is_left(fleet: &Fleet) {
    fleet.wait_for_count("syncfleet.jobs where outcome is null", 0).await;
    eventually("an empty Redis", async || match leftovers(fleet).await {
        keys if keys.is_empty() => Ok(()),
        keys => Err(keys.join(" ")),
    })
    .await;
    assert_eq!(
        fleet.count("syncfleet.places").await + fleet.count("syncfleet.awaited_locks").await,
        0
    );
}
