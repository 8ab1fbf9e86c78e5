//! When a session ends, and when it must not.

use super::*;

async fn is_signed_in(browser: &mut Chromium, url: &str) -> bool {
    browser.open(url).await;
    browser.eval("!window.token").await == true
}

#[tokio::test]
async fn signing_out_ends_that_session_on_every_replica_and_no_other() {
    let fleet = fleet(&Provider::ok().await).await;
    let (first, second) = tokio::join!(fleet.coordinator(), fleet.coordinator());
    let colleague = Visitor::signed_in(&first, TOKEN).await;
    let mut browser = Chromium::start().await;

    let check = async |browser: &mut Chromium| {
        browser.open(&format!("{}/tasks", first.url().await)).await;
        give_token(browser).await;
        let cookie = browser.call("Network.getCookies", json!({})).await["cookies"][0].take();
        let cookie =
            format!("{}={}", cookie["name"].as_str().unwrap(), cookie["value"].as_str().unwrap());
        let copy = Visitor { url: second.url().await, cookie };
        let csrf = copy.csrf().await;

        browser.click("button", "Sign out").await;
        browser.until("window.token").await;
        assert_eq!(copy.get("/tasks").await.0, 401);
        assert_eq!(answer(copy.form("/pause", &[("name", "api"), ("csrf", &csrf)])).await.0, 401);
        assert_eq!(colleague.get("/tasks").await.0, 200);
        browser.back().await;
        browser.until("window.token").await;
    };
    browser.at_each_width(check).await;
}

#[tokio::test]
async fn two_fleets_on_one_host_each_have_their_own_session() {
    let provider = Provider::ok().await;
    let (one, other) = tokio::join!(fleet(&provider), fleet(&provider));
    let (one, other) = tokio::join!(one.coordinator(), other.coordinator());
    let urls = [one.url().await, other.url().await];
    let mut browser = Chromium::start().await;

    let check = async |browser: &mut Chromium| {
        for url in &urls {
            assert!(!is_signed_in(browser, url).await, "one fleet's cookie opens the other");
            give_token(browser).await;
        }
        for url in &urls {
            assert!(is_signed_in(browser, url).await);
            browser.click("button", "Sign out").await;
            browser.until("window.token").await;
        }
    };
    browser.at_each_width(check).await;
}

#[tokio::test]
async fn sign_out_is_there_during_an_outage_and_after_it() {
    let fleet = fleet(&Provider::ok().await).await;
    let coordinator = fleet.coordinator().await;
    let page = format!("{}/runs", coordinator.url().await);
    let offered = "document.querySelector('header').textContent.includes('Sign out')";
    // Without its tables the database is unavailable, and says so sooner than one that is down.
    let rename =
        async |from, to| fleet.execute(&format!("alter schema {from} rename to {to}")).await;
    let mut browser = Chromium::start().await;

    let check = async |browser: &mut Chromium| {
        browser.open(&page).await;
        give_token(browser).await;
        rename("syncfleet", "away").await;
        browser.open(&page).await;
        browser.until_it_says("h1", "Service unavailable").await;
        let during = browser.eval(offered).await;
        rename("away", "syncfleet").await;
        browser.refresh().await;
        browser.until_it_says("h1", "Runs").await;
        assert_eq!([during, browser.eval(offered).await], [true, true]);

        rename("syncfleet", "away").await;
        browser.click("button", "Sign out").await;
        browser
            .until_it_says("[role=alert]", "signed out, but a copy of its cookie would work")
            .await;
        browser.fits("signed-out-in-an-outage").await;
        rename("away", "syncfleet").await;
    };
    browser.at_each_width(check).await;
}

#[tokio::test]
async fn what_was_typed_is_back_after_signing_in_again() {
    let (_fleet, coordinator, mut browser) = without_a_worker().await;

    let check = async |browser: &mut Chromium| {
        for presses_the_button in [false, true] {
            browser.open(&format!("{}/tasks/send", coordinator.url().await)).await;
            if presses_the_button {
                browser.click("#live", "Live").await;
            }
            browser.click("#given", "").await;
            browser.eval("given.select()").await;
            browser.type_text(r#"{"order": 4711}"#).await;

            browser.call("Network.clearBrowserCookies", json!({})).await;
            if presses_the_button {
                browser.click("button", "Run now").await;
            } else {
                browser.refresh().await;
            }
            give_token(browser).await;
            assert_eq!(browser.eval("given.value").await, r#"{"order": 4711}"#);
        }
        browser.until_it_says("#toast", "Your session had ended, so nothing was done.").await;
    };
    browser.at_each_width(check).await;
}
