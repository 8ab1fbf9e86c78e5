//! A provider with watermarks, for the tests of what becomes of scopes.

use crate::support::*;

pub const PROVIDER: &str = r#"
[provider.shop]
url = "${PROVIDER_URL}"
timeout = "2m"
fast_retry = { calls = 1 }
slow_retry = { initial = "20m" }
breaker = { failures = 1000 }
"#;

/// A sync that asks for `/{id}?since=…`, where `id` is a param or a column.
pub fn sync(name: &str, settings: &str) -> String {
    format!(
        r#"
[sync.{name}]
provider = "shop"
path = "/{{{{ id }}}}"
query = {{ since = "{{{{ watermark }}}}" }}
rows = "$.items[*]"
watermark = {{ path = "$.version", start = 0 }}
{settings}
"#
    )
}

/// Each id has one row, whose version is ten times the id. From 500 on, ids fail until `mended`
/// opens, and from 900 on they hang until then.
pub async fn shop(mended: Gate) -> Provider {
    Provider::start(move |call| async move {
        let id: i64 = call.path[1..].parse().unwrap();
        if id >= 900 {
            mended.pass().await;
        } else if id >= 500 && !mended.is_open() {
            return StatusCode::BAD_GATEWAY.into_response();
        }
        let rows = (call.int("since") < id * 10).then(|| json!({ "version": id * 10 }));
        Json(json!({ "items": Vec::from_iter(rows) })).into_response()
    })
    .await
}

/// The calls from the `first` on, sorted.
pub fn calls_from(provider: &Provider, first: usize) -> Vec<String> {
    let mut targets = provider.targets().split_off(first);
    targets.sort();
    targets
}

/// Each as `SCOPE KEY VALUE`.
pub async fn watermarks(fleet: &Fleet, arguments: &[&str]) -> Vec<String> {
    let list = fleet.cli_json(&[&["watermarks"], arguments].concat()).await;
    let line = |it: &Value| {
        let key = it["key"].as_str().unwrap_or("-");
        format!("{} {key} {}", it["scope"].as_str().unwrap(), it["value"])
    };
    list["items"].as_array().unwrap().iter().map(line).collect()
}

pub async fn audit(fleet: &Fleet, operations: &str) -> Vec<String> {
    fleet
        .scalar(&format!(
            "select array(select operation || ' ' || name from syncfleet.audit where operation ~ '{operations}' order by id)"
        ))
        .await
}
