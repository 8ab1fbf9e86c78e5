//! Seeing a scope's watermarks, and forgetting it.

use super::*;

#[tokio::test]
async fn a_stale_scope_shows_its_watermarks_and_can_be_forgotten() {
    let fleet = fleet(&Provider::ok().await).await;
    let config =
        CONFIG.replace("[action.send]", "rows = '$'\nwatermark.path = '$.at'\n[action.send]");
    let coordinator =
        fleet.command(&["coordinator", "--listen", "127.0.0.1:0"]).config(&config).start().await;
    let url = coordinator.url().await;
    let mut browser = sign_in(&coordinator, "/syncs").await;
    let seed = r#"
        insert into syncfleet.scopes (scope, task, params, last_run_id, last_success_at)
        values ('teams:label=a%20b', 'teams', '{"label": "a b"}', 1, now() - interval '1 year');
        insert into syncfleet.watermarks
        select 'teams:label=a%20b', 'team=' || n || repeat('0', 150), '"2024-06-01T00:00:00Z"' from generate_series(1, 60) n"#;

    let check = async |browser: &mut Chromium| {
        fleet.execute(seed).await;
        browser.open(&format!("{url}/syncs")).await;
        browser.fits("stale-scope").await;
        browser.click("tbody a", "Watermarks").await;
        browser.until_it_says("h1", "60 watermarks").await;
        browser.until_it_says("tbody", "2024-06-01T00:00:00Z").await;
        browser.fits("watermarks").await;
        browser.click("a", "Next page").await;
        browser.until("document.querySelectorAll('tbody tr').length === 10").await;

        browser.open(&format!("{url}/syncs")).await;
        browser.click("button", "Forget").await;
        browser.until_it_says("body", "Forgot teams:label=a%20b").await;
        assert_eq!(
            fleet.count("syncfleet.scopes").await + fleet.count("syncfleet.watermarks").await,
            0
        );
    };
    browser.at_each_width(check).await;
}
