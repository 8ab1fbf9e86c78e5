//! Rows that a complete pass no longer lists.

use super::*;

const SCHEMA: &str =
    "create table orders (id int primary key, total int, deleted_at timestamptz, is_gone boolean)";

fn upsert(vanished: &str) -> String {
    format!(
        r#"upsert = {{ table = "orders", key = "id", columns = {{ id = "$.id", total = "$.total" }}{vanished} }}"#
    )
}

fn config(settings: &str, vanished: &str) -> String {
    format!("{ORDERS}{settings}\n{}\n", upsert(&format!(", vanished = {vanished}")))
}

#[tokio::test]
async fn a_row_is_marked_when_it_goes_and_loses_the_mark_when_it_comes_back() {
    for (mark, is_marked) in [("deleted_at", "deleted_at is not null"), ("is_gone", "is_gone")] {
        let shop =
            Shop::open(&config("rejects = 2", &format!("{{ mark = '{mark}' }}")), SCHEMA).await;
        shop.execute("insert into orders values (0)").await;
        shop.sync(ids(1..=4)).await;
        let versions =
            async |only| shop.all("xmin::text || ctid", &format!("orders where {only}")).await;
        let before = versions("id < 4").await;

        shop.sync(json!([{ "id": 1 }, { "id": 2 }, { "id": 3, "total": "bad" }, { "id": "bad" }]))
            .await;
        assert_eq!(shop.all("id", &format!("orders where {is_marked}")).await, "4");
        let marked = versions("id = 4").await;
        shop.sync(ids(1..=3)).await;
        assert_eq!((versions("id < 4").await, versions("id = 4").await), (before, marked));

        shop.sync(ids(2..=4)).await;
        assert_eq!(shop.all("id", &format!("orders where {is_marked}")).await, "1");
    }
}

#[tokio::test]
async fn too_many_at_once_or_an_empty_reply_removes_nothing() {
    let mut shop = Shop::open(&config("", "'delete'"), SCHEMA).await;
    shop.sync(ids(1..=4)).await;

    let message = shop.refuses(ids([1, 5])).await;
    assert!(
        message.starts_with("3 of 4 rows of `orders` would vanish, which is more than 50%"),
        "{message}"
    );
    assert!(message.contains("--allow-vanishing") && message.contains("at_most"));
    assert_eq!(shop.all("id", "orders").await, "1 2 3 4 5");
    shop.ends("succeeded", &["orders", "--allow-vanishing"]).await;
    assert_eq!(shop.all("id", "orders").await, "1 5");

    shop.reconfigure(&config("", "{ at_most = 10 }")).await;
    assert!(shop.refuses(json!([])).await.contains("the pass listed none"));
    assert_eq!(shop.count("orders").await, 2);
    shop.reconfigure(&config("", "{ at_most = '100%' }")).await;
    shop.sync(json!([])).await;
    assert_eq!(shop.count("orders").await + shop.count("syncfleet.seen").await, 0);
}

#[tokio::test]
async fn a_failed_part_or_a_cancelled_run_removes_nothing() {
    let parts = "each = \"select unnest(array['a', 'b']) as shelf\"\non_success = 'insert into counts select count(*) from orders'";
    let config = config(parts, "{ at_most = '100%' }").replace("/orders", "/{{ shelf }}");
    let shop = Shop::open(&config, &format!("{SCHEMA}; create table counts (n int)")).await;
    shop.list("/a", [ids([1, 2])]);
    shop.list("/b", [ids([3]), ids([4])]);
    shop.ends("succeeded", &["orders"]).await;
    shop.list("/a", [ids([1])]);

    shop.list("/b", [ids([3]), Value::Null]);
    shop.ends("failed", &["orders"]).await;
    shop.list("/b", [ids([3]), json!("slow")]);
    let (calls, run) = (shop.provider.count(), shop.run("orders", &[]).await);
    shop.provider.wait_for_calls(calls + 3).await;
    shop.cli(&["cancel", &run.to_string()]).await.ok();
    shop.gate.open();
    shop.wait_for_state(run, "cancelled").await;
    assert_eq!(shop.all("id", "orders").await, "1 2 3 4");

    shop.list("/b", [ids([3])]);
    shop.ends("succeeded", &["orders"]).await;
    assert_eq!(shop.all("id", "orders").await, "1 3");
    assert_eq!(shop.all("n", "counts").await, "2 4");
}

