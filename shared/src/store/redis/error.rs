//! What can go wrong with Redis, and which of it passes.

#[derive(Debug, thiserror::Error)]
pub enum RedisError {
    #[error("REDIS_URL: {0}")]
    Url(String),
    #[error(
        "Redis may evict keys (maxmemory-policy is {0}), which would lose locks: set it to noeviction"
    )]
    MayEvict(String),
    #[error("no sentinel names a primary for `{0}`")]
    NoPrimary(String),
    #[error("Redis did not answer in time")]
    Timeout,
    #[error("the keys in Redis are not held by this database")]
    Unheld,
    #[error("Redis: {0}")]
    Command(#[from] redis::RedisError),
}

impl RedisError {
    /// Whether waiting can help.
    pub fn is_outage(&self) -> bool {
        match self {
            Self::Url(_) | Self::MayEvict(_) => false,
            Self::NoPrimary(_) | Self::Timeout | Self::Unheld => true,
            Self::Command(error) => {
                error.kind() != redis::ErrorKind::AuthenticationFailed
                    && error.code() != Some("NOAUTH")
            }
        }
    }
}
