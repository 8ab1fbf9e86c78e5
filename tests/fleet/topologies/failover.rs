//! Failovers and slot migrations under load.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use tokio_util::task::AbortOnDropHandle;

use super::servers::{Kind, PROVIDERS, Server, Topology};
use crate::support::*;

/// How soon after a new primary work must flow again.
const RESUMPTION: Duration = Duration::from_secs(15);

/// The shortest lease that leaves Redis commands their default timeout.
const FLEET: &str = "[fleet]\nlease = '9s'\nrescan = '2s'\n";

/// A fleet that is fed actions for each of three providers, without a break.
struct Load {
    feeder: AbortOnDropHandle<()>,
    processes: Vec<Process>,
    fleet: Fleet,
    _provider: Provider,
}

impl Load {
    async fn start(topology: &Topology) -> Self {
        let provider = Provider::start(|_| async {
            tokio::time::sleep(Duration::from_millis(300)).await;
            Json(json!({}))
        })
        .await;
        let tasks = PROVIDERS.map(|name| {
            format!(
                "[provider.{name}]\nurl = '${{PROVIDER_URL}}'\n\
                 [action.call_{name}]\nprovider = '{name}'\npath = '/'\n\
                 sql = 'insert into done values (:run_id)'\n"
            )
        });
        let fleet = Fleet::builder(&format!("{FLEET}{}", tasks.concat())).provider(&provider);
        let fleet = fleet.setup("create table done (run bigint)").env("REDIS_URL", &topology.url);
        let fleet = fleet.start().await;
        let mut processes = fleet.workers(2).await;
        processes.push(fleet.coordinator().await);

        let pool = fleet.pool().clone();
        let feeder = AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                let sql = "select syncfleet.enqueue('call_' || name, '{}') from unnest($1) name";
                sqlx::query(sql).bind(&PROVIDERS[..]).execute(&pool).await.unwrap();
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        }));
        let load = Self { feeder, processes, fleet, _provider: provider };
        load.flows(&PROVIDERS, DEADLINE).await;
        load
    }

    /// Waits for each of these providers to start and finish another run.
    async fn flows(&self, providers: &[&str], limit: Duration) {
        let now: String = self.fleet.scalar("select now()::text").await;
        let flowing = format!(
            "(select distinct task from syncfleet.runs
              where started_at > '{now}' and state = 'succeeded' and task ~ '_({})$') tasks",
            providers.join("|")
        );
        let start = Instant::now();
        eventually_within(limit, "work to flow", async || {
            self.fleet.count(&flowing).await == providers.len() as i64
        })
        .await;
        println!("{providers:?} flowed after {:.1?}", start.elapsed());
    }

    async fn ends_with_nothing_lost(mut self) {
        self.feeder.abort();
        // One statement, since the feeder's last one may still be committing.
        let unaccounted = "syncfleet.runs run where state <> 'succeeded' or attempts <> 1
            or (select count(*) from done where done.run = run.id) <> 1";
        self.fleet.wait_for_count(unaccounted, 0).await;
        assert!(self.processes.iter_mut().all(Process::is_running));
    }
}

/// Waits until the sentinels know each other and the replica, and makes them quick to act.
async fn arm(sentinels: &[Server]) {
    for sentinel in sentinels {
        sentinel.wait_for("INFO sentinel", "slaves=1,sentinels=3").await;
        sentinel.run::<()>("SENTINEL SET main down-after-milliseconds 2000").await;
    }
}

async fn promotion(replica: &Server) {
    replica.wait_for("INFO replication", "role:master").await;
}

async fn sentinel_failover(signal: Signal) {
    let mut topology = Kind::plain().sentinel("").await;
    let load = Load::start(&topology).await;
    arm(&topology.sentinels).await;

    // The sentinel that the URL names first shares the primary's fate, as on one machine.
    topology.nodes[0].signal(signal);
    topology.sentinels[0].signal(signal);
    promotion(&topology.nodes[1]).await;

    load.flows(&PROVIDERS, RESUMPTION).await;
    load.ends_with_nothing_lost().await;
}

