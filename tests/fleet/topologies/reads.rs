//! The pool that reads go through.

use nix::sys::signal::Signal;

use super::servers::{Kind, PROVIDERS};
use crate::support::*;

fn config() -> String {
    let provider = |name| {
        format!(
            "[provider.{name}]\nurl = '${{PROVIDER_URL}}'\nquota = ['100/day']\n\
             [action.call_{name}]\nprovider = '{name}'\npath = '/'\n"
        )
    };
    format!("[fleet]\nrescan = '500ms'\n{}", PROVIDERS.map(provider).concat())
}

#[tokio::test]
async fn a_coordinator_reads_through_a_pool_and_a_worker_does_not() {
    let provider = Provider::ok().await;
    let fleet = Fleet::start(&config(), "", &provider).await;
    // The pool sends it whenever it lends a connection again.
    let pooled =
        async || fleet.redis::<String>(&["INFO", "commandstats"]).await.contains("unwatch");
    fleet.run(&format!("call_{}", PROVIDERS[0]), &[]).await;
    fleet.redis::<()>(&["CONFIG", "RESETSTAT"]).await;

    let _worker = fleet.worker().await;
    fleet.wait_for_count("syncfleet.quotas where spent = 1", 1).await;
    assert!(!pooled().await);

    let _coordinator = fleet.coordinator().await;
    eventually("a pooled read", pooled).await;
}

#[tokio::test]
async fn a_silent_shard_fails_only_the_reads_of_its_own_providers() {
    let (mut topology, provider) = (Kind::plain().cluster().await, Provider::ok().await);
    let fleet = Fleet::builder(&config()).provider(&provider).env("REDIS_URL", &topology.url);
    let fleet = fleet.start().await;

    topology.nodes[0].signal(Signal::SIGSTOP);

    eventually("the other shards' providers", async || {
        let status = fleet.cli_json(&["status"]).await;
        let providers = status["providers"]["items"].as_array().unwrap();
        let is_read =
            |name: &str| providers.iter().any(|it| it["name"] == name && !it["breaker"].is_null());
        if PROVIDERS.map(is_read) == [false, true, true] { Ok(()) } else { Err(status.clone()) }
    })
    .await;
}
