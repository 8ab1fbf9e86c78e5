//! `await`, decided by polling.

use super::*;

const TASKS: &str = r#"
[action.export]
provider = "api"
path = "/exports"
json = { id = "{{ id }}" }
await = { path = "/jobs/{{ result.id }}", every = "50ms", until = "body.state == 'done'", failed = "body.state == 'error'" }
sql = "insert into notes (note) values (:result)"
"#;

/// A job's id is how it ends, at its fourth poll.
async fn provider() -> Provider {
    Provider::start(|call| async move {
        match (call.path.strip_prefix("/jobs/"), call.repeat) {
            (None, _) => Json(call.json()).into_response(),
            (_, 1) => StatusCode::BAD_GATEWAY.into_response(),
            (_, 0 | 2) => Json(json!({ "state": "busy" })).into_response(),
            (Some("gone"), _) => StatusCode::NOT_FOUND.into_response(),
            (Some(state), _) => Json(json!({ "state": state })).into_response(),
        }
    })
    .await
}

#[tokio::test]
async fn polls_go_on_through_failures_until_the_work_has_ended() {
    let provider = provider().await;
    let fleet = start(TASKS, &provider).await;
    let _worker = fleet.worker().await;

    let done = fleet.wait_for_state(fleet.run("export", &["id=done"]).await, "succeeded").await;
    assert_eq!(
        [&done["result"], &done["calls"], &done["attempts"]],
        [&json!({ "state": "done" }), &json!(5), &json!(1)]
    );
    for (id, cause) in [("id=error", r#"{"state":"error"}"#), ("id=gone", "HTTP 404")] {
        let failed = fleet.wait_for_state(fleet.run("export", &[id]).await, "failed").await;
        assert!(failed["error"]["message"].as_str().unwrap().contains(cause), "{failed}");
    }

    assert_nothing_is_left(&fleet).await;
    assert_eq!((notes(&fleet).await, provider.count()), (json!([{ "state": "done" }]), 15));
}

#[tokio::test]
async fn polls_pass_the_budget_and_a_callback_need_not_wait_for_it() {
    let provider = provider().await;
    let config = format!("{HEAD}quota = '3/month'\n{TASKS}");
    let fleet = Fleet::start(&config, SETUP, &provider).await;
    let _processes = tokio::join!(fleet.worker(), fleet.coordinator());
    let run = fleet.run("export", &["id=never"]).await;
    eventually("the quota", async || waiting(&fleet, run).await["reason"] == "quota").await;

    fleet.execute(&format!("select syncfleet.complete({run}, '7')")).await;

    assert_nothing_is_left(&fleet).await;
    assert_eq!((notes(&fleet).await, provider.count()), (json!([7]), 3));
}

#[tokio::test]
async fn try_shows_the_poll() {
    let fleet = start(TASKS, &Provider::ok().await).await;

    let shown = fleet.cli(&["try", "export", "id=1", r#"result={"id": 7}"#]).await.ok();

    shown.says("polls every 50ms: GET /jobs/7");
}
