use std::sync::{Arc, Mutex};

use jiff::Timestamp;

use super::*;

fn incremental(name: &str, watermark: &str) -> String {
    let query = "rows = '$.data[*]'\nquery = { since = '{{ watermark }}' }";
    sync(name, &format!("{query}\nwatermark = {{ {watermark} }}"))
}

/// What the next run asks from.
async fn since(fleet: &Fleet, provider: &Provider, task: &str) -> String {
    succeed(fleet, task).await;
    calls_to(provider, task).pop().unwrap().param("since").unwrap().to_owned()
}

#[tokio::test]
async fn a_row_dated_in_the_future_does_not_move_the_watermark_in_any_spelling() {
    let provider = Provider::start(async |_| {
        Json(json!({ "data": [
            { "id": 1, "at": "2099-01-01T00:00:00Z", "updated": 4_102_444_800_i64, "ms": 4_102_444_800_000_i64 },
            { "id": 2, "at": "2024-01-01T00:00:00Z", "updated": 1_704_067_200, "ms": 1_704_067_200_000_i64 },
        ] }))
    })
    .await;
    let cases = [
        ("text", "path = '$.at', start = '2020-01-01T00:00:00Z'", "2024-01-01T00:00:00Z"),
        ("seconds", "path = '$.updated', start = 0", "1704067200"),
        ("millis", "path = '$.ms', start = 0, overlap = '5m'", "1704066900000"),
    ];
    let tasks = cases.map(|(name, watermark, _)| incremental(name, watermark));
    let (fleet, _worker) = serve(&provider, QUICK, &tasks).await;

    for (task, _, expected) in cases {
        succeed(&fleet, task).await;
        assert_eq!(since(&fleet, &provider, task).await, expected);
    }
    fleet
        .execute("update syncfleet.watermarks set value = '4102444800' where scope = 'seconds'")
        .await;

    assert_eq!(since(&fleet, &provider, "seconds").await, "0");
    assert_eq!(since(&fleet, &provider, "seconds").await, "1704067200");
}

#[tokio::test]
async fn a_duration_steps_back_in_the_watermarks_own_unit() {
    let provider = Provider::start(async |_| {
        Json(json!({ "data": [{ "id": 1, "v": 1_704_067_200_000_i64 }] }))
    })
    .await;
    let task = incremental("s", "path = '$.v', start = 0, overlap = '5m'");
    let (fleet, _worker) = serve(&provider, QUICK, &[task]).await;

    succeed(&fleet, "s").await;

    assert_eq!(since(&fleet, &provider, "s").await, "1704066900000");
}

#[tokio::test]
async fn a_full_run_replaces_the_watermark_also_with_nothing() {
    let provider = Provider::start(async |call: Call| {
        let seen = [&[90][..], &[40], &[], &[], &[]][call.number];
        Json(json!({ "data": rows(seen.iter().copied()) }))
    })
    .await;
    let (fleet, _worker) =
        serve(&provider, QUICK, &[incremental("s", "path = '$.id', start = 0")]).await;
    succeed(&fleet, "s").await;

    for expected in ["40", "0"] {
        fleet.cli(&["run", "s", "--full", "--wait"]).await.ok();
        assert_eq!(since(&fleet, &provider, "s").await, expected);
    }
}

#[tokio::test]
async fn edits_during_a_run_reach_the_table_with_the_next() {
    for (order, edited) in [("id", &[1, 5][..]), ("at", &[1])] {
        let row = |id: i64| json!({ "id": id, "at": 1_700_000_000_000 + id, "name": "old" });
        let table = Arc::new(Mutex::new(Vec::from_iter((1..=6).map(row))));
        let provider = Provider::start(move |call: Call| {
            let mut table = table.lock().unwrap();
            for &id in edited.iter().filter(|_| call.number == 1) {
                let at = Timestamp::now().as_millisecond() + id;
                table[id as usize - 1] = json!({ "id": id, "at": at, "name": "new" });
            }
            let mut listed = table.clone();
            listed.retain(|row| row["at"].as_i64() >= Some(call.int("since")));
            listed.sort_by_key(|row| row[order].as_i64());
            let page = listed.into_iter().skip(call.int("offset") as usize).take(2);
            std::future::ready(Json(json!({ "data": Value::from_iter(page) })))
        })
        .await;
        let task = incremental("s", "path = '$.at', start = 0")
            + "paging = { style = 'offset', param = 'offset' }";
        let (fleet, _worker) = serve(&provider, QUICK, &[task]).await;

        succeed(&fleet, "s").await;
        succeed(&fleet, "s").await;

        assert_eq!(ids(&fleet, "s").await, Vec::from_iter(1..=6), "by {order}");
        assert_eq!(
            fleet.count("items where name = 'new'").await,
            edited.len() as i64,
            "by {order}"
        );
    }
}
