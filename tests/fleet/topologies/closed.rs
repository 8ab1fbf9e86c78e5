//! Connections that Redis closes while they are idle.

use super::{
    authority::Authority,
    servers::{Kind, Topology},
};
use crate::support::*;

/// The rescan is off, so a run that is queued was queued by the relay.
const CONFIG: &str = r#"
[fleet]
rescan = "1h"

[provider.api]
url = "${PROVIDER_URL}"
rate = "100/s"

[action.ping]
provider = "api"
path = "/ping"
"#;

async fn closing_costs_nothing(redis: Topology) {
    let provider = Provider::ok().await;
    let fleet = Fleet::builder(CONFIG).provider(&provider).env("REDIS_URL", &redis.url);
    let fleet = fleet.start().await;
    let mut processes = [fleet.worker().await, fleet.coordinator().await];

    for _ in 0..4 {
        fleet.wait_for_state(fleet.enqueue("ping", json!({})).await, "succeeded").await;
        for node in &redis.nodes {
            eventually("no lease", async || {
                node.run::<Vec<String>>("KEYS *:running").await.is_empty()
            })
            .await;
        }
        // Or the last of these kills could hit a connection that replaces one of the first.
        processes.iter_mut().for_each(Process::freeze);
        for server in redis.nodes.iter().chain(&redis.sentinels) {
            server.run::<()>("CLIENT KILL TYPE normal").await;
        }
        processes.iter_mut().for_each(Process::thaw);
    }

    assert_eq!(provider.count(), 4);
    for log in processes.iter().map(Process::log) {
        assert!(
            !log.contains("unavailable") && !log.contains("not queued") && !log.contains("lost"),
            "{log}"
        );
    }
}

#[tokio::test]
async fn a_closed_connection_is_no_outage() {
    closing_costs_nothing(Kind::plain().standalone().await).await;
}

#[tokio::test]
async fn a_closed_connection_is_no_outage_under_sentinel_with_tls() {
    closing_costs_nothing(Kind::managed(&Authority::new().await).sentinel("").await).await;
}

#[tokio::test]
async fn a_closed_connection_is_no_outage_on_a_cluster() {
    closing_costs_nothing(Kind::plain().cluster().await).await;
}
