//! The football example, against replies with real data's oddities.

use std::{
    collections::HashMap,
    fs,
    sync::{Arc, Mutex},
};

use syncfleet_shared::config::Config;

use crate::support::*;

const RETRY: &str = "API_FOOTBALL_SYNC_FAILURE_RETRY";

pub fn example(provider: &Provider) -> Builder {
    let file = |name| fs::read_to_string(repository("examples/football").join(name)).unwrap();
    Fleet::builder(&file("syncfleet.toml"))
        .file("schema.sql", &file("schema.sql"))
        .env("API_FOOTBALL_URL", provider.url())
        .env("API_FOOTBALL_KEY", "test-key")
        .env("API_FOOTBALL_RATE", "1000/s")
}

/// The example with one worker, and a provider that answers each path with what was last set.
struct Site {
    _worker: Process,
    fleet: Fleet,
    provider: Provider,
    replies: Arc<Mutex<HashMap<String, Value>>>,
}

impl Site {
    async fn start() -> Self {
        let replies = Arc::new(Mutex::new(HashMap::<String, Value>::new()));
        let shared = replies.clone();
        let provider =
            Provider::start(move |call| {
                let response = shared.lock().unwrap().get(&call.path).cloned().unwrap_or(json!([]));
                async move {
                    Json(json!({ "errors": [], "paging": { "total": 1 }, "response": response }))
                }
            })
            .await;
        let fleet = example(&provider).start().await;
        Self { _worker: fleet.worker().await, fleet, provider, replies }
    }

    /// Runs `command`, a task and its params, while `path` answers with `response`.
    async fn sync(&self, command: &str, path: &str, response: Value) {
        self.replies.lock().unwrap().insert(path.to_owned(), response);
        let words: Vec<_> = command.split(' ').collect();
        self.fleet.cli(&[&["run", "--wait", "--no-then"], &words[..]].concat()).await.ok();
    }

    /// One column's values.
    async fn list(&self, sql: &str) -> Value {
        self.fleet.scalar(&format!("select to_json(array({sql}))")).await
    }
}

fn fixture(id: i64, status: &str) -> Value {
    json!({
        "fixture": { "id": id, "timestamp": 1_660_000_000, "status": { "short": status }, "venue": { "id": null } },
        "league": { "id": 39, "season": 2022 },
        "teams": { "home": { "id": 1 }, "away": { "id": null } },
    })
}

fn with_events(mut fixture: Value, kinds: &[&str]) -> Value {
    let event = |kind| json!({ "time": { "elapsed": 9 }, "player": { "id": null }, "type": kind });
    fixture["events"] = kinds.iter().map(event).collect();
    fixture
}

#[tokio::test]
async fn the_example_passes_check_and_migrates_twice() {
    let provider = Provider::ok().await;
    let fleet = example(&provider).start().await;

    fleet.cli(&["migrate"]).await.ok();
    fleet.cli(&["check"]).await.ok();

    assert_eq!(fleet.count("pg_tables where schemaname = 'football'").await, 11);
}

#[tokio::test]
async fn identical_events_stay_and_a_retracted_one_goes() {
    let site = Site::start().await;
    let events =
        "select type from football.fixture_events where player_id is null order by ordinal";
    let game = |kinds| json!([with_events(fixture(1, "FT"), kinds)]);
    site.sync("fixtures", "/fixtures", json!([fixture(1, "FT")])).await;

    site.sync("details", "/fixtures", game(&["Goal", "Card", "Card"])).await;
    site.sync("fixtures", "/fixtures", json!([fixture(1, "FT")])).await;
    assert_eq!(site.list(events).await, json!(["Goal", "Card", "Card"]));

    site.sync("details", "/fixtures", game(&["Card", "Card"])).await;
    assert_eq!(site.list(events).await, json!(["Card", "Card"]));

    site.sync("details", "/fixtures", game(&[])).await;
    assert_eq!(site.list(events).await, json!([]));
}

