//! A path that used to match, and now matches in no row.

use super::*;

const SCHEMA: &str =
    "create table orders (id int primary key, total int, note text, owner text, tags text[])";

fn config(total: &str) -> String {
    format!(
        r#"{ORDERS}
        upsert = {{ table = "orders", key = "id", columns = {{ id = "$.id", total = "{total}", note = "$.note", owner = "$.owner.name", tags = "$.tags[*].name" }} }}"#
    )
}

fn page(count: i64, row: impl Fn(i64) -> Value) -> Value {
    (0..count).map(row).collect()
}

#[tokio::test]
async fn a_renamed_field_shows_after_the_first_run_and_until_it_is_mended() {
    let mut shop = Shop::open(&config("$.total"), SCHEMA).await;
    let coordinator = shop.coordinator().await;
    let url = coordinator.url().await;
    let get = async |path: &str| {
        http().get(format!("{url}{path}")).send().await.unwrap().text().await.unwrap()
    };
    shop.sync(page(30, |id| json!({ "id": id, "total": 1, "unused": 1 }))).await;
    assert_eq!(shop.warnings().await, json!([]));
    let message =
        "`$.total` no longer matches in any row for `orders`; new in the rows: `$.amount`";

    for count in [3, 0, 1] {
        shop.sync(page(count, |id| json!({ "id": id, "amount": 1, "unused": 1 }))).await;
        assert_eq!(shop.warnings().await, json!([{ "kind": "drift", "message": message }]));
    }

    shop.cli(&["status"]).await.ok().says(message);
    assert!(get("/metrics").await.contains("syncfleet_drifting_scopes{task=\"orders\"} 1"));
    assert!(get("/").await.contains(message) && get("/syncs").await.contains(message));
    shop.sync(json!([{ "id": 1, "total": null }])).await;
    assert_eq!(shop.warnings().await, json!([]));
    shop.sync(page(3, |id| json!({ "id": id, "amount": 1 }))).await;
    assert_eq!(shop.warnings().await[0]["kind"], "drift");
    shop.reconfigure(&config("$.amount")).await;
    shop.sync(json!([])).await;
    assert_eq!(shop.warnings().await, json!([]));
    assert_eq!(shop.count("syncfleet.tallies").await, 0);
}

#[tokio::test]
async fn a_field_that_is_rare_or_empty_or_on_another_page_is_no_drift() {
    let shop = Shop::open(&config("$.total"), SCHEMA).await;
    let full = |id| {
        let mut row =
            json!({ "id": id, "total": 1, "owner": { "name": "a" }, "tags": [{ "name": "b" }] });
        row[if id % 50 == 0 { "note" } else { "other" }] = "rare".into();
        row
    };
    shop.sync(page(1000, full)).await;

    let bare = page(1000, |id| json!({ "id": id, "owner": null, "tags": [] }));
    shop.list("/orders", [json!([{ "id": 1, "total": 1, "owner": null, "tags": [] }]), bare]);
    shop.ends("succeeded", &["orders"]).await;
    assert_eq!(shop.warnings().await, json!([]));

    shop.sync(page(
        5,
        |id| json!({ "id": id, "total": 1, "owner": { "login": "a" }, "tags": [{ "label": "b" }] }),
    ))
    .await;
    let warnings = shop.warnings().await;
    assert_eq!(warnings.as_array().unwrap().len(), 2, "{warnings}");
    assert!(warnings.to_string().contains("`$.owner.login`, `$.tags[*].label`"), "{warnings}");
}

#[tokio::test]
async fn an_optional_field_does_not_drift_in_a_trickle_of_rows() {
    let fleet = Fleet::start(PROVIDER, "", &Provider::ok().await).await;
    fleet.execute(
        r#"create function warnings(every int) returns int language plpgsql as $$
        declare
            run syncfleet.jobs;
            warned int := 0;
        begin
            select 1, 'succeeded', every, 't' into run.id, run.outcome, run.scope, run.task;
            for n in 0..300 loop
                perform syncfleet.add_tally(1, format('{"fields": {}, "counts": {"t $.a": [%s, %s]}}',
                    case n when 0 then 1000 else 1 end, case n when 0 then 1000 / every else (n % every = 0)::int end)::jsonb);
                perform syncfleet.judge_drift(run);
                warned := warned + (select count(drift) from syncfleet.shapes where scope = run.scope);
            end loop;
            return warned;
        end $$"#).await;

    assert_eq!(
        fleet.scalar::<Vec<i32>>("select array[warnings(2), warnings(5), warnings(20)]").await,
        [0, 0, 0]
    );
}
