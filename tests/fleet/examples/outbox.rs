//! `examples/outbox`, against stand-ins for its parser and its push gateway.

use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};

use super::example;
use crate::support::*;

const KEY: &[u8] = b"the gateway's signing key, 32 b.";

fn is_signed(call: &Call) -> bool {
    let header = |name| call.header(name).unwrap();
    let mut mac = Hmac::<sha2::Sha256>::new_from_slice(KEY).unwrap();
    mac.update(format!("{}.{}.", header("webhook-id"), header("webhook-timestamp")).as_bytes());
    mac.update(&call.body);
    header("webhook-signature")
        == format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes()))
}

#[tokio::test]
async fn committed_bookmarks_are_parsed_and_committed_shares_are_pushed() {
    let parser = Provider::start(|call| async move {
        match call.json()["url"].as_str().unwrap() {
            "broken" => StatusCode::UNPROCESSABLE_ENTITY.into_response(),
            url => Json(json!({ "title": format!("It's {url}"), "words": 12 })).into_response(),
        }
    })
    .await;
    let gateway = Provider::start(|call| async move {
        match call.json()["to"].as_str().unwrap() {
            _ if !is_signed(&call) => StatusCode::UNAUTHORIZED,
            "nobody" => StatusCode::NOT_FOUND,
            _ if call.repeat == 0 => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::ACCEPTED,
        }
    })
    .await;
    let fleet = example("outbox")
        .env("PARSER_URL", parser.url())
        .env("PUSH_URL", gateway.url())
        .env("PUSH_SECRET", &format!("whsec_{}", BASE64_STANDARD.encode(KEY)))
        .start()
        .await;
    fleet.cli(&["migrate"]).await.ok();
    fleet.cli(&["check"]).await.ok();
    let _processes = (fleet.coordinator().await, fleet.worker().await);

    fleet
        .execute("begin; insert into bookmarks (reader, url) values ('ada', 'undone'); rollback")
        .await;
    fleet
        .execute(
            "insert into bookmarks (reader, url) values ('ada', 'fine'), ('ada', 'broken');
             insert into shares (bookmark_id, recipient, send_at)
             values (2, 'ben', null), (2, 'nobody', null), (2, 'later', now() + interval '1 hour')",
        )
        .await;

    fleet.wait_for_count("bookmarks where title is not null or parse_error is not null", 2).await;
    fleet.wait_for_count("shares where state <> 'pending'", 2).await;
    assert_eq!(
        fleet.rows("select title, words, parse_error like '%422%' as refused from bookmarks order by id").await,
        json!([
            { "title": "It's fine", "words": 12, "refused": null },
            { "title": null, "words": null, "refused": true },
        ])
    );
    let states: Vec<String> = fleet.scalar("select array_agg(state order by id) from shares").await;
    assert_eq!(states, ["sent", "failed", "pending"]);
    assert_eq!(parser.count(), 2);
    let to_ben: Vec<_> =
        gateway.calls().into_iter().filter(|call| call.json()["to"] == "ben").collect();
    assert_eq!(to_ben[1].json()["text"], "ada shared fine");
    assert_eq!(to_ben[0].header("webhook-id"), to_ben[1].header("webhook-id"));
}
