use std::time::Duration;

use syncfleet_shared::model::Category::{self, *};

use super::*;

/// Answers with the status, body and Retry-After that the call asks for.
async fn mirror() -> Provider {
    Provider::start(async |call: Call| {
        let wait = call.param("wait").unwrap_or("junk").to_owned();
        (status(call.int("status") as u16), [("retry-after", wait)], call.body)
    })
    .await
}

fn asking(status: u16, body: &Value) -> syncfleet_worker::http::Request {
    syncfleet_worker::http::Request::new("POST", "/").query("status", status).json(body)
}

#[tokio::test]
async fn only_a_204_or_an_empty_container_is_no_rows() {
    let provider = mirror().await;
    let client = Client::sync(provider.url(), "", "path = '/'\nrows = '$.data[*]'");
    for (status, body) in [(204, json!(null)), (200, json!({ "data": [], "results": 5 }))] {
        assert!(client.send(asking(status, &body)).await.unwrap().rows(&client.task).is_empty());
    }
    for body in [json!({}), json!({ "data": null }), json!(null)] {
        let failure = client.send(asking(200, &body)).await.unwrap_err();
        assert_eq!(failure.category, InvalidResponse);
        assert!(failure.message.contains("$.data"), "{failure}");
    }
}

#[tokio::test]
async fn the_first_matching_rule_wins_and_the_tasks_come_first() {
    let provider = mirror().await;
    let providers = "rules = [{ when = 'body.error', is = 'quota', wait = '{{ body.wait }}' }]";
    let task = "path = '/'\nrows = '$.data'\nrules = [
        { when = 'body.error.x + 1 > 5', is = 'auth' }, { when = 'status == 404', is = 'ok' }]";
    let client = Client::sync(provider.url(), providers, task);

    let excused = client.send(asking(404, &json!({ "error": "gone" }))).await.unwrap();
    assert!(excused.rows(&client.task).is_empty());

    for (ruled, header, seconds) in [
        (json!("1m"), "5", Some(60)),
        (json!(2), "5", Some(5)),
        (json!(-2), "", None),
        (json!(null), "", None),
        (json!("9d"), "", Some(86_400)),
    ] {
        let request = asking(200, &json!({ "error": "spent", "wait": ruled }));
        let failure = client.send(request.query("wait", header)).await.unwrap_err();
        assert_eq!((failure.category, failure.status), (Quota, Some(200)));
        assert_eq!(failure.retry_after, seconds.map(Duration::from_secs), "{ruled}");
    }
    assert_eq!(client.send(asking(503, &json!({}))).await.unwrap_err().category, Server);
}

#[tokio::test]
async fn usage_is_metered_before_the_result_is_checked() {
    let provider = Provider::start(async |call: Call| {
        Json(match call.number {
            0 => json!({ "text": "{oops", "usage": { "in": 3, "out": "4" } }),
            _ => json!({ "text": r#"{"id": 123456789012345678901234567890}"# }),
        })
    })
    .await;
    let usage = r#"usage = { tokens = "$.usage['in','out']" }"#;
    let task = "path = '/'\nresult = { path = '$.text', parse = 'json' }";
    let client = Client::action(provider.url(), usage, task);

    let (invalid, valid) = (client.exchange().await, client.exchange().await);

    assert_eq!((invalid.usage, valid.usage), (Some([("tokens".into(), 7.0)].into()), None));
    assert!(
        matches!(invalid.outcome, Outcome::Failed(failure) if failure.category == InvalidResult)
    );
    let Outcome::Reply(reply) = valid.outcome else { panic!("{:?}", valid.outcome) };
    let result = reply.result.unwrap().to_json();
    assert_eq!(result, r#"{"id":123456789012345678901234567890}"#);
}

/// The status that a recorded body came with, and what it means.
fn meaning(file: &str) -> (u16, Option<Category>) {
    match file.strip_prefix("error.").and_then(|rest| rest.split('.').next()) {
        None => (200, None),
        Some("rateLimit") => (200, Some(RateLimited)),
        Some("rateLimit-minute-429") => (429, Some(RateLimited)),
        Some("rateLimit-day-429") => (429, Some(Quota)),
        Some("requests-day") => (200, Some(Quota)),
        Some("token-missing") => (403, Some(Auth)),
        Some("token-invalid" | "access-suspended") => (200, Some(Auth)),
        Some("bug") => (200, Some(Server)),
        Some(_) => (200, Some(Request)),
    }
}

fn football(provider: &Provider) -> Client {
    let path = repository("examples/football/syncfleet.toml");
    let variables = [("API_FOOTBALL_URL", provider.url()), ("API_FOOTBALL_KEY", KEY)];
    let variables = variables.map(|(name, value)| (name.into(), value.into())).into();
    let toml = std::fs::read_to_string(&path).unwrap();
    Client::new(Config::parse_with(&toml, &path, variables).unwrap(), "teams")
}

#[tokio::test]
#[ignore = "needs API_FOOTBALL_RECORDINGS: scripts/test runs it if they are there"]
async fn the_football_rules_classify_every_recorded_body() {
    let folder = recordings();
    let files = std::fs::read_dir(&folder).unwrap().map(|file| file.unwrap().file_name());
    let files: Vec<_> =
        files.map(|name| name.display().to_string()).filter(|n| n.ends_with(".json")).collect();
    assert!(files.iter().any(|file| meaning(file).1.is_some()), "no error bodies");
    let provider = Provider::start(move |call: Call| {
        let file = call.param("league").unwrap();
        std::future::ready((status(meaning(file).0), std::fs::read(folder.join(file)).unwrap()))
    })
    .await;
    let client = football(&provider);

    for file in files {
        let failure = client.call_with(json!({ "league": file, "season": 1 })).await.err();
        assert_eq!(failure.as_ref().map(|f| f.category), meaning(&file).1, "{file}: {failure:?}");
    }
}

#[tokio::test]
async fn the_football_rules_classify_replies_without_an_envelope() {
    let provider = mirror().await;
    let client = football(&provider);
    for (status, body, category) in [
        (499, json!({ "message": "timeout" }), Timeout),
        (502, json!("<html>Bad gateway</html>"), Server),
        (429, json!({ "message": "over the limit per minute" }), RateLimited),
        (429, json!({ "message": "over the DAILY quota" }), Quota),
    ] {
        assert_eq!(client.send(asking(status, &body)).await.unwrap_err().category, category);
    }
}
