//! Failures that users of similar systems have met, each brought about on purpose.

mod leases;
mod postgres;
mod redis;

use crate::support::{
    Command, Database, Fleet, Gate, Json, Process, Provider, Proxy, Value, eventually, json,
    leftovers,
};

/// With no recovery allowed, whatever is wrongly counted as one ends its run as `lost`.
const CONFIG: &str = r#"
[fleet]
lease = "${LEASE:-3s}"
heartbeat = "300ms"
rescan = "500ms"
max_recoveries = "${RECOVERIES:-0}"

[provider.bank]
url = "${PROVIDER_URL}"
timeout = "${TIMEOUT:-5m}"
concurrency = 8
slow_retry = { attempts = 1 }

[action.charge]
provider = "bank"
lock = "account"
method = "POST"
path = "/charges"
attempt_timeout = "${ATTEMPT_TIMEOUT:-10m}"
sql = ["insert into charges values (:run_id)", "select pg_advisory_xact_lock(1)"]

[action.ping]
provider = "bank"
path = "/ping"
"#;

const LOCK: &str = "syncfleet:{bank}:lock:account";

/// A bank whose calls wait at a gate, closed at first, and proxies for the processes under test.
struct Scene {
    fleet: Fleet,
    bank: Provider,
    gate: Gate,
    redis: Proxy,
    postgres: Proxy,
}

impl Scene {
    async fn start(variables: &[(&str, &str)]) -> Self {
        Self::on(Database::create().await, variables).await
    }

    async fn on(database: Database, variables: &[(&str, &str)]) -> Self {
        let gate = Gate::closed();
        let bank = Provider::start(move |_| async move {
            gate.pass().await;
            Json(json!({}))
        })
        .await;
        let builder = Fleet::builder(CONFIG).setup("create table charges (run bigint)");
        let builder =
            variables.iter().fold(builder, |builder, (name, value)| builder.env(name, value));
        let fleet = builder.provider(&bank).database(database).start().await;
        let (redis, postgres) = (Proxy::redis(&fleet).await, Proxy::postgres(&fleet).await);
        Self { fleet, bank, gate, redis, postgres }
    }

    fn proxied(&self, arguments: &[&str]) -> Command {
        let command = self.fleet.command(arguments).env("REDIS_URL", self.redis.url());
        command.env("DATABASE_URL", self.postgres.url())
    }

    /// A worker behind the proxies.
    async fn worker(&self) -> Process {
        self.proxied(&["worker"]).start().await
    }

    /// A coordinator behind the proxies.
    async fn coordinator(&self) -> Process {
        self.proxied(&["coordinator", "--listen", "127.0.0.1:0"]).start().await
    }

    /// Starts a charge, and waits for its call.
    async fn calling(&self) -> i64 {
        let calls = self.bank.count();
        let run = self.fleet.run("charge", &[]).await;
        self.bank.wait_for_calls(calls + 1).await;
        run
    }

    async fn assert_charged_once(&self, run: i64) -> Value {
        let row = self.fleet.wait_for_state(run, "succeeded").await;
        assert_eq!(row["attempts"], 1);
        assert_eq!(self.fleet.count(&format!("charges where run = {run}")).await, 1);
        row
    }

    async fn wait_for_an_empty_redis(&self) {
        eventually("an empty Redis", async || match leftovers(&self.fleet).await {
            keys if keys.is_empty() => Ok(()),
            keys => Err(keys.join(", ")),
        })
        .await;
    }

    async fn wait_for_hang_up(&self, call: usize) {
        eventually("a hang-up", async || self.bank.calls()[call].ended.is_some()).await;
        assert_eq!(self.bank.calls()[call].status, None);
    }
}
