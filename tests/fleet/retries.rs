//! Which `Idempotency-Key` the retry of an action sends.

use crate::support::*;

const CONFIG: &str = r#"
[provider.bank]
url = "${PROVIDER_URL}"
fast_retry = { calls = 1 }
slow_retry = { attempts = 1 }

[action.refund]
provider = "bank"
method = "POST"
path = "/refunds"
"#;

/// A fleet with one run, which has failed on `status`, as every later one will.
async fn failed_on(status: StatusCode) -> (Provider, Fleet, Process, i64) {
    let bank = Provider::start(move |_| async move { status }).await;
    let fleet = Fleet::start(CONFIG, "", &bank).await;
    let worker = fleet.worker().await;
    let run = fleet.run("refund", &[]).await;
    fleet.wait_for_state(run, "failed").await;
    (bank, fleet, worker, run)
}

/// Waits for the new run to fail, and gives it with the command's standard error.
async fn retry(fleet: &Fleet, arguments: &[&str]) -> (String, String) {
    let output = fleet.cli(&[&["retry", "--json"], arguments].concat()).await.ok();
    let run = output.json()["items"][0]["id"].as_i64().unwrap();
    fleet.wait_for_state(run, "failed").await;
    (run.to_string(), output.stderr)
}

/// For each call after the first, whether its key differs from the one before.
fn key_changes(bank: &Provider) -> Vec<bool> {
    let key = |call: &Call| call.header("idempotency-key").unwrap().to_owned();
    bank.calls().windows(2).map(|calls| key(&calls[0]) != key(&calls[1])).collect()
}

#[tokio::test]
async fn a_refused_action_keeps_its_key_unless_a_new_one_is_asked_for() {
    let (bank, fleet, _worker, first) = failed_on(StatusCode::PAYMENT_REQUIRED).await;
    let first = first.to_string();

    let (second, said) = retry(&fleet, &[&first]).await;
    assert!(said.contains(&format!("syncfleet retry --new-key {second}")), "{said}");
    fleet.cli(&["retry", "--new-key", &first]).await.exits(1).says("already retried");
    let (third, said) = retry(&fleet, &["--new-key", &second]).await;
    assert_eq!(said, "");
    assert_eq!(retry(&fleet, &["--new-key", &second]).await.0, third);
    retry(&fleet, &["--new-key", "--task", "refund"]).await;
    retry(&fleet, &["--task", "refund"]).await;

    assert_eq!(key_changes(&bank), [false, true, true, false]);
}

#[tokio::test]
async fn a_new_key_is_never_suggested_for_an_uncertain_run_and_comes_with_a_warning() {
    let (_bank, fleet, _worker, first) = failed_on(StatusCode::BAD_GATEWAY).await;

    let (second, said) = retry(&fleet, &[&first.to_string()]).await;
    assert_eq!(said, "");

    let (_, said) = retry(&fleet, &["--new-key", &second]).await;
    assert!(said.contains(&format!("warning: run {second} is uncertain")), "{said}");
}

#[tokio::test]
async fn the_api_gives_a_retry_a_new_key_on_request() {
    let (bank, fleet, _worker, mut run) = failed_on(StatusCode::PAYMENT_REQUIRED).await;
    let coordinator = fleet.coordinator().await;
    let url = coordinator.url().await;

    for body in [json!({}), json!({ "new_key": true })] {
        let answer = http().post(format!("{url}/v1/runs/{run}/retry")).json(&body).send().await;
        run = answer.unwrap().json::<Value>().await.unwrap()["id"].as_i64().unwrap();
        fleet.wait_for_state(run, "failed").await;
    }

    assert_eq!(key_changes(&bank), [false, true]);
}
