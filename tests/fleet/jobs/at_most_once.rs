//! `at_most_once`: no repeat after a call that may have taken effect.

use super::*;

const TASKS: &str = r#"
[action.send]
provider = "api"
at_most_once = true
method = "POST"
path = "/{{ status }}"
sql = "insert into notes (note) values (to_jsonb(1 / cast(:divisor as integer)))"
"#;

async fn send(fleet: &Fleet, status: u16, divisor: u8) -> i64 {
    fleet.run("send", &[&format!("status={status}"), &format!("divisor={divisor}")]).await
}

#[tokio::test]
async fn only_a_call_that_surely_had_no_effect_is_repeated() {
    let provider = Provider::start(|call| async move {
        if call.repeat < 3 { call.path[1..].parse().unwrap() } else { StatusCode::OK }
    })
    .await;
    let fleet = start(TASKS, &provider).await;
    let _worker = fleet.worker().await;

    for (status, divisor, state, calls) in
        [(408, 1, "succeeded", 4), (503, 1, "failed", 1), (200, 0, "failed", 1)]
    {
        let run = fleet.wait_for_state(send(&fleet, status, divisor).await, state).await;

        assert_eq!(run["calls"], calls, "{run}");
        assert_eq!(run["error"]["uncertain"] == true, state == "failed", "{run}");
    }
    assert_eq!(provider.count(), 6);
}

#[tokio::test]
async fn the_job_of_a_worker_that_was_killed_or_shut_down_is_not_called_again() {
    let gate = Gate::closed();
    let provider = Provider::start(move |_| gate.pass()).await;
    let config = format!("{}{TASKS}", HEAD.replace("[fleet]", "[fleet]\nshutdown = '10ms'"));
    let fleet = Fleet::start(&config, SETUP, &provider).await;
    let (mut killed, first) = (fleet.worker().await, send(&fleet, 200, 1).await);
    provider.wait_for_calls(1).await;
    killed.kill().await;
    let (mut stopped, second) = (fleet.worker().await, send(&fleet, 200, 1).await);
    provider.wait_for_calls(2).await;
    stopped.terminate().await;
    gate.open();

    let _worker = fleet.worker().await;

    for run in [first, second] {
        let error = fleet.wait_for_state(run, "failed").await["error"].take();
        assert_eq!([&error["category"], &error["uncertain"]], [&json!("lost"), &json!(true)]);
    }
    assert_eq!(provider.count(), 2);
    fleet.cli(&["retry", &first.to_string()]).await.ok();
    fleet.wait_for_count("notes", 1).await;
}

#[tokio::test]
async fn a_job_that_went_back_to_wait_for_the_budget_is_still_called() {
    let provider = Provider::start(|call| async move {
        let status = if call.number == 0 { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::OK };
        (status, [("retry-after", "3")])
    })
    .await;
    let fleet = start(TASKS, &provider).await;
    let mut worker = fleet.worker().await;
    let run = send(&fleet, 200, 1).await;
    fleet.wait_for_count("syncfleet.calls", 1).await;
    worker.kill().await;

    let _worker = fleet.worker().await;

    fleet.wait_for_state(run, "succeeded").await;
}
