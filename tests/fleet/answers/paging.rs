use std::sync::{
    Arc, Mutex,
    atomic::{AtomicI64, Ordering::SeqCst},
};

use super::*;

const PAGE: &str = "paging = { style = 'page', param = 'page', total = '$.pages' }";
const OFFSET: &str = "paging = { style = 'offset', param = 'offset', total = '$.count' }";
const CURSOR: &str =
    "rows = '$.data[*]'\npaging = { style = 'cursor', param = 'c', next = '$.next' }";

/// The ids on the page that a call asks for: five of 1 to 20.
fn window(call: &Call) -> Vec<i64> {
    let skip =
        call.param("offset").map_or_else(|| (call.int("page") - 1) * 5, |_| call.int("offset"));
    (skip + 1..=20).take(5).collect()
}

#[tokio::test]
async fn paging_counts_what_the_provider_listed_and_not_what_rows_selects() {
    let provider = Provider::start(async |call: Call| {
        let order = |id| json!({ "id": id, "live": !(3..=12).contains(&id), "lines": rows([id * 2, id * 2 + 1]) });
        let wrapped = [json!({ "list": rows(window(&call)) })];
        let data = Value::from_iter(window(&call).into_iter().map(order));
        Json(json!({ "data": data, "wrapped": wrapped, "pages": 4, "count": 20 }))
    })
    .await;
    let selections =
        [("$.data[?@.live == true]", 10), ("$.data[*].lines[*]", 40), ("$.wrapped[*].list[*]", 20)];
    let styles =
        [PAGE, OFFSET, &PAGE.replace("$.pages", "$.no"), &OFFSET.replace("$.count", "$.no")];
    let cases = Vec::from_iter(
        selections.iter().flat_map(|it| styles.map(|style| (it, style))).enumerate(),
    );
    let task = |(n, ((rows, _), style)): &(usize, (&(&str, usize), &str))| {
        sync(&format!("s{n}"), &format!("rows = '{rows}'\n{style}"))
    };
    let (fleet, _worker) = serve(&provider, QUICK, &Vec::from_iter(cases.iter().map(task))).await;

    for (n, ((rows, count), style)) in cases {
        let name = format!("s{n}");
        succeed(&fleet, &name).await;

        assert_eq!(ids(&fleet, &name).await.len(), *count, "{rows} with {style}");
        assert!(calls_to(&provider, &name).len() <= 7, "{rows} with {style}");
    }
}

#[tokio::test]
async fn a_total_is_believed_over_an_empty_page() {
    let provider = Provider::start(async |call: Call| {
        let data = rows(window(&call));
        let (is_second, is_last) = (data[0]["id"] == 6, data[0]["id"] == 16);
        Json(match &*call.path {
            "/hole" | "/stuck" if is_second => json!({ "data": [], "pages": 4, "count": 20 }),
            "/hole" if data[0]["id"] == 11 && call.repeat == 0 => json!({ "data": [], "pages": 4 }),
            "/slip" | "/offset_slip" if (is_second || is_last) && call.repeat == 0 => {
                json!({ "data": [], "pages": 0, "count": 0 })
            }
            "/unknown" => json!({ "data": data, "pages": -1 }),
            "/mistaken" => json!({ "data": data, "pages": 20 }),
            _ => json!({ "data": data, "pages": 4, "count": 20 }),
        })
    })
    .await;
    let whole = [("slip", PAGE), ("offset_slip", OFFSET), ("unknown", PAGE), ("mistaken", PAGE)];
    let all = whole.iter().chain(&[("hole", PAGE), ("stuck", OFFSET)]);
    let tasks = all.map(|(name, paging)| sync(name, &format!("rows = '$.data'\n{paging}")));
    let (fleet, _worker) = serve(&provider, QUICK, &Vec::from_iter(tasks)).await;

    for (name, _) in whole {
        succeed(&fleet, name).await;
        assert_eq!(ids(&fleet, name).await, Vec::from_iter(1..=20), "{name}");
    }
    succeed(&fleet, "hole").await;

    assert_eq!(ids(&fleet, "hole").await, Vec::from_iter((1..=5).chain(11..=20)));
    assert_eq!(calls_to(&provider, "mistaken").len(), 16);
    assert_says(
        &fail(&fleet, "stuck").await,
        "offset 5 is empty, but `total` says that there are 20",
    );
}