#[tokio::test]
async fn only_matches_in_play_are_live_and_only_until_the_whistle() {
    let site = Site::start().await;
    let live = "select id from football.fixtures where live order by id";
    let statuses = ["NS", "PST", "pst", "SUSP", "Canc", "new", "ht", "NS"];
    let season = (1..).zip(statuses).map(|(id, status)| fixture(id, status));
    site.sync("fixtures", "/fixtures", season.collect()).await;
    assert_eq!(site.list(live).await, json!([7]));

    let mut abroad = fixture(9, "1H");
    abroad["league"]["id"] = json!(140);
    site.sync("fixtures_live", "/fixtures", json!([fixture(8, "1H"), abroad])).await;
    assert_eq!(site.list(live).await, json!([7, 8]));

    site.sync("details_live", "/fixtures", json!([fixture(8, "PST"), fixture(7, "FT")])).await;
    assert_eq!(site.provider.calls().last().unwrap().param("ids"), Some("7-8"));
    assert_eq!(site.list(live).await, json!([]));
    assert_eq!(
        site.list("select status from football.fixtures where id = 6").await,
        json!(["NEW"])
    );
}

#[tokio::test]
async fn a_cup_keeps_a_team_in_two_tables_and_drops_a_withdrawn_one() {
    let site = Site::start().await;
    let line =
        |group: &str, team: Value| json!({ "rank": 3, "group": group, "team": { "id": team } });
    let cup = |tables| json!([{ "league": { "standings": tables } }]);
    let group = json!([line("A", json!(5)), line("A", json!(null)), line("A", json!(null))]);
    let lines = "select concat(group_name, team_id) from football.standings order by 1";

    let tables = json!([group, [line("Thirds", json!(5))]]);
    site.sync("standings league=4 season=2024", "/standings", cup(tables)).await;
    site.sync("standings league=5", "/standings", json!([])).await;
    assert_eq!(site.list(lines).await, json!(["A", "A", "A5", "Thirds5"]));

    site.sync("standings league=4 season=2024", "/standings", cup(json!([group]))).await;
    assert_eq!(site.list(lines).await, json!(["A", "A", "A5"]));
}

#[tokio::test]
async fn a_player_in_two_teams_is_one_player_whose_goals_count_once() {
    let site = Site::start().await;
    let entry = |team, goals| json!({ "team": { "id": team }, "goals": { "total": goals }, "games": { "rating": "–" } });
    let player = json!({ "id": 9, "name": "O'Néill", "height": "181 cm", "birth": { "date": "0000-00-00" } });
    let page = json!([
        { "player": player, "statistics": [entry(1, 4), entry(1, 2), entry(2, 1)] },
        { "player": { "id": null }, "statistics": [entry(1, 50)] },
    ]);
    site.sync("teams", "/teams", json!([{ "team": { "id": 1 } }, { "team": { "id": 2 } }])).await;

    site.sync("players", "/players", page.clone()).await;
    site.sync("players", "/players", page).await;

    assert_eq!(
        site.fleet.rows("select name, height_cm, born_on from football.players").await,
        json!([{ "name": "O'Néill", "height_cm": 181, "born_on": null }])
    );
    assert_eq!(site.list("select goals from football.top_scorers").await, json!([7]));
}

#[tokio::test]
#[ignore = "needs API_FOOTBALL_RECORDINGS: scripts/test runs it if they are there"]
async fn recorded_cups_shoot_outs_and_details_load_into_typed_columns() {
    let folder = recordings();
    let recorded = |name: &str| {
        let body = fs::read(folder.join(format!("{name}.json"))).unwrap();
        serde_json::from_slice::<Value>(&body).unwrap()["response"].take()
    };
    let site = Site::start().await;
    let fleet = &site.fleet;

    site.sync("seasons", "/leagues", recorded("leagues.id-39")).await;
    assert_eq!(site.list("select season from football.seasons where is_current").await[0], 2023);

    let euro = recorded("standings.league-4.season-2024");
    site.sync("standings league=4 season=2024", "/standings", euro).await;
    let shape = "select max(table_number) as tables, count(*) - count(distinct team_id) as twice
                 from football.standings";
    assert_eq!(fleet.row(shape).await, json!({ "tables": 7, "twice": 6 }));

    site.sync("fixtures", "/fixtures", recorded("fixtures.live-all")).await;
    assert_eq!(fleet.count("football.fixtures where live").await, 14);
    assert_eq!(fleet.count("football.fixture_events where player_id is null").await, 13);

    site.sync("fixtures", "/fixtures", recorded("fixtures.ids-1149523-1149519")).await;
    let tie = "
        select home_penalties, away_penalties,
            (select count(*) from football.fixture_lineups where fixture_id = id and starter) as starters,
            (select sum(possession) from football.fixture_team_stats where fixture_id = id) as possession,
            (select rating from football.fixture_player_stats where fixture_id = id and player_id = 29)
        from football.fixtures where id = 1149519";
    assert_eq!(
        fleet.row(tie).await,
        json!({ "home_penalties": 3, "away_penalties": 2, "starters": 22, "possession": 100, "rating": 8 })
    );

    site.sync("fixtures", "/fixtures", recorded("fixtures.id-1208021")).await;
    let in_utc = "football.fixtures where id = 1208021 and kickoff = '2024-08-16 19:00Z'";
    assert_eq!(fleet.count(in_utc).await, 1);
}

