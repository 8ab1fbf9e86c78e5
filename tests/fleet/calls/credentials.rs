use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::join_all;
use hmac::{Hmac, KeyInit, Mac};
use syncfleet_shared::model::Category;

use super::*;

#[tokio::test]
async fn an_echoed_credential_reaches_no_message_result_or_preview() {
    let provider = Provider::start(async |call: Call| {
        let headers = Vec::from_iter(call.headers.values().map(|value| value.to_str().unwrap()));
        let body = String::from_utf8_lossy(&call.body);
        let echo = json!({ "target": call.target, "headers": headers, "body": body });
        (status(call.int("status") as u16), Json(echo))
    })
    .await;
    for (base, settings, task) in [
        ("", "headers = { x-any = 'Bearer ${KEY}' }", ""),
        ("", "headers = { authorization = 'Bearer s3cr3t-literal' }", ""),
        ("", "query = { k = '${KEY}' }", ""),
        ("/bot${KEY}", "", ""),
        ("/hooks/s3cr3t-0123456789abcdef?sig=s3cr3t-0123", "", ""),
        ("", "", "query.k = '${KEY}'"),
        ("", "", "form = { k = '${KEY}' }"),
        ("", "", "headers = { authorization = 'Bearer {{ token }}' }"),
    ] {
        let task = format!("path = '/'\nquery.status = '{{{{ code }}}}'\nresult = '$'\n{task}");
        let client = Client::action(&format!("{}{base}", provider.url()), settings, &task);
        let params = |code| json!({ "code": code, "token": "s3cr3t-of-a-tenant" });

        let request = client.request(&params(200), &Position::default()).unwrap();
        let preview = client.caller.preview(&client.task, &request).unwrap();
        assert_clean(&format!("{request:?} {preview:?}"));
        let reply = client.send(request).await.unwrap();
        let failure = client.call_with(params(400)).await.unwrap_err();

        assert!(reply.body.to_json().contains("s3cr3t"));
        for shown in [reply.result.unwrap().to_json(), failure.message] {
            assert!(shown.contains("[redacted]"), "{shown}");
            assert_clean(&shown);
        }
    }
}

#[tokio::test]
async fn a_login_in_the_url_becomes_basic_authentication() {
    let provider = Provider::ok().await;
    let url = provider.url().replace("//", "//ann:p%40ss@");

    Client::action(&url, "", "path = '/'").call().await.unwrap();

    let expected = format!("Basic {}", BASE64_STANDARD.encode("ann:p@ss"));
    assert_eq!(provider.calls()[0].header("authorization"), Some(&*expected));
}

#[tokio::test]
async fn a_rotated_file_is_used_at_once_even_by_a_call_in_flight() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("key");
    std::fs::write(&file, "first\n").unwrap();
    let rotated = file.clone();
    let provider = Provider::start(move |call: Call| {
        if call.number == 1 {
            std::fs::write(&rotated, "third\r\n").unwrap();
        }
        std::future::ready(status(if call.number == 1 { 401 } else { 200 }))
    })
    .await;
    let settings = format!("headers = {{ x-key = '${{file:{}}}' }}", file.display());
    let client = Client::action(provider.url(), &settings, "path = '/'");

    client.call().await.unwrap();
    std::fs::write(&file, "second").unwrap();
    client.call().await.unwrap();
    std::fs::remove_file(&file).unwrap();
    client.call().await.unwrap();

    let calls = provider.calls();
    let keys = Vec::from_iter(calls.iter().map(|call| call.header("x-key").unwrap()));
    assert_eq!(keys, ["first", "second", "third", "third"]);
}

/// Issues `s3cr3t-token-0`, `s3cr3t-token-1` and so on.
async fn issuer(expires_in: u32) -> Provider {
    Provider::start(move |call: Call| async move {
        let token = format!("s3cr3t-token-{}", call.number);
        Json(json!({ "access_token": token, "token_type": "bearer", "expires_in": expires_in }))
    })
    .await
}

fn with_oauth(provider: &Provider, issuer: &Provider, more: &str) -> Client {
    let url = issuer.url();
    let oauth = format!(
        "oauth = {{ token_url = '{url}/token', client_id = 'me', client_secret = '${{KEY}}'{more} }}"
    );
    Client::action(provider.url(), &oauth, "path = '/'")
}

