//! The private Redis and PostgreSQL that `demo`, `dev` and these tests run on.

use std::collections::BTreeSet;

use sqlx::{Connection, PgConnection};

use crate::{
    private::{Port, Redis},
    support::*,
};

#[tokio::test]
async fn redis_restarts_on_its_port_with_or_without_its_data() {
    let mut fleet = Fleet::builder("").unmigrated().await;
    fleet.redis::<()>(&["SET", "kept", "1"]).await;

    fleet.redis.kill().await;
    fleet.redis.restart().await.unwrap();
    assert_eq!(fleet.redis::<i64>(&["DBSIZE"]).await, 1);

    fleet.redis.restart_empty().await.unwrap();
    assert_eq!(fleet.redis::<i64>(&["DBSIZE"]).await, 0);
}

#[tokio::test]
async fn postgres_survives_a_crash_and_wants_its_password() {
    let mut database = Database::on_own_server(&[]).await;
    database.execute("create table kept as select 'é' as letter").await;

    database.own_server().kill().await;
    database.own_server().restart().await.unwrap();

    assert_eq!(database.rows("select * from kept").await, json!([{ "letter": "é" }]));
    let guess = database.url().replace(database.server().password(), "guess");
    let refusal = PgConnection::connect(&guess).await.unwrap_err();
    assert!(refusal.to_string().contains("password authentication failed"), "{refusal}");
}

#[tokio::test]
async fn a_server_that_cannot_start_is_quoted() {
    let error = Redis::start(&["--no-such-setting", "1"]).await.unwrap_err();

    assert!(error.to_string().contains("no-such-setting"), "{error}");
}

#[test]
fn a_reserved_port_is_not_handed_out_again() {
    // Drawn blindly, this many would collide in nine tries of ten.
    let ports: Vec<_> = (0..240).map(|_| Port::reserve().unwrap()).collect();

    assert_eq!(ports.iter().map(Port::number).collect::<BTreeSet<_>>().len(), ports.len());
}
