//! guarantees.md names real tests for each guarantee. Those of no other topic are held here.

use std::fs;

use crate::support::{Fleet, Json, Provider, StatusCode, http, json, repository};

/// Whether `module::path::name` is a test of this binary.
fn is_a_test(path: &str) -> bool {
    let (module, name) = path.rsplit_once("::").unwrap();
    let module = format!("tests/fleet/{}", module.replace("::", "/"));
    let source = fs::read_to_string(repository(&format!("{module}.rs")))
        .or_else(|_| fs::read_to_string(repository(&format!("{module}/mod.rs"))))
        .unwrap_or_default();
    source.split_once(&format!("fn {name}(")).is_some_and(|(before, _)| {
        before.lines().rev().nth(1).is_some_and(|line| line.starts_with("#[tokio::test"))
    })
}

#[test]
fn every_guarantee_names_tests_that_exist() {
    let [manual, page] = ["docs/guarantees.md", "tests/fleet/guarantees.md"]
        .map(|path| fs::read_to_string(repository(path)).unwrap());
    let headings = |text: &str| -> Vec<String> {
        text.lines().filter(|line| line.starts_with("### ")).map(str::to_owned).collect()
    };
    let tests_in = |text: &str| -> Vec<String> {
        let spans = text.split('`').skip(1).step_by(2);
        spans.filter(|span| span.contains("::")).map(str::to_owned).collect()
    };

    let guarantees: Vec<_> = page.split("\n### ").skip(1).collect();

    assert!(!guarantees.is_empty());
    assert_eq!(headings(&manual), headings(&page));
    for guarantee in guarantees {
        assert!(!tests_in(guarantee).is_empty(), "no test holds this:\n{guarantee}");
    }
    let missing: Vec<_> = tests_in(&page).into_iter().filter(|test| !is_a_test(test)).collect();
    assert!(missing.is_empty(), "no such tests: {missing:#?}");
}

#[tokio::test]
async fn a_fan_out_past_the_limit_fails_before_any_call() {
    let config = r#"
        fleet.limits.parts = 3
        provider.api.url = "${PROVIDER_URL}"
        [sync.wide]
        provider = "api"
        params = ["parts"]
        each = "select generate_series(1, :parts::integer) as part"
        path = "/part"
    "#;
    let provider = Provider::ok().await;
    let fleet = Fleet::start(config, "", &provider).await;
    let _worker = fleet.worker().await;

    let refused = fleet.wait_for_state(fleet.run("wide", &["parts=4"]).await, "failed").await;
    fleet.wait_for_state(fleet.run("wide", &["parts=3"]).await, "succeeded").await;

    assert!(refused["error"]["message"].as_str().unwrap().contains("more than 3 parts"));
    assert_eq!(refused["parts"]["total"], 0);
    assert_eq!(provider.count(), 3);
}

#[tokio::test]
async fn a_credential_that_is_echoed_reaches_no_store_log_or_page() {
    const KEY: &str = "k3y-0f-th3-pr0v1d3r";
    let config = r#"
        [provider.api]
        url = "${PROVIDER_URL}"
        query = { key = "${API_KEY}" }
        fast_retry = { calls = 1 }
        [action.echo]
        provider = "api"
        path = "/echo"
    "#;
    let provider = Provider::start(|call| async move {
        (
            StatusCode::BAD_GATEWAY,
            Json(json!({ "message": format!("cannot serve {}", call.target) })),
        )
    })
    .await;
    let builder = Fleet::builder(config).provider(&provider).env("API_KEY", KEY);
    let fleet = builder.env("RUST_LOG", "debug").start().await;
    let worker = fleet.command(&["worker", "--listen", "127.0.0.1:0"]).start().await;
    let coordinator = fleet.coordinator().await;
    let run = fleet.run("echo", &[]).await;
    let row = fleet.wait_for_state(run, "retrying").await;
    assert_eq!(provider.calls()[0].param("key"), Some(KEY));
    assert!(row["error"]["message"].as_str().unwrap().contains("cannot serve"), "{row}");

    let mut seen = fleet.logs();
    let (worker, coordinator) = (worker.url().await, coordinator.url().await);
    let pages = ["", "metrics", "v1/providers", "v1/workers", &format!("v1/runs/{run}")];
    let urls = pages.map(|page| format!("{coordinator}/{page}"));
    for url in urls.into_iter().chain([format!("{worker}/metrics")]) {
        let page = http().get(&url).send().await.unwrap().text().await.unwrap();
        seen.push((url, page));
    }
    let tables = "select schema_to_xml('syncfleet', true, false, '')::text";
    seen.push(("PostgreSQL".into(), fleet.scalar(tables).await));
    fleet.redis::<()>(&["CONFIG", "SET", "rdbcompression", "no"]).await;
    for key in fleet.redis::<Vec<String>>(&["KEYS", "*"]).await {
        let value: Option<Vec<u8>> = fleet.redis(&["DUMP", &key]).await;
        let text = format!("{key} {}", String::from_utf8_lossy(&value.unwrap_or_default()));
        seen.push(("Redis".into(), text));
    }

    for (place, text) in seen {
        assert!(!text.contains(KEY), "{place} has the key:\n{text}");
    }
}
