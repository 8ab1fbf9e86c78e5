//! `await`, decided by callbacks, a cancel or the timeout.

use super::*;

const TOKEN: &str = "the-token";

const TASKS: &str = r#"
[action.render]
provider = "api"
lock = "{{ video | default('') }}"
path = "/render"
query = { token = "{{ callback_token }}" }
json = { run = "{{ run_id }}" }
await = { timeout = "${TIMEOUT:-1h}" }
sql = "insert into notes (run, note) values (:run_id, :result)"
on_failure = "insert into notes (run, note) values (:run_id, :error)"
then = ["publish"]

[action.publish]
sql = "insert into notes (note) values (jsonb_build_array(cast(:previous as jsonb)))"

[action.edit]
provider = "api"
lock = "{{ video }}"
"#;

struct Scene {
    fleet: Fleet,
    provider: Provider,
    worker: Process,
    coordinator: Process,
}

impl Scene {
    async fn start(provider: Provider, variables: &[(&str, &str)]) -> Self {
        let builder = builder(TASKS, &provider)
            .env("SYNCFLEET_TOKEN", TOKEN)
            .env("SYNCFLEET_READ_TOKEN", "reader");
        let fleet = variables
            .iter()
            .fold(builder, |builder, (name, value)| builder.env(name, value))
            .start()
            .await;
        let (worker, coordinator) = tokio::join!(fleet.worker(), fleet.coordinator());
        Self { fleet, provider, worker, coordinator }
    }

    /// An awaiting run, and its token.
    async fn render(&self, params: &[&str]) -> (i64, String) {
        let run = self.fleet.run("render", params).await;
        self.fleet.wait_for_state(run, "awaiting").await;
        (run, self.token(run).await)
    }

    async fn token(&self, run: i64) -> String {
        self.provider
            .wait_for_call(|call| call.json()["run"] == run)
            .await
            .param("token")
            .unwrap()
            .into()
    }

    async fn post(&self, run: i64, verb: &str, token: &str, body: Value) -> u16 {
        post(&format!("{}/v1/runs/{run}/{verb}", self.coordinator.url().await), Some(token), body)
            .await
            .0
    }
}

#[tokio::test]
async fn a_callback_ends_the_run_once_with_its_sql_and_follow_ups() {
    let scene = Scene::start(Provider::ok().await, &[]).await;
    let (fleet, (run, token)) = (&scene.fleet, scene.render(&[]).await);
    eventually("no lease", async || {
        !fleet.redis::<bool>(&["EXISTS", "syncfleet:{api}:running"]).await
    })
    .await;
    let progress = json!({ "done": 3, "total": 10, "message": "frames" });
    assert_eq!(scene.post(run, "progress", &token, progress.clone()).await, 200);
    assert_eq!(scene.post(run, "progress", &token, json!({ "total": 1 })).await, 422);
    assert_eq!(fleet.run_row(run).await["progress"], progress);
    fleet
        .cli(&["show", &run.to_string()])
        .await
        .ok()
        .says("3 of 10: frames")
        .says("awaits the outcome");
    fleet.cli(&["status"]).await.ok().says("1 awaiting");
    for (state, runs) in [("awaiting", 1), ("retrying", 0), ("queued", 0)] {
        assert_eq!(
            fleet.cli_json(&["runs", "--state", state]).await["items"].as_array().unwrap().len(),
            runs
        );
    }
    assert_eq!(notes(fleet).await, json!([]));
    // What is left to do makes no call.
    fleet.cli(&["pause", "api"]).await.ok();

    assert_eq!(
        scene.post(run, "complete", &token, json!({ "result": { "url": "a.mp4" } })).await,
        200
    );

    assert_eq!(fleet.wait_for_state(run, "succeeded").await["result"], json!({ "url": "a.mp4" }));
    for (verb, body) in
        [("complete", json!({})), ("fail", json!({})), ("progress", json!({ "done": 9 }))]
    {
        assert_eq!(scene.post(run, verb, &token, body).await, 409, "{verb}");
    }
    assert_nothing_is_left(fleet).await;
    assert_eq!(notes(fleet).await, json!([{ "url": "a.mp4" }, [{ "url": "a.mp4" }]]));
    assert_eq!(
        (fleet.run_row(run).await["progress"].take(), scene.provider.count()),
        (progress, 1)
    );
}