#[tokio::test]
async fn a_row_that_was_written_since_the_pass_began_is_spared_once() {
    let shop = Shop::open(&config("", "'delete'"), SCHEMA).await;
    shop.sync(ids(1..=6)).await;
    let mut early = shop.pool().begin().await.unwrap();
    sqlx::raw_sql("update orders set total = 1 where id = 6").execute(&mut *early).await.unwrap();
    shop.list("/orders", [ids(1..=3), json!("slow")]);
    let run = shop.run("orders", &[]).await;
    shop.provider.wait_for_calls(3).await;

    shop.execute("update orders set total = 1 where id = 5").await;
    early.commit().await.unwrap();
    shop.gate.open();

    shop.wait_for_state(run, "succeeded").await;
    assert_eq!(shop.all("id", "orders").await, "1 2 3 5 6 999");
    shop.ends("succeeded", &["orders"]).await;
    assert_eq!(shop.all("id", "orders").await, "1 2 3 999");
}

#[tokio::test]
async fn a_row_stays_while_any_scope_lists_it() {
    let archive = ORDERS.replace("orders", "archive") + &upsert("");
    let config =
        config("params = ['store']", "{ at_most = '100%' }").replace("/orders", "/{{ store }}");
    let shop = Shop::open(&(config + &archive + "\n[fleet]\nkeep = '1m'"), SCHEMA).await;
    let pass = async |store: &str, listed: &[i64]| {
        shop.list(&format!("/{store}"), [ids(listed.iter().copied())]);
        let param = format!("store={store}");
        shop.ends(
            "succeeded",
            &if store == "archive" { vec![store] } else { vec!["orders", &param] },
        )
        .await;
        shop.all("id", "orders").await
    };
    pass("a", &[1, 2, 3, 4, 5]).await;
    pass("b", &[2, 5]).await;
    pass("archive", &[3, 6]).await;

    assert_eq!(pass("a", &[1]).await, "1 2 3 5 6");
    assert_eq!(pass("b", &[5]).await, "1 3 5 6");
    assert_eq!(pass("archive", &[]).await, "1 3 5 6");
    assert_eq!(pass("a", &[1]).await, "1 5 6");
    shop.cli(&["forget", "orders", "store=b"]).await.ok();
    assert_eq!(pass("a", &[1]).await, "1 6");
    let _coordinator = shop.coordinator().await;
    shop.wait_for_count("syncfleet.seen", 1).await;
}

#[tokio::test]
async fn a_key_that_comes_in_another_spelling_has_not_vanished() {
    let schema =
        "create table orders (id numeric, day timestamptz, note text, primary key (id, day, note))";
    let upsert = r#"upsert = { table = "orders", key = ["id", "day", "note"], vanished = "delete", columns = { id = "$[0]", day = "$[1]", note = "$[2]" } }"#;
    let shop = Shop::open(&format!("{ORDERS}{upsert}"), schema).await;
    shop.sync(json!([["1.50", 0, "a,\"b\\"], ["2", 0, "NULL"]])).await;

    shop.sync(json!([["1.5", "1970-01-01T01:00:00+01:00", "a,\"b\\"]])).await;

    assert_eq!(shop.all("id", "orders").await, "1.50");
}

