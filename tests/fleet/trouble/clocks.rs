//! Processes whose machine has the wrong time.

use jiff::{SignedDuration, Timestamp};
use reqwest::header::{COOKIE, SET_COOKIE};

use crate::support::*;

const DAY: i64 = 86_400;
const SKEWS: [i64; 2] = [3 * DAY, -3 * DAY];

const CONFIG: &str = r#"
[provider.dated_api]
url = "${PROVIDER_URL}"

[provider.ruled_api]
url = "${PROVIDER_URL}"
rules = [{ when = "status == 429", is = "rate_limited", wait = "{{ headers['x-reset'] | int - now }}" }]

[provider.spent_api]
url = "${PROVIDER_URL}"
quota = ["5/day"]
rules = [{ when = "status == 429", is = "quota" }]

[provider.plain]
url = "${PROVIDER_URL}"

[action.dated]
provider = "dated_api"
path = "/dated"

[action.ruled]
provider = "ruled_api"
path = "/ruled"

[action.spent]
provider = "spent_api"
path = "/spent"

[action.signed]
provider = "plain"
path = "/signed"
sign = "whsec_YSBrZXkgb2Ygc29tZSBsZW5ndGg="

[sync.teams]
provider = "plain"
path = "/teams"
"#;

fn now() -> i64 {
    Timestamp::now().as_second()
}

fn http_date(second: i64) -> String {
    Timestamp::from_second(second).unwrap().strftime("%a, %d %b %Y %H:%M:%S GMT").to_string()
}

/// Waits for a time in the budget of a task's provider, and returns it in seconds.
async fn budget_time(fleet: &Fleet, task: &str, field: &str) -> i64 {
    let key = format!("syncfleet:{{{task}_api}}:budget");
    eventually(field, async || {
        let time: Option<i64> = fleet.redis(&["HGET", &key, field]).await;
        time.filter(|time| *time > 0).map(|time| time / 1000)
    })
    .await
}

#[tokio::test]
async fn an_instant_in_a_reply_is_judged_by_its_date_or_else_by_the_database() {
    // Whether the reply has a date, and how far ahead the provider's own clock is.
    for (skew, (is_dated, ahead)) in SKEWS.into_iter().zip([(false, 0), (true, DAY)]) {
        let provider = Provider::start(move |call: Call| async move {
            let (theirs, reset) = (now() + ahead, now() + ahead + 3600);
            let date = if is_dated { http_date(theirs) } else { "unknown".into() };
            let wait = match call.path.as_str() {
                "/dated" => ("retry-after", http_date(reset)),
                _ => ("x-reset", reset.to_string()),
            };
            (StatusCode::TOO_MANY_REQUESTS, [("date", date), wait])
        })
        .await;
        let fleet = Fleet::start(CONFIG, "", &provider).await;
        let _worker = fleet.command(&["worker"]).skewed(skew).start().await;

        for name in ["dated", "ruled"] {
            let began = now();
            fleet.run(name, &[]).await;

            let asked = budget_time(&fleet, name, "hold_until").await - 3600;
            assert!((began - 1..=now() + 1).contains(&asked), "{name} is {} s off", asked - began);
        }
    }
}

#[tokio::test]
async fn quota_windows_signatures_and_recorded_calls_go_by_the_stores() {
    let provider = Provider::start(|call: Call| async move {
        if call.path == "/spent" { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::OK }
    })
    .await;
    for skew in SKEWS {
        let (fleet, began) = (Fleet::start(CONFIG, "", &provider).await, now());
        let _worker = fleet.command(&["worker"]).skewed(skew).start().await;

        fleet.wait_for_state(fleet.run("signed", &[]).await, "succeeded").await;
        let signed = provider.calls().pop().unwrap();
        fleet.run("spent", &[]).await;

        let held = budget_time(&fleet, "spent", "hold_until").await;
        let window_end = budget_time(&fleet, "spent", "window_end:calls/day").await;
        let midnights = [began, now()].map(|time| (time / DAY + 1) * DAY);
        assert!(midnights.contains(&window_end), "{window_end} is none of {midnights:?}");
        assert!(midnights.iter().any(|midnight| midnight.abs_diff(held) < 600), "held to {held}");
        let timestamp: i64 = signed.header("webhook-timestamp").unwrap().parse().unwrap();
        assert!((began..=now()).contains(&timestamp), "signed {} s off", timestamp - began);
        let untimely =
            format!("syncfleet.calls where started_at not between to_timestamp({began}) and now()");
        assert_eq!(fleet.count(&untimely).await, 0);
    }
}

#[tokio::test]
async fn run_at_staleness_and_sessions_go_by_the_database() {
    let provider = Provider::ok().await;
    let fleet =
        Fleet::builder(CONFIG).provider(&provider).env("SYNCFLEET_TOKEN", "t").start().await;
    let coordinator =
        |skew| fleet.command(&["coordinator", "--listen", "127.0.0.1:0"]).skewed(skew);
    let (fast, slow) = tokio::join!(coordinator(SKEWS[0]).start(), coordinator(SKEWS[1]).start());
    let (fast_url, slow_url) = (fast.url().await, slow.url().await);
    let start = async |url: &str, task: &str, hours| {
        let run_at = Timestamp::now() + SignedDuration::from_hours(hours);
        let request = http().post(format!("{url}/v1/tasks/{task}/runs")).bearer_auth("t");
        request.json(&json!({ "run_at": run_at })).send().await.unwrap().status()
    };

    assert!(start(&fast_url, "signed", 1).await.is_success());
    assert_eq!(fleet.count("syncfleet.jobs where due_at > now() + interval '30 min'").await, 1);

    // A sync that is wanted now is refused while its scope has a run.
    let run = fleet.run("teams", &[]).await;
    assert_eq!(start(&slow_url, "teams", -1).await, StatusCode::CONFLICT);

    let _worker = fleet.worker().await;
    fleet.wait_for_state(run, "succeeded").await;
    let status = fleet.command(&["status", "--json"]).skewed(10 * SKEWS[0]).output().await;
    assert_eq!(status.json()["syncs"]["items"][0]["stale"], false, "{}", status.stdout);

    let sign_in = http().post(format!("{slow_url}/sign-in")).form(&[("token", "t")]);
    let signed_in = sign_in.send().await.unwrap();
    let cookie = signed_in.headers()[SET_COOKIE].to_str().unwrap().split(';').next().unwrap();
    let page = http().get(format!("{fast_url}/audit")).header(COOKIE, cookie).send().await.unwrap();
    assert_eq!(page.status(), StatusCode::OK);
}
