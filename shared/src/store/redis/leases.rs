//! Reading which jobs are leased.

use super::{
    Redis, RedisError,
    script::{Script, script},
};
use crate::model::entry::parse_member;

static LEASES: Script = script!(" flags=no-writes", "leases");

impl Redis {
    /// Up to `most` of a provider's live leases, as job and expiry in Unix milliseconds.
    pub async fn leases(&self, provider: &str, most: usize) -> Result<Vec<(i64, i64)>, RedisError> {
        let leases: Vec<(String, f64)> =
            self.run(&LEASES, provider, |command| _ = command.arg(most)).await?;
        let lease =
            |(member, expiry): &(String, f64)| Some((parse_member(member)?.0, *expiry as i64));
        Ok(leases.iter().filter_map(lease).collect())
    }
}
