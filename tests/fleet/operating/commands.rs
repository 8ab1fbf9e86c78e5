//! `try`, `run --wait` and `check --strict`, as a script or a newcomer uses them.

use super::shop::{PROVIDER, shop, sync};
use crate::{private::Folder, support::*};

#[tokio::test]
async fn try_takes_a_chosen_part_also_before_the_parent_has_run() {
    let provider = shop(Gate::closed()).await;
    let each = "each = 'select id, name from repos order by id'";
    let chunked = "[sync.chunked]\nprovider = 'shop'\npath = '/1'\nchunk = 2\nquery = { since = 0, ids = '{{ id | join(\"-\") }}' }";
    let config = format!("{PROVIDER}{}{chunked}\n{each}", sync("issues", each));
    let fleet = Fleet::start(&config, "create table repos (id int, name text)", &provider).await;
    let cli = async |line: &str| fleet.cli(&Vec::from_iter(line.split(' '))).await;

    cli("try issues").await.exits(1).says("gives no row").says("--part");
    let offline = fleet.command(&["try", "issues", "--part", "id=7"]).env_remove("DATABASE_URL");
    offline.output().await.ok().says(r#"{"version":70}"#);
    fleet.execute("insert into repos values (1, 'a'), (2, 'b'), (3, 'b'), (4, 'b')").await;
    cli("try issues --part name=b").await.ok();
    cli("try chunked --part name=b").await.ok();
    cli("try chunked --part id=9").await.ok();
    cli("try issues --part name=z").await.exits(1).says("no row with name=z");
    cli("try issues --part nme=b").await.exits(2).says("did you mean `name`");

    assert_eq!(
        provider.targets(),
        ["/7?since=0", "/2?since=0", "/1?since=0&ids=2-3", "/1?since=0&ids=9"]
    );
}

#[tokio::test]
async fn try_shows_an_actions_request_without_its_credentials() {
    let folder = Folder::new("test").unwrap();
    let config = r#"
        [provider.mail]
        url = "${MAIL_URL}"
        headers = { x-key = "Bearer ${KEY}", x-tenant = "${file:tenant}" }
        oauth = { token_url = "${TOKEN_URL}", client_id = "${ID}", client_secret = "${SECRET}" }
        sign = "${SIGNING_KEY}"
        [action.send]
        provider = "mail"
        path = "/send/{{ to }}"
        json = { from = "${SENDER}" }
        [sync.inbox]
        provider = "mail"
        path = "/inbox"
    "#;
    let command = |arguments: &[&str]| Command::new(folder.path(), arguments).config(config);
    let send = ["try", "send", "to=ada", "--json"];

    let bare = command(&send).output().await.ok().says("MAIL_URL is not set");
    let with_url = command(&send).env("MAIL_URL", "http://127.0.0.1:1/v2").output().await.ok();

    assert_eq!(bare.json()["url"], "https://unset.invalid/send/ada");
    assert_eq!(bare.json()["body"], r#"{"from":"${SENDER}"}"#);
    assert_eq!(with_url.json()["url"], "http://127.0.0.1:1/v2/send/ada");
    assert!(bare.json()["headers"]["x-key"].is_string());
    let sync = command(&["try", "inbox"]).env("MAIL_URL", "http://127.0.0.1:1");
    sync.output().await.exits(2).says("cannot read");
}

#[tokio::test]
async fn run_wait_reports_to_a_pipe_and_gives_up_at_its_timeout() {
    let mended = Gate::closed();
    let provider = shop(mended).await;
    let each = "each = 'select unnest(array[1, 2, 900]) as id'";
    let config = format!("{PROVIDER}{}[action.note]", sync("lines", each));
    let fleet = Fleet::start(&config, "", &provider).await;

    fleet.cli(&["run", "note", "--timeout", "1s"]).await.exits(2).says("--wait");
    fleet.cli(&["run", "note", "--wait", "--timeout", "5"]).await.exits(2).says("needs a unit");
    let late = fleet.cli(&["run", "note", "--wait", "--timeout", "300ms", "--json"]).await;
    let late = late.exits(4).says("run 1 has not ended after 300ms").json();
    assert_eq!(late["state"], "queued");

    let _worker = fleet.worker().await;
    let mut waiting = fleet.command(&["run", "lines", "--wait", "--timeout", "5m"]).spawn();
    waiting.wait_for_log("2/3 jobs: run 2 lines running").await;
    mended.open();
    assert!(waiting.wait().await.success());
    fleet.wait_for_state(1, "succeeded").await;
}

#[tokio::test]
async fn with_strict_a_warning_fails_the_check() {
    let folder = Folder::new("test").unwrap();
    let check = |flags: &[&str], config| {
        Command::new(folder.path(), &[&["check"], flags].concat()).config(config).output()
    };
    let doubtful = "[sync.a]\nslow_retry = { initial = '1h' }";

    check(&[], doubtful).await.ok().says("raise `max`");
    check(&["--strict"], "[sync.a]").await.ok();
    let strict = check(&["--strict"], doubtful).await.exits(2).says("raise `max`").says("--strict");
    let report = check(&["--strict", "--json"], doubtful).await.exits(2).json();

    assert!(!strict.stdout.contains("is valid"));
    assert_eq!((&report["ok"], &report["errors"]), (&json!(false), &json!([])));
}

#[tokio::test]
async fn a_mistake_shows_its_value_unless_that_can_be_a_credential() {
    let folder = Folder::new("test").unwrap();
    let check = |config| Command::new(folder.path(), &["check"]).config(config).output();

    check("[sync.a]\nretries = 10").await.exits(2).says("| retries = 10");
    check("[sync.a]\npassword = 10").await.exits(2).says("| password = **");
}
