//! What the pages say, and what their forms do.

use super::*;

#[tokio::test]
async fn the_overview_says_what_is_stale_why_it_waits_and_what_to_press() {
    let limited = Gate::closed();
    let provider = Provider::start(move |_| async move {
        let status = if limited.is_open() { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::OK };
        (status, [("retry-after", "7200")], r#"{"said": 1}"#)
    })
    .await;
    let fleet = fleet(&provider).await;
    let coordinator = fleet.coordinator().await;
    let operator = Visitor::signed_in(&coordinator, TOKEN).await;
    operator.reads("/", &["1 thing needs attention", "No worker is alive", "never synced"]).await;

    let _worker = fleet.worker().await;
    fleet.wait_for_state(fleet.run("teams", &[]).await, "succeeded").await;
    operator.reads("/", &["Nothing needs attention", "3 ok", "997 of 1,000 left"]).await;

    limited.open();
    fleet.wait_for_state(fleet.enqueue("send", json!({})).await, "retrying").await;
    fleet
        .execute("update syncfleet.scopes set last_success_at = now() - interval '48 hours'")
        .await;
    let reason = "api waits: it asked us to wait (rate_limited). The wait ends in 1h 59m.";
    let stale = ["teams label=plain is stale", "Last success 2d ago. No schedule starts it."];
    operator
        .reads("/", &[&stale[..], &[reason, "Clear hold", "1 throttled", "1 delayed"]].concat())
        .await;
    let waiting = fleet.run("teams", &[]).await;
    operator.reads(&format!("/runs/{waiting}"), &[reason]).await;
    operator.reads("/syncs?troubled=true", &["stale", reason]).await;

    limited.close();
    operator.post("/resume", &[("name", "api"), ("clear_hold", "on")]).await;
    operator.reads("/", &["Nothing needs attention"]).await;
    operator.reads("/syncs?troubled=true", &["Nothing is stale or failing"]).await;
}

#[tokio::test]
async fn failed_actions_need_attention_until_they_are_retried() {
    let mended = Gate::closed();
    let provider = Provider::start(move |_| async move {
        (if mended.is_open() { StatusCode::OK } else { StatusCode::FORBIDDEN }, r#"{"said": 1}"#)
    })
    .await;
    let fleet = fleet(&provider).await;
    let (_worker, coordinator) = tokio::join!(fleet.worker(), fleet.coordinator());
    let operator = Visitor::signed_in(&coordinator, TOKEN).await;
    let params = r#" {"id": 123456789012345678901234567890}"#;
    for _ in 0..3 {
        assert_eq!(operator.post("/tasks/send/run", &[("params", params)]).await.0, 303);
    }
    operator.reads("/", &["3 runs of send failed in the last day", "auth"]).await;

    mended.open();
    let (_, some) = operator.post("/runs/retry", &[("run", "1"), ("run", "99")]).await;
    assert!(some.contains("Retried 1 run. Left out 1: there is no run 99."), "{some}");
    let (_, rest) = operator.post("/tasks/send/retry", &[]).await;
    assert!(rest.contains("Retried 2 runs."), "{rest}");
    operator.reads("/", &["Nothing needs attention"]).await;
    operator.reads("/runs/4", &["succeeded", "Retry of#1", "123456789012345678901234567890"]).await;
}

#[tokio::test]
async fn the_charts_add_up_each_window_and_old_samples_go() {
    let fleet = fleet(&Provider::ok().await).await;
    let samples = "
        insert into syncfleet.samples (at, provider, ok, failed, running, due, delayed)
        select now() - minutes * interval '1 minute', 'api', ok, 1, 0, ok * 7, 0
        from (values (5, 1), (30, 20), (300, 300), (400, 4000)) past (minutes, ok)";
    fleet.execute(samples).await;
    let coordinator = fleet.coordinator().await;
    let operator = Visitor::signed_in(&coordinator, READ_TOKEN).await;

    operator.reads("/", &["Calls1 ok0 throttled1 failed", "peak 7now"]).await;
    operator.reads("/?window=1h", &["Calls21 ok0 throttled2 failed", "peak 140now"]).await;
    operator.reads("/?window=6h", &["Calls321 ok0 throttled3 failed", "peak 2,100now"]).await;
    fleet.wait_for_count("syncfleet.samples where ok > 0", 3).await;
    fleet.enqueue("send", json!({})).await;
    eventually("a sample", async || fleet.count("syncfleet.samples where due = 1").await > 0).await;
}

#[tokio::test]
async fn a_bad_address_or_form_gets_a_page_that_names_the_cause() {
    let mut fleet = fleet(&Provider::ok().await).await;
    let coordinator = fleet.coordinator().await;
    let operator = Visitor::signed_in(&coordinator, TOKEN).await;
    let check = |(status, page): (u16, String), wanted: u16, cause: &str| {
        assert!(
            status == wanted && page.contains("<main") && page.contains(cause),
            "{status} {page}"
        );
    };

    check(operator.get("/runs/7").await, 404, "there is no run 7");
    check(operator.get("/runs/seven").await, 400, "seven");
    check(operator.get("/runs?state=odd").await, 400, "odd");
    check(operator.get("/runs?scope=%00").await, 400, "U+0000");
    check(operator.get("/tasks/team").await, 404, "teams");
    check(operator.get("/offers?match=none").await, 404, "none");
    check(operator.get("/?window=1y").await, 400, "10m, 1h or 6h");
    for (params, cause) in [("{", "params:"), ("[]", "JSON object"), (r#"{"lable": 1}"#, "label")] {
        check(operator.post("/tasks/teams/run", &[("params", params)]).await, 422, cause);
    }
    check(operator.post("/runs/retry", &[]).await, 422, "at least one run");
    check(operator.post("/pause", &[("name", "\0")]).await, 404, "no provider or task");
    assert!((400..500).contains(&operator.post("/tasks/%00/cancel", &[]).await.0));

    fleet.redis.stop().await;
    operator.reads("/", &["Redis does not answer", "? running"]).await;
}
