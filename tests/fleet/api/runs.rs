//! Starting and steering work.

use futures_util::future::join_all;

use super::*;

const NOTES: &str = "/v1/tasks/note/runs";
const TEAMS: &str = "/v1/tasks/teams/runs";

fn ids(list: &Value) -> Vec<i64> {
    list["items"].as_array().unwrap().iter().map(|run| run["id"].as_i64().unwrap()).collect()
}

#[tokio::test]
async fn of_fifty_simultaneous_requests_one_starts_the_sync_and_the_rest_name_its_run() {
    let fleet = Fleet::builder(CONFIG).start().await;
    let replicas = [Api::start(&fleet).await, Api::start(&fleet).await];

    let answers = join_all((0..50).map(|number| replicas[number % 2].post(TEAMS, ""))).await;

    let (started, refused): (Vec<_>, Vec<_>) =
        answers.iter().partition(|answer| answer.status == 202);
    assert_eq!((started.len(), fleet.count("syncfleet.runs").await), (1, 1));
    let run = started[0].json(202);
    assert_eq!((&run["origin"], &run["scope"]), (&json!("manual"), &json!("teams:league=39")));
    assert_eq!(started[0].headers["location"], format!("/v1/runs/{}", run["id"]));
    for answer in refused {
        assert_eq!(answer.problem(409, "already active")["run_id"], run["id"]);
    }
}

/// Makes a manual request wait in its transaction, after it has taken the scope's slot.
async fn catch_halfway(fleet: &Fleet, api: &Api) -> (sqlx::PgConnection, TcpStream) {
    let mut obstacle = fleet.connect().await;
    sqlx::raw_sql("begin; lock table syncfleet.audit").execute(&mut obstacle).await.unwrap();
    let request = api.begin_post(TEAMS, 2, "{}").await;
    let waiting = "pg_stat_activity where datname = current_database()
                   and wait_event_type = 'Lock' and query like 'insert into syncfleet.audit%'";
    fleet.wait_for_count(waiting, 1).await;
    (obstacle, request)
}

#[tokio::test]
async fn a_coordinator_killed_halfway_through_a_request_leaves_nothing_held() {
    let fleet = Fleet::builder(CONFIG).start().await;
    let mut api = Api::start(&fleet).await;
    let (obstacle, _request) = catch_halfway(&fleet, &api).await;

    api.coordinator.kill().await;
    drop(obstacle);

    let run = Api::start(&fleet).await.post(TEAMS, "").await.json(202);
    assert_eq!(fleet.rows("select id from syncfleet.runs").await, json!([{ "id": run["id"] }]));
}

#[tokio::test]
async fn a_request_whose_client_hangs_up_halfway_is_seen_through() {
    let provider = Provider::ok().await;
    let fleet = Fleet::start(CONFIG, "", &provider).await;
    let (api, _worker) = (Api::start(&fleet).await, fleet.worker().await);
    let (obstacle, mut request) = catch_halfway(&fleet, &api).await;

    request.shutdown().await.unwrap();
    tokio::io::copy(&mut request, &mut tokio::io::sink()).await.unwrap();
    drop(obstacle);

    fleet.wait_for_count("syncfleet.runs where state = 'succeeded'", 1).await;
    api.post(TEAMS, "").await.json(202);
}

#[tokio::test]
async fn a_key_that_the_task_has_seen_gives_its_run() {
    let fleet = Fleet::builder(CONFIG).start().await;
    let api = Api::start(&fleet).await;
    let [a, b] = ["a", "b"]
        .map(|key| json!({ "idempotency_key": key, "run_at": "2100-01-01T02:00:00+02:00" }));

    let first = api.post(NOTES, &a).await.json(202);
    let again = api.post(NOTES, &a).await.json(200);
    let mixed = ids(&api.post(NOTES, json!([b, a, b])).await.json(202));

    assert_eq!(first, again);
    assert_eq!(
        (&first["origin"], &first["next_attempt_at"]),
        (&json!("enqueue"), &json!("2100-01-01T00:00:00.000Z"))
    );
    assert_eq!((mixed[1], mixed[2]), (first["id"].as_i64().unwrap(), mixed[0]));
    assert_eq!(ids(&api.post(NOTES, json!([a, b])).await.json(200)), [mixed[1], mixed[0]]);
    assert_eq!(fleet.count("syncfleet.runs").await, 2);
}

