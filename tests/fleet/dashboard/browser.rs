//! What an operator does, in Chromium.

use super::*;

#[tokio::test]
async fn an_operator_starts_watches_cancels_and_retries_a_sync() {
    let (others, last, mended) = (Gate::closed(), Gate::closed(), Gate::closed());
    let provider = Provider::start(move |call| async move {
        if call.path != "/teams/3" {
            others.pass().await;
            return "{}".into_response();
        }
        last.pass().await;
        let status = if mended.is_open() { StatusCode::OK } else { StatusCode::BAD_REQUEST };
        (status, Json(json!({ "error": "no such team" }))).into_response()
    })
    .await;
    let fleet = fleet(&provider).await;
    let (_worker, coordinator) = tokio::join!(fleet.worker(), fleet.coordinator());
    let mut browser = sign_in(&coordinator, "/syncs").await;
    assert_eq!(browser.eval("document.cookie").await, "");

    browser.click("button", "Run now").await;
    browser.until_it_says("#summary", "0 of 3 parts").await;
    browser.eval("window.samePage = true").await;
    others.open();
    browser.until_it_says("#summary", "2 of 3 parts").await;
    assert_eq!(browser.eval("window.samePage").await, true);

    browser.click("nav a", "Syncs").await;
    browser.click("button", "Run now").await;
    browser.until_it_says("#toast", "teams:label=plain is already active, as run 1").await;
    browser.click("#toast a", "Open run 1").await;
    browser.click("button", "Cancel").await;
    browser.until_it_says("#state", "cancelled").await;

    last.open();
    browser.click("nav a", "Syncs").await;
    browser.click("button", "Run now").await;
    browser.until_it_says("#state", "failed").await;
    browser.until_it_says("#parts", "no such team").await;
    mended.open();
    browser.click("button", "Retry").await;
    browser.until_it_says("#state", "succeeded").await;

    let audit = "select string_agg(operation, ' ' order by id) from syncfleet.audit
                 where actor = 'dashboard:127.0.0.1'";
    assert_eq!(fleet.scalar::<String>(audit).await, "run cancel run retry");
    browser.click("button", "Sign out").await;
    browser.until("window.token").await;
    assert_eq!(browser.faults, [Value::Null; 0]);
}

#[tokio::test]
async fn markup_in_params_replies_and_errors_is_text_and_fits_a_phone() {
    let provider = Provider::start(|call| async move {
        match call.path.as_str() {
            "/send" => Json(json!({ "said": MARKUP })).into_response(),
            _ => (StatusCode::BAD_REQUEST, MARKUP).into_response(),
        }
    })
    .await;
    let fleet = fleet(&provider).await;
    let (_worker, coordinator) = tokio::join!(fleet.worker(), fleet.coordinator());
    let failed = fleet.run("teams", &[&format!("label={MARKUP}")]).await;
    let replied = fleet.run("send", &[]).await;
    fleet.wait_until_idle().await;
    let unknown = fleet.enqueue("unknown", json!({ MARKUP: MARKUP.repeat(40) })).await;
    let offer = sqlx::query("select syncfleet.offer('party', $1, 'owner', $1)").bind(MARKUP);
    offer.execute(fleet.pool()).await.unwrap();
    let mut browser = sign_in(&coordinator, "/").await;
    let phone = json!({ "width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": false });
    browser.call("Emulation.setDeviceMetricsOverride", phone).await;

    let runs = [failed, replied, unknown].map(|run| format!("/runs/{run}"));
    let others = ["/", "/syncs", "/runs", "/tasks/teams", "/offers"];
    for path in runs.iter().map(String::as_str).chain(others) {
        browser.open(&format!("{}{path}", coordinator.url().await)).await;
        browser.until_it_says("main", "<i class=planted>x</i>").await;
        let seen = "[document.querySelectorAll('.planted, main script').length,
                     document.documentElement.scrollWidth <= innerWidth,
                     document.documentElement.outerHTML.includes('planted-key')]";
        assert_eq!(browser.eval(seen).await, json!([0, true, false]), "{path}");
    }

    browser.open(&format!("{}/syncs", coordinator.url().await)).await;
    browser.click("tr:has(.failure) button", "Run now").await;
    browser.until("window.timeline").await;
    let again = format!(
        "syncfleet.runs where params = (select params from syncfleet.runs where id = {failed})"
    );
    assert_eq!(fleet.count(&again).await, 2);
    assert_eq!(browser.faults, [Value::Null; 0]);
}

#[tokio::test]
async fn updates_leave_alone_what_is_typed_selected_or_ticked_and_say_when_they_stop() {
    let provider = Provider::ok().await;
    let fleet = fleet(&provider).await;
    let mut coordinator = fleet.coordinator().await;
    let mut browser = sign_in(&coordinator, "/runs").await;
    let listed = |run| format!("document.getElementById('run-{run}')");

    browser.click("[name=search]", "").await;
    browser.type_text("half a tho").await;
    let first = fleet.run("send", &[]).await;
    browser.until(&listed(first)).await;
    assert_eq!(browser.eval("document.activeElement.value").await, "half a tho");

    browser
        .eval(&format!(
            "document.activeElement.blur(); getSelection().selectAllChildren({})",
            listed(first)
        ))
        .await;
    let second = fleet.run("send", &[]).await;
    browser.until_it_says("#live", "Held").await;
    assert_eq!(
        browser.eval(&format!("!!{} || getSelection().isCollapsed", listed(second))).await,
        false
    );
    browser.eval("getSelection().empty()").await;
    browser.until(&listed(second)).await;

    browser.click("#all", "").await;
    browser.until_it_says("#live", "Held").await;
    browser.click("button", "Cancel selected").await;
    browser.until_it_says("#toast", "Cancelled 2 runs.").await;
    browser.click(&format!("#run-{second} input"), "").await;
    browser.click("button", "Retry selected").await;
    browser.until_it_says("#toast", "Retried 1 run.").await;
    browser.until(&listed(second + 1)).await;

    coordinator.kill().await;
    browser.until_it_says("#trouble", "The coordinator does not answer").await;
    assert_eq!(browser.faults, [Value::Null; 0]);
}
