//! What a new user does: `init`, `try`, and the recipes of docs/any-api.md, read from that page.

use std::{collections::BTreeMap, fs, path::Path};

use crate::support::*;

/// The first code block of the page that contains `text`.
fn documented(text: &str) -> String {
    let page = fs::read_to_string(repository("docs/any-api.md")).unwrap();
    let block = page.split("```").skip(1).step_by(2).find(|block| block.contains(text));
    block.unwrap().split_once('\n').unwrap().1.to_owned()
}

fn products(call: &Call, names: &[&str]) -> Json<Value> {
    let page = call.int("page");
    let product =
        json!({ "id": page, "name": names[page as usize - 1], "price": { "amount": 1.5 } });
    Json(json!({ "products": [product], "pages": names.len() }))
}

fn shop(toml: &str, provider: &Provider) -> Builder {
    let builder = Fleet::builder(toml).file("schema.sql", &documented("create table"));
    builder.env("SHOP_URL", provider.url()).env("SHOP_KEY", "the-shops-key")
}

/// `syncfleet try`, with no stores.
async fn try_alone(toml: &str, provider: &Provider, arguments: &[&str]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("schema.sql"), "").unwrap();
    let command = Command::new(folder.path(), &[&["try"], arguments].concat()).config(toml);
    command.env("SHOP_URL", provider.url()).env("SHOP_KEY", "the-shops-key").output().await
}

fn files(folder: &Path) -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().display().to_string();
        if entry.path().is_dir() {
            let inner = files(&entry.path()).into_iter();
            found.extend(inner.map(|(path, text)| (format!("{name}/{path}"), text)));
        } else {
            found.insert(name, fs::read_to_string(entry.path()).unwrap());
        }
    }
    found
}

#[tokio::test]
async fn init_writes_every_file_of_every_example() {
    let folder = tempfile::tempdir().unwrap();
    let examples = fs::read_dir(repository("examples")).unwrap().map(|entry| entry.unwrap().path());
    for example in examples.filter(|path| path.join("syncfleet.toml").exists()) {
        let name = example.file_name().unwrap().to_str().unwrap();

        Command::new(folder.path(), &["init", "--example", name, name]).output().await.ok();

        let (written, expected) = (files(&folder.path().join(name)), files(&example));
        assert_eq!(Vec::from_iter(written.keys()), Vec::from_iter(expected.keys()), "{name}");
        assert!(written == expected, "{name}");
    }
}

#[tokio::test]
async fn init_writes_nothing_if_a_file_is_in_the_way() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("schema.sql"), "mine").unwrap();

    Command::new(folder.path(), &["init"]).output().await.exits(2).says("schema.sql");
    Command::new(folder.path(), &["init", "--example", "githb"])
        .output()
        .await
        .exits(2)
        .says("github");

    assert_eq!(files(folder.path()), [("schema.sql".into(), "mine".into())].into());
}

#[tokio::test]
async fn the_starter_fills_its_table() {
    let provider = Provider::start(async |call: Call| {
        Json(if call.int("_page") == 1 { json!([{ "id": 1, "title": "a" }]) } else { json!([]) })
    })
    .await;
    let fleet = Fleet::builder("").env("API_URL", provider.url()).unmigrated().await;
    fs::remove_file(fleet.folder().join("syncfleet.toml")).unwrap();
    fleet.cli(&["init"]).await.ok();
    fleet.cli(&["migrate"]).await.ok();
    let _worker = fleet.worker().await;

    fleet.wait_for_state(fleet.run("posts", &[]).await, "succeeded").await;

    assert_eq!(fleet.rows("select id, title from posts").await, json!([{ "id": 1, "title": "a" }]));
}

#[tokio::test]
async fn the_documented_config_is_short_and_fills_its_table() {
    let toml = documented("[provider.shop]");
    assert!(toml.lines().count() < 30);
    let provider = Provider::start(async |call| products(&call, &["Tea", "Café"])).await;
    let fleet = shop(&toml, &provider).start().await;
    let _worker = fleet.worker().await;

    fleet.wait_for_state(fleet.run("products", &[]).await, "succeeded").await;

    assert_eq!(
        fleet.rows("select name, price from products order by id").await,
        json!([{ "name": "Tea", "price": 1.5 }, { "name": "Café", "price": 1.5 }])
    );
}