#[tokio::test]
async fn a_token_opens_only_its_own_run_and_is_shown_nowhere() {
    let echo = Provider::start(|call| async move {
        (if call.repeat == 0 { StatusCode::BAD_GATEWAY } else { StatusCode::ACCEPTED }, call.target)
    });
    let scene = Scene::start(echo.await, &[("RUST_LOG", "debug")]).await;
    let ((run, token), (other, _)) = (scene.render(&[]).await, scene.render(&[]).await);

    for (run, verb, token, status) in [
        (other, "complete", token.as_str(), 401),
        (999, "complete", &token, 401),
        (run, "cancel", &token, 401),
        (run, "complete", "sfcb_", 401),
        (run, "complete", "reader", 403),
        (999, "complete", TOKEN, 404),
        (other, "complete", TOKEN, 200),
    ] {
        assert_eq!(scene.post(run, verb, token, json!({})).await, status, "{verb} {run}");
    }

    let shown = scene.fleet.cli_json(&["show", &run.to_string()]).await.to_string();
    assert!(shown.contains("/render?token=[redacted]") && shown.contains("awaiting"), "{shown}");
    let views: String = scene.fleet.scalar("select json_agg(runs)::text from syncfleet.runs").await;
    for text in scene.fleet.logs().into_iter().map(|(_, log)| log).chain([shown, views]) {
        assert!(!text.contains(&token), "{text}");
    }
}

#[tokio::test]
async fn a_callback_that_comes_before_the_reply_counts_whatever_that_is() {
    let gate = Gate::closed();
    let slow = Provider::start(move |call| async move {
        gate.pass().await;
        if call.number == 0 { StatusCode::OK } else { StatusCode::BAD_GATEWAY }
    });
    let scene = Scene::start(slow.await, &[]).await;

    for result in ["first", "second"] {
        let run = scene.fleet.run("render", &[]).await;
        let token = scene.token(run).await;
        assert_eq!(scene.post(run, "complete", &token, json!({ "result": result })).await, 200);
        assert_eq!(scene.fleet.wait_for_state(run, "succeeded").await["result"], result);
    }

    gate.open();
    scene.fleet.wait_for_count("syncfleet.calls", 2).await;
    assert_nothing_is_left(&scene.fleet).await;
    assert_eq!((scene.provider.count(), scene.fleet.count("notes").await), (2, 4));
}

#[tokio::test]
async fn a_failure_may_ask_for_a_retry_which_has_a_new_key_and_a_new_token() {
    let scene = Scene::start(Provider::ok().await, &[]).await;
    let (run, first) = scene.render(&["video=1"]).await;
    let again = json!({ "message": "out of disk", "retry": true });

    assert_eq!(scene.post(run, "fail", &first, again.clone()).await, 200);

    let calls = scene.provider.wait_for_calls(2).await;
    assert_ne!(calls[0].header("idempotency-key"), calls[1].header("idempotency-key"));
    assert_eq!(scene.post(run, "complete", &first, json!({})).await, 409);
    assert_eq!(scene.post(run, "fail", calls[1].param("token").unwrap(), again.clone()).await, 200);
    let last = scene.provider.wait_for_calls(3).await.remove(2);
    assert_eq!(scene.post(run, "fail", last.param("token").unwrap(), again).await, 200);
    let failed = scene.fleet.wait_for_state(run, "failed").await;
    assert_eq!(
        (&failed["attempts"], &failed["error"]["message"]),
        (&json!(3), &json!("out of disk"))
    );
    assert_nothing_is_left(&scene.fleet).await;
    assert_eq!(scene.fleet.count("notes").await, 1);
}

