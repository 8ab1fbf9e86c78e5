//! What every page has in common: staying live, saying when it cannot, and fitting the screen.

use super::*;

#[tokio::test]
async fn held_ends_when_it_is_pressed_or_after_a_while() {
    let (fleet, coordinator, mut browser) = without_a_worker().await;

    let check = async |browser: &mut Chromium| {
        let run = enqueue_many(&fleet, 1).await;
        browser.open(&format!("{}/runs", coordinator.url().await)).await;
        browser.click(&format!("#run-{run} input"), "").await;
        browser.click("#live", "Held").await;
        browser.click(&format!("#run-{run} input"), "").await;
        assert_eq!(browser.eval("live.textContent").await, "Live");

        browser.eval("getSelection().selectAllChildren(document.querySelector('h1'))").await;
        browser.until_it_says("#live", "Held").await;
        let next = enqueue_many(&fleet, 1).await;
        browser.eval("{ const now = performance.now.bind(performance); performance.now = () => now() + 60000 }").await;
        browser.refresh().await;
        browser.until(&format!("document.getElementById('run-{next}')")).await;
        browser.click("#live", "Live").await;
        browser.until_it_says("#live", "Stopped").await;
    };
    browser.at_each_width(check).await;
}

#[tokio::test]
async fn a_request_that_hangs_says_so_until_it_is_answered() {
    let (fleet, mut coordinator, mut browser) = without_a_worker().await;

    let check = async |browser: &mut Chromium| {
        fleet.execute("delete from syncfleet.pauses").await;
        browser.open(&format!("{}/tasks/send", coordinator.url().await)).await;
        coordinator.freeze();
        browser.eval(ASK_FOR_AN_UPDATE).await;
        browser.click("button", "Pause").await;

        browser.until_it_says("#toast", "Pause: the coordinator does not answer yet.").await;
        browser.until_it_says("#trouble", "The coordinator does not answer").await;
        browser.fits("hung").await;
        coordinator.thaw();
        browser.until_it_says("#toast", "Paused send.").await;
        browser.until("!trouble.textContent").await;
    };
    browser.at_each_width(check).await;
}

#[tokio::test]
async fn a_mistyped_address_gets_a_page_in_plain_words() {
    let (_fleet, coordinator, mut browser) = without_a_worker().await;
    let url = coordinator.url().await;
    let expected = json!({
        "/runs/abc": "Bad request \"abc\" is not the number of a run.",
        "/syncs/": "Syncs 1 scope",
        "/runs/7/?part=a": "Not found there is no run 7.",
        "/runs?cursor=x": "Bad request this address has a mistake: cursor: invalid digit found in string.",
        "/sinks": "Not found there is no page /sinks.",
        "/runs/7/cancel": "Method not allowed /runs/7/cancel does not take GET.",
    });

    let check = async |browser: &mut Chromium| {
        let said = "[...document.querySelectorAll('h1, [data-outcome], body > pre')].map(it => it.textContent).join(' ')";
        let mut seen = json!({});
        for path in expected.as_object().unwrap().keys() {
            browser.open(&format!("{url}{path}")).await;
            seen[path] = browser.eval(said).await;
        }
        assert_eq!(seen, expected);
        browser.fits("mistyped").await;
    };
    browser.at_each_width(check).await;
    for path in ["/sinks", "/v1/runs/", "//other.test/"] {
        let reply = http().get(format!("{url}{path}")).send().await.unwrap();
        assert_eq!(reply.headers()["content-type"], "application/problem+json", "{path}");
    }
}

#[tokio::test]
async fn an_outage_of_redis_is_one_concern_however_many_providers_there_are() {
    let providers =
        ["a", "b", "c"].map(|name| format!("provider.{name}.url = 'http://127.0.0.1:9'\n"));
    let mut fleet = Fleet::builder(&providers.concat()).env("SYNCFLEET_TOKEN", TOKEN).start().await;
    let coordinator = fleet.coordinator().await;
    let mut browser = sign_in(&coordinator, "/").await;
    fleet.redis.stop().await;

    let check = async |browser: &mut Chromium| {
        browser.open(&coordinator.url().await).await;
        browser.until_it_says("#attention", "Redis does not answer").await;
        let listed =
            "[...attention.children].filter(it => it.textContent.includes('Redis')).length";
        assert_eq!(browser.eval(listed).await, 1);
    };
    browser.at_each_width(check).await;
}

#[tokio::test]
async fn long_names_and_ids_stay_within_the_screen() {
    let [api, teams, send, party, side, text] =
        ["p", "t", "a", "m", "s", "x"].map(|letter| format!("{letter}{}", "w".repeat(59)));
    let config = format!(
        "provider.{api} = {{ url = '${{PROVIDER_URL}}', fast_retry.calls = 1 }}
         sync.{teams} = {{ provider = '{api}', params = ['{text}'], each = \"select repeat('k', 200) as k\", path = '/{{{{ k }}}}' }}
         action.{send} = {{ provider = '{api}', path = '/{text}' }}
         match.{party} = {{ sides = ['{side}', 'other'], start = '{send}' }}"
    );
    let provider = Provider::start(|_| async { (StatusCode::BAD_REQUEST, "e".repeat(300)) }).await;
    let fleet =
        Fleet::builder(&config).provider(&provider).env("SYNCFLEET_TOKEN", TOKEN).start().await;
    let long = text.repeat(3);
    let first = 9_000_000_000_000_001_i64;
    fleet.execute(&format!("alter table syncfleet.jobs alter id restart with {first}")).await;
    fleet
        .execute(&format!(
            "select syncfleet.enqueue('{send}', '{{\"{long}\": \"{long}\"}}', '{long}')"
        ))
        .await;
    fleet
        .execute(&format!("select syncfleet.offer('{party}', '{long}', '{side}', '{long}')"))
        .await;
    let worker = fleet.command(&["worker"]).env("HOSTNAME", &long).start();
    let (_worker, coordinator) = tokio::join!(worker, fleet.coordinator());
    let synced = fleet.run(&teams, &[&format!("{text}={long}")]).await;
    fleet.wait_until_idle().await;
    fleet.command(&["pause", &api]).env("USER", &long).output().await.ok();
    fleet.cli(&["retry", &first.to_string()]).await.ok();
    let mut browser = sign_in(&coordinator, "/").await;

    let check = async |browser: &mut Chromium| {
        let particular =
            [format!("runs/{first}"), format!("runs/{synced}"), format!("tasks/{teams}")];
        let general =
            ["", "syncs", "runs", "tasks", "workers", "offers", "audit"].map(String::from);
        let mut too_wide = Vec::new();
        for path in general.into_iter().chain(particular) {
            browser.open(&format!("{}/{path}", coordinator.url().await)).await;
            if browser.excess_width(&format!("long-{:.21}", path.replace('/', "-"))).await != 0 {
                too_wide.push(path);
            }
        }
        assert_eq!(too_wide, [""; 0]);
    };
    browser.at_each_width(check).await;
}
