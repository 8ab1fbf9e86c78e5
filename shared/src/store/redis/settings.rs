//! Whether the server is set up to keep what it is given.

use redis::Value;

use super::{Redis, RedisError};

impl Redis {
    /// Reads INFO, because managed services disable CONFIG.
    pub async fn check_settings(&self) -> Result<(), RedisError> {
        // First, so that a refused connection is not taken for a refused INFO.
        self.ping().await?;
        let info = match self.link.query(&redis::cmd("INFO")).await {
            Err(RedisError::Command(error)) if matches!(error.code(), Some("NOPERM" | "ERR")) => {
                tracing::warn!(
                    "Redis refuses INFO: see to it yourself that maxmemory-policy is noeviction"
                );
                return Ok(());
            }
            info => text(info?),
        };
        let values = |name| info.lines().filter_map(move |line| line.strip_prefix(name));
        if let Some(policy) = values("maxmemory_policy:").find(|policy| *policy != "noeviction") {
            return Err(RedisError::MayEvict(policy.to_owned()));
        }
        if values("aof_enabled:").any(|enabled| enabled == "0") {
            tracing::warn!(
                "Redis has no append-only persistence: after it restarts, queues wait for a coordinator to refill them"
            );
        }
        Ok(())
    }
}

/// A Cluster answers with one text for each primary.
fn text(info: Value) -> String {
    match info {
        Value::Map(nodes) => nodes.into_iter().map(|(_, info)| text(info)).collect(),
        info => redis::from_redis_value(info).unwrap_or_default(),
    }
}
