//! What `check` says of settings that cannot hold.

use super::*;

#[tokio::test]
async fn check_names_each_mistake() {
    let schema = "create table t (id int primary key, parent int, at int, raw json, note text)";
    let fleet = Fleet::start(PROVIDER, schema, &Provider::ok().await).await;
    let upsert = |more: &str| {
        let columns = "id = '$.id', at = '$.at', raw = '$'";
        format!("{ORDERS}upsert = {{ table = 't', key = 'id', columns = {{ {columns} }}, {more} }}")
    };
    let watermarked =
        "\nwatermark.path = '$.at'\nquery.a = '{{ watermark }}'\nschedule.every = '1h'";
    for (config, message) in [
        (format!("{ORDERS}rejects = 1"), "`rejects` needs `upsert`"),
        (format!("{ORDERS}upsert = []"), "at least one table"),
        (upsert("newer = 'ta'"), "`ta` is not among `columns`"),
        (upsert("newer = 'id'"), "is in the key"),
        (upsert("newer = 'raw'"), "json"),
        (upsert("missing = 'kept'"), "keep"),
        (upsert("gone = 'deleted'"), "such as \"row.deleted\""),
        (upsert("gone = 'row.a == b'"), "no param named `b`"),
        (upsert("vanished = 'mark'"), "delete"),
        (upsert("vanished.mark = 'at'"), "would undo the mark"),
        (upsert("vanished.mark = 'note'"), "a timestamptz or a boolean, not text"),
        (upsert("vanished.mark = 'gone_at'"), "no column `gone_at`"),
        (upsert("vanished.at_most = '150%'"), "a share such as"),
        (upsert("vanished = 'delete'") + watermarked, "`full = true`"),
        (
            upsert("vanished = 'delete'").replace("sync.", "action.").replace("paging", "#"),
            "belongs to a sync",
        ),
        (
            upsert("vanished = 'delete'")
                + &upsert("").replace("sync.orders", "sync.b").replace("key = 'id'", "key = 'at'"),
            "with another key",
        ),
        (upsert("rows = '$.a', missing = 'keep', vanished = 'delete'"), "use `replace`"),
        (upsert("replace = 'at'"), "needs `rows` here"),
        (upsert("rows = '$.a', replace = 'at'"), "comes from the child"),
        (upsert("rows = '$.a', replace = []"), "comes from the parent"),
        (upsert("").replace("'$.at'", "'{{ parent.id }}'"), "`parent` needs `rows` in this upsert"),
        ("[action.a]\nschedule = { every = '1h', full = true }".into(), "belongs to a sync"),
    ] {
        let check = fleet.command(&["check", "--strict"]).config(&format!("{PROVIDER}{config}"));
        check.output().await.exits(2).says(message);
    }
}
