//! Finding the rows that were set aside, and discarding them.

use super::*;

#[tokio::test]
async fn rejects_lead_from_the_overview_to_their_rows_and_can_be_discarded() {
    let fleet = fleet(&Provider::ok().await).await;
    let coordinator = fleet.coordinator().await;
    let url = coordinator.url().await;
    let mut browser = sign_in(&coordinator, "/").await;
    let seed = r#"
        insert into syncfleet.rejected_rows (task, identity, scope, run_id, job_id, target, reason, key, original, params, context)
        select 'teams', n, 'teams', 1, 1, 'teams', '<b>' || repeat('long', 60), jsonb_build_object('id', n),
               jsonb_build_object('name', '<i>' || repeat('wide', 99)), '{}', '{}'
        from generate_series(1, 60) n"#;

    let check = async |browser: &mut Chromium| {
        fleet.execute(seed).await;
        browser.open(&url).await;
        browser.until_it_says("#attention", "has set 60 rows aside").await;
        browser.click("#attention a", "See rejects").await;
        browser.until_it_says("h1", "60 rows").await;
        browser.click("summary", "As it came").await;
        browser.until_it_says("tbody", "<i>wide").await;
        browser.until_it_says("tbody", "<b>long").await;
        browser.fits("rejects").await;
        browser.click("button", "Replay all").await;
        browser.until_it_says("body", "no longer has an `upsert`").await;

        browser.click("button", "Discard all").await;
        browser.until_it_says("body", "Discarded 60 rejects").await;
        assert_eq!(fleet.count("syncfleet.rejects").await, 0);
    };
    browser.at_each_width(check).await;
}
