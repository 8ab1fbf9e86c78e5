//! Several tables from one page, and values that a row leaves out.

use super::*;

const SCHEMA: &str = "
    create table customers (id int primary key, name text);
    create table orders (id int primary key, customer int not null references customers, note text);
    create table lines (
        order_id int references orders, id int, position int, count int check (count > 0), primary key (order_id, id))";

fn config(settings: &str, of_each: &str) -> String {
    format!(
        r#"{ORDERS}{settings}
        [[sync.orders.upsert]]
        table = "customers"
        key = "id"
        columns = {{ id = "$.customer.id", name = "$.customer.name" }}
        [[sync.orders.upsert]]
        table = "orders"
        key = "id"
        columns = {{ id = "$.id", customer = "$.customer.id", note = "$.note" }}
        gone = "row.deleted"
        vanished = "delete"
        {of_each}
        [[sync.orders.upsert]]
        table = "lines"
        rows = "$.lines[*]"
        key = ["order_id", "id"]
        columns = {{ order_id = "{{{{ parent.id }}}}", id = "$.id", position = "{{{{ index }}}}", count = "$.count" }}
        replace = "order_id"
        {of_each}"#
    )
}

fn order(id: i64, lines: &[i64]) -> Value {
    json!({ "id": id, "customer": { "id": 1 }, "lines": ids(lines.iter().copied()) })
}

async fn lines(shop: &Shop) -> String {
    shop.all("concat_ws(':', order_id, id, position)", "lines").await
}

#[tokio::test]
async fn children_are_replaced_by_what_their_parent_lists() {
    let shop = Shop::open(&config("", ""), SCHEMA).await;
    shop.cli(&["check", "--strict"]).await.ok();
    shop.sync((1..=6).map(|id| order(id, &[7, 8])).collect()).await;
    let untouched = "lines where xmin = (select xmin from customers)";
    assert_eq!(shop.count(untouched).await, 12);

    let (gone, bare) =
        (json!({ "id": 4, "deleted": true }), json!({ "id": 5, "customer": { "id": 1 } }));
    shop.sync(json!([
        order(1, &[7, 8]),
        order(2, &[6]),
        order(2, &[8, 9]),
        order(3, &[]),
        gone,
        bare
    ]))
    .await;

    assert_eq!(lines(&shop).await, "1:7:0 1:8:1 2:8:0 2:9:1");
    assert_eq!(shop.all("id", "orders").await, "1 2 3 5");
    assert_eq!(shop.count(untouched).await, 2);
    shop.cli(&["try", "orders"]).await.ok().says("lines, rows: 5").says(r#"gone: {"id":4}"#);
}

#[tokio::test]
async fn a_bad_child_keeps_its_whole_row_out_of_every_table() {
    let mut shop = Shop::open(&config("", ""), SCHEMA).await;
    shop.sync(json!([order(1, &[7]), order(2, &[7])])).await;
    let bad =
        |id, lines| json!({ "id": id, "customer": { "id": 5 }, "note": "new", "lines": lines });
    let page = json!([
        order(1, &[8]),
        bad(2, json!([{ "id": 8 }, { "id": 9, "count": 0 }])),
        bad(3, json!("none"))
    ]);
    assert!(
        shop.refuses(page.clone()).await.starts_with("row 3: `$.lines` is \"none\", not a list")
    );
    assert_eq!(lines(&shop).await, "1:7:0 2:7:0");
    shop.reconfigure(&config("rejects = 2", "")).await;

    shop.sync(page.clone()).await;

    assert_eq!(lines(&shop).await, "1:8:0 2:7:0");
    assert_eq!(
        shop.count("customers where id = 5").await + shop.count("orders where note = 'new'").await,
        0
    );
    assert_eq!(
        shop.rows("select target, key, row from syncfleet.rejects order by key").await,
        json!(
            [2, 3].map(|id| json!({ "target": "lines", "key": { "id": id }, "row": page[id - 1] }))
        )
    );
}

#[tokio::test]
async fn an_absent_path_can_keep_what_is_stored_and_a_null_never_does() {
    let without_customers =
        config("", "missing = 'keep'").replace(r#"id = "$.customer.id", name"#, "id = 1, name");
    let shop = Shop::open(&without_customers, SCHEMA).await;
    let noted = |id| json!({ "id": id, "customer": { "id": 1 }, "note": "old", "lines": [{ "id": 7, "count": 2 }] });
    shop.sync((1..=3).map(noted).collect()).await;

    let later = [
        noted(4),
        json!({ "id": 4, "lines": [{ "id": 7 }] }),
        json!({ "id": 5, "customer": { "id": 1 } }),
    ];
    let page = [
        json!({ "id": 1 }),
        json!({ "id": 2, "note": null, "lines": null }),
        json!({ "id": 3, "note": "new" }),
    ];
    shop.sync(page.into_iter().chain(later).collect()).await;

    assert_eq!(
        shop.all("orders::text", "orders").await,
        "(1,1,old) (2,1,) (3,1,new) (4,1,old) (5,1,)"
    );
    assert_eq!(shop.all("order_id || ':' || count", "lines").await, "1:2 3:2 4:2");
    assert_eq!(shop.all("id", "orders where xmin = (select xmin from customers)").await, "1");
}

#[tokio::test]
async fn children_belong_to_the_row_itself_and_go_only_with_their_own_kind_of_parent() {
    let config = format!(
        r#"{ORDERS}
        rejects = 1
        upsert = [
          {{ table = "orders", key = "id", newer = "at", gone = "row.deleted", columns = {{ id = "$.id", at = "$.at" }} }},
          {{ table = "buyers", key = "id", columns = {{ id = "$.buyer.id" }} }},
          {{ table = "files", rows = "$.files", key = "name", replace = ["kind", "owner"], columns = {{ kind = "o'\\", owner = "{{{{ parent.id }}}}", buyer = "{{{{ parent.buyer.id }}}}", name = "$" }} }},
        ]"#
    );
    let schema = "create table orders (id int primary key, at date); create table buyers (id int primary key);
        create table files (kind text, owner int, buyer int, name text primary key);
        insert into files values ('invoice', 1, 1, 'other')";
    let shop = Shop::open(&config, schema).await;
    let order = |day, buyer: Value, file| json!([{ "id": 1, "at": format!("2024-01-0{day}"), "buyer": { "id": buyer }, "files": [file] }]);
    shop.sync(order(2, Value::Null, "new")).await;
    shop.sync(order(1, 1.into(), "old")).await;
    assert_eq!(shop.count("syncfleet.rejects").await, 1);
    shop.sync(order(2, 1.into(), "new")).await;
    shop.sync(order(1, 1.into(), "old")).await;
    assert_eq!(
        (shop.all("name", "files").await, shop.count("syncfleet.rejects").await),
        ("new other".into(), 0)
    );

    shop.sync(
        json!([{ "id": 1, "deleted": true }, { "id": 1, "at": "never", "buyer": { "id": 1 } }]),
    )
    .await;

    assert_eq!(
        (shop.all("name", "files").await, shop.count("syncfleet.rejects").await),
        ("other".into(), 1)
    );
}