#[tokio::test]
async fn under_a_watermark_only_a_full_run_removes_and_a_full_tick_is_never_skipped() {
    let settings = "query.since = '{{ watermark }}'\nwatermark.path = '$.id'";
    let mut shop = Shop::open(&config(settings, "'delete'"), SCHEMA).await;
    shop.sync(ids(1..=3)).await;
    shop.sync(ids([4])).await;
    assert_eq!(shop.all("id", "orders").await, "1 2 3 4");

    let schedules = "schedule = [{ every = '1s' }, { every = '2s', full = true }]";
    shop.reconfigure(&config(&format!("{settings}\n{schedules}"), "'delete'")).await;
    shop.list("/orders", [ids(1..=3), json!("slow")]);
    shop.run("orders", &[]).await;
    let _coordinator = shop.coordinator().await;
    let waiting =
        "syncfleet.jobs where phase = 'following' and outcome is null and options ? 'full'";
    shop.wait_for_count(waiting, 1).await;
    shop.gate.open();

    shop.wait_for_count("orders where id = 4", 0).await;
    assert_eq!(shop.all("id", "orders").await, "1 2 3 999");
}

#[tokio::test]
async fn pages_that_a_config_without_vanished_has_read_make_no_complete_pass() {
    let tracking = config("", "{ at_most = '100%' }") + "[fleet]\nshutdown = '1ms'";
    let mut shop = Shop::open(&tracking, SCHEMA).await;
    shop.sync(ids(1..=3)).await;
    shop.reconfigure(&tracking.replace(", vanished = { at_most = '100%' }", "")).await;
    shop.list("/orders", [ids(1..=2), json!("slow")]);
    let run = shop.run("orders", &[]).await;
    shop.provider.wait_for_calls(3).await;

    shop.reconfigure(&tracking).await;
    shop.gate.open();

    shop.wait_for_state(run, "succeeded").await;
    assert_eq!(shop.all("id", "orders").await, "1 2 3 999");
}

#[tokio::test]
async fn a_list_that_shrinks_under_counted_pages_is_no_complete_pass() {
    let provider = Provider::start(|call| async move {
        // Row 1 goes after the second run's first page, so row 3 slips onto that page.
        let all = Vec::from_iter(if call.number < 3 { 1..=4 } else { 2..=4 });
        let page = all.iter().copied().skip(call.int("offset") as usize).take(2);
        Json(json!({ "items": ids(page), "total": all.len() }))
    })
    .await;
    let paging = r#""offset", param = "offset", total = "$.total""#;
    let config =
        config("", "'delete'").replace(r#""page", param = "page", total = "$.pages""#, paging);
    let fleet = Fleet::start(&format!("{PROVIDER}{config}"), SCHEMA, &provider).await;
    let _worker = fleet.worker().await;

    for expected in [4, 4, 3] {
        fleet.cli(&["run", "orders", "--wait"]).await.ok();
        assert_eq!(fleet.count("orders").await, expected);
    }
    assert_eq!(fleet.count("orders where id = 3").await, 1);
}

#[tokio::test]
async fn an_action_marks_and_unmarks_as_the_sync_of_its_table_does() {
    let action = "[action.order]\nprovider = 'shop'\npath = '/one'\nrows = '$.items[*]'\n";
    let config = config("", "{ mark = 'is_gone' }") + action + &upsert(", gone = 'row.deleted'");
    let shop = Shop::open(&config, SCHEMA).await;
    shop.sync(ids([1])).await;

    for is_gone in [true, false] {
        shop.list("/one", [json!([{ "id": 1, "deleted": is_gone }])]);
        shop.ends("succeeded", &["order"]).await;
        assert_eq!(shop.all("is_gone", "orders").await, is_gone.to_string());
    }
}

#[tokio::test]
async fn a_list_that_a_rule_ends_short_of_its_total_is_no_complete_pass() {
    let shop = Shop::open(
        &config("rules = [{ when = 'status == 502', is = 'empty' }]", "'delete'"),
        SCHEMA,
    )
    .await;
    shop.sync(ids(1..=3)).await;

    shop.list("/orders", [ids(1..=2), Value::Null]);
    shop.ends("succeeded", &["orders"]).await;

    assert_eq!(shop.all("id", "orders").await, "1 2 3");
}
