//! Reading which jobs are leased, and who holds a lock.

use super::{
    Redis, RedisError,
    script::{Script, script},
};
use crate::model::parse_member;

static LEASES: Script = script!(" flags=no-writes", "leases");
static LOCK_HOLDERS: Script = script!(" flags=no-writes", "lock_holders");

impl Redis {
    /// Up to `most` of a provider's live leases, as job and expiry in Unix milliseconds.
    pub async fn leases(&self, provider: &str, most: usize) -> Result<Vec<(i64, i64)>, RedisError> {
        let leases: Vec<(String, f64)> =
            self.run(&LEASES, provider, |command| _ = command.arg(most)).await?;
        let lease =
            |(member, expiry): &(String, f64)| Some((parse_member(member)?.0, *expiry as i64));
        Ok(leases.iter().filter_map(lease).collect())
    }

    /// For each job, the other run that holds the lock that it needs.
    pub async fn lock_holders(
        &self,
        provider: &str,
        members: &[String],
    ) -> Result<Vec<Option<i64>>, RedisError> {
        let mut holders = Vec::new();
        for batch in members.chunks(1000) {
            holders.append(
                &mut self.run(&LOCK_HOLDERS, provider, |command| _ = command.arg(batch)).await?,
            );
        }
        Ok(holders)
    }
}
