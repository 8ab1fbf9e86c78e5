//! Searching, counting and paging the lists, and clearing unknown pairs.

use super::*;

async fn search(browser: &mut Chromium, text: &str) {
    browser.click("#filters input[type=search]", "").await;
    browser.eval("document.activeElement.select(); window.left = true").await;
    browser.type_text(text).await;
    browser.press_enter().await;
    browser.until("!window.left").await;
}

async fn rows(browser: &mut Chromium, within: &str) -> Value {
    browser
        .eval(&format!("[...document.querySelectorAll('{within} tbody tr')].map(row => row.id)"))
        .await
}

#[tokio::test]
async fn one_box_finds_a_run_by_id_key_param_or_value_and_retry_keeps_to_what_it_found() {
    let fleet = fleet(&Provider::ok().await).await;
    let runs = "
        select syncfleet.enqueue('send', jsonb_build_object('order_id', 4700 + n, 'shop', 3), 'order-' || n)
        from generate_series(1, 120) n;
        update syncfleet.jobs set params = '{\"order_id\": \"4711\"}' where id = 2;
        update syncfleet.jobs set params = '{}' where id = 3;
        update syncfleet.jobs set routed = true, outcome = 'failed', finished_at = now(),
            error = syncfleet.failure(case id when 11 then 'auth' else 'server' end, 'no')";
    fleet.execute(runs).await;
    let coordinator = fleet.coordinator().await;
    let url = coordinator.url().await;
    let mut browser = sign_in(&coordinator, "/runs").await;

    let check = async |browser: &mut Chromium| {
        browser.open(&format!("{url}/runs")).await;
        for (text, found) in [
            ("order_id=4711", json!(["run-11", "run-2"])),
            ("order-7", json!(["run-7"])),
            ("#9", json!(["run-9"])),
            (MARKUP, json!([])),
            (" 4711 ", json!(["run-11", "run-2"])),
        ] {
            search(browser, text).await;
            assert_eq!(rows(browser, "#runs").await, found, "{text}");
        }
        browser.until_it_says("h1", "2 runs").await;
        browser.fits("search").await;
        browser.click("#run-11 a", "#11").await;
        browser.until_it_says("h1", "Run 11").await;
        browser.back().await;
        assert_eq!(rows(browser, "#runs").await, json!(["run-11", "run-2"]));

        search(browser, "3").await;
        browser.until_it_says("#named", "Run #3 of send has that id").await;
        browser.click("a", "Next page").await;
        browser.until("location.search.includes('cursor=')").await;
        browser.until_it_says("h1", "119 runs").await;
        assert_eq!(rows(browser, "#runs").await[0], "run-70");

        browser.open(&format!("{url}/runs?task=send&state=failed&category=auth")).await;
        search(browser, "4711").await;
        assert_eq!(rows(browser, "#runs").await, json!(["run-11"]));
        browser.double_click("button", "Retry all that match").await;
        let retried = fleet.rows("select retry_of from syncfleet.jobs where id > 120").await;
        assert_eq!(retried, json!([{ "retry_of": 11 }]));
        browser.fits("search-retried").await;
        fleet.execute("delete from syncfleet.jobs where id > 120").await;
    };
    browser.at_each_width(check).await;
}

