//! A row that its table refuses is kept aside, and the rest of its page commits.

use super::*;

const SCHEMA: &str = "
    create table customers (id int primary key);
    insert into customers values (1);
    create table orders (
        id int primary key, total int check (total >= 0), code varchar(4) unique,
        customer int references customers, after int references orders, placed timestamptz)";

fn config(settings: &str) -> String {
    format!(
        r#"{ORDERS}{settings}
        upsert.table = "orders"
        upsert.key = "id"
        upsert.columns = {{ id = "$.id", total = "$.total", code = "$.code", customer = "$.customer", after = "$.after", placed = "$.placed" }}"#
    )
}

/// Each with part of its reason.
fn bad_rows() -> [(Value, &'static str); 8] {
    [
        (json!({ "id": 2001, "total": "many" }), "column `total`: invalid input syntax"),
        (json!({ "id": 2002, "code": "too long" }), "column `code`: value too long"),
        (json!({ "total": 5 }), "column `id`: a key cannot be null"),
        (json!({ "id": 2004, "total": -1 }), "orders_total_check"),
        (json!({ "id": 2005, "customer": 2 }), "Key (customer)=(2) is not present"),
        (json!({ "id": 2006, "code": "0" }), "Key (code)=(0) already exists"),
        (json!({ "id": 2007, "placed": "tomorrow" }), "column `placed`"),
        (json!({ "id": "x" }), "column `id`: invalid input syntax"),
    ]
}

#[tokio::test]
async fn each_kind_of_bad_row_is_kept_aside_and_the_rest_commit() {
    let sql = "rejects = 8\nsql = 'insert into counts select jsonb_array_length(:rows)'";
    let shop = Shop::open(&config(sql), &format!("{SCHEMA}; create table counts (n int)")).await;
    // The second is large enough to be parsed in slices, and sent in several statements.
    for (good, padding) in [(992, 0), (1992, 3000)] {
        let code = |id: usize| format!("{id}{}", " ".repeat(padding));
        let mut page = Vec::from_iter(
            (0..good).map(|id| json!({ "id": id, "code": code(id), "customer": 1 })),
        );
        page[0]["code"] = "0".into();
        for (at, (row, _)) in bad_rows().into_iter().enumerate() {
            page.insert(7 + at * good / 8, row);
        }

        let run = shop.sync(page.into()).await;

        assert_eq!((&run["rows"], &run["rejected"]), (&json!(good), &json!(8)));
        assert_eq!(shop.count("orders").await, good as i64);
        assert_eq!(shop.count(&format!("counts where n = {good}")).await, 1);
        assert_eq!(shop.count("syncfleet.rejects").await, 8);
        for (row, reason) in bad_rows() {
            let found =
                shop.row(&format!("select * from syncfleet.rejects where row = '{row}'")).await;
            assert!(found["reason"].as_str().unwrap().contains(reason), "{found}");
            assert_eq!(found["key"], json!({ "id": row["id"] }));
            assert_eq!(
                [&found["target"], &found["scope"], &found["run_id"]],
                [&json!("orders"), &json!("orders"), &run["id"]]
            );
        }
    }
    assert_eq!(shop.count("syncfleet.rejects where first_seen_at < last_seen_at").await, 8);
}

#[tokio::test]
async fn without_rejects_the_error_names_the_setting() {
    let shop = Shop::open(
        &config(""),
        &format!("{SCHEMA}; insert into orders (id, code) values (0, '0')"),
    )
    .await;
    for (row, _) in bad_rows() {
        let message = shop.refuses(json!([{ "id": 1 }, row])).await;
        assert!(message.contains("`rejects = 100`"), "{message}");
    }
    assert_eq!(shop.all("id", "orders").await, "0");
}

#[tokio::test]
async fn the_limit_counts_over_all_pages_of_a_job() {
    let shop = Shop::open(&config("rejects = 2"), SCHEMA).await;
    let page = |id: i64| json!([{ "id": id }, { "id": id + 10, "total": -1 }]);
    shop.list("/orders", [1, 2, 3].map(page));

    let run = shop.ends("failed", &["orders"]).await;

    assert!(run["error"]["message"].as_str().unwrap().starts_with("more than `rejects` (2) rows"));
    assert_eq!((shop.all("id", "orders").await, &run["rejected"]), ("1 2".into(), &json!(2)));
    assert_eq!(shop.all("key -> 'id'", "syncfleet.rejects").await, "11 12");
}

#[tokio::test]
async fn a_fault_of_the_statement_is_no_reject() {
    let shop = Shop::open(&config("rejects = 100"), SCHEMA).await;
    for (fault, cause, undo) in [
        ("alter table orders add mine int not null", "\"mine\"", "alter table orders drop mine"),
        (
            "create function no() returns trigger language plpgsql as $$ begin raise 'closed'; end $$;
             create trigger no before insert on orders execute function no()",
            "closed",
            "drop trigger no on orders",
        ),
        ("alter table orders drop constraint orders_pkey cascade", "needs a primary key", ""),
    ] {
        shop.execute(fault).await;
        let message = shop.refuses(ids(1..=3)).await;
        assert!(message.contains(cause) && !message.contains("rejects"), "{message}");
        shop.execute(undo).await;
    }
    assert_eq!(shop.count("syncfleet.rejects").await, 0);
}

#[tokio::test]
async fn a_row_is_not_refused_for_coming_before_the_one_it_refers_to() {
    let deferred =
        "alter table orders alter constraint orders_customer_fkey deferrable initially deferred";
    let shop = Shop::open(&config("rejects = 1"), &format!("{SCHEMA}; {deferred}")).await;

    shop.sync(json!([{ "id": 1, "after": 2 }, { "id": 2, "after": 4 }, { "id": 3, "customer": 7 }, { "id": 4 }])).await;

    assert_eq!(shop.all("id", "orders").await, "1 2 4");
    assert_eq!(shop.all("key", "syncfleet.rejects").await, r#"{"id": 3}"#);
}

#[tokio::test]
async fn a_reject_outlasts_keep_and_goes_when_its_key_loads() {
    let shop =
        Shop::open(&format!("{}\n[fleet]\nkeep = '2s'", config("rejects = 5")), SCHEMA).await;
    let (bad, good) = (|id| json!({ "id": id, "total": -1 }), |id| json!({ "id": id, "total": 1 }));
    shop.sync(json!([bad(1), good(1), good(2), bad(2), bad(3)])).await;
    let mut coordinator = shop.coordinator().await;
    shop.wait_for_count("syncfleet.runs", 0).await;

    assert_eq!(shop.all("key -> 'id'", "syncfleet.rejects").await, "2 3");
    assert_eq!(
        shop.warnings().await,
        json!([{ "kind": "rejects", "message": "2 rows were refused by their tables, and are kept aside" }])
    );
    shop.cli(&["status"]).await.ok().says("2 set aside");
    shop.cli(&["rejects", "orders"]).await.ok().says("orders_total_check");
    let url = coordinator.url().await;
    let get = async |path: &str| {
        http().get(format!("{url}{path}")).send().await.unwrap().text().await.unwrap()
    };
    assert!(get("/metrics").await.contains("syncfleet_rejects{task=\"orders\"} 2"));
    let first: Value = serde_json::from_str(&get("/v1/rejects?task=orders&limit=1").await).unwrap();
    assert_eq!((&first["total"], &first["items"][0]["row"]["total"]), (&json!(2), &json!(-1)));
    let second = get(&format!("/v1/rejects?cursor={}", first["next"].as_str().unwrap())).await;
    assert_eq!(second.matches("\"reason\"").count(), 1);
    coordinator.terminate().await;

    shop.sync(json!([good(2), good(3)])).await;
    assert_eq!((shop.count("syncfleet.rejects").await, shop.warnings().await), (0, json!([])));
}

#[tokio::test]
async fn a_credential_that_a_row_echoes_is_not_kept() {
    let mut shop = Shop::open(&config("rejects = 1"), SCHEMA).await;
    let page = json!([{ "id": 1, "total": "k3y-0f-the-sh0p-0123456789" }]);
    shop.sync(page.clone()).await;
    shop.reconfigure(&config("")).await;

    let kept = shop.refuses(page).await + &shop.all("r::text", "syncfleet.rejects r").await;

    assert!(kept.matches("invalid input").count() == 2 && !kept.contains("k3y"), "{kept}");
}
