//! What a button says it did is what the stores say.

use super::*;

async fn toast(browser: &mut Chromium) -> String {
    browser.until("!document.documentElement.ariaBusy && document.querySelector('#toast p')").await;
    let text = browser.eval("document.querySelector('#toast p').textContent").await;
    text.as_str().unwrap().to_owned()
}

/// Three new failed runs, of which the last is `uncertain` if that is asked for. Returns its id.
async fn three_failed(fleet: &Fleet, uncertain: bool) -> i64 {
    let failed = format!(
        "with made as (
             insert into syncfleet.jobs (task, origin, outcome, finished_at, error, uncertain)
             select 'send', 'enqueue', 'failed', now(), syncfleet.failure('server', 'HTTP 502'), {uncertain} and n = 3
             from generate_series(1, 3) n returning id
         ) select max(id) from made"
    );
    fleet.scalar(&failed).await
}

async fn tick_three(browser: &mut Chromium, coordinator: &Process, last: i64) {
    browser.open(&format!("{}/runs?state=failed", coordinator.url().await)).await;
    for run in last - 2..=last {
        browser.click(&format!("#run-{run} input"), "").await;
    }
}

#[tokio::test]
async fn a_cancel_that_may_come_too_late_says_so_and_leaves_a_trace() {
    let answered = Gate::closed();
    let provider = Provider::start(move |_| async move {
        answered.pass().await;
        r#"{"said": 1}"#
    })
    .await;
    // A worker hears of a cancel with its heartbeat, which this puts off.
    let config = format!("[fleet]\nlease = \"1h\"\n{CONFIG}");
    let fleet =
        Fleet::builder(&config).provider(&provider).env("SYNCFLEET_TOKEN", TOKEN).start().await;
    let (_worker, coordinator) = tokio::join!(fleet.worker(), fleet.coordinator());
    let mut browser = sign_in(&coordinator, "/").await;

    let check = async |browser: &mut Chromium| {
        answered.close();
        let calls = provider.count();
        let run = fleet.run("send", &[]).await;
        provider.wait_for_calls(calls + 1).await;
        browser.open(&format!("{}/runs/{run}", coordinator.url().await)).await;

        browser.click("button", "Cancel").await;
        assert_eq!(
            toast(browser).await,
            format!("Asked run {run} to stop: an action that is under way may still succeed.")
        );
        answered.open();
        fleet.wait_for_state(run, "succeeded").await;
        browser.refresh().await;
        browser.until_it_says("#cancel-request", "asked for by dashboard:127.0.0.1").await;
        browser.until_it_says("#cancel-request", "but it came too late.").await;
        browser.fits("too-late").await;
        fleet.cli(&["show", &run.to_string()]).await.ok().says("asked for by dashboard:127.0.0.1");
    };
    browser.at_each_width(check).await;
}

#[tokio::test]
async fn a_retry_counts_only_the_runs_that_it_started() {
    let (fleet, coordinator, mut browser) = without_a_worker().await;

    let check = async |browser: &mut Chromium| {
        let last = three_failed(&fleet, false).await;
        tick_three(browser, &coordinator, last).await;
        fleet.cli(&["retry", "--task", "send"]).await.ok();

        browser.click("button", "Retry selected").await;
        let runs = format!("{}, {}, {last}", last - 2, last - 1);
        assert_eq!(
            toast(browser).await,
            format!("Retried 0 runs. Left out 3: 3 were already retried (runs {runs}).")
        );
    };
    browser.at_each_width(check).await;
}

