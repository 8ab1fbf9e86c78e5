//! `syncfleet migrate` in company.

use futures_util::future::join_all;

use crate::support::*;

const CONFIG: &str = "
    [fleet]
    setup = 'setup.sql'

    [action.note]
    sql = 'insert into notes values (:text)'
";

/// Idempotent, yet not safe to run twice at once.
const SETUP: &str = "
    create table if not exists notes (text text);
    create or replace function shout(text) returns text language sql as 'select upper($1)';
    select pg_sleep(0.2);
";

async fn assert_works(fleet: &Fleet) {
    let _worker = fleet.worker().await;
    fleet.cli(&["run", "note", "text=hello", "--wait"]).await.ok();
    assert_eq!(fleet.scalar::<String>("select shout(text) from notes").await, "HELLO");
}

#[tokio::test]
async fn five_replicas_can_migrate_at_once() {
    let fleet = Fleet::builder(CONFIG).file("setup.sql", SETUP).unmigrated().await;

    for output in join_all((0..5).map(|_| fleet.cli(&["migrate"]))).await {
        output.ok();
    }

    assert_works(&fleet).await;
}

#[tokio::test]
async fn an_applications_own_sqlx_migrations_are_left_alone() {
    let application = r"
        create table _sqlx_migrations (
            version bigint primary key, description text not null,
            installed_on timestamptz not null default now(), success boolean not null,
            checksum bytea not null, execution_time bigint not null
        );
        insert into _sqlx_migrations values
            (1, 'users', now(), true, '\x01', 5), (20240101, 'orders', now(), true, '\x02', 5);
    ";
    let fleet = Fleet::builder(CONFIG).file("setup.sql", SETUP).setup(application);
    let fleet = fleet.unmigrated().await;
    let before = fleet.rows("select * from _sqlx_migrations").await;

    fleet.cli(&["migrate"]).await.ok();

    assert_eq!(fleet.rows("select * from _sqlx_migrations").await, before);
    assert_eq!(fleet.count("pg_tables where schemaname = 'public'").await, 2);
    assert_works(&fleet).await;
}
