//! `coordinator --base-path`.

use super::*;

/// Text that looks like one of a page's own links.
const LINK: &str = r#"<a href="/runs">"#;

#[tokio::test]
async fn under_a_base_path_pages_forms_cookies_and_the_api_follow_and_probes_stay() {
    let fleet = fleet(&Provider::ok().await).await;
    let arguments = ["coordinator", "--listen", "127.0.0.1:0", "--base-path", "/ops/fleet/"];
    let coordinator = fleet.command(&arguments).start().await;
    let root = coordinator.url().await;
    let base = format!("{root}/ops/fleet");
    let strays = "[...document.querySelectorAll('[href], [src], [action], [formaction]')]
        .map(it => it.href ?? it.src ?? (it.matches('form') ? it.action : it.formAction))
        .filter(address => !new URL(address).pathname.startsWith('/ops/fleet/'))";

    let request = http().post(format!("{base}/v1/tasks/send/runs")).bearer_auth(TOKEN);
    let created = request.json(&json!({ "params": { "text": LINK } })).send().await.unwrap();
    assert_eq!(created.headers()["location"], "/ops/fleet/v1/runs/1");
    let (_, description) = answer(http().get(format!("{base}/openapi.json"))).await;
    assert!(description.contains(r#""servers":[{"url":"/ops/fleet"}]"#));
    for (status, paths) in [
        (200, &["/healthz", "/readyz", "/metrics", "/ops/fleet/readyz"][..]),
        (401, &["/ops/fleet", "/ops/fleet?window=1h", "/ops/fleet/v1/runs"]),
        (404, &["/v1/runs", "/runs", "/ops/fleetruns", "/ops"]),
    ] {
        for path in paths {
            assert_eq!(answer(http().get(format!("{root}{path}"))).await.0, status, "{path}");
        }
    }

    let mut browser = Chromium::start().await;
    let check = async |browser: &mut Chromium| {
        browser.open(&root).await;
        give_token(browser).await;
        let cookies = browser.call("Network.getCookies", json!({})).await;
        assert_eq!(cookies["cookies"][0]["path"], "/ops/fleet");
        for path in ["", "syncs", "tasks", "tasks/send", "workers", "offers", "audit", "runs"] {
            browser.open(&format!("{base}/{path}")).await;
            assert_eq!(browser.eval(strays).await, json!([]), "{path}");
        }
        browser.until_it_says("#run-1", LINK).await;

        browser.open(&format!("{base}/tasks/send")).await;
        browser.double_click("button", "Run now").await;
        browser.until("location.pathname.startsWith('/ops/fleet/runs/')").await;
        browser.click("button", "Cancel").await;
        browser.until_it_says("#state", "cancelled").await;
        browser.fits("base-path").await;
        browser.back().await;
        browser.until_it_says("#latest", "cancelled").await;
        browser.click("button", "Sign out").await;
        browser.until("window.token && location.pathname === '/ops/fleet/'").await;
    };
    browser.at_each_width(check).await;
}
