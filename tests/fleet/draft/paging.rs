use super::*;

const ROWS: usize = 7;
const SIZE: usize = 3;

fn from(offset: usize) -> Value {
    (offset..ROWS).take(SIZE).map(|id| json!({ "id": id + 1 })).collect()
}

fn number(call: &Call, name: &str, default: usize) -> usize {
    call.param(name).map_or(default, |text| text.trim_start_matches('c').parse().unwrap())
}

/// The same seven rows, paged in the way that the path names.
fn paged(call: &Call) -> Response {
    let next = |at: usize| (at + SIZE < ROWS).then_some(at + SIZE);
    let page = number(call, "page", 1).max(1);
    let body = match &call.path[1..] {
        "header" => {
            let at = number(call, "from", 0);
            let link = next(at).map(|at| [("link", format!("</header?from={at}>; rel=\"next\""))]);
            return (link, Json(from(at))).into_response();
        }
        "url" => {
            let at = number(call, "from", 0);
            json!({ "data": from(at), "links": { "next": next(at).map(|at| format!("/url?from={at}")) } })
        }
        "related" => {
            let at = number(call, "from", 0);
            let link = next(at).map(|at| json!({ "rel": "next", "href": format!("?from={at}") }));
            json!({ "items": from(at), "links": Vec::from_iter(link) })
        }
        "token" => {
            let at = number(call, "pageToken", 0);
            json!({ "items": from(at), "nextPageToken": next(at).map(|at| format!("c{at}")) })
        }
        "last_id" => {
            let at = number(call, "starting_after", 0);
            json!({ "data": from(at), "has_more": next(at).is_some() })
        }
        "counted" => json!({ "results": from((page - 1) * SIZE), "page": page, "total_pages": 3 }),
        "bare" | "midway" => from((page - 1) * SIZE),
        "zero" | "zero_given" => from(number(call, "page", 0) * SIZE),
        "skipping" => {
            let at = number(call, "skip", 0);
            json!({ "skipping": from(at), "skip": at, "total": ROWS })
        }
        "unsaid" => json!({ "items": from(number(call, "offset", 0)), "total": ROWS }),
        "proxied" => {
            let at = number(call, "_next", 0);
            let url = next(at).map(|at| format!("http://127.0.0.1:1/proxied?_next={at}"));
            json!({ "rows": from(at), "next": next(at).map(|at| at.to_string()), "next_url": url })
        }
        other => panic!("{other}"),
    };
    Json(body).into_response()
}

#[tokio::test]
async fn each_way_of_paging_is_found_and_reads_every_row() {
    let provider = Provider::start(async |call| paged(&call)).await;
    let fleet = bare_fleet().await;
    let cases = [
        ("header", r#"{ style = "link" }"#),
        ("url", r#"{ style = "link", next = "$.links.next" }"#),
        ("related", "$.links[?@.rel == 'next'].href"),
        ("token", r#"param = "pageToken", next = "$.nextPageToken" }"#),
        ("last_id", r#"next = "$.data[-1].id", more = "$.has_more""#),
        ("counted", r#"param = "page", total = "$.total_pages""#),
        ("bare", r#"{ style = "page", param = "page" }"#),
        ("midway?page=3", r#"{ style = "page", param = "page" }"#),
        ("zero", "start = 0"),
        ("zero_given?page=1", "start = 0"),
        ("skipping", r#"{ style = "offset", param = "skip", total = "$.total" }"#),
        ("unsaid", r#"param = "offset""#),
        ("proxied", r#"{ style = "cursor", param = "_next", next = "$.next" }"#),
    ];
    for (target, paging) in cases {
        write(&fleet, &provider, &format!("/{target}")).await.says(paging);
    }
    let config = read(fleet.folder(), "syncfleet.toml");
    fleet.write("syncfleet.toml", &config.replace("2/s", "200/s"));
    let _worker = serve(&fleet).await;

    for task in cases.map(|(target, _)| target.split('?').next().unwrap()) {
        sync(&fleet, task).await;
        assert_eq!(fleet.count(task).await, ROWS as i64, "{task}");
    }
}

#[tokio::test]
async fn a_guess_that_holds_takes_two_calls() {
    let provider = Provider::start(async |call| paged(&call)).await;

    printed(&provider, "/token").await.ok();

    assert_eq!(provider.targets(), ["/token", "/token?pageToken=c3"]);
}

#[tokio::test]
async fn pages_that_cannot_be_reached_are_warned_of_and_nothing_vanishes() {
    let provider = answering(json!({ "items": from(0), "total": ROWS, "next_cursor": "c3" })).await;

    let output = printed(&provider, "/items").await.ok().says("`cursor` gave the same rows");

    assert!(output.stderr.contains("warning: This reads only the first page"), "{output:?}");
    assert!(
        !output.stdout.contains("\npaging") && !output.stdout.contains("\nvanished"),
        "{output:?}"
    );
    assert!(provider.count() <= 7, "{:?}", provider.targets());
}

#[tokio::test]
async fn a_second_call_that_is_turned_away_does_not_pass_for_the_end_of_the_list() {
    let provider = Provider::start(async |call: Call| match call.number {
        0 => Json(from(0)).into_response(),
        _ => StatusCode::TOO_MANY_REQUESTS.into_response(),
    })
    .await;

    printed(&provider, "/items").await.ok().says("warning: This may read only").says("HTTP 429");
}

#[tokio::test]
async fn a_list_that_outgrows_its_one_page_fails_the_sync() {
    let grown = Gate::closed();
    let provider = Provider::start(move |call: Call| async move {
        let paging = json!({ "current": 1, "total": if grown.is_open() { 2 } else { 1 } });
        Json(match call.param("page") {
            Some(_) => json!({ "errors": { "page": "unknown" }, "paging": paging, "response": [] }),
            None => json!({ "errors": [], "paging": paging, "response": from(0) }),
        })
    })
    .await;
    let (fleet, _worker, _) = synced(&provider, "/items", "items").await;
    assert_eq!(fleet.count("items").await, 3);

    grown.open();

    fleet.wait_for_state(fleet.run("items", &[]).await, "failed").await;
}

#[tokio::test]
async fn a_watermark_is_on_only_if_the_url_shows_how_to_send_it() {
    let provider = answering(json!([{ "id": 1, "updated_at": "2024-03-01T10:00:00Z" }])).await;
    printed(&provider, "/items").await.ok().says("\n# watermark = { path = \"$.updated_at\"");
    printed(&provider, "/items?created_after=2020-01-01T00:00:00Z")
        .await
        .ok()
        .says("\n# watermark");
    printed(&provider, "/items?since=7").await.ok().says("\n# watermark");
    let (fleet, _worker, output) =
        synced(&provider, "/items?since=2020-01-01T00:00:00Z", "items").await;
    output.says("full = true").says("newer = \"updated_at\"");

    sync(&fleet, "items").await;

    assert_eq!(provider.calls().last().unwrap().param("since"), Some("2024-03-01T09:55:00Z"));
}
