//! What the Overview calls trouble, and why a run or a scope is said to wait.

use super::*;

const CONFIG: &str = r#"
[provider.api]
url = "${PROVIDER_URL}"
timeout = "10m"
fast_retry = { calls = 1 }
slow_retry = { initial = "1h", max = "1h" }
breaker = { failures = 3, cooldown = "1h" }

[provider.paced]
url = "${PROVIDER_URL}"
timeout = "10m"
rate = "1/h"

[sync.teams]
provider = "paced"
params = ["label"]
path = "/hang"

[sync.shops]
params = ["shop"]
stale_after = "1h"
schedule = [{ every = "1s", when = "select 'open' as shop" }]

[action.send]
provider = "api"
path = "/fail"

[action.edit]
provider = "api"
lock = "issue:7"
path = "/hang"
"#;

async fn fleet_at_work() -> (Fleet, Provider, Process, Process) {
    let provider = Provider::start(|call| async move {
        match call.path.as_str() {
            "/hang" => std::future::pending().await,
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "the ledger is offline"),
        }
    })
    .await;
    let builder = Fleet::builder(CONFIG).provider(&provider);
    let fleet = builder.env("SYNCFLEET_TOKEN", TOKEN).start().await;
    let (worker, coordinator) = tokio::join!(fleet.worker(), fleet.coordinator());
    (fleet, provider, worker, coordinator)
}

#[tokio::test]
async fn failing_scopes_need_attention_however_many_others_sort_before_them() {
    let (fleet, _provider, _worker, coordinator) = fleet_at_work().await;
    let scopes = "
        insert into syncfleet.scopes (scope, task, params, last_success_at, last_failure_at)
        select 'teams:label=' || kind || n, 'teams', jsonb_build_object('label', kind || n),
               case kind when 'old' then now() - interval '9 days' end, case kind when 'wrong' then now() end
        from (values ('new', 60), ('old', 60), ('wrong', 2)) some_of (kind, count), generate_series(1, count) n;
        insert into syncfleet.failures
        select scope, '', 1, 1, syncfleet.failure('auth', 'the key has expired') from syncfleet.scopes where last_failure_at is not null";
    fleet.execute(scopes).await;
    let url = coordinator.url().await;
    let mut browser = sign_in(&coordinator, "/").await;

    let check = async |browser: &mut Chromium| {
        browser.open(&url).await;
        browser.until_it_says("#attention li", "label=wrong1 has failed").await;
        browser.until_it_says("#attention li", "the key has expired").await;
        browser.until_it_says("h1", "62 things need attention").await;
        browser.fits("attention-scopes").await;
        browser.click("a", "And 56 more scopes").await;
        browser.until_it_says("h1", "62 scopes").await;
        browser.back().await;
        browser.until_it_says("h1", "62 things need attention").await;
    };
    browser.at_each_width(check).await;
}

#[tokio::test]
async fn actions_whose_calls_fail_need_attention_and_an_open_breaker_shows_the_answer() {
    let (fleet, _provider, _worker, coordinator) = fleet_at_work().await;
    let fail = async || fleet.wait_for_state(fleet.run("send", &[]).await, "retrying").await;
    fail().await;
    fail().await;
    let url = coordinator.url().await;
    let mut browser = sign_in(&coordinator, "/").await;

    let retrying = async |browser: &mut Chromium| {
        browser.open(&url).await;
        browser.until_it_says("#attention", "2 runs of send failed an attempt").await;
        browser.until_it_says("#attention", "the ledger is offline").await;
        browser.until_it_says("#provider-api", "the ledger is offline").await;
        browser.fits("attention-actions").await;
    };
    browser.at_each_width(retrying).await;

    let last = fail().await["id"].take();
    let waiting = fleet.run("send", &[]).await;
    let open = async |browser: &mut Chromium| {
        browser.open(&format!("{url}/runs/{waiting}")).await;
        browser.until_it_says("#wait", "its breaker is open").await;
        browser.until_it_says("#wait", "the ledger is offline").await;
        browser.open(&url).await;
        browser.until_it_says("#stopped-api", "the ledger is offline").await;
        browser.fits("attention-breaker").await;
        browser.click("#stopped-api a", &format!("#{last}")).await;
        browser.until_it_says("#error", "the ledger is offline").await;
    };
    browser.at_each_width(open).await;
    fleet.cli(&["status"]).await.ok().says("3 retrying").says("calls kept failing (server: ");
}

#[tokio::test]
async fn a_run_behind_another_and_a_stale_scope_give_their_true_reasons() {
    let (fleet, provider, _worker, coordinator) = fleet_at_work().await;
    let active = fleet.run("teams", &["label=a"]).await;
    let holder = fleet.run("edit", &[]).await;
    provider.wait_for_calls(2).await;
    let follower = fleet.enqueue("teams", json!({ "label": "a" })).await;
    let locked_out = fleet.run("edit", &[]).await;
    // So that the rate does hold some work back.
    let paced = fleet.run("teams", &["label=b"]).await;
    let stale = r#"insert into syncfleet.scopes (scope, task, params, last_success_at)
                   values ('shops:shop=closed', 'shops', '{"shop": "closed"}', now() - interval '1 day')"#;
    fleet.execute(stale).await;
    let url = coordinator.url().await;
    let mut browser = sign_in(&coordinator, "/").await;

    let check = async |browser: &mut Chromium| {
        for (run, reason, other) in [
            (follower, format!("It follows run {active}, which has its scope's turn"), active),
            (locked_out, format!("Run {holder} holds its lock issue"), holder),
        ] {
            browser.open(&format!("{url}/runs/{run}")).await;
            browser.until_it_says("#wait", &reason).await;
            browser.fits("behind").await;
            browser.click("#wait a", "").await;
            browser.until_it_says("h1", &format!("Run {other} running")).await;
            assert_eq!(browser.eval("document.getElementById('wait')").await, Value::Null);
            browser.back().await;
            browser.until_it_says("#wait", &reason).await;
        }
        browser.open(&format!("{url}/runs/{paced}")).await;
        browser.until_it_says("#wait", "its calls are paced at 1/h").await;

        browser.open(&format!("{url}/syncs")).await;
        browser.until_it_says("[id$=closed]", "`when` did not return it at the last tick").await;
        let has_tick = |shop| {
            format!("!!document.querySelector('[id$={shop}] [data-label=\"Next tick\"] time')")
        };
        browser.until(&format!("{} && !{}", has_tick("open"), has_tick("closed"))).await;
        browser.fits("stale-scope").await;
    };
    browser.at_each_width(check).await;
}
