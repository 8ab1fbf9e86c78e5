use super::*;

const ROWS: &str = "rows = '$.data[*]'";

#[tokio::test]
async fn an_error_that_a_rule_excuses_is_no_rows() {
    let provider = Provider::start(async |call: Call| match &*call.path {
        "/object" => (status(404), Json(json!({ "message": "Not Found", "detail": { "id": 1 } }))),
        "/list" => (status(400), Json(json!([{ "id": 1, "error": "NOT_FOUND" }]))),
        _ => (status(409), Json(json!({ "error": "some are stale", "data": rows([1]) }))),
    })
    .await;
    let tasks =
        [sync("object", "rows = '$[*]'"), sync("list", "rows = '$'"), sync("partial", ROWS)];
    let (fleet, _worker) =
        serve(&provider, "rules = [{ when = 'status >= 400', is = 'ok' }]", &tasks).await;

    for (task, count) in [("object", 0), ("list", 0), ("partial", 1)] {
        assert_eq!(succeed(&fleet, task).await["rows"], count, "{task}");
    }
}

#[tokio::test]
async fn a_rule_makes_a_reply_the_empty_last_page() {
    let provider = Provider::start(async |call: Call| match call.int("page") {
        1 => Json(json!({ "data": rows([1]), "pages": 9 })),
        _ => Json(json!({ "count": 0, "pages": 9 })),
    })
    .await;
    let task = "paging = { style = 'page', param = 'page', total = '$.pages' }
        rules = [{ when = 'body.count == 0', is = 'empty' }]";
    let (fleet, _worker) = serve(&provider, QUICK, &[sync("s", &format!("{ROWS}\n{task}"))]).await;

    let run = succeed(&fleet, "s").await;

    assert_eq!((&run["rows"], &run["calls"]), (&json!(1), &json!(2)));
}

