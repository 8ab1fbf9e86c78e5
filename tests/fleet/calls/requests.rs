use syncfleet_shared::model::Category;

use super::*;

#[tokio::test]
async fn the_path_goes_below_the_base_path_with_or_without_slashes() {
    let provider = Provider::ok().await;
    for (base, path) in
        [("/v3", "/teams"), ("/v3/", "/teams"), ("/hook", "/"), ("/v3?a=1", "/teams?b=2")]
    {
        let url = format!("{}{base}", provider.url());
        Client::action(&url, "", &format!("path = '{path}'")).call().await.unwrap();
    }
    assert_eq!(provider.targets(), ["/v3/teams", "/v3/teams", "/hook", "/v3/teams?b=2&a=1"]);
}

#[tokio::test]
async fn params_stay_data_in_the_path_the_query_and_the_body() {
    let provider = Provider::ok().await;
    let task = "path = '/{{ x }}/end'\nquery = { q = '{{ x }}' }\njson = { x = '{{ x }}' }";
    let client = Client::action(&format!("{}/v1", provider.url()), "", task);
    for text in [
        "../up",
        "/other.invalid",
        "@other.invalid",
        "a?b=c&d#e",
        "%2e%2e",
        "..\\",
        "é {{ 1 }}\r\n",
    ] {
        client.call_with(json!({ "x": text })).await.unwrap();

        let call = provider.calls().pop().unwrap();
        let segment = call.path.strip_prefix("/v1/").unwrap().strip_suffix("/end").unwrap();
        assert!(!segment.contains('/'), "{segment}");
        assert_eq!(url::form_urlencoded::parse(segment.as_bytes()).next().unwrap().0, text);
        assert_eq!(call.query, [("q".to_owned(), text.to_owned())]);
        assert_eq!(call.json(), json!({ "x": text }));
    }
}

#[tokio::test]
async fn params_that_would_climb_the_path_or_break_a_header_are_refused_unsent() {
    let provider = Provider::ok().await;
    let task = "path = '/items/{{ id }}'\nheaders = { x-note = '{{ note }}' }";
    let client = Client::action(provider.url(), "", task);
    for (id, note) in [("..", "a"), (".", "a"), ("", "a"), ("1", "a\r\nx-admin: 1"), ("1", "a\n")] {
        let failure = client.call_with(json!({ "id": id, "note": note })).await.unwrap_err();
        assert_eq!((failure.category, failure.uncertain), (Category::Request, false));
    }
    assert_eq!(provider.count(), 0);
}

#[tokio::test]
async fn a_handlers_request_has_the_same_guards() {
    let provider = Provider::ok().await;
    let client = Client::action(&format!("{}/v1", provider.url()), "", "handler = true");
    let paths = ["/../x", "/%2E%2e/x", "/.\t./x", "/..\\x"].map(|path| Request::new("GET", path));
    let headers = [("host", "other.invalid"), ("x-a", "1\r\n"), ("x a", "1")]
        .map(|(name, value)| Request::new("GET", "/").header(name, value));
    for request in paths.into_iter().chain(headers).chain([Request::new("GET /", "/")]) {
        assert_eq!(client.send(request).await.unwrap_err().category, Category::Request);
    }

    client.send(Request::new("get", "//other.invalid/#x").query("a", "b&c")).await.unwrap();

    assert_eq!(provider.targets(), ["/v1//other.invalid/%23x?a=b%26c"]);
}

#[tokio::test]
async fn the_config_shapes_a_query_and_a_null_is_left_out() {
    let provider = Provider::ok().await;
    let task =
        "path = '/'\nquery = { a = [1, 2], b = { gte = 3 }, c = '{{ list }}', d = '{{ no }}' }";
    let client = Client::action(provider.url(), "", task);

    client.call_with(json!({ "list": [true], "no": null })).await.unwrap();

    assert_eq!(provider.targets(), ["/?a=1&a=2&b%5Bgte%5D=3&c=%5Btrue%5D"]);
}

#[tokio::test]
async fn a_redirect_repeats_the_request_unless_it_is_a_303() {
    let provider = Provider::start(async |call: Call| match call.param("code") {
        Some(_) => (status(call.int("code") as u16), [("location", "new")]).into_response(),
        None => StatusCode::OK.into_response(),
    })
    .await;
    let task = "path = '/a/old'\nquery = { code = '{{ code }}' }\njson = { n = 1 }";
    let client = Client::action(provider.url(), "query = { key = '${KEY}' }", task);
    for (code, method, body) in
        [(301, "POST", r#"{"n":1}"#), (307, "POST", r#"{"n":1}"#), (303, "GET", "")]
    {
        client.call_with(json!({ "code": code })).await.unwrap();

        let call = provider.calls().pop().unwrap();
        assert_eq!((&*call.method, &*call.path, &*call.body), (method, "/a/new", body.as_bytes()));
        assert_eq!(call.param("key"), Some(KEY));
    }
}

#[tokio::test]
async fn a_failure_after_a_303_is_uncertain() {
    let provider = Provider::start(async |call: Call| {
        (status(if call.number == 0 { 303 } else { 404 }), [("location", "/outcome")])
    })
    .await;
    let client = Client::action(provider.url(), "", "path = '/charge'\nmethod = 'POST'");

    let failure = client.call().await.unwrap_err();

    assert_eq!((failure.status, failure.uncertain), (Some(404), true));
}

#[tokio::test]
async fn a_redirect_loop_ends() {
    let provider = Provider::start(async |_| (status(302), [("location", "/")])).await;

    let failure = Client::action(provider.url(), "", "path = '/'").call().await.unwrap_err();

    assert_eq!(failure.to_string(), "request: more than 10 redirects in a row");
    assert_eq!(provider.count(), 11);
}

#[tokio::test]
async fn a_redirect_or_next_link_to_another_origin_is_refused() {
    let elsewhere = Provider::ok().await;
    let absolute = format!("{}/?key={KEY}", elsewhere.url());
    for target in
        [absolute.clone(), absolute.replace("http:", ""), absolute.replace("http://", "\\\\")]
    {
        for (code, what) in [(302, "redirect"), (200, "next link")] {
            let headers = [("location", target.clone()), ("link", format!("<{target}>; rel=next"))];
            let provider = Provider::start(move |_| {
                std::future::ready((status(code), headers.clone(), Json(json!([1]))))
            })
            .await;
            let task = "path = '/'\nrows = '$'\npaging = { style = 'link' }";
            let client = Client::sync(provider.url(), "headers = { x-key = '${KEY}' }", task);

            let failure = client.all_rows().await.unwrap_err();

            let expected = format!("request: refused a {what} to {}, ", elsewhere.url());
            assert!(failure.to_string().starts_with(&expected), "{failure}");
            assert_clean(&failure.message);
        }
    }
    assert_eq!(elsewhere.count(), 0);
}