#[tokio::test]
async fn vanished_rows_are_deleted_only_after_a_complete_pass() {
    let provider = Provider::start(async |call: Call| match call.number {
        0..=2 => products(&call, &["a", "b", "c"]).into_response(),
        4 => StatusCode::BAD_REQUEST.into_response(),
        _ => products(&call, &["a", "b"]).into_response(),
    })
    .await;
    let start = documented("[provider.shop]");
    let toml =
        format!("{}{}", start.split("[sync.").next().unwrap(), documented("vanished = \"delete"));
    let schema = documented("create table");
    let fleet = shop(&toml, &provider).file("schema.sql", &schema).start().await;
    let _worker = fleet.worker().await;

    for (state, left) in [("succeeded", "abc"), ("failed", "abc"), ("succeeded", "ab")] {
        fleet.wait_for_state(fleet.run("products", &[]).await, state).await;
        let names: String =
            fleet.scalar("select string_agg(name, '' order by id) from products").await;
        assert_eq!(names, left, "after a run that {state}");
    }
}

#[tokio::test]
async fn try_shows_the_first_page_as_rows_that_are_safe_for_a_terminal() {
    let name = "\x1b[2J\u{9b}é\u{202e} the-shops-key";
    let provider = Provider::start(move |call| async move { products(&call, &[name, "b"]) }).await;
    let toml = documented("[provider.shop]");

    let table = try_alone(&toml, &provider, &["products"]).await.ok();
    let json = try_alone(&toml, &provider, &["products", "--json"]).await.ok();

    let table = table.says(r"\u{1b}[2J\u{9b}é\u{202e}").says("price").says("GET /products?page=2");
    for output in [&table, &json] {
        assert!(!output.stdout.contains(['\x1b', '\u{9b}', '\u{202e}']), "{output:?}");
        assert!(!output.stdout.contains("the-shops-key"), "{output:?}");
    }
    assert_eq!(json.json()["rows"][0]["name"], name.replace("the-shops-key", "[redacted]"));
    assert_eq!(provider.targets(), ["/products?page=1"; 2]);
}

#[tokio::test]
async fn try_warns_of_paths_that_find_nothing() {
    let provider =
        Provider::start(async |_| Json(json!({ "edges": [{ "node": { "id": 1 } }], "next": "b" })))
            .await;
    let toml = r#"
        [provider.shop]
        url = "${SHOP_URL}"
        [sync.typos]
        provider = "shop"
        path = "/items?since={{ watermark }}"
        rows = "$.edges[*].node"
        paging = { style = "cursor", param = "after", next = "$.nxt" }
        watermark = { path = "$.chnged", start = 0 }
        upsert = { table = "items", key = ["id"], columns = { id = "$.di" } }"#;

    let typos = try_alone(toml, &provider, &["typos"]).await.ok();
    let no_rows = try_alone(&toml.replace("].node", "].nod"), &provider, &["typos"]).await.ok();

    assert!(!typos.stderr.contains("`rows`"), "{typos:?}");
    typos
        .says("`paging.next` finds nothing at `$.nxt`")
        .says("`watermark.path`")
        .says("key column `id`");
    no_rows.says("`rows` finds nothing");
}

#[tokio::test]
async fn try_reports_a_failed_call_and_bad_usage_apart() {
    let provider = Provider::start(async |_| Json(json!({ "items": [] }))).await;
    let toml = documented("[provider.shop]");

    try_alone(&toml, &provider, &["products"]).await.exits(1).says("$.products").says("items");
    try_alone(&toml, &provider, &["product"]).await.exits(2).says("products");
    try_alone(&toml, &provider, &["products", "colour=red"]).await.exits(2).says("colour");
}

#[tokio::test]
async fn try_shows_an_actions_request_without_sending_it() {
    let provider = Provider::ok().await;
    let action = r#"
        [action.order]
        provider = "shop"
        path = "/orders/{{ id }}"
        json = { count = "{{ count }}" }
    "#;
    let toml = documented("[provider.shop]") + action;

    let text = try_alone(&toml, &provider, &["order", "id=a/b", "count=2"]).await.ok();
    let json =
        try_alone(&toml, &provider, &["order", "id=a/b", "count=2", "--json"]).await.ok().json();

    let url = format!("{}/orders/a%2Fb", provider.url());
    text.says(&format!("POST {url}")).says("authorization: [redacted]").says("idempotency-key");
    assert_eq!([&json["url"], &json["body"]], [&url, r#"{"count":2}"#]);
    assert_eq!(provider.count(), 0);
}

#[tokio::test]
async fn try_takes_the_first_part_of_a_fan_out_and_writes_nothing() {
    let provider = Provider::start(async |call| products(&call, &["a"])).await;
    let each = r#"
        each = "select generate_series(1, 5) as id"
        chunk = 2
        query = { ids = "{{ id | join('-') }}" }
        path ="#;
    let fleet =
        shop(&documented("[provider.shop]").replace("path =", each), &provider).start().await;

    fleet.command(&["try", "products"]).env_remove("REDIS_URL").output().await.ok();

    assert_eq!(provider.targets(), ["/products?ids=1-2&page=1"]);
    assert_eq!((fleet.count("products").await, fleet.count("syncfleet.runs").await), (0, 0));
}
