//! The matcher: pairs the oldest offers of each group.
//!
//! The rules are in `functions/matching.sql`. Requeueing is not done here but by the transaction
//! that ends a pair's run, so no crash can repeat or miss it.

use std::time::Duration;

use syncfleet_shared::{StoreError, Stores, store::postgres::offers};

pub const INTERVAL: Duration = Duration::from_millis(100);

/// Gives every group one turn, so that many offers in one do not hold up the others.
pub async fn pass(stores: Stores) -> Result<usize, StoreError> {
    let mut handled = 0;
    for spec in stores.config.matches.values() {
        let mut after = String::new();
        loop {
            let mut groups = offers::pair(&stores.postgres, spec, &after).await?;
            handled += groups.iter().map(|(_, offers)| *offers as usize).sum::<usize>();
            let is_full = groups.len() == offers::GROUPS_A_BATCH;
            let Some((last, _)) = groups.pop().filter(|_| is_full) else { break };
            after = last;
        }
    }
    Ok(handled)
}
