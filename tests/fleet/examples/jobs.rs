//! `examples/jobs`, with its own service.

use super::{enqueue, example};
use crate::support::*;

#[tokio::test]
async fn the_service_does_a_quick_job_and_a_long_one() {
    let fleet = example("jobs").env("SYNCFLEET_TOKEN", "secret").start().await;
    fleet.cli(&["check"]).await.ok();
    let coordinator = fleet.coordinator().await;
    let service = Command::of("python3", fleet.folder(), &["service.py"]).env("PORT", "0");
    let service =
        service.env("SYNCFLEET_URL", coordinator.url().await).env("SECONDS_A_PAGE", "0.01");
    let service = service.env("no_proxy", "*").spawn();
    let _worker = fleet.command(&["worker"]).env("SERVICE_URL", service.url().await).start().await;
    fleet.execute("insert into reports (title) values ('fine'), ('broken')").await;

    let quick =
        http().post(format!("{}/v1/tasks/count_words/runs?wait=50s", coordinator.url().await));
    let quick = quick.bearer_auth("secret").json(&json!({ "params": { "text": "one two three" } }));
    let long = enqueue(&fleet, "report", json!({ "id": 1, "pages": 3 })).await;
    enqueue(&fleet, "report", json!({ "id": 2, "pages": "many" })).await;

    assert_eq!(
        quick.send().await.unwrap().json::<Value>().await.unwrap()["result"],
        json!({ "words": 3 })
    );
    assert_eq!(fleet.wait_for_state(long, "succeeded").await["progress"]["done"], 2);
    fleet.wait_for_count("reports where url = '/reports/1.pdf' or error like '%many%'", 2).await;
}
