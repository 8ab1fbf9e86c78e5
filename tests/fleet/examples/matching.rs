//! `examples/matching`, against a stand-in for its billing endpoint.

use super::example;
use crate::support::*;

#[tokio::test]
async fn seats_are_filled_requeued_or_held_for_review() {
    let mended = Gate::closed();
    let billing = Provider::start(move |call| async move {
        assert_eq!(call.header("authorization"), Some("Bearer billing-secret"));
        match call.json()["card"].as_str() {
            Some("declined") => StatusCode::PAYMENT_REQUIRED.into_response(),
            Some("silent") if !mended.is_open() => StatusCode::GATEWAY_TIMEOUT.into_response(),
            Some(card) => Json(json!({ "id": format!("ch_{card}") })).into_response(),
            None => StatusCode::NO_CONTENT.into_response(),
        }
    })
    .await;
    // As written, the example would go on trying for hours.
    let config = include_str!("../../../examples/matching/syncfleet.toml").replace(
        "[action.charge]",
        "[action.charge]\nslow_retry = { attempts = 1 }\nfast_retry = { calls = 1 }",
    );
    let fleet = example("matching")
        .file("syncfleet.toml", &config)
        .env("BILLING_URL", billing.url())
        .env("BILLING_TOKEN", "billing-secret")
        .start()
        .await;
    fleet.cli(&["check"]).await.ok();
    let _processes = (fleet.coordinator().await, fleet.worker().await);
    fleet.execute("select share_seats('music', 'ada', 3, 499)").await;

    for (member, card, state) in
        [("ben", "declined", "failed"), ("cy", "good", "active"), ("di", "silent", "unknown")]
    {
        fleet.execute(&format!("select join_party('music', '{member}', '{card}')")).await;
        let membership =
            format!("memberships where member = 'music/{member}' and state = '{state}'");
        fleet.wait_for_count(&membership, 1).await;
    }
    let run: i64 = fleet.scalar("select run_id from charges_to_review").await;
    mended.open();
    fleet.cli(&["retry", &run.to_string()]).await.ok();

    fleet.wait_for_count("memberships where state = 'active'", 2).await;
    assert_eq!(
        fleet.rows("select seat, member, charge_id from memberships order by member").await,
        json!([
            { "seat": "music/ada/1", "member": "music/ben", "charge_id": null },
            { "seat": "music/ada/1", "member": "music/cy", "charge_id": "ch_good" },
            { "seat": "music/ada/2", "member": "music/di", "charge_id": "ch_silent" },
        ])
    );
    let calls = billing.calls();
    assert_eq!(calls[1].json(), json!({ "card": "good", "amount": 499, "payee": "ada" }));
    assert_eq!(
        calls[2].json(),
        json!({ "service": "music", "owner": "ada", "member": "cy", "charge": "ch_good" })
    );
    assert!(
        fleet.scalar::<bool>("select syncfleet.withdraw('party', 'owner', 'music/ada/3')").await
    );
}