/// Two of 1 to 10 for each call with the token. The reply to the call numbered `lost` is a 502.
async fn scroll(lost: Arc<AtomicI64>) -> Provider {
    let read = Arc::new(Mutex::new(0));
    Provider::start(move |call: Call| {
        let mut read = read.lock().unwrap();
        *read = if call.param("c").is_some() { *read + 2 } else { 2 };
        let code = if lost.load(SeqCst) == call.number as i64 { 502 } else { 200 };
        let page = json!({ "data": rows((*read - 1..=10).take(2)), "next": "token" });
        std::future::ready((status(code), Json(page)))
    })
    .await
}

#[tokio::test]
async fn a_scroll_is_read_to_its_end_and_starts_over_when_a_reply_is_lost() {
    let lost = Arc::new(AtomicI64::new(-1));
    let provider = scroll(lost.clone()).await;
    let fast = format!("{CURSOR}\nfast_retry = {{ calls = 2, initial = '1ms' }}");
    let (fleet, _worker) =
        serve(&provider, QUICK, &[sync("slow", CURSOR), sync("fast", &fast)]).await;

    for task in ["slow", "fast"] {
        for page in [100, 1, 2, 4] {
            fleet.execute("truncate items").await;
            lost.store(provider.count() as i64 + page, SeqCst);

            fleet.wait_for_state(enqueue(&fleet, task).await, "succeeded").await;

            assert_eq!(ids(&fleet, task).await, Vec::from_iter(1..=10), "{task}, {page}");
        }
    }
}

#[tokio::test]
async fn a_scroll_that_waits_in_the_queue_for_the_rate_goes_on_where_it_was() {
    let provider = Provider::start(async |call: Call| {
        let (data, wait) = (rows((call.number as i64..3).take(1)), [("retry-after", "2.5")]);
        match call.number {
            2 => (status(429), wait).into_response(),
            _ => Json(json!({ "data": data, "next": "token" })).into_response(),
        }
    })
    .await;
    let (fleet, _worker) = serve(&provider, QUICK, &[sync("s", CURSOR)]).await;

    succeed(&fleet, "s").await;

    assert_eq!(provider.targets(), ["/s", "/s?c=token", "/s?c=token", "/s?c=token"]);
}

#[tokio::test]
async fn an_expired_cursor_starts_paging_over_once_an_attempt() {
    let provider = Provider::start(async |call: Call| {
        let page = call.param("c").map_or(1, |_| call.int("c"));
        let reply = json!({ "data": rows([page]), "next": (page < 3).then_some(page + 1) });
        match (&*call.path, page, call.repeat) {
            ("/ruled", 3, 0) | ("/always", 2, _) => (status(500), Json(json!({ "expired": true }))),
            ("/resumed", 3, 0) => (status(503), Json(json!({}))),
            ("/resumed", 3, 1) => (status(400), Json(json!({}))),
            _ => (status(200), Json(reply)),
        }
    })
    .await;
    let settings = format!("{QUICK}\nrules = [{{ when = 'body.expired', is = 'reset' }}]");
    let tasks = ["ruled", "resumed", "always"].map(|name| sync(name, CURSOR));
    let (fleet, _worker) = serve(&provider, &settings, &tasks).await;
    let cursors = |task| {
        String::from_iter(
            calls_to(&provider, task).iter().map(|call| call.param("c").unwrap_or("1")),
        )
    };

    succeed(&fleet, "ruled").await;
    fleet.wait_for_state(enqueue(&fleet, "resumed").await, "succeeded").await;
    let failed = fleet.wait_for_state(enqueue(&fleet, "always").await, "failed").await;

    assert_eq!([cursors("ruled"), cursors("resumed")], ["123123", "1233123"]);
    assert_eq!((cursors("always"), &failed["attempts"]), ("12".repeat(6), &json!(3)));
    assert_says(&failed["error"], "start over twice in one attempt");
}

#[tokio::test]
async fn a_repeated_item_that_rows_drops_does_not_end_a_list_short_of_its_total() {
    let provider = Provider::start(async |_| Json(json!({ "data": rows([1]), "count": 3 }))).await;
    let task = sync("s", &format!("rows = '$.data[?@.id > 1]'\n{OFFSET}"));
    let (fleet, _worker) = serve(&provider, QUICK, &[task]).await;

    assert_says(&fail(&fleet, "s").await, "repeats an earlier page");
}
