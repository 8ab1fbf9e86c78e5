//! The stores as the previous release left them when it was killed, kept in `stored/`.
//! `scripts/test-upgrade store` makes them again.

use std::{collections::BTreeMap, fs};

use serde::{Deserialize, Serialize};

use super::{previous, work};
use crate::{private, support::*};

const POSTGRES: &str = "tests/fleet/upgrade/stored/postgres.sql";
const REDIS: &str = "tests/fleet/upgrade/stored/redis.json";
const NOW: &str = "select (extract(epoch from now()) * 1000)::bigint";

#[derive(Serialize, Deserialize)]
struct Keys {
    /// In Unix milliseconds.
    stored_at: i64,
    /// The commands that make each key.
    keys: BTreeMap<String, Vec<Vec<String>>>,
}

async fn commands_for(fleet: &Fleet, key: &str) -> Vec<Vec<String>> {
    let (write, values): (_, Vec<String>) =
        match fleet.redis::<String>(&["TYPE", key]).await.as_str() {
            // It has just expired.
            "none" => return Vec::new(),
            "string" => ("SET", vec![fleet.redis(&["GET", key]).await]),
            "hash" => ("HSET", fleet.redis(&["HGETALL", key]).await),
            "zset" => {
                let members: Vec<String> =
                    fleet.redis(&["ZRANGE", key, "0", "-1", "WITHSCORES"]).await;
                ("ZADD", members.into_iter().rev().collect())
            }
            other => panic!("{key} is a {other}"),
        };
    let mut commands = vec![[vec![write.to_owned()], values].concat()];
    if let left @ 0.. = fleet.redis::<i64>(&["PTTL", key]).await {
        commands.push(vec!["PEXPIRE".to_owned(), left.to_string()]);
    }
    commands
}

#[tokio::test]
#[ignore = "rewrites stored/ with the previous release: scripts/test-upgrade store"]
async fn store() {
    let provider = work::provider(Gate::closed()).await;
    let fleet = super::fleet(&provider).unmigrated().await;
    for mut process in work::begin(&fleet, &provider).await {
        process.kill().await;
    }
    // One run that waits in Redis, and one that waits for the relay.
    previous(&fleet, &["run", "note"]).output().await.ok();
    fleet.enqueue("note", json!({})).await;

    let mut stored = Keys { stored_at: fleet.scalar(NOW).await, keys: BTreeMap::new() };
    for key in fleet.redis::<Vec<String>>(&["KEYS", "*"]).await {
        stored.keys.insert(key.clone(), commands_for(&fleet, &key).await);
    }
    fs::write(repository(REDIS), serde_json::to_string_pretty(&stored).unwrap() + "\n").unwrap();

    // Only rows, which any version of PostgreSQL reads. The released migrations give the rest.
    let pg_dump = private::find_program("pg_dump").expect("pg_dump on the PATH");
    let dump = Command::of(pg_dump, fleet.folder(), &["--data-only", "--inserts", fleet.url()]);
    let dump = dump.output().await.ok().stdout;
    let is_data = |line: &&str| line.starts_with("INSERT") || line.contains(".setval(");
    let rows: String = dump.split_inclusive('\n').filter(is_data).collect();
    fs::write(repository(POSTGRES), rows).unwrap();
}

/// Moves each time in Unix milliseconds, which is any number of thirteen digits between other signs.
fn moved(text: &str, by: i64) -> String {
    let words = text.split_inclusive(|c: char| !c.is_alphanumeric());
    let moved = words.map(|word| {
        let digits = word.trim_end_matches(|c: char| !c.is_alphanumeric());
        match digits.parse::<i64>() {
            Ok(time) if digits.len() == 13 => format!("{}{}", time + by, &word[13..]),
            _ => word.to_owned(),
        }
    });
    moved.collect()
}

/// Fills the stores, with every time moved so that the previous release has only just been killed.
async fn restore(fleet: &Fleet) {
    let [rows, keys] = [POSTGRES, REDIS].map(|file| fs::read_to_string(repository(file)).unwrap());
    let by =
        fleet.scalar::<i64>(NOW).await - serde_json::from_str::<Keys>(&keys).unwrap().stored_at;

    let mut sql = "create schema syncfleet; create table syncfleet.migrations
        (name text primary key, applied_at timestamptz not null default now());"
        .to_owned();
    for row in rows.lines().filter(|row| row.starts_with("INSERT INTO syncfleet.migrations")) {
        let name = row.split('\'').nth(1).unwrap();
        sql += &fs::read_to_string(repository(&format!("migrations/{name}.sql"))).unwrap();
    }
    sql += include_str!("schema.sql");
    fleet.execute(&format!("{sql}; delete from syncfleet.settings; {}", moved(&rows, by))).await;
    let move_times = format!(
        "select string_agg(format('update syncfleet.%I set %2$I = %2$I + interval ''{by} ms''',
                                  table_name, column_name), ';')
         from information_schema.columns join information_schema.tables using (table_schema, table_name)
         where table_schema = 'syncfleet' and table_type = 'BASE TABLE' and udt_name = 'timestamptz'"
    );
    fleet.execute(&fleet.scalar::<String>(&move_times).await).await;

    for (key, commands) in serde_json::from_str::<Keys>(&moved(&keys, by)).unwrap().keys {
        for command in commands {
            let mut words: Vec<_> = command.iter().map(String::as_str).collect();
            words.insert(1, &key);
            fleet.redis::<()>(&words).await;
        }
    }
}

#[tokio::test]
async fn what_the_previous_release_stored_opens_whole_and_its_work_ends_rightly() {
    let mended = Gate::closed();
    mended.open();
    let provider = work::provider(mended).await;
    let fleet = super::fleet(&provider).unmigrated().await;
    restore(&fleet).await;

    fleet.cli(&["migrate"]).await.ok();
    let _processes = (fleet.worker().await, fleet.coordinator().await);

    work::assert_ends_rightly(&fleet, &provider).await;
    assert_eq!(fleet.count("syncfleet.migrations where checksum is null").await, 0);
    let resumed = |call: &Call| {
        call.path == "/orders"
            && (call.int("store"), call.int("shelf"), call.int("since")) == (1, 2, 22)
    };
    let pages: Vec<_> = provider.calls().into_iter().filter(resumed).collect();
    assert!(!pages.is_empty() && pages.iter().all(|call| call.int("page") == 2), "{pages:?}");
}