#[tokio::test]
async fn a_retried_run_looks_dealt_with_and_leads_to_its_retry() {
    let (fleet, coordinator, mut browser) = without_a_worker().await;
    three_failed(&fleet, true).await;
    fleet.cli(&["retry", "1"]).await.ok();

    let check = async |browser: &mut Chromium| {
        browser.open(&format!("{}/runs?state=failed", coordinator.url().await)).await;
        let alarming = "[...document.querySelectorAll('tr:has(.bad)')].map(row => row.id)";
        assert_eq!(browser.eval(alarming).await, json!(["run-3", "run-2"]));
        browser.fits("retried").await;
        browser.click("#run-1 a", "retried as #4").await;
        browser.until_it_says("h1", "Run 4").await;
    };
    browser.at_each_width(check).await;
}

#[tokio::test]
async fn retrying_many_asks_first_about_those_that_are_uncertain() {
    let (fleet, coordinator, mut browser) = without_a_worker().await;

    let check = async |browser: &mut Chromium| {
        let last = three_failed(&fleet, true).await;
        let retries = format!("syncfleet.jobs where retry_of > {last} - 3");
        tick_three(browser, &coordinator, last).await;

        browser.double_click("button", "Retry selected").await;
        assert_eq!(fleet.count(&retries).await, 0, "retried without asking");
        let asked = toast(browser).await;
        assert!(asked.contains(&format!("1 of 3 runs is uncertain: #{last}.")), "{asked}");
        browser.fits("uncertain").await;
        browser.click("#toast button", "Retry only the others").await;
        browser
            .until_it_says(
                "#toast",
                &format!("Retried 2 runs. Left out 1: run {last} is uncertain."),
            )
            .await;

        browser.open(&format!("{}/tasks/send", coordinator.url().await)).await;
        browser.click("button", "Retry all failed").await;
        browser.until_it_says("#toast", "1 of 1 run is uncertain").await;
        browser.click("#toast button", "Retry anyway").await;
        browser.until_it_says("#toast", "Retried 1 run.").await;
        assert_eq!(fleet.count(&retries).await, 3);
    };
    browser.at_each_width(check).await;
}

#[tokio::test]
async fn clear_hold_releases_the_jobs_closes_the_breaker_and_leaves_anothers_pause() {
    let provider = Provider::start(|call| async move {
        let status = [StatusCode::TOO_MANY_REQUESTS, StatusCode::OK][call.number % 2];
        (status, [("retry-after", "3600")], r#"{"said": 1}"#)
    })
    .await;
    let fleet = fleet(&provider).await;
    let (_worker, coordinator) = tokio::join!(fleet.worker(), fleet.coordinator());
    let mut browser = sign_in(&coordinator, "/").await;
    let budget = "syncfleet:{api}:budget";

    let check = async |browser: &mut Chromium| {
        let run = fleet.run("send", &[]).await;
        fleet.wait_for_state(run, "retrying").await;
        let open = ["HSET", budget, "breaker_failures", "5", "breaker_open_until", "4000000000000"];
        fleet.redis::<()>(&open).await;
        browser.open(&coordinator.url().await).await;
        browser.fits("held").await;
        browser.click("#live", "Live").await;
        fleet.command(&["pause", "api"]).env("USER", "kim").output().await.ok();

        browser.click("#provider-api button", "Clear hold").await;
        let said = toast(browser).await;
        let is_due = format!("select due_at <= now() from syncfleet.jobs where id = {run}");
        assert_eq!(
            json!({
                "job is due": fleet.scalar::<bool>(&is_due).await,
                "breaker": fleet.redis::<i64>(&["HGET", budget, "breaker_open_until"]).await,
                "pauses": fleet.count("syncfleet.pauses where paused").await,
            }),
            json!({ "job is due": true, "breaker": 0, "pauses": 1 })
        );
        assert_eq!(
            said,
            "Cleared the hold of api. Closed its breaker. Released 1 job that it had told to wait. \
             Work still waits, because api is paused."
        );
        browser.click("#provider-api button", "Resume").await;
        browser.until_it_says("#toast", "Resumed api, which was paused by cli:kim.").await;
        fleet.wait_for_state(run, "succeeded").await;
    };
    browser.at_each_width(check).await;
}
