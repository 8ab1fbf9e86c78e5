use super::*;

#[tokio::test]
async fn nested_objects_become_columns_and_nested_lists_tables() {
    let later = Gate::closed();
    let provider = Provider::start(move |_| async move {
        let order = |id: i64, total: Value, lines: Value| {
            let (address, notes) = (json!({ "city": "Oslo" }), json!([{ "text": "a" }, { "text": "a" }]));
            json!({ "id": id, "total": total, "shipTo": address, "lines": lines, "notes": notes, "coupon": null })
        };
        let lines = json!([{ "id": 1, "sku": "tea" }, { "id": 2, "sku": "cup" }]);
        let orders = match later.is_open() {
            false => [order(1, 5.into(), lines.clone()), order(2, 6.into(), lines), order(3, 7.into(), Value::Null)],
            true => [order(1, 5.5.into(), json!([])), order(2, 6.into(), json!([lines[1]])), order(1 << 40, 7.into(), Value::Null)],
        };
        Json(json!({ "orders": orders, "suggestions": [{ "id": 1 }, { "id": 2 }, { "id": 3 }, { "id": 4 }] }))
    })
    .await;
    let (fleet, _worker, _) = synced(&provider, "/v2/orders", "orders").await;
    assert_eq!((fleet.count("order_lines").await, fleet.count("order_notes").await), (4, 6));

    later.open();
    sync(&fleet, "orders").await;

    assert_eq!(
        fleet.rows("select id, total, ship_to_city from orders where vanished_at is null order by id limit 1").await,
        json!([{ "id": 1, "total": 5.5, "ship_to_city": "Oslo" }])
    );
    assert_eq!(
        fleet.rows("select id from orders where vanished_at is not null").await,
        json!([{ "id": 3 }])
    );
    assert_eq!(fleet.count("orders").await, 4);
    assert_eq!(
        fleet.rows("select * from order_lines").await,
        json!([{ "order_id": 2, "id": 2, "sku": "cup" }])
    );
    fleet.execute("delete from orders").await;
    assert_eq!(fleet.count("order_notes").await, 0);
}

#[tokio::test]
async fn any_name_of_a_field_stays_data() {
    let long = "x".repeat(70);
    let names = [
        "order",
        "user",
        "xmin",
        "userName",
        "user_name",
        "User Name",
        "1st",
        "",
        "%",
        "größe",
        "名前",
        "a\"b",
        "it's",
        "back\\slash",
        "two\nlines",
        "${HOME}",
        "$${HOME}",
        "{{ 1 }}",
        "a.b",
        "*",
        "😀",
        "x); drop table t; --",
        "\u{1b}[2J",
        "\u{202e}",
        "vanished_at",
        &long,
        &format!("{long}y"),
    ];
    let mut row =
        Value::from_iter(names.iter().enumerate().map(|(at, name)| (*name, format!("v{at}"))));
    row["{{ 'i' }}\n${ID}"] = json!([{ "select": "child" }]);
    row["_ID\\"] = 7.into();
    let provider = answering(json!({ "${X} 'rows'": [row] })).await;

    let (fleet, _worker, output) =
        synced(&provider, "/select?q=%7B%7B+1+%7D%7D%24%7BHOME%7D&t=a&t=b", "select").await;

    let stored = fleet.row("select * from \"select\"").await;
    let values = Vec::from_iter(stored.as_object().unwrap().values());
    for (at, name) in names.iter().enumerate() {
        assert!(values.contains(&&json!(format!("v{at}"))), "{name:?} is not in {stored}");
    }
    assert_eq!(
        fleet.rows("select * from select_i_id").await,
        json!([{ "select_id": 7, "position": 0, "select": "child" }])
    );
    assert!(!output.stdout.contains(['\u{1b}', '\u{202e}']));
    let call = provider.calls().pop().unwrap();
    assert_eq!((call.param("q"), call.query.len()), (Some("{{ 1 }}${HOME}"), 3));
}

#[tokio::test]
async fn rows_that_are_lists_take_their_names_and_key_from_the_reply() {
    let moved = Gate::closed();
    let provider = Provider::start(move |_| async move {
        let columns = if moved.is_open() { ["town", "n", "year"] } else { ["town", "year", "n"] };
        let rows = json!([["Oslo", 2023, 1], ["Oslo", 2024, 2]]);
        Json(json!({ "rows": rows, "columns": columns, "primary_keys": ["town", "year"], "next_url": null }))
    })
    .await;

    let (fleet, _worker, output) = synced(&provider, "/db/counts.json", "counts").await;

    output.says("primary key (town, year)");
    assert_eq!(
        fleet.rows("select n from counts order by year").await,
        json!([{ "n": 1 }, { "n": 2 }])
    );
    moved.open();
    fleet.wait_for_state(fleet.run("counts", &[]).await, "failed").await;
}

#[tokio::test]
async fn rows_are_found_in_other_wrappings() {
    let provider = Provider::start(async |call: Call| {
        let (one, two) = (json!({ "id": 1, "name": "a" }), json!({ "id": 2, "name": "b" }));
        Json(match &*call.path {
            "/mapped" => json!({ "1": one, "2": two }),
            "/me" => json!({ "id": 1, "name": "a", "status": "failed", "roles": [two] }),
            "/graph" => json!({ "data": { "viewer": { "edges": [{ "node": one }] } } }),
            _ => json!({ "data": [{ "id": 1, "attributes": { "name": "a" } }], "included": [one, two] }),
        })
    })
    .await;
    let (fleet, tasks) = (bare_fleet().await, ["mapped", "me", "graph", "resources"]);
    for task in tasks {
        write(&fleet, &provider, &format!("/{task}")).await;
    }
    let _worker = serve(&fleet).await;

    for task in tasks {
        sync(&fleet, task).await;
        assert_eq!(fleet.row(&format!("select name from {task} where id = 1")).await["name"], "a");
    }
}

#[tokio::test]
async fn a_wide_row_gets_few_columns_and_loses_nothing() {
    let mut row = Value::from_iter((0..200).map(|at| (format!("field_{at}"), at)));
    (row["id"], row["title"]) = (1.into(), "kept".into());
    let provider = answering(json!([row])).await;

    let (fleet, _worker, _) = synced(&provider, "/items", "items").await;

    let stored = fleet.row("select * from items").await;
    assert!(stored.as_object().unwrap().len() <= 32, "{stored}");
    assert_eq!((&stored["title"], &stored["raw"]), (&row["title"], &row));
}

#[tokio::test]
#[ignore = "needs API_FOOTBALL_RECORDINGS: scripts/test runs it if they are there"]
async fn recorded_teams_go_from_a_draft_to_their_table() {
    let provider = Provider::start(async |call: Call| {
        let file = match call.param("page") {
            Some(_) => "error.page-field.rebuilt.json",
            None => "teams.league-39.season-2022.json",
        };
        fs::read(recordings().join(file)).unwrap()
    })
    .await;

    let (fleet, _worker, output) = synced(&provider, "/teams?league=39&season=2022", "teams").await;

    println!("{}", output.stdout);
    assert_eq!(fleet.count("teams").await, 20);
    assert_eq!(
        fleet.row("select name, venue_name from teams where id = 33").await,
        json!({ "name": "Manchester United", "venue_name": "Old Trafford" })
    );
}
