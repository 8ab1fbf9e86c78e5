//! Large replies: what they load, what they cost, and who waits for them.

use std::{convert::Infallible, time::Duration};

use axum::body::{Body, Bytes};
use futures_util::{StreamExt, stream};
use sqlx::Executor;

use super::health::wait_for_obstacle;
use crate::support::*;

/// About 150 bytes a product.
fn products(ids: impl Iterator<Item = usize>) -> Bytes {
    let product = |id: usize| {
        format!(
            r#"{{"id":{id},"name":"product {id}","price":{id}.10,"live":{},"tags":["a","b"],"updated_at":"2020-01-01T00:00:00Z","owner":{{"id":{id},"login":"someone"}}}}"#,
            !id.is_multiple_of(10)
        )
    };
    format!(r#"{{"data":[{}],"errors":[]}}"#, Vec::from_iter(ids.map(product)).join(",")).into()
}

/// Without a `Content-Length`.
fn chunked(body: Bytes) -> Body {
    Body::from_stream(stream::iter([Ok::<_, Infallible>(body)]))
}

async fn listening_worker(fleet: &Fleet) -> Process {
    fleet.command(&["worker", "--listen", "127.0.0.1:0"]).start().await
}

async fn wait_for_metric(worker: &Process, series: &str) {
    let url = worker.url().await + "/metrics";
    eventually(series, async || {
        let metrics = http().get(&url).send().await.unwrap().text().await.unwrap();
        metrics.lines().any(|line| line == format!("syncfleet_{series}"))
    })
    .await;
}

const PRODUCTS: &str = r#"
[provider.api]
url = "${PROVIDER_URL}"
timeout = "60s"
rules = [{ when = "body.errors", is = "request" }]

[sync.products]
provider = "api"
path = "/"
rows = "$.data[?@.live == true]"
paging = { style = "cursor", param = "after", next = "$.data[-1].id" }
watermark = { path = "$.id" }
upsert = { table = "products", key = "id", columns = { id = "$.id", price = "$.price", whole = "$" } }
sql = "insert into pages select count(*), sum((it ->> 'price')::numeric)::text from jsonb_array_elements(:rows) it"
"#;
const TABLES: &str = "create table products (id int primary key, price numeric, whole json);
                      create table pages (rows int, sum text)";

#[tokio::test]
async fn a_large_page_loads_as_a_small_one_does() {
    // Enough for two statements, and the last row has the first one's key.
    let first = str::from_utf8(&products(1..16_000))
        .unwrap()
        .replace(r#"}],"errors""#, r#"},{"id":1,"price":7.50,"live":true},{"id":16000}],"errors""#);
    let provider = Provider::start(move |call| {
        std::future::ready(match call.param("after") {
            None => chunked(first.clone().into()),
            Some("16000") => products(16_001..18_001).into(),
            Some(_) => products(0..0).into(),
        })
    })
    .await;
    let fleet = Fleet::start(PRODUCTS, TABLES, &provider).await;
    let _worker = fleet.worker().await;

    fleet.wait_for_state(fleet.run("products", &[]).await, "succeeded").await;

    assert_eq!(provider.targets(), ["/", "/?after=16000", "/?after=18000"]);
    assert_eq!(fleet.count("products").await, 16_200);
    assert_eq!(fleet.count("products where price::text = id || '.10'").await, 16_199);
    assert_eq!(fleet.count("products where id = 1 and price::text = '7.50'").await, 1);
    assert_eq!(fleet.count("syncfleet.watermarks where value = '17999'").await, 1);
    assert_eq!(
        fleet.rows("select * from pages where rows > 0 order by rows desc").await,
        json!([{ "rows": 14_401, "sum": "115201447.50" }, { "rows": 1800, "sum": "30600180.00" }])
    );
}

#[tokio::test]
async fn a_large_value_is_bound_kept_and_handed_on_whole_but_for_credentials() {
    let config = r#"
        provider.api = { url = "${PROVIDER_URL}", headers = { x-api-key = "product-7777" } }
        [action.load]
        provider = "api"
        path = "/"
        rows = "$.data[*].name"
        result = "$"
        then = "count"
        sql = [
            "insert into seen select 'names', count(distinct it) from unnest(:rows::text[]) it",
            "insert into seen select 'joined', count(*) from generate_series(0, 999) n where :result::jsonb -> 'data' -> n ? 'id'",
            "insert into seen select 'any', count(*) from generate_series(1, 3) n where n::text <> all(:rows)",
            "call note(:result)",
        ]
        [action.count]
        sql = "insert into seen select 'previous', jsonb_array_length(:previous -> 'data')"
    "#;
    let tables = "create table seen (what text, count int);
        create procedure note(it jsonb) language sql as $$ insert into seen select 'call', jsonb_array_length(it -> 'data') $$";
    let body = str::from_utf8(&products(0..8000))
        .unwrap()
        .replace("product ", &format!("{} product-", "é".repeat(70)));
    let provider = Provider::start(move |_| std::future::ready(body.clone())).await;
    let fleet = Fleet::start(config, tables, &provider).await;
    let _worker = fleet.worker().await;

    fleet.run("load", &[]).await;

    fleet.wait_for_count("syncfleet.runs where state = 'succeeded'", 2).await;
    assert_eq!(
        fleet.rows("select jsonb_object_agg(what, count) as seen from seen").await,
        json!([{ "seen": { "names": 8000, "joined": 1000, "any": 3, "call": 8000, "previous": 8000 } }])
    );
    let kept = "syncfleet.runs, jsonb_array_elements(result -> 'data') it where it ->> 'price' like '%.10'";
    assert_eq!(
        fleet.count(&format!("{kept} and it ->> 'name' like 'é% product-' || (it ->> 'id')")).await,
        7999
    );
    assert_eq!(fleet.count(&format!("{kept} and it ->> 'name' like 'é% [redacted]'")).await, 1);
}

#[tokio::test]
async fn a_fault_in_a_large_page_is_named_and_writes_nothing() {
    let good = String::from_utf8(products((1..20_000).filter(|id| id % 10 > 0)).into()).unwrap();
    let faults = [
        (r#"{"id":19999,"name""#, r#"{"name""#, "column `id` of row 18000: a key cannot be null"),
        ("19999.10", r#""dear""#, "column `price` of row 18000: invalid input syntax"),
        (r#""errors":[]"#, r#""errors":["no plan"]"#, "no plan"),
    ];
    let provider = Provider::start(move |call| {
        let (right, wrong, _) = faults[call.number];
        std::future::ready(good.replace(right, wrong))
    })
    .await;
    let fleet = Fleet::start(PRODUCTS, TABLES, &provider).await;
    let _worker = fleet.worker().await;

    for (_, _, cause) in faults {
        let run = fleet.wait_for_state(fleet.run("products", &[]).await, "failed").await;
        assert!(run["error"].to_string().contains(cause), "{run}");
    }
    assert_eq!(fleet.count("products").await, 0);
}

#[tokio::test]
async fn a_reply_that_is_too_large_or_too_deep_fails_only_its_own_run_and_at_once() {
    let config = r#"
        fleet.limits = { reply = "1MiB", depth = 4 }
        provider.api.url = "${PROVIDER_URL}"
        action.get = { provider = "api", path = "/{{ what }}", result = "$.data" }
    "#;
    let provider = Provider::start(|call| async move {
        match call.path.as_str() {
            "/announced" => Body::from(vec![b' '; 2 << 20]),
            "/chunked" => chunked(vec![b' '; 2 << 20].into()),
            "/deep" => "[[[[[]]]]]".into(),
            _ => products(0..0).into(),
        }
    })
    .await;
    let fleet = Fleet::start(config, "", &provider).await;
    let _worker = fleet.worker().await;

    for (what, limit) in [("announced", "reply"), ("chunked", "reply"), ("deep", "depth")].repeat(3)
    {
        let run = fleet.run("get", &[&format!("what={what}")]).await;
        let run = fleet.wait_for_state(run, "failed").await;
        assert!(run["error"].to_string().contains(&format!("`fleet.limits.{limit}`")), "{run}");
    }

    assert_eq!(provider.count(), 9);
    fleet.wait_for_state(fleet.run("get", &["what=small"]).await, "succeeded").await;
}

#[tokio::test]
async fn a_bound_that_cannot_hold_one_reply_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let check = Command::new(folder.path(), &["check"]).config("fleet.limits.replies = '8MiB'");

    let output = check.output().await;

    assert_ne!(output.code, 0);
    output.says("`replies` cannot hold one `reply`");
}

/// One reply of `locked` fills the memory, and the first of `locked_too` passes the bound.
const SCARCE: &str = r#"
fleet.limits = { reply = "2MiB", replies = "7MiB" }
provider.api = { url = "${PROVIDER_URL}", timeout = "60s" }
provider.brisk = { url = "${PROVIDER_URL}", timeout = "4s", fast_retry = { calls = 1 } }
action.locked = { provider = "api", path = "/large", rows = "$.data", sql = "insert into locked select jsonb_array_length(:rows)" }
action.locked_too = { provider = "api", path = "/large", rows = "$.data", sql = "insert into locked select jsonb_array_length(:rows)" }
action.hasty = { provider = "brisk", path = "/{{ what }}", attempt_timeout = "5s", slow_retry = { attempts = 1 } }
action.small = { provider = "api", path = "/small" }
"#;

#[tokio::test]
async fn jobs_wait_for_memory_at_no_cost_while_small_replies_pass() {
    let (large, hangs_up) = (products(0..8000), Gate::closed());
    let provider = Provider::start(move |call| {
        std::future::ready(match (call.path.as_str(), call.repeat) {
            ("/small", _) => "{}".into(),
            ("/chunked", _) => chunked(large.clone()),
            ("/impatient", 0) => {
                let end = stream::once(hangs_up.pass()).map(|()| Err(std::io::Error::other("bye")));
                Body::from_stream(stream::iter([Ok(large.clone())]).chain(end))
            }
            _ => large.clone().into(),
        })
    })
    .await;
    let fleet = Fleet::start(SCARCE, "create table locked (rows int)", &provider).await;
    let worker = listening_worker(&fleet).await;
    let mut lock = fleet.connect().await;
    lock.execute("begin; lock table locked").await.unwrap();
    let blocked = || worker.log().matches("a write waits for a lock").count();
    for (count, task) in [(1, "locked"), (2, "locked_too")] {
        fleet.run(task, &[]).await;
        eventually("a blocked write", async || blocked() == count).await;
    }

    fleet.run("locked", &[]).await;
    for what in ["what=large", "what=chunked", "what=chunked", "what=impatient"] {
        fleet.run("hasty", &[what]).await;
    }
    wait_for_metric(&worker, r#"worker_reply_waiters{task="locked"} 1"#).await;
    wait_for_metric(&worker, r#"worker_reply_waiters{task="hasty"} 4"#).await;
    hangs_up.open();
    fleet.wait_for_state(fleet.run("small", &[]).await, "succeeded").await;
    assert_eq!(provider.count(), 7, "a task with large replies waits before it calls");
    let overdue = "syncfleet.runs where task = 'hasty' and started_at < now() - interval '6s'";
    fleet.wait_for_count(overdue, 4).await;
    wait_for_obstacle(&fleet, "reply_memory", &["hasty", "limits.replies"], 1).await;
    lock.execute("commit").await.unwrap();

    fleet.wait_until_idle().await;
    assert_eq!(fleet.count("syncfleet.runs where state = 'succeeded'").await, 8);
    assert_eq!(fleet.count("locked where rows = 8000").await, 3);
    assert_eq!(provider.count(), 9, "only the call that was hung up on is repeated");
    wait_for_metric(&worker, r#"worker_reply_bytes{task="hasty"} 0"#).await;
}

const UPSERT: &str = r#"upsert = { table = "t", key = ["n", "id"], columns = { n = "{{ n }}", id = "$.id", name = "$.name" } }"#;

/// A worker's resident bytes when idle and at their most, as it loads replies at once.
async fn memory_for(task: &str, replies: i64, body: Bytes, is_chunked: bool) -> (usize, usize) {
    let kind = if task.contains("paging") { "sync" } else { "action" };
    let config = format!(
        r#"provider.api = {{ url = "${{PROVIDER_URL}}", timeout = "5m" }}
        [{kind}.load]
        provider = "api"
        params = ["n"]
        path = "/"
        attempt_timeout = "30m"
        {task}"#
    );
    let provider = Provider::start(move |_| {
        std::future::ready(if is_chunked { chunked(body.clone()) } else { body.clone().into() })
    })
    .await;
    let table = "create unlogged table t (n int, id int, name text, primary key (n, id))";
    let fleet = Fleet::start(&config, table, &provider).await;
    let (worker, _coordinator) = tokio::join!(fleet.worker(), fleet.coordinator());
    let idle = worker.peak_memory();

    let enqueue = "select syncfleet.enqueue('load', jsonb_build_object('n', n))";
    fleet.execute(&format!("{enqueue} from generate_series(1, {replies}) n")).await;
    eventually_within(Duration::from_secs(3600), "every run to end", async || {
        fleet.count("syncfleet.runs where finished_at is not null").await == replies
    })
    .await;

    assert_eq!(
        fleet.count("syncfleet.runs where state = 'succeeded'").await,
        replies,
        "{}",
        worker.log()
    );
    assert_eq!(provider.count() as i64, replies);
    (idle, worker.peak_memory())
}

#[tokio::test]
#[ignore = "measures memory, on Linux: run it by name, with --release"]
async fn a_reply_costs_at_most_four_times_its_size() {
    let list = products(0..190_000);
    let keyed = String::from_iter(
        (0..190_000).map(|id| format!(r#","k{id}":{{"id":{id},"name":"{id:>130}"}}"#)),
    );
    let keyed = Bytes::from(format!(r#"{{"data":{{{}}}}}"#, &keyed[1..]));
    let pairs = Bytes::from(format!("[{}[0,0]]", "[1700000000000,1234.5],".repeat(1_300_000)));
    let wrapped = Bytes::from([b"[", &list[..], b"]"].concat());
    let text = Bytes::from("one,line,of,text\n".repeat(1_800_000));
    let rows = |path| format!("rows = '{path}'\n{UPSERT}");
    let count = |bind| format!("sql = 'insert into t values (1, length({bind}::text))'");
    let ways = [
        (rows("$.data[*]"), &list, false),
        (rows("$.data[*]"), &list, true),
        (rows("$.data[*]").replace("$.name", "$"), &list, false),
        (rows("$.data[?@.price > 5].owner"), &list, false),
        (rows("$.data[1:]"), &list, false),
        (rows("$..owner"), &list, false),
        (rows("$.data.*"), &keyed, false),
        (rows("$.data") + "\nrules = [{ when = 'not body.data', is = 'empty' }]", &list, false),
        (format!("rows = '$.data'\n{}", count(":rows::jsonb")), &list, false),
        (format!("rows = '$[*]'\n{}", count(":rows::jsonb")), &pairs, false),
        (count(":result::jsonb"), &list, false),
        (count(":result"), &text, false),
        (format!("result = '$.data'\n{}", count(":result::jsonb")), &list, false),
        ("result = '$.data[*]'".into(), &list, false),
        (count(":result::jsonb"), &wrapped, false),
        ("result = '$[-1]'".into(), &pairs, false),
        (
            count(":result::jsonb")
                + "\npaging = { style = 'cursor', param = 'at', next = '$.next' }",
            &list,
            false,
        ),
    ];
    let mut dear = Vec::new();
    for (task, body, is_chunked) in ways {
        let (idle, peak) = memory_for(&task, 1, body.clone(), is_chunked).await;
        let times = (peak - idle) as f64 / body.len() as f64;
        println!("{times:.2} times {} MB: {task:?}", body.len() / 1_000_000);
        dear.extend((times > 4.0).then_some(task));
    }
    assert!(dear.is_empty(), "{dear:#?}");
}

#[tokio::test]
#[ignore = "takes minutes, on Linux: run it by name"]
async fn sixty_four_large_replies_at_once_fit_in_a_gibibyte() {
    let (task, body) = (format!("rows = '$.data[*]'\n{UPSERT}"), products(0..190_000));
    assert!(body.len() > 30_000_000);

    let (_, peak) = memory_for(&task, 64, body, false).await;

    println!("{} MB at most", peak / 1_000_000);
    assert!(peak < 1 << 30);
}