#[tokio::test]
async fn params_and_results_keep_every_digit_and_a_trace_is_kept() {
    let provider = Provider::start(|call| async move { call.body }).await;
    let fleet = Fleet::start(CONFIG, "", &provider).await;
    let (api, _worker) = (Api::start(&fleet).await, fleet.worker().await);
    let params = r#"{"a": 123456789012345678901234567890, "b": [], "c": 0.10000000000000000001}"#;
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let request =
        api.request(Method::POST, NOTES).header("content-type", "application/json; charset=utf-8");

    let request = request.header("traceparent", trace).body(format!(r#"{{"params":{params}}}"#));
    let run = Answer::to(request).await.json(202)["id"].as_i64().unwrap();
    fleet.wait_for_state(run, "succeeded").await;

    let from_cli = fleet.cli(&["show", &run.to_string(), "--json"]).await.ok().stdout;
    for text in
        [api.get(&format!("/v1/runs/{run}")).await.text, api.get("/v1/runs").await.text, from_cli]
    {
        assert!(text.contains(&format!(r#""params":{params}"#)), "{text}");
        assert!(text.contains(&format!(r#""result":{params}"#)), "{text}");
    }
    assert_eq!(
        fleet.scalar::<String>("select options ->> 'traceparent' from syncfleet.jobs").await,
        trace
    );
}

#[tokio::test]
async fn cancels_retries_and_pauses_take_effect_and_are_audited() {
    let provider = Provider::ok().await;
    let fleet = Fleet::start(CONFIG, "", &provider).await;
    let (api, _worker) = (Api::start(&fleet).await, fleet.worker().await);

    assert_eq!(
        api.post("/v1/providers/api/pause", "").await.json(200)["waiting"]["reason"],
        "paused"
    );
    assert_eq!(api.post("/v1/tasks/note/pause", "").await.json(200)["paused"], true);
    let first = api.post(TEAMS, "").await.json(202)["id"].clone();
    api.post(&format!("/v1/runs/{first}/retry"), "").await.problem(409, "has not ended");
    assert_eq!(
        api.post(&format!("/v1/runs/{first}/cancel"), "").await.json(200)["state"],
        "cancelled"
    );
    let second = api.post(&format!("/v1/runs/{first}/retry"), "").await.json(202)["id"].clone();
    assert_eq!(api.get(&format!("/v1/runs/{first}")).await.json(200)["retried_as"], second);
    assert_eq!(provider.count(), 0);
    let resumed =
        api.post("/v1/providers/api/resume", json!({ "clear_hold": true })).await.json(200);
    assert_eq!(resumed["paused"], false);
    fleet.wait_for_state(second.as_i64().unwrap(), "succeeded").await;
    api.post(&format!("/v1/runs/{second}/cancel"), "").await.problem(409, "already ended");

    let newest = api.get("/v1/audit?limit=4").await.json(200);
    let oldest =
        api.get(&format!("/v1/audit?cursor={}", newest["next"].as_str().unwrap())).await.json(200);
    let entries = [&newest, &oldest].into_iter().flat_map(|page| page["items"].as_array().unwrap());
    let entries: Vec<_> =
        entries.map(|entry| json!([entry["operation"], entry["name"], entry["run_id"]])).collect();
    let expected = json!([
        ["clear_hold", "api", null],
        ["resume", "api", null],
        ["retry", "teams", second],
        ["cancel", "teams", first],
        ["run", "teams", first],
        ["pause", "note", null],
        ["pause", "api", null],
    ]);
    assert_eq!(json!(entries), expected);
    assert_eq!(newest["items"][0]["actor"], "api:127.0.0.1");
}

#[tokio::test]
async fn an_offer_can_be_withdrawn_until_it_is_paired() {
    let fleet = Fleet::builder(CONFIG).start().await;
    let api = Api::start(&fleet).await;
    let offer = async |side, id: Value| {
        api.post("/v1/matches/party/offers", json!({ "group": "g", "side": side, "id": id })).await
    };
    let withdraw = async |path| {
        Answer::to(api.request(Method::DELETE, &format!("/v1/matches/party/offers/{path}"))).await
    };

    offer("owner", json!("a/b")).await.json(202);
    assert_eq!(withdraw("owner/a%2Fb").await.status, 204);
    assert_eq!(offer("owner", json!(42)).await.json(202)["id"], "42");
    offer("owner", json!("42")).await.json(200);
    offer("member", json!(7)).await.json(202);
    fleet.wait_for_count("syncfleet.runs where params #>> '{owner,id}' = '42'", 1).await;

    withdraw("owner/42").await.problem(409, "paired");
    withdraw("owner/43").await.problem(404, "43");
}