#[tokio::test]
async fn in_sql_a_decision_commits_with_the_callers_transaction() {
    let scene = Scene::start(Provider::ok().await, &[]).await;
    let (fleet, (done, _), (failed, _)) =
        (&scene.fleet, scene.render(&[]).await, scene.render(&[]).await);
    let role = format!("app_of_{}", fleet.name());
    fleet.execute(&format!("create role {role}; grant usage on schema syncfleet to {role}")).await;
    let allowed = format!(
        "select has_function_privilege('{role}', 'syncfleet.complete'::regproc, 'execute')"
    );
    assert!(!fleet.scalar::<bool>(&allowed).await);
    fleet
        .execute(&format!("grant execute on function syncfleet.complete, syncfleet.fail to {role}"))
        .await;
    let as_app = |sql: String| format!("begin; set local role {role}; select {sql}");

    fleet.execute(&as_app(format!("syncfleet.fail({done}, 'undone'); rollback"))).await;
    fleet
        .execute(&as_app(format!(
            "syncfleet.complete({done}, '[1]'), syncfleet.fail({failed}, 'no codec'); commit"
        )))
        .await;

    assert_eq!(fleet.wait_for_state(done, "succeeded").await["result"], json!([1]));
    assert_eq!(fleet.wait_for_state(failed, "failed").await["error"]["message"], "no codec");
    let plain = fleet.enqueue("unknown", json!({})).await;
    for run in [done, failed, plain, 999] {
        assert!(!fleet.scalar::<bool>(&format!("select syncfleet.complete({run})")).await);
    }
}

#[tokio::test]
async fn of_a_callback_a_cancel_and_the_timeout_the_first_decides() {
    let mut scene = Scene::start(Provider::ok().await, &[]).await;
    let ((completed, _), (cancelled, token)) = (scene.render(&[]).await, scene.render(&[]).await);
    scene.worker.terminate().await;

    assert_eq!(scene.post(completed, "complete", TOKEN, json!({})).await, 200);
    assert_eq!(scene.post(completed, "cancel", TOKEN, json!({})).await, 409);
    assert_eq!(scene.post(completed, "fail", TOKEN, json!({})).await, 409);
    assert_eq!(scene.post(cancelled, "cancel", TOKEN, json!({})).await, 200);
    assert_eq!(scene.post(cancelled, "complete", &token, json!({})).await, 409);

    let _worker = scene.fleet.command(&["worker"]).env("TIMEOUT", "100ms").start().await;
    let late = scene.fleet.run("render", &["video=1"]).await;
    let error = scene.fleet.wait_for_state(late, "failed").await["error"].take();
    assert_eq!([&error["category"], &error["uncertain"]], [&json!("deadline"), &json!(true)]);
    assert_eq!(scene.post(late, "complete", TOKEN, json!({})).await, 409);
    scene.fleet.wait_for_state(completed, "succeeded").await;
    scene.fleet.wait_for_state(cancelled, "cancelled").await;
    assert_nothing_is_left(&scene.fleet).await;
}