#[tokio::test]
async fn every_list_has_a_total_a_filter_and_pages() {
    let fleet = fleet(&Provider::ok().await).await;
    let rows_of_each = "
        insert into syncfleet.scopes (scope, task, params, last_success_at)
        select 'teams:label=item' || n, 'teams', jsonb_build_object('label', 'item' || n), now() from generate_series(100, 219) n;
        insert into syncfleet.audit (actor, operation, name) select 'cli:ada', 'pause', 'item' || n from generate_series(100, 219) n;
        select syncfleet.offer('party', 'music', 'owner', 'item' || n) from generate_series(100, 219) n;
        insert into syncfleet.workers (id, config_hash, config_since, limits, tasks, concurrency, running, expires_at)
        select 'item' || n, 'abc', now(), '{}', '{send}', 8, 0, now() + interval '1 hour' from generate_series(100, 219) n;
        select syncfleet.enqueue('item' || n) from generate_series(100, 217) n";
    fleet.execute(rows_of_each).await;
    let coordinator = fleet.coordinator().await;
    let url = coordinator.url().await;
    let mut browser = sign_in(&coordinator, "/").await;
    let listed =
        |count| format!("document.querySelectorAll('main tbody tr, .worker').length === {count}");

    let check = async |browser: &mut Chromium| {
        for (name, noun) in [
            ("syncs", "scopes"),
            ("offers", "offers"),
            ("audit", "changes"),
            ("workers", "workers"),
            ("tasks", "tasks"),
        ] {
            browser.open(&format!("{url}/{name}")).await;
            browser.until_it_says("main", &format!("120 {noun}")).await;
            search(browser, "ITEM1").await;
            browser.until_it_says("main", &format!("100 {noun}")).await;
            let first = browser.eval("document.querySelector('main tbody tr, .worker').id").await;
            browser.click("a", "Next page").await;
            browser.until(&format!("!document.getElementById({first}) && {}", listed(50))).await;
            assert_eq!(browser.eval("document.querySelector('[rel=next]')").await, Value::Null);
            browser.back().await;
            browser.until(&format!("document.getElementById({first})")).await;
            search(browser, "item21").await;
            browser.until(&listed(if name == "tasks" { 8 } else { 10 })).await;
            browser.fits(name).await;
        }
    };
    browser.at_each_width(check).await;
}

#[tokio::test]
async fn unknown_pairs_are_all_listed_and_can_be_dismissed_when_no_retry_will_do() {
    let fleet = fleet(&Provider::ok().await).await;
    let pairs = "
        select syncfleet.offer('party', 'group' || n, side, side || n), syncfleet.match_group('party', 'group' || n, '{owner,member}', 'send', '{owner}', 1)
        from generate_series(1, 60) n, unnest('{owner,member}'::text[]) side order by n;
        update syncfleet.jobs set uncertain = true, has_on_failure = false;
        select syncfleet.finish_run(id, 'failed', syncfleet.failure('timeout', 'no reply')) from syncfleet.jobs;
        select syncfleet.offer('party', 'group60', 'member', 'member60')";
    fleet.execute(pairs).await;
    let coordinator = fleet.coordinator().await;
    let url = coordinator.url().await;
    let mut browser = sign_in(&coordinator, "/").await;
    let unknown = async || fleet.count("syncfleet.pairs where uncertain").await;

    let check = async |browser: &mut Chromium| {
        fleet.execute("update syncfleet.pairs set uncertain = true").await;
        browser.open(&format!("{url}/offers")).await;
        browser.until_it_says("#uncertain h2", "60 pairs").await;
        browser.click("#uncertain a", "Next page").await;
        browser.until("document.getElementById('pair-1')").await;
        browser.back().await;

        browser
            .until_it_says("#pair-60", "Its member has offered again, so it cannot be retried")
            .await;
        browser.fits("unknown-pairs").await;
        browser.double_click("#pair-60 button", "Dismiss").await;
        browser.until_it_says("#toast", "Dismissed 1 pair.").await;
        assert_eq!((unknown().await, browser.questions.len()), (59, 1));
        browser.double_click("#pair-59 button", "Dismiss").await;
        assert_eq!((unknown().await, browser.questions.len()), (58, 2));

        search(browser, "member=member1").await;
        browser.click("button", "Dismiss these 11").await;
        browser.until_it_says("#toast", "Dismissed 11 pairs.").await;
        assert_eq!(unknown().await, 47);
    };
    browser.at_each_width(check).await;

    let pairs = format!("{url}/v1/unknown-pairs");
    let dismiss = async || answer(http().delete(format!("{pairs}/2")).bearer_auth(TOKEN)).await.0;
    assert_eq!((dismiss().await, dismiss().await), (204, 404));
    let list = http().get(format!("{pairs}?limit=1")).bearer_auth(READ_TOKEN).send().await;
    let list: Value = list.unwrap().json().await.unwrap();
    assert_eq!((&list["total"], &list["items"][0]["run_id"]), (&json!(46), &json!(58)));
    let audited = "syncfleet.audit where (operation, name, run_id) = ('dismiss', 'party', 2)";
    assert_eq!(fleet.count(audited).await, 1);
    assert_eq!(fleet.count("syncfleet.offers where state = 'open'").await, 1);
}
