//! Very many jobs at once, beside one healthy job that must not feel them.

use std::time::Duration;

use super::slowlog;
use crate::support::{
    Fleet, Gate, Json, Process, Provider, eventually, eventually_within, json, leftovers,
};

const CONFIG: &str = r#"
[fleet]
lease = "5s"
rescan = "2s"

[provider.api]
url = "${PROVIDER_URL}"
timeout = "9m"

[action.healthy]
provider = "api"
path = "/healthy"

[action.nothing]
provider = "api"

[action.blocked]
provider = "api"
lock = "{{ id }}"
sql = "select pg_advisory_xact_lock_shared(1)"

[sync.wide]
provider = "api"
params = ["parts"]
each = "select generate_series(1, :parts::integer) as part"
path = "/part"
"#;

const PATIENCE: Duration = Duration::from_secs(900);

struct Scene {
    fleet: Fleet,
    provider: Provider,
    gate: Gate,
    healthy_run: i64,
    _processes: [Process; 2],
}

impl Scene {
    async fn start() -> Self {
        let gate = Gate::closed();
        let provider = Provider::start(move |_| async move {
            gate.pass().await;
            Json(json!({}))
        })
        .await;
        let builder = Fleet::builder(CONFIG).provider(&provider);
        let fleet = builder.redis_arguments(slowlog::ARGUMENTS).start().await;
        // The healthy job fills this worker.
        let worker = fleet.command(&["worker", "--concurrency", "1"]).start().await;
        let healthy_run = fleet.run("healthy", &[]).await;
        provider.wait_for_calls(1).await;
        let _processes = [worker, fleet.coordinator().await];
        Self { fleet, provider, gate, healthy_run, _processes }
    }

    async fn enqueue(&self, task: &str, count: i64) {
        let lines: String = (0..count).map(|id| format!("{}\n", json!({ "id": id }))).collect();
        self.fleet.command(&["enqueue", task]).stdin(lines).limit(PATIENCE).output().await.ok();
    }

    async fn worker(&self, concurrency: i64) -> Process {
        self.fleet.command(&["worker", "--concurrency", &concurrency.to_string()]).start().await
    }

    async fn wait_for_members(&self, set: &str, wanted: impl Fn(i64) -> bool) {
        let key = format!("syncfleet:{{api}}:{set}");
        eventually_within(PATIENCE, &key, async || {
            wanted(self.fleet.redis(&["ZCARD", &key]).await)
        })
        .await;
    }

    async fn drain(&self, task: &str) {
        self.wait_for_members(&format!("queue:{task}"), |jobs| jobs == 0).await;
        self.wait_for_members("running", |leases| leases == 1).await;
    }

    async fn assert_the_healthy_job_ran_once(self, crowd: &str) {
        self.gate.open();
        self.fleet.wait_for_state(self.healthy_run, "succeeded").await;
        let calls = self.provider.targets();
        assert_eq!(calls.iter().filter(|target| *target == "/healthy").count(), 1);
        eventually("an empty Redis", async || leftovers(&self.fleet).await.is_empty()).await;
        println!("{crowd}: slowest script {:.1?}", slowlog::slowest_script(&self.fleet).await);
    }
}

async fn jobs_come_due(count: i64) {
    let scene = Scene::start().await;
    scene.fleet.cli(&["pause", "nothing"]).await.ok();
    scene.enqueue("nothing", count).await;
    let _worker = scene.worker(1000).await;

    scene.fleet.cli(&["resume", "nothing"]).await.ok();

    scene.drain("nothing").await;
    scene.fleet.wait_for_count("syncfleet.runs where state = 'succeeded'", count).await;
    scene.assert_the_healthy_job_ran_once(&format!("{count} jobs due at once")).await;
}

async fn leases_expire(count: i64) {
    let scene = Scene::start().await;
    let mut blocker = scene.fleet.connect().await;
    sqlx::raw_sql("select pg_advisory_lock(1)").execute(&mut blocker).await.unwrap();
    scene.enqueue("blocked", count).await;
    let mut doomed = scene.worker(count).await;
    scene.wait_for_members("running", |leases| leases == count + 1).await;
    scene.fleet.wait_for_count("syncfleet.runs where state = 'running'", count + 1).await;

    doomed.kill().await;
    drop(blocker);

    let _worker = scene.worker(1000).await;
    scene.wait_for_members("running", |leases| leases <= count).await;
    scene.drain("blocked").await;
    let recovered = "syncfleet.runs where state = 'succeeded' and attempts = 1";
    scene.fleet.wait_for_count(recovered, count).await;
    scene.assert_the_healthy_job_ran_once(&format!("{count} leases expired together")).await;
}

async fn a_wide_run_is_cancelled(parts: i64) {
    let scene = Scene::start().await;
    let _worker = scene.worker(8).await;
    let run = scene.fleet.run("wide", &[&format!("parts={parts}")]).await;
    scene.wait_for_members("queue:wide", |jobs| jobs == parts - 8).await;

    scene.fleet.command(&["cancel", &run.to_string()]).limit(PATIENCE).output().await.ok();

    scene.drain("wide").await;
    let row = scene.fleet.wait_for_state(run, "cancelled").await;
    assert_eq!(row["parts"], json!({ "total": parts, "succeeded": 0, "failed": 0 }));
    assert!(scene.provider.count() <= 1 + 8, "a part started after the cancellation");
    scene.assert_the_healthy_job_ran_once(&format!("a run of {parts} parts cancelled")).await;
}

#[tokio::test]
async fn no_healthy_lease_lapses_when_many_jobs_come_due() {
    jobs_come_due(3000).await;
}

#[tokio::test]
async fn no_healthy_lease_lapses_when_many_leases_expire() {
    leases_expire(300).await;
}

#[tokio::test]
async fn no_healthy_lease_lapses_when_a_wide_run_is_cancelled() {
    a_wide_run_is_cancelled(2500).await;
}

#[tokio::test]
#[ignore = "takes minutes: run scripts/campaign"]
async fn no_healthy_lease_lapses_in_crowds_of_full_size() {
    jobs_come_due(100_000).await;
    leases_expire(10_000).await;
    a_wide_run_is_cancelled(100_000).await;
}
