//! `syncfleet demo` and `syncfleet dev`, which bring their own stores.

use std::{fs, net::TcpStream, os::unix::fs::PermissionsExt, time::Duration};

use nix::sys::signal::Signal;

use crate::{private::Folder, support::*};

/// A folder to run in, which also takes the command's temporary files.
struct Sandbox(Folder);

impl Sandbox {
    fn new() -> Self {
        let folder = Folder::new("test").unwrap();
        // Root runs PostgreSQL as another user, who must get to its folder.
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o711)).unwrap();
        Self(folder)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        Command::new(self.0.path(), arguments).env("TMPDIR", self.0.path()).limit(3 * DEADLINE)
    }

    fn temporary_folders(&self) -> usize {
        let names = fs::read_dir(self.0.path()).unwrap().map(|file| file.unwrap().file_name());
        names.filter(|name| name.to_string_lossy().starts_with("syncfleet-")).count()
    }

    /// Records one body of league 1, season 2020.
    fn record(&self, get: &str, mut parameters: Value, pages: u32, response: Value) {
        (parameters["league"], parameters["season"]) = (json!("1"), json!("2020"));
        let body = json!({
            "get": get, "parameters": parameters, "errors": [],
            "paging": { "current": 1, "total": pages }, "response": response,
        });
        self.0.write(&format!("{get}.json"), &body.to_string()).unwrap();
    }
}

/// The words after `first` on the first line that starts with it.
fn line<'a>(output: &'a str, first: &str) -> Vec<&'a str> {
    let found = output.lines().find_map(|line| line.trim_start().strip_prefix(first));
    found.unwrap_or_else(|| panic!("no {first:?} in:\n{output}")).split_whitespace().collect()
}

/// The counts of the summary's line for `table`: loaded and expected.
fn counts<'a>(output: &'a str, table: &str) -> Vec<&'a str> {
    line(output.split_once("Expected").unwrap().1, &format!("{table} "))
}

fn exported(output: &str, name: &str) -> String {
    line(output, &format!("export {name}="))[0].to_owned()
}

fn is_listening(url: &str) -> bool {
    TcpStream::connect(("127.0.0.1", url::Url::parse(url).unwrap().port().unwrap())).is_ok()
}

#[tokio::test]
async fn the_demo_loads_everything_despite_faults_and_cleans_up_on_ctrl_c() {
    let sandbox = Sandbox::new();
    let mut demo = sandbox.command(&["demo", "--keep"]).spawn();

    eventually_within(3 * DEADLINE, "the demo to finish", async || {
        assert!(demo.is_running(), "{}", demo.log());
        demo.log().contains("Press Ctrl-C")
    })
    .await;

    let output = demo.log();
    for (table, rows) in [("teams", "20"), ("fixtures", "380"), ("players", "520")] {
        assert_eq!(counts(&output, table), [rows, rows]);
    }
    assert!(line(&output, "Worker ").contains(&"kill"), "{output}");
    assert_ne!(line(&output, "The provider got ").last(), Some(&"0."));
    let dashboard = line(&output, "Dashboard:")[0];
    assert_eq!(http().get(format!("{dashboard}/healthz")).send().await.unwrap().status(), 200);

    demo.signal(Signal::SIGINT);
    assert!(demo.wait().await.success());
    assert_eq!(sandbox.temporary_folders(), 0);
}

#[tokio::test]
#[ignore = "needs API_FOOTBALL_RECORDINGS: scripts/test runs it if they are there"]
async fn the_demo_loads_a_recorded_premier_league_season() {
    let folder = recordings();
    let sandbox = Sandbox::new();

    let demo = sandbox.command(&["demo", "--recordings", folder.to_str().unwrap()]);
    let output = demo.output().await.ok().says("league 39, season 2022").stdout;

    for (table, rows) in
        [("teams", "20"), ("fixtures", "380"), ("injuries", "3056"), ("players", "869")]
    {
        assert_eq!(counts(&output, table), [rows, rows]);
    }
    assert_eq!(line(&output, "1  Manchester City"), ["38", "28", "5", "5", "61", "89"]);
    assert_eq!(sandbox.temporary_folders(), 0);
}

#[tokio::test]
async fn the_demo_fails_when_a_page_is_missing() {
    let sandbox = Sandbox::new();
    sandbox.record("teams", json!({}), 1, json!([{ "team": { "id": 7 } }]));
    sandbox.record("players", json!({ "team": "7" }), 2, json!([{ "player": { "id": 1 } }]));
    for endpoint in ["standings", "fixtures", "injuries"] {
        sandbox.record(endpoint, json!({}), 1, json!([]));
    }

    let output = sandbox.command(&["demo", "--recordings", "."]).output().await;

    assert!(!output.exits(1).says("no recording").stdout.contains("Complete"));
    assert_eq!(sandbox.temporary_folders(), 0);
}

#[tokio::test]
async fn the_demo_names_the_recording_that_it_cannot_read() {
    let sandbox = Sandbox::new();
    let demo = async |folder| sandbox.command(&["demo", "--recordings", folder]).output().await;

    demo("nowhere").await.exits(2).says("nowhere");
    demo(".").await.exits(2).says("/teams");
    sandbox.0.write("cut-off.json", r#"{"get": "teams", "#).unwrap();
    demo(".").await.exits(2).says("cut-off.json");
}

#[tokio::test]
async fn dev_serves_other_commands_and_its_stores_do_not_outlive_a_kill() {
    let sandbox = Sandbox::new();
    sandbox.0.write("syncfleet.toml", "[action.hello]\nsql = 'select 1'").unwrap();
    let mut dev = sandbox.command(&["dev", "--listen", "127.0.0.1:0"]).spawn();
    dev.wait_for_log("Press Ctrl-C").await;
    let stores = ["DATABASE_URL", "REDIS_URL"].map(|name| (name, exported(&dev.log(), name)));

    let run = sandbox.command(&["run", "hello", "--wait"]);
    stores.iter().fold(run, |run, (name, url)| run.env(name, url)).output().await.ok();
    assert_eq!(sandbox.temporary_folders(), 2);

    dev.kill().await;
    eventually_within(Duration::from_secs(30), "the stores to go", async || {
        sandbox.temporary_folders() == 0 && !stores.iter().any(|(_, url)| is_listening(url))
    })
    .await;
}

#[tokio::test]
async fn dev_uses_the_stores_that_it_is_given() {
    let fleet = Fleet::builder("[action.hello]\nsql = 'select 1'").unmigrated().await;
    let mut dev = fleet.command(&["dev", "--listen", "127.0.0.1:0"]).spawn();
    dev.wait_for_log("Press Ctrl-C").await;

    let run = fleet.enqueue("hello", json!({})).await;

    fleet.wait_for_state(run, "succeeded").await;
    assert!(!dev.log().contains(fleet.server().password()), "{}", dev.log());
    assert!(dev.terminate().await.success());
}
