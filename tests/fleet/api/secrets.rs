//! A provider's keys stay out of everything that people or stores see.

use super::*;

const HEADER_KEY: &str = "planted-in-a-header-5f1c";
const QUERY_KEY: &str = "planted-in-a-query-9b7e";

const CONFIG: &str = r#"
[provider.api]
url = "${PROVIDER_URL}"
headers = { authorization = "Bearer ${HEADER_KEY}" }
query = { key = "${QUERY_KEY}" }
timeout = "2s"
fast_retry = { calls = 1 }
slow_retry = { initial = "1h", max = "1h" }

[sync.pages]
provider = "api"
path = "/pages"
paging = { style = "link" }
rows = "$.rows[*]"

[action.call]
provider = "api"
path = "/{{ how }}"
result = { path = "$" }
"#;

/// Repeats both keys in every way that it can.
async fn indiscreet(call: Call) -> Response {
    let echo =
        Json(json!({ "rows": [1], "target": call.target, "auth": call.header("authorization") }));
    match call.path.as_str() {
        "/pages" if call.param("page").is_none() => {
            ([("link", format!("</pages?page=2&key={QUERY_KEY}>; rel=\"next\""))], echo)
                .into_response()
        }
        "/ok" => echo.into_response(),
        "/refuse" => (StatusCode::UNAUTHORIZED, echo).into_response(),
        "/loop" => (StatusCode::FOUND, [("location", call.target)]).into_response(),
        "/hang" => std::future::pending().await,
        _ => (StatusCode::INTERNAL_SERVER_ERROR, echo).into_response(),
    }
}

async fn tables(fleet: &Fleet) -> Vec<(String, String)> {
    let names = "select array_agg(tablename::text) from pg_tables where schemaname = 'syncfleet'";
    let mut tables = Vec::new();
    for name in fleet.scalar::<Vec<String>>(names).await {
        let rows = fleet.rows(&format!("select * from syncfleet.{name}")).await;
        tables.push((name, rows.to_string()));
    }
    tables
}

async fn redis_values(fleet: &Fleet) -> Vec<(String, String)> {
    let mut values = Vec::new();
    for key in fleet.redis::<Vec<String>>(&["KEYS", "*"]).await {
        let command = match fleet.redis::<String>(&["TYPE", &key]).await.as_str() {
            "hash" => vec!["HGETALL", &key],
            "zset" => vec!["ZRANGE", &key, "0", "-1"],
            "string" | "none" => vec!["MGET", &key],
            other => panic!("{key} is a {other}"),
        };
        let value: Vec<Option<String>> = fleet.redis(&command).await;
        values.push((key.clone(), format!("{key} {value:?}")));
    }
    values
}

#[tokio::test]
async fn a_planted_key_appears_in_no_log_page_metric_redis_value_or_table() {
    let provider = Provider::start(indiscreet).await;
    let fleet = Fleet::builder(CONFIG).provider(&provider).env("RUST_LOG", "trace");
    let fleet = fleet.env("HEADER_KEY", HEADER_KEY).env("QUERY_KEY", QUERY_KEY).start().await;
    let api = Api::start(&fleet).await;
    let worker = fleet.command(&["worker", "--listen", "127.0.0.1:0"]).start().await;

    let mut runs = vec![fleet.enqueue("pages", json!({})).await];
    for how in ["ok", "refuse", "break", "loop", "hang"] {
        runs.push(fleet.enqueue("call", json!({ "how": how })).await);
    }
    fleet.wait_for_count("syncfleet.runs where state in ('queued', 'running')", 0).await;
    let second_page = provider.wait_for_call(|call| call.param("page").is_some()).await;
    assert_eq!(second_page.param("key"), Some(QUERY_KEY));
    assert!(second_page.header("authorization").unwrap().ends_with(HEADER_KEY));

    let mut seen = [tables(&fleet).await, redis_values(&fleet).await].concat();
    let mut paths = ["/", "/metrics", "/v1/tasks", "/v1/providers"].map(String::from).to_vec();
    let lists = ["runs", "syncs", "workers", "audit"].map(String::from);
    for page in lists.into_iter().chain(runs.iter().map(|run| format!("runs/{run}"))) {
        paths.extend([format!("/{page}"), format!("/v1/{page}")]);
    }
    for path in paths {
        let answer = api.get(&path).await;
        assert_eq!(answer.status, 200, "{path}");
        seen.push((path, answer.text));
    }
    let metrics = Answer::to(http().get(format!("{}/metrics", worker.url().await))).await;
    seen.push(("the worker's metrics".into(), metrics.text));
    seen.push(("status".into(), fleet.cli(&["status"]).await.ok().stdout));
    seen.extend(fleet.logs());

    assert!(seen.iter().any(|(place, text)| place == "jobs" && text.contains("/refuse?key=")));
    for (place, text) in seen {
        let leak = text.lines().find(|line| line.contains(HEADER_KEY) || line.contains(QUERY_KEY));
        assert_eq!(leak, None, "in {place}");
    }
}
