//! The matcher: pairs the oldest offers of each group.
//!
//! The rules are in `functions/matching.sql`. Requeueing is not done here but by the transaction
//! that ends a pair's run, so no crash can repeat or miss it.

use std::time::Duration;

use syncfleet_shared::{
    StoreError, Stores,
    store::postgres::{glance::Glance, offers},
};

use super::service::{Pass, Service};

pub struct Matcher {
    pub stores: Stores,
    /// From before the last pass, if that found no fresh offer.
    pub idle: Option<Glance>,
}

impl Service for Matcher {
    fn interval(&self) -> Duration {
        Duration::from_millis(100)
    }

    /// Gives every group one turn, so that many offers in one do not hold up the others.
    async fn run_once(&mut self) -> Result<Pass, StoreError> {
        let Stores { postgres, config, .. } = &self.stores;
        if config.matches.is_empty() {
            return Ok(Pass::default());
        }
        let glance = Glance::take(postgres).await?;
        if self.idle.as_ref().is_some_and(|idle| idle.sees_the_same_as(&glance)) {
            return Ok(Pass::default());
        }
        let (mut handled, mut is_idle) = (0, true);
        for spec in config.matches.values() {
            let mut after = String::new();
            loop {
                let mut groups = offers::pair(postgres, spec, &after).await?;
                handled += groups.iter().map(|(_, offers)| *offers as usize).sum::<usize>();
                is_idle &= groups.is_empty();
                let is_full = groups.len() == offers::GROUPS_A_BATCH;
                let Some((last, _)) = groups.pop().filter(|_| is_full) else { break };
                after = last;
            }
        }
        self.idle = is_idle.then_some(glance);
        Ok(Pass::of(handled))
    }
}
