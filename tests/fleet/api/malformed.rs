//! Requests that must get a problem, and change nothing.

use tokio::io::AsyncReadExt;

use super::*;

const NOTES: &str = "/v1/tasks/note/runs";
const TEAMS: &str = "/v1/tasks/teams/runs";
const OFFERS: &str = "/v1/matches/party/offers";

/// A request whose params are `depth` levels deep.
fn nested(depth: usize) -> String {
    format!(r#"{{"params":{{"a":{}{}}}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1))
}

#[tokio::test]
async fn a_bad_body_gets_a_problem_that_names_its_cause() {
    let fleet = Fleet::builder(CONFIG).start().await;
    let api = Api::start(&fleet).await;
    let big_params = json!({ "params": { "text": "x".repeat(1000) } }).to_string();
    let many = format!("[{}{{}}]", "{},".repeat(10_000));

    for (path, body, status, cause) in [
        (NOTES, r#"{"params":"#, 400, "not JSON"),
        (NOTES, "{} {}", 400, "not JSON"),
        (NOTES, &"[".repeat(90_000), 400, "not JSON"),
        (NOTES, "7", 422, "expected a JSON object"),
        (NOTES, "[{}, []]", 422, "item 1: expected a JSON object"),
        (NOTES, r#"{"param":{}}"#, 422, "unknown field `param`"),
        (NOTES, r#"{"params":[]}"#, 422, "params: expected a JSON object"),
        (NOTES, r#"{"params":{"a":"\u0000"}}"#, 422, "U+0000"),
        (NOTES, r#"{"params":{"a":"\ud800"}}"#, 422, "params"),
        (NOTES, r#"{"params":{"a":1e999999}}"#, 422, "overflows"),
        (NOTES, &nested(129), 422, "128 levels"),
        (NOTES, &nested(40_000), 422, "128 levels"),
        (NOTES, r#"{"idempotency_key":""}"#, 422, "idempotency key"),
        (NOTES, r#"{"idempotency_key":7}"#, 422, "idempotency_key"),
        (NOTES, r#"{"run_at":"2030-01-01T00:00:00"}"#, 422, "run_at"),
        (NOTES, r#"{"run_at":"9999-06-01T00:00:00Z"}"#, 422, "year 9999"),
        (NOTES, &big_params, 413, "limit is 1000"),
        (NOTES, &many, 413, "limit is 10000"),
        (NOTES, &" ".repeat(5_000_000), 413, "limit of 100000 bytes"),
        (TEAMS, r#"{"params":{"leage":1}}"#, 422, "`league`"),
        (TEAMS, r#"[{}, {"params":{"league":"39"}}]"#, 422, "twice"),
        ("/v1/tasks/taems/runs", "{}", 404, "`teams`"),
        ("/v1/providers/api/resume", r#"{"clear_hold":"yes"}"#, 422, "clear_hold"),
        (OFFERS, r#"{"group":"g","side":"owner"}"#, 422, "missing field `id`"),
        (OFFERS, r#"{"group":"g","side":"guest","id":1}"#, 422, "guest"),
        (OFFERS, r#"{"group":[],"side":"owner","id":1}"#, 422, "group: expected a string"),
    ] {
        api.post(path, body).await.problem(status, cause);
    }
    let post = || api.request(Method::POST, NOTES);
    Answer::to(post().form(&[("a", "b")])).await.problem(415, "application/json");
    Answer::to(post().body(b"\"\xff\"".to_vec()).header("content-type", "application/json"))
        .await
        .problem(400, "not JSON");
    let chunks =
        futures_util::stream::iter((0..200).map(|_| std::io::Result::Ok(" ".repeat(1000))));
    Answer::to(post().body(reqwest::Body::wrap_stream(chunks))).await.problem(413, "limit");
    assert_eq!(fleet.count("syncfleet.runs").await, 0);

    for body in [&nested(128), "\u{feff}{}\r\n", ""] {
        assert_eq!(api.post(NOTES, body).await.status, 202, "{body}");
    }
}

#[tokio::test]
async fn a_bad_path_query_or_method_gets_a_problem() {
    let fleet = Fleet::builder(CONFIG).start().await;
    let api = Api::start(&fleet).await;

    for (path, status, cause) in [
        ("/v1/nothing", 404, "no route"),
        ("/v1/runs/7", 404, "no run 7"),
        ("/v1/runs/seven", 400, "seven"),
        ("/v1/runs/99999999999999999999", 400, "99999999999999999999"),
        ("/v1/runs/%ff", 400, "UTF-8"),
        ("/v1/runs?state=done", 400, "`succeeded`"),
        ("/v1/runs?status=failed", 400, "unknown field `status`"),
        ("/v1/runs?limit=201", 400, "1 to 200"),
        ("/v1/runs?cursor=x", 400, "cursor"),
        ("/v1/syncs?task=%00", 400, "U+0000"),
        (NOTES, 405, "does not take GET"),
    ] {
        api.get(path).await.problem(status, cause);
    }
    assert_eq!(api.get(NOTES).await.headers["allow"], "POST");
    api.post("/v1/providers/teams/pause", "").await.problem(404, "provider");
    api.post("/v1/tasks/api/pause", "").await.problem(404, "task");
    api.post("/v1/providers/api/resume?clear_hold=true", "").await.problem(400, "clear_hold");
    assert_eq!(fleet.count("syncfleet.audit").await, 0);
}

#[tokio::test]
async fn a_body_that_stalls_is_given_up_on_and_holds_nothing_meanwhile() {
    let fleet = Fleet::builder(CONFIG).start().await;
    let api = Api::start(&fleet).await;

    let mut stalled = api.begin_post(TEAMS, 100, "{}").await;
    api.post(TEAMS, "{}").await.json(202);

    let mut answer = String::new();
    tokio::time::timeout(DEADLINE, stalled.read_to_string(&mut answer)).await.unwrap().unwrap();
    assert!(answer.starts_with("HTTP/1.1 408") && answer.contains("too slowly"), "{answer}");
}
