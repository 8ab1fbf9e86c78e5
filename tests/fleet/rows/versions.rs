//! With `newer`, no order of arrival leaves an older version stored.

use super::*;

const SCHEMA: &str = "
    create table orders (id int primary key, version int, total int, deleted_at timestamptz);
    create table lines (order_id int, id int, primary key (order_id, id))";

fn config(settings: &str) -> String {
    format!(
        r#"{ORDERS}
        rejects = 9
        [[sync.orders.upsert]]
        table = "orders"
        key = "id"
        columns = {{ id = "$.id", version = "$.version", total = "$.total" }}
        newer = "version"
        gone = "row.deleted"
        {settings}
        [[sync.orders.upsert]]
        table = "lines"
        rows = "$.lines"
        key = ["order_id", "id"]
        columns = {{ order_id = "{{{{ parent.id }}}}", id = "$" }}
        replace = "order_id""#
    )
}

const ORDERS_OF_THREE: [[i64; 3]; 6] =
    [[1, 2, 3], [1, 3, 2], [2, 1, 3], [2, 3, 1], [3, 1, 2], [3, 2, 1]];

#[tokio::test]
async fn every_order_of_arrival_ends_the_same() {
    for settings in ["", "vanished = { mark = 'deleted_at', at_most = '100%' }"] {
        let shop = Shop::open(&config(settings), SCHEMA).await;
        // An id's digits: whether its versions share a page, which of them is a deletion, and their order.
        let row = |id: usize, step: usize| {
            let version = ORDERS_OF_THREE[id % 10][step];
            json!({ "id": id, "version": version, "deleted": version == id as i64 / 10 % 10, "lines": [version] })
        };
        let ids = |first: usize| {
            (0..4).flat_map(move |gone| (0..6).map(move |at| first + 10 * gone + at))
        };
        let together = ids(100).flat_map(|id| (0..3).map(move |step| row(id, step))).collect();
        shop.list(
            "/orders",
            (0..3).map(|step| ids(200).map(|id| row(id, step)).collect()).chain([together]),
        );

        shop.ends("succeeded", &["orders"]).await;

        let live = ids(100).chain(ids(200)).filter(|id| id / 10 % 10 != 3);
        let expected = Vec::from_iter(live.map(|id| format!("{id}:3:3"))).join(" ");
        let joined = "orders left join lines on order_id = orders.id where deleted_at is null";
        assert_eq!(
            shop.all("concat_ws(':', orders.id, version, lines.id)", joined).await,
            expected
        );
        assert_eq!(shop.count("lines where order_id not in (select id from orders)").await, 0);
    }
}

#[tokio::test]
async fn an_older_version_does_not_clear_the_reject_of_a_newer_one() {
    let shop = Shop::open(&config(""), SCHEMA).await;
    shop.sync(json!([{ "id": 1, "version": 3, "total": "x" }, { "id": 1, "version": 1 }])).await;
    shop.sync(json!([{ "id": 1, "version": 2 }, { "id": 1, "version": 1, "total": "y" }, { "id": 1, "total": 7 }])).await;

    assert_eq!(shop.all("orders::text", "orders").await, "(1,2,,)");
    assert_eq!(shop.all("row ->> 'total'", "syncfleet.rejects").await, "x");
    shop.sync(json!([{ "id": 1, "deleted": true, "version": 4 }])).await;
    assert_eq!(shop.count("syncfleet.rejects").await + shop.count("orders").await, 0);
}

#[tokio::test]
async fn a_tombstone_goes_after_keep() {
    let shop = Shop::open(&format!("{}\n[fleet]\nkeep = '1s'", config("")), SCHEMA).await;
    shop.sync(
        json!([{ "id": 1, "version": 2 }, { "id": 1, "deleted": true }, { "id": 1, "version": 1 }]),
    )
    .await;
    assert_eq!((shop.count("orders").await, shop.count("syncfleet.tombstones").await), (0, 1));

    let _coordinator = shop.coordinator().await;

    shop.wait_for_count("syncfleet.tombstones", 0).await;
}

#[tokio::test]
async fn an_older_version_waits_for_its_keys_deletion_and_other_keys_do_not() {
    let held = r#"params = ["store"]
        sql = ["set local lock_timeout = 0", "select pg_advisory_xact_lock(7) where :store = 'a'"]"#;
    let config = config("").replace("/orders", "/{{ store }}").replace("rejects = 9", held);
    let shop = Shop::open(&config, SCHEMA).await;
    shop.list("/a", [json!([{ "id": 1, "version": 2, "deleted": true }])]);
    shop.list("/b", [json!([{ "id": 1, "version": 1 }])]);
    shop.list("/c", [json!([{ "id": 2, "version": 1 }])]);
    let mut holder = shop.pool().begin().await.unwrap();
    sqlx::raw_sql("select pg_advisory_xact_lock(7)").execute(&mut *holder).await.unwrap();
    let waiting =
        "pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'";
    shop.run("orders", &["store=a"]).await;
    shop.wait_for_count(waiting, 1).await;

    shop.ends("succeeded", &["orders", "store=c"]).await;
    shop.run("orders", &["store=b"]).await;
    shop.wait_for_count(waiting, 2).await;
    holder.commit().await.unwrap();

    shop.wait_until_idle().await;
    assert_eq!(shop.all("id", "orders").await, "2");
}
