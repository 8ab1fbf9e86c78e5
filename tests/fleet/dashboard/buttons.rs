//! A click does what it was aimed at, and to the runs that were ticked.

use super::*;

const TICKED: &str = "[...document.querySelectorAll('[name=run]:checked')].map(it => +it.value).sort((a, b) => a - b)";

async fn paused(fleet: &Fleet) -> String {
    let names = "select coalesce(string_agg(name, ' ' order by name), '') from syncfleet.pauses where paused";
    fleet.scalar(names).await
}

#[tokio::test]
async fn a_double_click_does_one_thing_whichever_button_it_is_on() {
    let (fleet, coordinator, mut browser) = without_a_worker().await;
    let url = coordinator.url().await;

    let check = async |browser: &mut Chromium| {
        let mut seen = Vec::new();
        for (path, name) in [("/tasks/send", "send"), ("/tasks", "send"), ("/", "api")] {
            browser.open(&format!("{url}{path}")).await;
            let button = format!("form:has([value={name}]):not(#attention *) button");
            for label in ["Pause", "Resume"] {
                fleet
                    .execute(&format!(
                        "update syncfleet.pauses set paused = {} where name = '{name}'",
                        label == "Resume"
                    ))
                    .await;
                browser.refresh().await;
                browser.double_click(&button, label).await;
                seen.push(format!("{label} on {path}: {}", paused(&fleet).await));
            }
            fleet.execute("update syncfleet.pauses set paused = false").await;
        }
        let run = fleet.enqueue("send", json!({})).await;
        let states = format!(
            "select string_agg(state, ' ' order by id) from syncfleet.runs where id >= {run}"
        );
        browser.open(&format!("{url}/runs/{run}")).await;
        browser.double_click("button", "Cancel").await;
        seen.push(fleet.scalar(&states).await);
        assert_eq!(
            seen,
            [
                "Pause on /tasks/send: send",
                "Resume on /tasks/send: ",
                "Pause on /tasks: send",
                "Resume on /tasks: ",
                "Pause on /: api",
                "Resume on /: ",
                "cancelled",
            ]
        );

        browser.fits("cancelled").await;
        browser.double_click("button", "Retry").await;
        browser.until_it_says("#state", "queued").await;
        assert_eq!(fleet.scalar::<String>(&states).await, "cancelled queued");
    };
    browser.at_each_width(check).await;
}

#[tokio::test]
async fn a_button_that_an_update_brings_under_the_pointer_lets_a_click_pass() {
    let (fleet, coordinator, mut browser) = without_a_worker().await;

    let check = async |browser: &mut Chromium| {
        fleet.execute("delete from syncfleet.pauses; insert into syncfleet.pauses values ('send', true, 1), ('teams', true, 1)").await;
        browser.open(&coordinator.url().await).await;
        let at = browser.point_at("#task-send button", "Resume").await;
        // From inside the page, so that it lands at once however slow this machine is.
        let click_on_update = format!(
            "new MutationObserver((_, observer) => {{
                 if (document.getElementById('task-send')) return;
                 observer.disconnect();
                 const target = document.elementFromPoint(...{at});
                 window.hit = target.closest('li').id + ' ' + target.textContent;
                 target.dispatchEvent(new MouseEvent('click', {{ detail: 1, bubbles: true, cancelable: true }}));
             }}).observe(attention, {{ childList: true }})"
        );
        browser.eval(&click_on_update).await;

        fleet.cli(&["resume", "send"]).await.ok();
        browser.refresh().await;
        assert_eq!(browser.eval("hit").await, "task-teams Resume");
        assert_eq!(paused(&fleet).await, "teams");
        browser.click("#task-teams button", "Resume").await;
        browser.until_it_says("#toast", "Resumed teams").await;
    };
    browser.at_each_width(check).await;
}

#[tokio::test]
async fn after_back_the_ticks_are_on_the_same_runs_even_off_the_page() {
    let (fleet, coordinator, mut browser) = without_a_worker().await;

    let check = async |browser: &mut Chromium| {
        let last = enqueue_many(&fleet, 4).await;
        let chosen = [last - 2, last];
        browser.open(&format!("{}/runs", coordinator.url().await)).await;
        for run in chosen {
            browser.click(&format!("#run-{run} input"), "").await;
        }
        for (arrivals, is_loaded_anew, ticked) in
            [(1, true, &chosen[..]), (1, false, &chosen[..]), (46, true, &chosen[1..])]
        {
            if is_loaded_anew {
                browser.eval("navigator.locks.request('page', () => new Promise(() => (window.locked = true)))").await;
                browser.until("window.locked").await;
            }
            browser.click(&format!("#run-{last} a.id"), "").await;
            browser.until("window.summary").await;
            // A page is not kept for Back if the next one wants its lock.
            browser.eval("navigator.locks.request('page', () => (window.freed = true))").await;
            browser.until("window.freed").await;
            let newest = enqueue_many(&fleet, arrivals).await;
            browser.back().await;
            browser.until(&format!("document.getElementById('run-{newest}')")).await;
            assert_eq!(browser.eval("!window.locked").await, true);
            assert_eq!(browser.eval(TICKED).await, json!(ticked));
        }
        browser.until_it_says("#selection", "(1 not on this page)").await;
        browser.fits("selection").await;

        browser.click("button", "Cancel selected").await;
        browser.until_it_says("#toast", "Cancelled 2 runs.").await;
        let asked = format!("Cancel the selected runs?\n2 selected: #{}, #{last}", last - 2);
        assert_eq!(browser.questions, [asked]);
        let cancelled = format!(
            "select array_agg(id order by id) from syncfleet.runs where state = 'cancelled' and id > {last} - 4"
        );
        assert_eq!(fleet.scalar::<Vec<i64>>(&cancelled).await, chosen);
    };
    browser.at_each_width(check).await;
}

#[tokio::test]
async fn select_all_is_there_at_every_width() {
    let (fleet, coordinator, mut browser) = without_a_worker().await;
    enqueue_many(&fleet, 3).await;

    let check = async |browser: &mut Chromium| {
        browser.open("about:blank").await;
        browser.open(&format!("{}/runs", coordinator.url().await)).await;
        assert_eq!(browser.eval("all.checkVisibility()").await, true);
        browser.click("#all", "").await;
        assert_eq!(browser.eval(TICKED).await, json!([1, 2, 3]));
        browser.click("#all", "").await;
        assert_eq!(browser.eval(TICKED).await, json!([]));
    };
    browser.at_each_width(check).await;
}
