use super::*;

#[tokio::test]
async fn a_reply_that_makes_no_table_is_described_and_nothing_is_written() {
    const JSON: &str = "application/json";
    const CASES: [(u16, &str, &str, &str); 15] = [
        (
            401,
            JSON,
            r#"{"message": "Who?"}"#,
            "HTTP 401: {\"message\":\"Who?\"}\ncheck the credential",
        ),
        (429, JSON, "", "try again later"),
        (
            200,
            JSON,
            r#"{"errors": {"plan": "Pay"}, "response": []}"#,
            r#"an error in its body: {"plan":"Pay"}"#,
        ),
        (
            200,
            JSON,
            r#"{"ok": false, "why": "No"}"#,
            r#"an error in its body: {"ok":false,"why":"No"}"#,
        ),
        (200, JSON, r#"{"status": "ERROR", "data": [{"id": 1}]}"#, "an error in its body"),
        (
            200,
            "text/html",
            "<!DOCTYPE html><TITLE>Sign in</TITLE>",
            "a web page titled \"Sign in\"",
        ),
        (
            200,
            "text/csv",
            "id,name\n1,a",
            "text (text/csv) that does not read as a JSON list or object: id,name",
        ),
        (200, JSON, r#"[{"id": 1}, {"i"#, "does not read as a JSON list"),
        (204, JSON, "", "HTTP 204, with an empty body"),
        (200, JSON, "[]", "an empty list at `$`"),
        (200, JSON, r#"{"rows": [], "hints": [{"id": 1}]}"#, "an empty list at `$.rows`"),
        (200, JSON, "[1, 2]", "plain values at `$`"),
        (200, JSON, r#"{"message": "Hello"}"#, "no list of rows and no `id`, only `message`"),
        (200, JSON, r#"[{"x": 0.5}, {"x": 1.5}]"#, "2 rows, but no key"),
        (200, JSON, "[{}, null, 1, []]", "but no key"),
    ];
    let provider = Provider::start(async |call: Call| {
        let (status, content_type, body, _) = CASES[call.int("case") as usize];
        (StatusCode::from_u16(status).unwrap(), [("content-type", content_type)], body)
    })
    .await;
    let folder = tempfile::tempdir().unwrap();
    for (case, (.., said)) in CASES.iter().enumerate() {
        let url = format!("{}/things?case={case}", provider.url());

        let output = draft(folder.path(), &url, &["--write"]).output().await;

        assert_eq!(output.exits(1).says("GET /things?case=").says(said).stdout, "");
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn a_redirect_to_another_origin_is_not_followed() {
    let other = Provider::ok().await;
    let location = other.url().to_owned();
    let moved = move |_| std::future::ready((StatusCode::FOUND, [("location", location.clone())]));
    let provider = Provider::start(moved).await;

    printed(&provider, "/items").await.exits(1).says("another origin");

    assert_eq!(other.count(), 0);
}
