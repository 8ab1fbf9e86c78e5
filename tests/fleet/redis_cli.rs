//! Runs the commands of docs/redis-cli.md, and compares their output with the page's.

use std::fs;

use crate::{football::example, support::*};

/// The page's commands, each with the lines shown under it.
fn examples(page: &str) -> Vec<(&str, &str)> {
    let blocks = page.split("```console\n$ ").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let commands = blocks.flat_map(|block| block.split("\n$ "));
    commands.map(|example| example.split_once('\n').unwrap()).collect()
}

/// Replaces what differs from run to run: times, TTLs, owners and the order of a hash.
fn steady<'a>(command: &str, output: &'a str) -> Vec<&'a str> {
    let steady_line = |line| match str::parse::<u64>(line) {
        Ok(1_000_000_000_000..10_000_000_000_000) => "a time",
        Ok(1_000..=15_000) => "a TTL",
        _ if uuid::Uuid::parse_str(line).is_ok() => "an owner",
        _ => line,
    };
    let mut lines: Vec<_> = output.lines().map(steady_line).collect();
    if command.contains("HGETALL") {
        lines.as_chunks_mut::<2>().0.sort();
    }
    lines
}

#[tokio::test]
async fn every_command_prints_what_the_page_shows() {
    // One team's call stays open, and the other is then told to wait.
    let (open_call, never) = (Gate::closed(), Gate::closed());
    let provider = Provider::start(move |call| async move {
        if call.int("team") == 34 {
            open_call.open();
            never.pass().await;
        }
        open_call.pass().await;
        (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "600")])
    })
    .await;
    let teams =
        "insert into football.teams (league, season, id) values (39, 2022, 33), (39, 2022, 34)";
    let fleet = example(&provider).start().await;
    fleet.execute(teams).await;
    // The open call must outlast the test, however slow the machine.
    let config = fs::read_to_string(fleet.folder().join("syncfleet.toml")).unwrap();
    let table = "[provider.football]\n";
    fleet.write("syncfleet.toml", &config.replace(table, &format!("{table}timeout = '5m'\n")));
    let _processes = tokio::join!(fleet.worker(), fleet.coordinator());
    fleet.enqueue("players", json!({})).await;

    let page = fs::read_to_string(repository("docs/redis-cli.md")).unwrap();
    let examples = examples(&page);
    assert_eq!(examples.len(), page.matches("$ redis-cli").count());
    let cli = crate::private::find_program("redis-cli");
    let cli = cli.or_else(|| crate::private::find_program("valkey-cli")).unwrap();

    eventually("the page's output", async || {
        for (command, shown) in &examples {
            let script = command.replacen("redis-cli", r#""$0" -u "$REDIS_URL""#, 1);
            let shell = Command::of("sh", fleet.folder(), &["-c", &script, cli.to_str().unwrap()]);
            let printed = fleet.equip(shell).output().await.ok().stdout;
            if steady(command, &printed) != steady(command, shown) {
                return Err(format!("$ {command}\n{printed}"));
            }
        }
        Ok(())
    })
    .await;
}