#[tokio::test]
async fn an_awaiting_run_keeps_its_lock_also_when_redis_has_lost_it() {
    let mut scene = Scene::start(Provider::ok().await, &[]).await;
    let (run, token) = scene.render(&["video=1"]).await;
    let edit = scene.fleet.run("edit", &["video=1"]).await;
    let waiters = ["ZCARD", "syncfleet:{api}:waiting:1"];
    eventually("a waiter", async || scene.fleet.redis::<i64>(&waiters).await == 1).await;
    assert_eq!(waiting(&scene.fleet, edit).await["run_id"], run);

    scene.fleet.redis::<()>(&["DEL", "syncfleet:{api}:lock:1", "syncfleet:{api}:waiting:1"]).await;
    let second = scene.fleet.run("edit", &["video=1"]).await;
    scene.fleet.wait_for_state(scene.fleet.run("edit", &["video=2"]).await, "succeeded").await;
    assert_eq!(scene.fleet.run_row(second).await["started_at"], Value::Null);

    tokio::join!(scene.worker.kill(), scene.coordinator.kill());
    scene.fleet.redis::<()>(&["FLUSHALL"]).await;
    scene.coordinator = scene.fleet.coordinator().await;
    let holder = ["HGET", "syncfleet:{api}:lock:1", "run"];
    eventually("the lock", async || scene.fleet.redis::<Option<i64>>(&holder).await == Some(run))
        .await;
    scene.worker = scene.fleet.worker().await;
    assert_eq!(scene.post(run, "complete", &token, json!({})).await, 200);

    assert_nothing_is_left(&scene.fleet).await;
    let after = format!(
        "syncfleet.runs where task = 'edit' and started_at > (select finished_at from syncfleet.runs where id = {run})"
    );
    assert_eq!(scene.fleet.count(&after).await, 2);
}

#[tokio::test]
async fn sql_that_fails_at_the_end_makes_no_second_call() {
    let scene = Scene::start(Provider::ok().await, &[]).await;
    let (run, token) = scene.render(&[]).await;
    scene.fleet.execute("alter table notes add check (note <> '1')").await;

    scene.post(run, "complete", &token, json!({ "result": 1 })).await;

    assert_eq!(scene.fleet.wait_for_state(run, "failed").await["error"]["category"], "write");
    assert_nothing_is_left(&scene.fleet).await;
    assert_eq!(scene.provider.count(), 1);
}

#[tokio::test]
async fn a_late_callback_for_a_run_that_had_let_its_lock_go_blocks_nobody() {
    let flaky = Provider::start(|call| async move {
        if call.number < 2 { StatusCode::BAD_GATEWAY } else { StatusCode::ACCEPTED }
    });
    let scene = Scene::start(flaky.await, &[("RETRY", "1h")]).await;
    let late = scene.fleet.run("render", &["video=1"]).await;
    scene.fleet.wait_for_state(late, "retrying").await;
    let (holder, _) = scene.render(&["video=1"]).await;

    for run in [late, holder] {
        assert_eq!(scene.post(run, "complete", TOKEN, json!({})).await, 200);
    }

    assert_nothing_is_left(&scene.fleet).await;
    assert_eq!(scene.fleet.count("syncfleet.runs where state = 'succeeded'").await, 4);
}

#[tokio::test]
async fn a_lock_is_not_kept_for_a_timeout_that_redis_has_dropped() {
    let scene = Scene::start(Provider::ok().await, &[]).await;
    let (run, _) = scene.render(&["video=1"]).await;
    let holders =
        async || scene.fleet.redis::<Vec<String>>(&["HVALS", "syncfleet:{api}:lock:1"]).await;
    eventually("the lock to be kept", async || holders().await.contains(&"awaiting".into())).await;

    // As when the run ends just before a restart of PostgreSQL, after which the queues are filled anew.
    scene.fleet.execute(&format!("select syncfleet.cancel_run({run})")).await;
    scene.fleet.redis::<()>(&["DEL", "syncfleet:{api}:closing:render"]).await;

    scene.fleet.wait_for_state(scene.fleet.run("edit", &["video=1"]).await, "succeeded").await;
}

#[tokio::test]
async fn no_fast_retry_follows_a_decision() {
    let provider = Provider::start(|_| async { (StatusCode::BAD_GATEWAY, [("retry-after", "2")]) });
    let scene = Scene::start(provider.await, &[]).await;
    let run = scene.fleet.run("render", &[]).await;
    scene.fleet.wait_for_count("syncfleet.calls", 1).await;
    let calls = scene.provider.count();

    scene.post(run, "complete", TOKEN, json!({})).await;

    assert_nothing_is_left(&scene.fleet).await;
    assert_eq!(scene.provider.count(), calls);
}
