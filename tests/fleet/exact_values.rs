//! Values reach the user's tables as they were sent, through real syncs and actions.

use crate::support::*;

const CONFIG: &str = r#"
[provider.api]
url = "${PROVIDER_URL}"

[sync.items]
provider = "api"
params = ["shop"]
each = "select 36893488147419103233 as shelf -- beyond 64 bits"
path = "/items"
query = { shelf = "{{ shelf }}" }
rows = "$.items[*]"
sql = "insert into pages values (:shelf, :status, :rows)"
[sync.items.upsert]
table = "items"
key = ["shop", "id"]
columns = { shop = "{{ shop }}", id = "$.id", name = "$.name", price = "{{ row.price }}", at = "$.at", tags = "$.tags[*]", raw = "$" }

[action.echo]
provider = "api"
path = "/echo"
json = "{{ params }}"
result = { path = "$.text" }
sql = "insert into echoes values (:id, :text, :result, :result, :list, :params)"
on_failure = "insert into echoes (text) values (:error ->> 'message')"
"#;

const SCHEMA: &str = "
    create table items (shop int, id numeric, name text, price numeric, at timestamptz, tags text[],
                        raw jsonb, primary key (shop, id));
    create table pages (shelf numeric, status int, rows jsonb);
    create table echoes (id numeric, text text, bare text, quoted jsonb, list text[], params jsonb)";

const AWKWARD: &str =
    "'); drop table items; -- :id $1 {{ 7 * 7 }} ${HOME} \\ \" {a,b} NULL\r\n\u{202e}é𝄞👩‍👧";

#[tokio::test]
async fn rows_arrive_as_the_provider_sent_them() {
    let name = json!(AWKWARD);
    let first = format!(
        r#"{{"id": 36893488147419103233, "name": {name}, "price": 0.1234567890123456789012345,
            "at": 1700000000, "tags": [{name}, ""], "list": [], "object": {{}}}}"#
    );
    let body = format!(
        r#"{{"items": [{first}, {{"id": 36893488147419103232, "name": "a\u0000b", "price": null}}]}}"#
    );
    let provider = Provider::start(move |_| std::future::ready(body.clone())).await;
    let fleet = Fleet::start(CONFIG, SCHEMA, &provider).await;
    let _worker = fleet.worker().await;

    let run = fleet.run("items", &["shop=7"]).await;

    fleet.wait_for_state(run, "succeeded").await;
    let columns = "shop, id::text, name, price::text, extract(epoch from at)::int as at, tags";
    assert_eq!(
        fleet.rows(&format!("select {columns} from items order by id desc")).await,
        json!([
            { "shop": 7, "id": "36893488147419103233", "name": AWKWARD,
              "price": "0.1234567890123456789012345", "at": 1700000000, "tags": [AWKWARD, ""] },
            { "shop": 7, "id": "36893488147419103232", "name": "a\u{fffd}b", "price": null, "at": null, "tags": [] },
        ])
    );
    let same = format!(
        "items, pages where raw = $json${first}$json$ and raw = rows -> 0 and shelf = id and status = 200"
    );
    assert_eq!(fleet.count(&same).await, 1);
    assert_eq!(provider.targets(), ["/items?shelf=36893488147419103233"]);
}

#[tokio::test]
async fn params_and_results_arrive_as_the_application_sent_them() {
    let provider = Provider::start(|call| async move { call.body }).await;
    let fleet = Fleet::start(CONFIG, SCHEMA, &provider).await;
    let _processes = (fleet.coordinator().await, fleet.worker().await);
    let text = json!(AWKWARD);
    let params = format!(
        r#"$json${{"id": 36893488147419103233, "text": {text}, "list": [], "object": {{}}}}$json$"#
    );

    let run = fleet.scalar(&format!("select syncfleet.enqueue('echo', {params})")).await;

    fleet.wait_for_state(run, "succeeded").await;
    assert_eq!(
        fleet
            .row(&format!(
                "select id::text, text, bare, quoted, list, params = {params} as same from echoes"
            ))
            .await,
        json!({ "id": "36893488147419103233", "text": text, "bare": text, "quoted": text, "list": [], "same": true })
    );
}

#[tokio::test]
async fn a_missing_bind_fails_the_run_by_name() {
    let provider = Provider::start(|call| async move { call.body }).await;
    let fleet = Fleet::start(CONFIG, SCHEMA, &provider).await;
    let _processes = (fleet.coordinator().await, fleet.worker().await);

    let run = fleet.enqueue("echo", json!({ "id": 1, "text": "no list" })).await;

    assert_eq!(fleet.wait_for_state(run, "failed").await["error"]["category"], "write");
    fleet.wait_for_count("echoes where text like '%`:list`%'", 1).await;
}

#[tokio::test]
async fn a_null_key_fails_the_run_and_keeps_nothing_of_its_page() {
    let body = r#"{"items": [{"id": 1, "price": 1}, {"name": "nameless", "price": 2}]}"#;
    let provider = Provider::start(move |_| async move { body }).await;
    let fleet = Fleet::start(CONFIG, SCHEMA, &provider).await;
    let _worker = fleet.worker().await;

    let run = fleet.run("items", &["shop=7"]).await;

    let error = &fleet.wait_for_state(run, "failed").await["error"];
    assert_eq!(error["category"], "write");
    assert!(error["message"].as_str().unwrap().contains("nameless"), "{error}");
    assert_eq!(fleet.count("items").await + fleet.count("pages").await, 0);
}

#[tokio::test]
async fn numbers_keep_their_spelling_as_text_and_their_value_elsewhere() {
    let config = r#"
        provider.api = { url = "${PROVIDER_URL}" }
        [sync.versions]
        provider = "api"
        path = "/"
        rows = "$[?@.v >= 0]"
        [sync.versions.upsert]
        table = "versions"
        key = ["v"]
        columns = { v = "$.v", tag = "v{{ row.v }}", twice = "{{ row.v * 2 }}", n = "$.n" }"#;
    let schema = "create table versions (v text primary key, tag text, twice float8, n int)";
    let body = r#"[{"v":1.10,"n":1e3}, {"v":1.1,"n":2.00}, {"v":1e3,"n":-0}, {"v":-1.50}]"#;
    let provider = Provider::start(move |_| async move { body }).await;
    let fleet = Fleet::start(config, schema, &provider).await;
    let _worker = fleet.worker().await;

    fleet.wait_for_state(fleet.run("versions", &[]).await, "succeeded").await;

    assert_eq!(
        fleet.rows("select * from versions order by n").await,
        json!([
            { "v": "1e3", "tag": "v1e3", "twice": 2000, "n": 0 },
            { "v": "1.1", "tag": "v1.1", "twice": 2.2, "n": 2 },
            { "v": "1.10", "tag": "v1.10", "twice": 2.2, "n": 1000 },
        ])
    );
}
