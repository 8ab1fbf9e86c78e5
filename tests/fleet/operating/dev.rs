//! Working under `dev`, and getting rid of a fleet again.

use crate::{private::Folder, support::*};

fn config(value: u8) -> String {
    format!("fleet.setup = 'setup.sql'\n[action.note]\nsql = 'insert into notes values ({value})'")
}

async fn await_starts(dev: &Process, count: usize) {
    let started = |what| dev.log().matches(what).count() == count;
    eventually("dev to serve", async || {
        started("worker started") && started("coordinator started")
    })
    .await;
}

#[tokio::test]
async fn dev_reloads_a_changed_config_and_keeps_the_last_good_one() {
    let setup = "create table if not exists notes (n int);";
    let fleet = Fleet::builder(&config(1)).file("setup.sql", setup).unmigrated().await;
    let mut dev = fleet.command(&["dev", "--listen", "127.0.0.1:0"]).spawn();
    await_starts(&dev, 1).await;
    let url = dev.url().await;
    let note = async || {
        let started = http().post(format!("{url}/v1/tasks/note/runs")).send().await.unwrap();
        assert_eq!(started.status(), 202);
        fleet.wait_until_idle().await;
    };
    note().await;

    fleet.write("syncfleet.toml", &config(2));
    await_starts(&dev, 2).await;
    note().await;

    let unset = "\n[provider.p]\nurl = '${NO_SUCH_URL}'";
    for (mistake, cause) in
        [("\nshedule = []", "did you mean `schedule`"), (unset, "NO_SUCH_URL is not set")]
    {
        fleet.write("syncfleet.toml", &(config(3) + mistake));
        dev.wait_for_log(cause).await;
    }
    fleet.write("setup.sql", "create tabel more ()");
    fleet.write("syncfleet.toml", &config(3));
    dev.wait_for_log("setup.sql:1").await;
    note().await;

    fleet.write("setup.sql", "create table if not exists more ()");
    await_starts(&dev, 3).await;
    note().await;

    assert_eq!(
        fleet.scalar::<Vec<i32>>("select array_agg(n order by n) from notes").await,
        [1, 2, 2, 3]
    );
    assert_eq!(fleet.count("more").await, 0);
    assert!(dev.terminate().await.success());
}

#[tokio::test]
async fn dev_keeps_its_data_and_its_addresses_in_a_folder() {
    let folder = Folder::new("test").unwrap();
    // As root, PostgreSQL runs as another user, who must be able to get there.
    std::fs::set_permissions(folder.path(), std::os::unix::fs::PermissionsExt::from_mode(0o755))
        .unwrap();
    folder.write("syncfleet.toml", &config(1)).unwrap();
    folder.write("setup.sql", "create table if not exists notes (n int)").unwrap();
    let dev =
        || Command::new(folder.path(), &["dev", "--listen", "127.0.0.1:0", "--data", "my data"]);
    let exports = |dev: &Process| {
        let log = dev.log();
        let pairs = log.lines().filter_map(|line| line.strip_prefix("  export ")?.split_once('='));
        Vec::from_iter(pairs.map(|(name, url)| (name.to_owned(), url.to_owned())))
    };
    let mut first = dev().spawn();
    await_starts(&first, 1).await;
    let urls = exports(&first);
    let run = async || {
        let command = Command::new(folder.path(), &["run", "note", "--wait"]);
        urls.iter().fold(command, |command, (name, url)| command.env(name, url)).output().await.ok()
    };
    run().await.says("run 1 note succeeded");
    dev().output().await.exits(1).says("another process is using");
    dev().env("DATABASE_URL", &urls[0].1).output().await.exits(2).says("DATABASE_URL is set");

    assert!(first.terminate().await.success());
    let mut second = dev().spawn();
    await_starts(&second, 1).await;

    assert_eq!(exports(&second), urls);
    run().await.says("run 2 note succeeded");
    assert!(second.terminate().await.success());
}

#[tokio::test]
async fn the_steps_for_uninstalling_leave_only_the_users_own_data() {
    let setup = "create table notes (n int)";
    let fleet = Fleet::builder(&config(1)).file("setup.sql", "").setup(setup).start().await;
    let (mut worker, mut coordinator) = tokio::join!(fleet.worker(), fleet.coordinator());
    fleet.cli(&["run", "note", "--wait"]).await.ok();
    tokio::join!(worker.terminate(), coordinator.terminate());
    fleet.run("note", &[]).await;
    fleet.redis::<()>(&["SET", "syncfleet:mine", "1"]).await;
    let page = std::fs::read_to_string(repository("docs/deploying.md")).unwrap();
    let (_, section) = page.split_once("## Uninstalling").unwrap();
    let steps = section.split("```sh\n").nth(1).unwrap().split("```").next().unwrap();

    fleet.equip(Command::of("sh", fleet.folder(), &["-ec", steps])).output().await.ok();

    assert_eq!(fleet.redis::<Vec<String>>(&["KEYS", "*"]).await, ["syncfleet:mine"]);
    assert_eq!(fleet.count("pg_namespace where nspname like 'syncfleet%'").await, 0);
    assert_eq!(fleet.count("notes").await, 1);
    fleet.cli(&["migrate"]).await.ok();
    fleet.cli(&["run", "note"]).await.ok().says("started run 1");
}
