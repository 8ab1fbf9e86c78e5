use super::*;

async fn shop() -> Provider {
    answering(json!({ "data": [{ "id": 1 }], "next": null })).await
}

#[tokio::test]
async fn without_write_no_file_is_touched() {
    let (provider, folder) = (shop().await, tempfile::tempdir().unwrap());

    let output = draft(folder.path(), provider.url(), &["--name", "my-things"]).output().await;

    output.ok().says("[sync.my-things]").says("create table if not exists my_things");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn what_is_there_is_kept_and_its_provider_is_used() {
    let provider = shop().await;
    let config = "\u{feff}# Mine\r\n[fleet]\r\nsetup   = 'mine.sql'\r\n[provider.shop]\r\n\
                  url = \"${PROVIDER_URL}/v2/\"\r\nheaders = { x-key = \"${KEY}\" } # no line break";
    let schema = "create table if not exists mine (id int) -- no semicolon;";
    let fleet = Fleet::builder(config).file("mine.sql", schema).provider(&provider);
    let fleet = fleet.env("KEY", "the-shops-key").unmigrated().await;

    write(&fleet, &provider, "/v2/things").await.says("path = \"/things\"");

    let written = read(fleet.folder(), "syncfleet.toml");
    assert!(written.starts_with(config) && read(fleet.folder(), "mine.sql").starts_with(schema));
    assert_eq!(written.matches("[provider.").count(), 1);
    assert_eq!(written.matches('\n').count(), written.matches("\r\n").count());
    assert_eq!(provider.calls()[0].header("x-key"), Some("the-shops-key"));
    let _worker = serve(&fleet).await;
    sync(&fleet, "things").await;
    assert_eq!((fleet.count("things").await, fleet.count("mine").await), (1, 0));
}

#[tokio::test]
async fn a_config_without_setup_gets_one() {
    let provider = shop().await;
    for (before, after) in [
        ("", "[fleet]\nsetup = \"schema.sql\"\n"),
        ("[fleet]", "[fleet]\n\nsetup = \"schema.sql\"\n"),
        (
            "# [fleet]\n[fleet]\nkeep = '1d'\n[params]\n",
            "# [fleet]\n[fleet]\nsetup = \"schema.sql\"\nkeep = '1d'\n[params]\n",
        ),
        (
            "[fleet.limits]\npages = 9\n",
            "[fleet.limits]\npages = 9\n\n[fleet]\nsetup = \"schema.sql\"\n",
        ),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let inner = folder.path().join("inner");
        fs::create_dir(&inner).unwrap();
        fs::write(inner.join("my.toml"), before).unwrap();

        draft(folder.path(), provider.url(), &["--write", "--config", "inner/my.toml"])
            .output()
            .await
            .ok();

        assert!(read(&inner, "my.toml").starts_with(after), "{}", read(&inner, "my.toml"));
        assert!(read(&inner, "schema.sql").starts_with("create table"));
    }
}

#[tokio::test]
async fn a_name_that_is_taken_or_a_config_that_cannot_take_the_draft_changes_nothing() {
    let provider = shop().await;
    for (config, schema, said) in [
        ("[action.things]\nsql = 'select 1'\n", "", "the name `things` already"),
        ("", "CREATE TABLE IF NOT EXISTS public.\"things\"(n int);", "the table `things` already"),
        ("[fleet\n", "", "invalid TOML"),
        ("fleet = { keep = '1d' }\n", "", "add `setup = \"schema.sql\"`"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("syncfleet.toml"), config).unwrap();
        fs::write(folder.path().join("schema.sql"), schema).unwrap();

        let url = format!("{}/things", provider.url());
        draft(folder.path(), &url, &["--write"]).output().await.exits(2).says(said);

        assert_eq!(
            ["syncfleet.toml", "schema.sql"].map(|name| read(folder.path(), name)),
            [config, schema]
        );
    }
}

#[tokio::test]
async fn the_table_is_taken_back_if_the_config_cannot_be_written() {
    let (provider, folder) = (shop().await, tempfile::tempdir().unwrap());
    fs::write(folder.path().join("schema.sql"), "select 1;\n").unwrap();
    std::os::unix::fs::symlink("absent/file", folder.path().join("syncfleet.toml")).unwrap();

    draft(folder.path(), provider.url(), &["--write"]).output().await.exits(1).says("cannot write");

    assert_eq!(read(folder.path(), "schema.sql"), "select 1;\n");
}
