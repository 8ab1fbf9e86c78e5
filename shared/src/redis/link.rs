//! One multiplexed connection to the primary, replaced whenever it is in doubt.
//!
//! A pool would cost a round trip per checkout, and its ping passes on a demoted primary.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering},
    },
    time::Duration,
};

use redis::{
    AsyncConnectionConfig, Cmd, FromRedisValue, RedisConnectionInfo, aio::MultiplexedConnection,
    cluster::ClusterClientBuilder, cluster_async::ClusterConnection,
};
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

use super::{
    RedisError,
    address::{Address, Node, Topology},
};
use crate::health::Health;

/// How often the sentinels are asked, since a demoted primary may go on taking writes.
const SENTINEL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

#[derive(Clone)]
struct Current {
    connection: Connection,
    node: Node,
    generation: u64,
    confirmed: Instant,
}

pub struct Link {
    pub address: Address,
    pub timeout: Duration,
    current: Mutex<Option<Current>>,
    generations: AtomicU64,
    /// Moves on to the next sentinel or seed when one fails.
    preferred: AtomicUsize,
    health: Arc<Health>,
}

impl Link {
    pub fn new(address: Address, timeout: Duration, health: Arc<Health>) -> Self {
        let (generations, preferred) = Default::default();
        Self { address, timeout, current: Mutex::default(), generations, preferred, health }
    }

    pub fn apart(&self) -> Self {
        Self::new(self.address.clone(), self.timeout, self.health.clone())
    }

    /// After an error, the command may or may not have run.
    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, RedisError> {
        let Current { connection, generation, .. } =
            self.current().await.inspect_err(|error| self.health.failed(error))?;
        let reply = self.within(async {
            Ok(match connection {
                Connection::Single(mut connection) => command.query_async(&mut connection).await?,
                Connection::Cluster(mut connection) => command.query_async(&mut connection).await?,
            })
        });
        let error = match reply.await {
            Ok(reply) => {
                self.health.answered();
                return Ok(reply);
            }
            Err(error) => error,
        };
        let code = if let RedisError::Command(error) = &error { error.code() } else { None };
        if code != Some("NOSCRIPT") {
            self.health.failed(&error);
        }
        if matches!(code, None | Some("READONLY" | "MASTERDOWN" | "NOAUTH")) {
            self.current.lock().await.take_if(|current| current.generation == generation);
        }
        Err(error)
    }

    pub async fn within<T>(
        &self,
        work: impl Future<Output = Result<T, RedisError>>,
    ) -> Result<T, RedisError> {
        timeout(self.timeout, work).await.unwrap_or(Err(RedisError::Timeout))
    }

    async fn current(&self) -> Result<Current, RedisError> {
        // Bounded, or callers would queue up behind one another's failing connects.
        let mut slot = self.within(async { Ok(self.current.lock().await) }).await?;
        if let (Some(current), Topology::Sentinel { .. }) = (slot.as_mut(), &self.address.topology)
            && current.confirmed.elapsed() > SENTINEL_INTERVAL
        {
            current.confirmed = Instant::now();
            let known = current.clone();
            drop(slot);
            // With no sentinel to ask, the primary we know is the best there is.
            if self.node().await.ok().is_none_or(|node| node == known.node) {
                return Ok(known);
            }
            slot = self.current.lock().await;
            slot.take_if(|current| current.generation == known.generation);
        }
        if let Some(current) = slot.as_ref() {
            return Ok(current.clone());
        }
        let node = self.node().await?;
        let connection = self.connect(&node).await?;
        let generation = self.generations.fetch_add(1, Ordering::Relaxed);
        Ok(slot.insert(Current { connection, node, generation, confirmed: Instant::now() }).clone())
    }

    async fn connect(&self, node: &Node) -> Result<Connection, RedisError> {
        let address = &self.address;
        if address.topology != Topology::Cluster {
            return self.within(self.single(node, &address.login)).await.map(Connection::Single);
        }
        let seeds = address.nodes.iter().map(|node| address.info(node, &address.login));
        // The client's own retries would last for minutes. Ours are above, with the leases in mind.
        let mut builder = ClusterClientBuilder::new(seeds.collect::<Result<Vec<_>, _>>()?)
            .retries(3)
            .min_retry_wait(10)
            .max_retry_wait(100)
            .connection_timeout(self.timeout / 3)
            .response_timeout(self.timeout)
            .tcp_settings(Address::tcp());
        if let Some(certificates) = address.certificates() {
            builder = builder.certs(certificates);
        }
        let client = builder.build()?;
        let connection = timeout(self.timeout * 3, client.get_async_connection()).await;
        Ok(Connection::Cluster(connection.map_err(|_| RedisError::Timeout)??))
    }

    async fn single(
        &self,
        node: &Node,
        login: &RedisConnectionInfo,
    ) -> Result<MultiplexedConnection, RedisError> {
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        Ok(self
            .address
            .client(node, login)?
            .get_multiplexed_async_connection_with_config(&config)
            .await?)
    }

    /// The primary, or for a Cluster the seed that is preferred for now.
    pub async fn node(&self) -> Result<Node, RedisError> {
        let nodes = &self.address.nodes;
        let preferred = || &nodes[self.preferred.load(Ordering::Relaxed) % nodes.len()];
        let Topology::Sentinel { name } = &self.address.topology else {
            return Ok(preferred().clone());
        };
        let mut answer = Ok(None);
        for _ in nodes {
            let asked = self.within(async {
                let mut sentinel = self.single(preferred(), &self.address.sentinel_login).await?;
                let mut command = redis::cmd("SENTINEL");
                command.arg("GET-MASTER-ADDR-BY-NAME").arg(name);
                Ok(command.query_async::<Option<Node>>(&mut sentinel).await?)
            });
            answer = asked.await;
            if matches!(answer, Ok(Some(_))) {
                break;
            }
            self.prefer_next();
        }
        answer?.ok_or_else(|| RedisError::NoPrimary(name.clone()))
    }

    pub fn prefer_next(&self) {
        self.preferred.fetch_add(1, Ordering::Relaxed);
    }
}
