//! The timeline of a run with many parts.

use std::collections::HashSet;

use super::*;

/// Of 250 parts, `team=240` has failed, and `team=230` failed twice before all the others started.
const RUN: &str = "
    insert into syncfleet.jobs (task, origin, scope, key, phase, outcome, token, attempts, started_at, leased_at, finished_at)
    values ('teams', 'manual', 'teams:label=plain', '', 'parts', 'failed', 1, 1, now() - interval '1 hour', now() - interval '1 hour', now());
    insert into syncfleet.jobs (run_id, task, role, origin, key, outcome, token, attempts, error, created_at, started_at, leased_at, finished_at)
    select 1, 'teams', 'part', 'manual', 'team=' || n, case n when 240 then 'failed' else 'succeeded' end,
           case n when 230 then 3 else 4 end, 1, case n when 240 then syncfleet.failure('request', 'no such team') end,
           now() - interval '59 minutes', at, at, at + interval '5 seconds'
    from generate_series(1, 250) n, lateral (select now() - interval '30 minutes' + n * interval '5 seconds' as at) _
    order by n;
    insert into syncfleet.attempts (run_id, job_id, token, attempt, started_at, ended_at, outcome, error)
    select 1, id, n, case key when 'team=230' then n else 1 end, at, at + interval '1 second',
           case key when 'team=230' then 'failed' else 'handed_back' end,
           case key when 'team=230' then syncfleet.failure('server', 'a passing fault') end
    from syncfleet.jobs, generate_series(1, token - 1) n,
         lateral (select now() - interval '1 minute' * (case key when 'team=230' then 58 else 40 end - n) as at) _
    where role = 'part'";

const KEYS: &str = "[...new Set([...document.querySelectorAll('.timeline .label code')].map(it => it.textContent))]";

async fn with_many_parts() -> (Fleet, Process, Chromium) {
    let (fleet, coordinator, browser) = without_a_worker().await;
    fleet.execute(RUN).await;
    (fleet, coordinator, browser)
}

#[tokio::test]
async fn the_timeline_puts_trouble_first_and_keeps_the_failures_of_a_part_that_recovered() {
    let (_fleet, coordinator, mut browser) = with_many_parts().await;

    let check = async |browser: &mut Chromium| {
        browser.open(&format!("{}/runs/1", coordinator.url().await)).await;
        let seen = format!(
            "[{KEYS}.slice(0, 3), timeline.textContent.split('a passing fault').length - 1]"
        );
        assert_eq!(browser.eval(&seen).await, json!([["team=240", "team=230", "team=1"], 2]));
    };
    browser.at_each_width(check).await;
}

#[tokio::test]
async fn every_part_can_be_reached_by_paging_or_by_its_key() {
    let (fleet, coordinator, mut browser) = with_many_parts().await;

    let check = async |browser: &mut Chromium| {
        browser.open(&format!("{}/runs/1", coordinator.url().await)).await;
        let mut keys = HashSet::new();
        for next in ["100", "200", ""] {
            keys.extend(browser.eval(KEYS).await.as_array().unwrap().iter().map(Value::to_string));
            let has_next = browser.eval("!!document.querySelector('[rel=next]')").await;
            assert_eq!(has_next, !next.is_empty(), "after {} parts", keys.len());
            if has_next == true {
                browser.click("a", "Next page").await;
                browser.until(&format!("location.search === '?cursor={next}'")).await;
            }
        }
        assert_eq!(keys.len(), 250);

        browser.click("[name=part]", "").await;
        browser.type_text("team=23").await;
        browser.press_enter().await;
        browser.until_it_says("#timeline", "1 to 11 of 11 jobs").await;
        browser.fits("timeline").await;
    };
    browser.at_each_width(check).await;
    fleet.cli(&["show", "1"]).await.ok().says("and 150 more: --cursor 100");
    let last = fleet.cli_json(&["show", "1", "--part", "team=2", "--cursor", "61"]).await;
    assert_eq!([&last["jobs_total"], &last["jobs"][0]["key"]], [&json!(62), &json!("team=250")]);
}