#[tokio::test]
async fn work_resumes_after_the_sentinels_replace_a_dead_primary() {
    sentinel_failover(Signal::SIGKILL).await;
}

#[tokio::test]
async fn work_resumes_after_the_sentinels_replace_a_silent_primary() {
    sentinel_failover(Signal::SIGSTOP).await;
}

#[tokio::test]
async fn work_leaves_a_replaced_primary_that_goes_on_taking_writes() {
    // Without these commands the sentinels can neither demote it nor cut its clients off.
    let stubborn = "rename-command SLAVEOF ''\nrename-command REPLICAOF ''";
    let topology = Kind::plain().sentinel(stubborn).await;
    let [old, new] = &topology.nodes[..] else { unreachable!() };
    let load = Load::start(&topology).await;
    for sentinel in &topology.sentinels {
        sentinel.wait_for("INFO sentinel", "slaves=1,sentinels=3").await;
    }

    topology.sentinels[1].run::<()>("SENTINEL FAILOVER main").await;
    promotion(new).await;

    eventually_within(RESUMPTION, "runs to finish without the old primary", async || {
        old.run::<()>("CONFIG RESETSTAT").await;
        load.flows(&PROVIDERS, RESUMPTION).await;
        !old.run::<String>("INFO commandstats").await.contains("cmdstat_eval")
    })
    .await;
    load.ends_with_nothing_lost().await;
    old.wait_for("INFO replication", "role:master").await;
}

async fn cluster_failover(signal: Signal) {
    let mut topology = Kind::plain().cluster().await;
    let load = Load::start(&topology).await;
    for node in &topology.nodes {
        node.wait_for("CLUSTER NODES", "slave").await;
    }

    topology.nodes[0].signal(signal);
    // Until the timeout is lowered nobody takes over, and the other shards must not wait for that.
    load.flows(&PROVIDERS[1..], RESUMPTION).await;
    for node in &topology.nodes[1..] {
        node.run::<()>("CONFIG SET cluster-node-timeout 2000").await;
    }
    promotion(&topology.nodes[3]).await;

    load.flows(&PROVIDERS, RESUMPTION).await;
    load.ends_with_nothing_lost().await;
}

#[tokio::test]
async fn work_resumes_after_a_cluster_replaces_a_dead_primary() {
    cluster_failover(Signal::SIGKILL).await;
}

#[tokio::test]
async fn work_resumes_after_a_cluster_replaces_a_silent_primary() {
    cluster_failover(Signal::SIGSTOP).await;
}

#[tokio::test]
async fn work_resumes_after_a_providers_slot_has_moved_key_by_key() {
    let topology = Kind::plain().cluster().await;
    let [source, target, third, _] = &topology.nodes[..] else { unreachable!() };
    let load = Load::start(&topology).await;
    let slot: u16 = source.run(&format!("CLUSTER KEYSLOT {}", PROVIDERS[0])).await;
    let (from, to) = (source.id().await, target.id().await);

    target.run::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {from}")).await;
    source.run::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {to}")).await;
    // No script may run while it could see half of the keys.
    source.wait_for("INFO errorstats", "TRYAGAIN").await;
    let next = format!("CLUSTER GETKEYSINSLOT {slot} 1");
    while let Some(key) = source.run::<Vec<String>>(&next).await.pop() {
        // Fails if a script has created the key on the target meanwhile.
        source.run::<()>(&format!("MIGRATE 127.0.0.1 {} {key} 0 30000", target.port)).await;
        load.flows(&PROVIDERS[1..], RESUMPTION).await;
    }
    for node in [target, source, third] {
        node.run::<()>(&format!("CLUSTER SETSLOT {slot} NODE {to}")).await;
    }

    load.flows(&PROVIDERS, RESUMPTION).await;
    load.ends_with_nothing_lost().await;
    assert_eq!(source.run::<i64>("DBSIZE").await, 0);
}
