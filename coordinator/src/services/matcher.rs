//! The matcher: pairs the oldest offers of each group, and forgets offers that ended long ago.
//!
//! The rules are in `functions/matching.sql`. Requeueing is not done here but by the transaction
//! that ends a pair's run, so no crash can repeat or miss it.

use std::time::Duration;

use syncfleet_shared::{StoreError, Stores, config::Match};

use crate::services::service::{Pass, Service};

/// These two bound a transaction, and so how long a `withdraw` can wait for it.
const GROUPS_A_BATCH: i64 = 16;
const PAIRS_A_GROUP: i32 = 32;

/// Only groups with a fresh offer are looked at, so a long wait costs nothing.
const MATCH_GROUPS: &str = "
    with recursive stirred (name) as (
        select $6
      union all
        select (select min(group_name) from syncfleet.offers
                where match = $1 and state = 'open' and fresh and side = any($2) and group_name > name)
        from stirred where name is not null
    )
    select name, syncfleet.match_group($1, name, $2, $3, $4, $5)
    from (select name from stirred where name is not null offset 1 limit $7) batch";

const DELETE_ENDED: &str = "
    with pairs as (
        delete from syncfleet.pairs where id = any(array(
            select id from syncfleet.pairs where ended_at < now() - $1 * interval '1 second'
            order by ended_at limit 2000 for update skip locked))
        returning 1
    ), offers as (
        delete from syncfleet.offers where place = any(array(
            select place from syncfleet.offers where ended_at < now() - $1 * interval '1 second'
            order by ended_at limit 2000 for update skip locked))
        returning 1
    )
    select (select count(*) from pairs) + (select count(*) from offers)";

pub struct Matcher(pub Stores);

impl Matcher {
    /// Gives every group one turn, so that a long queue in one does not hold up the others.
    async fn match_groups(&self, spec: &Match) -> Result<usize, StoreError> {
        let (mut after, mut handled) = (String::new(), 0);
        loop {
            let query = || {
                sqlx::query_as::<_, (String, i32)>(MATCH_GROUPS)
                    .bind(&spec.name)
                    .bind(&spec.sides)
                    .bind(&spec.start)
                    .bind(&spec.requeue)
                    .bind(PAIRS_A_GROUP)
                    .bind(&after)
                    .bind(GROUPS_A_BATCH)
            };
            let mut groups = self.0.postgres.fetch(query).await?;
            handled += groups.iter().map(|(_, offers)| *offers as usize).sum::<usize>();
            let is_full = groups.len() as i64 == GROUPS_A_BATCH;
            match groups.pop() {
                Some((last, _)) if is_full => after = last,
                _ => return Ok(handled),
            }
        }
    }
}

impl Service for Matcher {
    const NAME: &'static str = "matcher";

    fn interval(&self) -> Duration {
        Duration::from_millis(100)
    }

    async fn run_once(&mut self) -> Result<Pass, StoreError> {
        let mut handled = 0;
        for spec in self.0.config.matches.values() {
            handled += self.match_groups(spec).await?;
        }
        Ok(Pass::of(handled))
    }
}

/// Deletes offers and pairs `keep` after their end. An open offer stays however old it is.
pub struct OfferRetention(pub Stores);

impl Service for OfferRetention {
    const NAME: &'static str = "offer_retention";

    fn interval(&self) -> Duration {
        (self.0.config.fleet.keep / 4).clamp(Duration::from_millis(250), Duration::from_secs(60))
    }

    async fn run_once(&mut self) -> Result<Pass, StoreError> {
        let keep = self.0.config.fleet.keep.as_secs_f64();
        let query = || sqlx::query_as::<_, (i64,)>(DELETE_ENDED).bind(keep);
        let (deleted,) = self.0.postgres.fetch(query).await?.pop().unwrap_or_default();
        Ok(Pass::of(deleted as usize))
    }
}
