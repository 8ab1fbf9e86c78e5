//! `?wait=`: an answer as soon as the run has ended.

use futures_util::future::join_all;

use super::*;

const TASKS: &str =
    "[action.echo]\nprovider = 'api'\npath = '/'\njson = '{{ params }}'\nresult = '$.n'";

#[tokio::test]
async fn far_more_requests_wait_than_there_are_connections() {
    let gate = Gate::closed();
    let provider = Provider::start(move |call| async move {
        gate.pass().await;
        Json(call.json())
    })
    .await;
    let fleet = start(TASKS, &provider).await;
    let (_worker, coordinator) = tokio::join!(fleet.worker(), fleet.coordinator());
    let (url, client) = (coordinator.url().await, http());
    let ask = async |n: u32| {
        let request = client.post(format!("{url}/v1/tasks/echo/runs?wait=10m"));
        let response = request.json(&json!({ "params": { "n": n } })).send().await.unwrap();
        assert_eq!(response.status(), 200);
        assert_eq!(response.json::<Value>().await.unwrap()["result"], n);
    };
    let meanwhile = async {
        fleet.wait_for_count("syncfleet.runs", 200).await;
        let early = client.get(format!("{url}/v1/runs/1?wait=50ms")).send().await.unwrap();
        assert_eq!(early.json::<Value>().await.unwrap()["finished_at"], Value::Null);
        let late = client.get(format!("{url}/v1/runs/1?wait=50s")).send();
        let (late, ()) = tokio::join!(late, async { gate.open() });
        assert_eq!(late.unwrap().json::<Value>().await.unwrap()["state"], "succeeded");
    };

    tokio::join!(join_all((0..200).map(ask)), meanwhile);
}

#[tokio::test]
async fn a_wait_that_ends_first_gives_the_run_as_it_stands() {
    let fleet = start(TASKS, &Provider::ok().await).await;
    let mut coordinator = fleet.coordinator().await;
    let url = coordinator.url().await;
    let runs = |wait: &str| format!("{url}/v1/tasks/echo/runs?wait={wait}");

    let (status, problem) = post(&runs("soon"), None, json!({})).await;
    assert_eq!((status, fleet.count("syncfleet.runs").await), (400, 0), "{problem}");
    let (status, run) = post(&runs("20ms"), None, json!({})).await;
    assert_eq!((status, &run["state"]), (202, &json!("queued")));
    let unknown = http().get(format!("{url}/v1/runs/99?wait=50s")).send().await.unwrap();
    assert_eq!(unknown.status(), 404);

    let shut_down = async {
        fleet.wait_for_count("syncfleet.runs", 3).await;
        coordinator.terminate().await
    };
    let long = runs("50s");
    let ((status, many), _) = tokio::join!(post(&long, None, json!([{}, {}])), shut_down);
    assert_eq!((status, &many["items"][1]["state"]), (202, &json!("queued")));
}