#[tokio::test]
async fn a_list_that_is_left_out_names_the_rule_and_leaves_the_breaker_closed() {
    let provider = Provider::start(async |call: Call| match &*call.path {
        "/omitted" => Json(json!({ "count": 0 })),
        _ => Json(json!({ "data": rows([1]) })),
    })
    .await;
    let settings = format!("{QUICK}\nbreaker = {{ failures = 1, cooldown = '1h' }}");
    let (fleet, _worker) =
        serve(&provider, &settings, &[sync("omitted", ROWS), sync("other", ROWS)]).await;

    assert_says(&fail(&fleet, "omitted").await, r#"is = "empty""#);
    succeed(&fleet, "other").await;
}

#[tokio::test]
async fn a_reply_is_read_in_its_charset_and_compression_or_refused_for_them() {
    const TEXT: &str = r#"{"data": [{"id": 1, "name": "café"}]}"#;
    let provider = Provider::start(async |call: Call| {
        let latin = Vec::from_iter(TEXT.chars().map(|c| c as u8));
        let (size, text) = (TEXT.len() as u16, TEXT.as_bytes());
        let (header, value, body) = match &call.path[1..] {
            "latin" => ("content-type", "application/json; charset=ISO-8859-1", latin),
            "wide" => {
                let wide = TEXT.encode_utf16().flat_map(u16::to_le_bytes).collect();
                ("content-type", "application/json; charset=utf-16le", wide)
            }
            // Each as one stored block.
            "deflate" => {
                let sums =
                    |(a, b), byte: &u8| (a + u32::from(*byte), (b + a + u32::from(*byte)) % 65521);
                let (a, b) = text.iter().fold((1, 0), sums);
                let head =
                    [&[0x78, 1, 1][..], &size.to_le_bytes(), &(!size).to_le_bytes()].concat();
                (
                    "content-encoding",
                    "deflate",
                    [&head, text, &(b << 16 | a).to_be_bytes()].concat(),
                )
            }
            "brotli" => {
                let head = (u32::from(size - 1) << 4 | 1 << 20).to_le_bytes();
                ("content-encoding", "br", [&head[..3], text, &[3]].concat())
            }
            "archive" => ("content-type", "application/gzip", vec![0x1f, 0x8b, 8, 0]),
            "undeclared" | "garbled" => ("content-type", "text/plain", latin),
            "result" => ("content-type", "text/plain; charset=iso-8859-1", b"caf\xe9".into()),
            _ => ("content-type", "application/json", Vec::new()),
        };
        ([(header, value)], body)
    })
    .await;
    let read = ["latin", "wide", "deflate", "brotli"];
    let refused =
        [("archive", "application/gzip"), ("undeclared", "encoding"), ("blank", "body is empty")];
    let mut tasks =
        Vec::from_iter(read.into_iter().chain(refused.map(|it| it.0)).map(|name| sync(name, ROWS)));
    tasks.extend(
        ["result", "garbled"].map(|name| {
            format!("[sync.{name}]\nprovider = 'api'\npath = '/{name}'\nresult = '$'\n")
        }),
    );
    let (fleet, _worker) = serve(&provider, QUICK, &tasks).await;

    for task in read {
        succeed(&fleet, task).await;
    }
    for (task, cause) in refused.into_iter().chain([("garbled", "encoding")]) {
        assert_says(&fail(&fleet, task).await, cause);
    }

    assert_eq!(fleet.count("items where name = 'café'").await, 4);
    assert_eq!(succeed(&fleet, "result").await["result"], "café");
}

#[tokio::test]
async fn a_call_asks_for_json_unless_the_config_says_otherwise() {
    let provider = Provider::start(async |_| Json(json!({ "data": [] }))).await;
    let own = format!("{ROWS}\nheaders = {{ accept = 'application/vnd.api+json' }}");
    let (fleet, _worker) = serve(&provider, "", &[sync("plain", ROWS), sync("own", &own)]).await;

    for (task, accept) in
        [("plain", "application/json, */*;q=0.5"), ("own", "application/vnd.api+json")]
    {
        succeed(&fleet, task).await;
        assert_eq!(calls_to(&provider, task)[0].header("accept"), Some(accept));
    }
}

const OAUTH: &str =
    "oauth = { token_url = '${PROVIDER_URL}/token', client_id = 'id', client_secret = 'hunter22' }";

#[tokio::test]
async fn a_token_is_replaced_however_the_provider_says_that_it_is_dead() {
    for code in [403, 200] {
        let provider = Provider::start(move |call: Call| async move {
            match call.header("authorization").unwrap() {
                "Bearer token-0" => (status(code), Json(json!({ "error": "expired" }))),
                _ => (
                    status(200),
                    Json(json!({ "access_token": format!("token-{}", call.number), "data": [] })),
                ),
            }
        })
        .await;
        let settings = format!("{OAUTH}\nrules = [{{ when = 'body.error', is = 'auth' }}]");
        let (fleet, _worker) = serve(&provider, &settings, &[sync("s", ROWS)]).await;

        succeed(&fleet, "s").await;

        assert_eq!(provider.targets(), ["/token", "/s", "/token", "/s"]);
    }
}

#[tokio::test]
async fn an_oauth_error_inside_a_200_is_shown() {
    let refusal = json!({ "error": "invalid_client", "error_description": "hunter22 is revoked" });
    let provider = Provider::start(move |_| std::future::ready(Json(refusal.clone()))).await;
    let (fleet, _worker) = serve(&provider, OAUTH, &[sync("s", ROWS)]).await;

    let error = fail(&fleet, "s").await;

    assert_says(&error, "invalid_client: [redacted] is revoked");
    assert_eq!(error["category"], "auth");
}

#[tokio::test]
async fn the_football_example_takes_a_204_for_a_fault() {
    let provider = Provider::start(async |_| StatusCode::NO_CONTENT).await;
    let read = |file| std::fs::read_to_string(repository("examples/football").join(file)).unwrap();
    let builder = Fleet::builder(&read("syncfleet.toml")).file("schema.sql", &read("schema.sql"));
    let builder = builder.env("API_FOOTBALL_URL", provider.url()).env("API_FOOTBALL_KEY", "key");
    let fleet = builder.env("API_FOOTBALL_RATE", "100/s").start().await;
    let _worker = fleet.worker().await;

    assert_eq!(fail(&fleet, "standings").await["category"], "server");
}
