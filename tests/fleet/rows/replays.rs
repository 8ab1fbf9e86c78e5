//! Replaying and discarding rejects.

use super::*;

const SCHEMA: &str = "
    create table orders (store int, shelf text, id int, total numeric check (total >= 0), primary key (store, id));
    create table effects (what text)";

fn config(total: &str) -> String {
    format!(
        r#"{ORDERS}
        params = ["store"]
        each = "select 'top' as shelf"
        rejects = 9
        sql = "insert into effects select value ->> 'id' from jsonb_array_elements(:rows)"
        on_success = "insert into effects values ('success')"
        then = "report"
        upsert.table = "orders"
        upsert.key = ["store", "id"]
        upsert.columns = {{ store = "{{{{ store }}}}", shelf = "{{{{ shelf }}}}", id = "$.id", total = "{total}" }}
        [action.report]
        sql = "insert into effects values ('then')""#
    )
}

#[tokio::test]
async fn a_replay_uses_todays_mapping_and_is_no_sync() {
    let mut shop = Shop::open(&config("$.total"), SCHEMA).await;
    shop.list(
        "/orders",
        [json!([{ "id": 1, "total": "€2", "net": 2 }, { "id": 2, "total": "€-1", "net": -1 }])],
    );
    shop.ends("succeeded", &["orders", "store=7"]).await;
    shop.ends("succeeded", &["orders", "store=8"]).await;
    shop.list("/orders", [Value::Null]);
    shop.ends("failed", &["orders", "store=7"]).await;
    shop.wait_until_idle().await;
    shop.execute("truncate effects").await;
    let status = "select scope, status, last_success_at from syncfleet.scope_status order by 1";
    let (before, calls) = (shop.rows(status).await, shop.provider.count());
    shop.reconfigure(&config("$.net")).await;

    shop.cli(&["rejects", "orders", "store=7", "--replay", "--wait"])
        .await
        .ok()
        .says("rows: 1, rejected: 1");

    assert_eq!(shop.all("orders::text", "orders").await, "(7,top,1,2)");
    assert_eq!(
        shop.count("syncfleet.rejects where scope = 'orders:store=7' and reason ~ 'check'").await,
        1
    );
    assert_eq!(shop.count("syncfleet.rejects").await, 3);
    assert_eq!(
        shop.cli_json(&["rejects", "orders", "--replay", "--wait"]).await["runs"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    assert_eq!(shop.all("what", "effects").await, "1 1");
    assert_eq!((shop.rows(status).await, shop.provider.count()), (before, calls));

    shop.cli(&["rejects", "orders", "--discard"]).await.ok().says("Discarded 2 rejects");
    shop.cli(&["rejects", "orders", "--replay"]).await.ok().says("no reject");
    assert_eq!(shop.count("syncfleet.audit where operation = 'discard_rejects'").await, 1);
    shop.cli(&["rejects", "order"]).await.exits(2).says("`orders`");
    shop.cli(&["rejects", "report"]).await.exits(2).says("only syncs");
}

#[tokio::test]
async fn a_replay_waits_for_its_scope_and_follows_a_rename() {
    let mut shop = Shop::open(&config("$.total"), SCHEMA).await;
    shop.list("/orders", [json!([{ "id": 1, "total": -1 }]), json!("slow")]);
    let run = shop.run("orders", &["store=7"]).await;
    shop.provider.wait_for_calls(2).await;

    shop.cli(&["rejects", "orders", "--replay"]).await.exits(3).says("already active");

    shop.gate.open();
    shop.wait_for_state(run, "succeeded").await;
    shop.reconfigure(
        &config("$.id").replace("[sync.orders]", "[sync.sales]\nrenamed_from = 'orders'"),
    )
    .await;
    shop.execute("delete from syncfleet.workers where config_hash <> (select config_hash from syncfleet.workers order by started_at desc limit 1)").await;
    let _coordinator = shop.coordinator().await;
    shop.wait_for_count("syncfleet.rejects where task = 'sales'", 1).await;
    shop.cli(&["rejects", "sales", "--replay", "--wait"]).await.ok();
    assert_eq!(shop.all("id", "orders").await, "1 999");
}