#[tokio::test]
async fn the_retry_variables_set_the_delays_and_fall_back_in_order() {
    let (older, newer) = ("DELAY_MINUTES", "INITIAL_DELAY_MINUTES");
    let cases: [(&[_], [f64; 2]); 4] = [
        (&[], [1.0, 5.0]),
        (&[(older, "8")], [8.0, 30.0]),
        (&[(older, "8"), (newer, "2"), ("DELAY_MULTIPLIER", "1.5")], [2.0, 3.0]),
        (&[(newer, ""), (older, "4"), ("MAX_DELAY_MINUTES", "9")], [4.0, 9.0]),
    ];
    let checks = cases.map(async |(variables, expected)| {
        let delays = first_two_delays(variables).await;
        for (minutes, expected) in delays.into_iter().zip(expected) {
            // Jitter only adds.
            let near = expected - 0.01..expected * 1.3;
            assert!(near.contains(&minutes), "{variables:?} gave {delays:?}");
        }
    });
    futures_util::future::join_all(checks).await;
}

/// The minutes that a failing sync waits after its first and second attempts.
async fn first_two_delays(variables: &[(&str, &str)]) -> [f64; 2] {
    let provider = Provider::start(async |_| StatusCode::INTERNAL_SERVER_ERROR).await;
    let mut fleet = example(&provider).start().await;
    for (name, value) in variables {
        fleet.set_env(&format!("{RETRY}_{name}"), value);
    }
    let _processes = tokio::join!(fleet.worker(), fleet.coordinator());
    let run = fleet.enqueue("injuries", json!({})).await;

    let delay_after = async |attempt: i64| {
        let failed = format!("syncfleet.attempts where run_id = {run} and outcome = 'failed'");
        fleet.wait_for_count(&failed, attempt).await;
        let minutes = format!(
            "select extract(epoch from next_attempt_at - (select max(ended_at) from {failed}))::float8 / 60
             from syncfleet.runs where id = {run}"
        );
        fleet.scalar::<f64>(&minutes).await
    };
    let first = delay_after(1).await;

    // Bring the retry forward in both stores.
    let queue = "syncfleet:{football}:queue:injuries";
    let queued = async || fleet.redis::<Vec<String>>(&["ZRANGE", queue, "0", "0"]).await.pop();
    let job = eventually("the retry in Redis", queued).await;
    fleet.execute(&format!("update syncfleet.jobs set due_at = now() where id = {run}")).await;
    fleet.redis::<()>(&["ZADD", queue, "0", &job]).await;
    fleet.redis::<()>(&["PUBLISH", "syncfleet:wake", "football"]).await;

    [first, delay_after(2).await]
}

#[tokio::test]
async fn live_syncs_are_scheduled_only_around_matches() {
    let provider = Provider::ok().await;
    let fleet = example(&provider).start().await;
    let config = Config::load(&fleet.folder().join("syncfleet.toml")).unwrap();
    let fires = async |task: &str| {
        let when = config.tasks[task].schedules[0].when.as_ref().unwrap().source();
        fleet.count(&format!("({when}) as due")).await > 0
    };

    for (kickoff, status, expected) in [
        ("11 minutes", "NS", [false, false, false]),
        ("9 minutes", "NS", [true, false, false]),
        ("-1 hour", "HT", [true, true, true]),
        ("-239 minutes", "PST", [true, false, false]),
        ("-241 minutes", "FT", [false, false, false]),
    ] {
        fleet
            .execute(&format!(
                "delete from football.fixtures;
                 insert into football.fixtures (id, league, season, kickoff, status)
                 values (1, 39, 2022, now() + interval '{kickoff}', '{status}')"
            ))
            .await;
        let due =
            [fires("fixtures_live").await, fires("details_live").await, fires("standings").await];
        assert_eq!(due, expected, "{status}, kicking off in {kickoff}");
    }
    assert!(fires("seasons").await && fires("teams").await);
}
