//! The API while a store is out.

use super::*;

#[tokio::test]
async fn a_coordinator_that_starts_without_its_stores_is_alive_and_becomes_ready() {
    let database = Database::on_own_server(&[]).await;
    let mut fleet = Fleet::builder(CONFIG).database(database).start().await;
    fleet.database.own_server().stop().await;
    fleet.redis.stop().await;

    let mut api = Api::of(fleet.command(&["coordinator", "--listen", "127.0.0.1:0"]).spawn()).await;
    assert_eq!(api.get("/healthz").await.status, 200);
    api.get("/readyz").await.problem(503, "unavailable");
    api.get("/v1/runs").await.problem(503, "PostgreSQL");
    api.post("/v1/tasks/note/runs", "").await.problem(503, "PostgreSQL");

    // A run that PostgreSQL has is safe, so it is accepted.
    fleet.database.own_server().restart().await.unwrap();
    api.post("/v1/tasks/note/runs", "").await.json(202);
    eventually("readiness without Redis", async || api.get("/readyz").await.status == 200).await;
    let providers = api.get("/v1/providers").await.json(200);
    assert_eq!(providers["items"][0]["waiting"]["reason"], "redis_unavailable");

    fleet.redis.restart().await.unwrap();
    eventually("readiness", async || api.get("/readyz").await.status == 200).await;
    assert!(api.coordinator.terminate().await.success());
}