#[tokio::test]
async fn concurrent_calls_share_one_token_and_one_renewal_after_a_401() {
    let issuer = issuer(3600).await;
    let provider = Provider::start(async |call: Call| {
        status(if call.header("authorization") == Some("Bearer s3cr3t-token-1") {
            200
        } else {
            401
        })
    })
    .await;
    let client = with_oauth(&provider, &issuer, ", scope = 'read write'");

    let replies = join_all((0..20).map(|_| client.call())).await;

    assert!(replies.iter().all(Result::is_ok), "{replies:?}");
    let asked = issuer.calls();
    assert_eq!(asked.len(), 2);
    assert_eq!(asked[0].body, "grant_type=client_credentials&scope=read%20write");
    let login = format!("Basic {}", BASE64_STANDARD.encode("me:s3cr3t%2Fk3y%2B1%3D"));
    assert_eq!(asked[0].header("authorization"), Some(&*login));
}

#[tokio::test]
async fn a_second_401_is_an_auth_failure() {
    let issuer = issuer(3600).await;
    let provider = Provider::start(async |call: Call| {
        (status(401), format!("bad {}", call.header("authorization").unwrap()))
    })
    .await;

    let failure = with_oauth(&provider, &issuer, "").call().await.unwrap_err();

    assert_eq!(failure.to_string(), "auth: HTTP 401: bad Bearer [redacted]");
    assert_eq!((provider.count(), issuer.count()), (2, 2));
}

#[tokio::test]
async fn a_token_is_renewed_before_it_expires() {
    let (issuer, provider) = (issuer(4).await, Provider::ok().await);
    let client = with_oauth(&provider, &issuer, ", credentials_in_body = true");
    client.call().await.unwrap();

    // The passing of half the token's life is the very thing under test.
    tokio::time::sleep(Duration::from_millis(2100)).await;
    client.call().await.unwrap();

    assert_eq!(provider.calls()[1].header("authorization"), Some("Bearer s3cr3t-token-1"));
    let form = "grant_type=client_credentials&client_id=me&client_secret=s3cr3t%2Fk3y%2B1%3D";
    assert_eq!(issuer.calls()[0].body, form);
}

#[tokio::test]
async fn a_failed_token_request_is_shared_certain_and_redacted() {
    let provider = Provider::ok().await;
    for (code, category) in [(400, Category::Auth), (503, Category::Server)] {
        let issuer =
            Provider::start(move |call: Call| async move { (status(code), call.body) }).await;
        let client = with_oauth(&provider, &issuer, ", credentials_in_body = true");

        for outcome in join_all((0..20).map(|_| client.call())).await {
            let failure = outcome.unwrap_err();
            assert_eq!((failure.category, failure.uncertain), (category, false));
            assert_clean(&failure.message);
        }
        assert_eq!(issuer.count(), 1);
    }
    assert_eq!(provider.count(), 0);
}

#[tokio::test]
async fn a_signature_covers_the_idempotency_key_the_time_and_the_body_as_sent() {
    let provider = Provider::ok().await;
    let secret = BASE64_STANDARD.encode("a key of some length");
    let task = format!("path = '/'\njson = {{ a = 'é' }}\nsign = 'whsec_{secret}'");
    let client = Client::action(provider.url(), "", &task);
    let mut request = client.request(&json!({}), &Position::default()).unwrap();
    request.idempotency_key = Some("run-7".into());

    client.send(request).await.unwrap();

    let call = provider.calls().remove(0);
    assert_eq!([call.header("webhook-id"), call.header("idempotency-key")], [Some("run-7"); 2]);
    let time: i64 = call.header("webhook-timestamp").unwrap().parse().unwrap();
    assert!(time.abs_diff(jiff::Timestamp::now().as_second()) < 300);
    let mut mac = Hmac::<sha2::Sha256>::new_from_slice(b"a key of some length").unwrap();
    mac.update(&[format!("run-7.{time}.").as_bytes(), &call.body].concat());
    let expected = format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes()));
    assert_eq!(call.header("webhook-signature"), Some(&*expected));
}

#[tokio::test]
async fn an_idempotency_key_in_the_headers_wins_and_names_the_webhook() {
    let provider = Provider::ok().await;
    let task = "path = '/'\nheaders = { Idempotency-Key = 'mine' }\nsign = 'whsec_a2V5'";
    let client = Client::action(provider.url(), "", task);
    let mut request = client.request(&json!({}), &Position::default()).unwrap();
    request.idempotency_key = Some("run-7".into());

    client.send(request).await.unwrap();

    let call = provider.calls().remove(0);
    assert_eq!([call.header("webhook-id"), call.header("idempotency-key")], [Some("mine"); 2]);
}
