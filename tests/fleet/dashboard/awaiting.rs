//! Following a run that awaits.

use super::*;

#[tokio::test]
async fn an_awaiting_run_shows_its_progress_as_text_and_can_be_cancelled() {
    let provider = Provider::ok().await;
    let fleet = fleet(&provider).await;
    fleet.write(
        "syncfleet.toml",
        &CONFIG.replace("[match.party]", "await = {}\n[match.party]").replace("$.said", "$"),
    );
    let (_worker, coordinator) = tokio::join!(fleet.worker(), fleet.coordinator());
    let (url, mut browser) = (coordinator.url().await, sign_in(&coordinator, "/").await);

    let check = async |browser: &mut Chromium| {
        let run = fleet.run("send", &[]).await;
        fleet.wait_for_state(run, "awaiting").await;
        let report = http().post(format!("{url}/v1/runs/{run}/progress")).bearer_auth(TOKEN);
        report.json(&json!({ "done": 3, "total": 10, "message": MARKUP })).send().await.unwrap();

        browser.open(&format!("{url}/runs?state=awaiting")).await;
        browser.until_it_says(&format!("#run-{run}"), "3 of 10").await;
        browser.fits("awaiting-list").await;
        browser.open(&format!("{url}/runs/{run}")).await;
        browser.until_it_says("#summary", MARKUP).await;
        browser.until_it_says("#wait", "awaits the outcome").await;
        browser.fits("awaiting").await;
        browser.click("button", "Cancel").await;
        fleet.wait_for_state(run, "cancelled").await;
    };
    browser.at_each_width(check).await;
}
