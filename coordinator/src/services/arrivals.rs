//! Whether jobs may have been committed since the last look, and how early they can be due.
//!
//! A transaction that makes a job gets its own id, reads the clock, and then moves the jobs' sequence.
//! So whichever transactions are open when the sequence has moved are watched until they end, however
//! late that is, and no job of theirs is due before the last glance that did not show them.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use syncfleet_shared::{StoreError, Stores, store::postgres::glance::Glance};

/// How often all is forgotten, for the sake of rows that somebody has changed by hand.
const FORGET: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Arrivals {
    /// The incarnation that the rest is about, and since when it has been watched.
    watched: Option<(Arc<str>, Instant)>,
    last: Option<Glance>,
    open: HashMap<i64, Transaction>,
}

#[derive(Clone, Copy)]
struct Transaction {
    began_after: i64,
    may_have_jobs: bool,
}

/// Times are Unix milliseconds, by the database.
pub struct News {
    pub now: i64,
    /// No job that has become visible since the last news is due before this. `None` if none has.
    pub since: Option<i64>,
}

impl Arrivals {
    pub async fn news(&mut self, stores: &Stores) -> Result<News, StoreError> {
        let glance = Glance::take(&stores.postgres).await?;
        let incarnation = stores.postgres.incarnation();
        if self.watched.as_ref().is_none_or(|(of, at)| *of != incarnation || at.elapsed() > FORGET)
            || self.last.as_ref().is_some_and(|last| last.now > glance.now)
        {
            *self = Self { watched: Some((incarnation, Instant::now())), ..Self::default() };
        }
        Ok(News { now: glance.now, since: self.compare(glance) })
    }

    fn compare(&mut self, glance: Glance) -> Option<i64> {
        let has_moved = self.last.as_ref().is_none_or(|last| last.next_job != glance.next_job);
        let before = self.last.as_ref().map_or(0, |last| last.now);
        let mut ended = std::mem::take(&mut self.open);
        ended.values_mut().for_each(|it| it.may_have_jobs |= has_moved);
        let new = Transaction { began_after: before, may_have_jobs: has_moved };
        self.open = glance.open.iter().map(|id| (*id, ended.remove(id).unwrap_or(new))).collect();
        self.last = Some(glance);
        // `new` also stands for those that began and ended between the two glances.
        let writers = ended.into_values().chain([new]).filter(|it| it.may_have_jobs);
        writers.map(|it| it.began_after).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_end_of_a_transaction_that_may_have_made_a_job_is_news() {
        let mut arrivals = Arrivals::default();
        for (now, next_job, open, since) in [
            (10, 1, vec![], Some(0)),
            (20, 1, vec![7], None),
            (30, 1, vec![8], None),
            // 8 stays open, so nothing of its time needs looking at yet.
            (40, 2, vec![8, 9], Some(30)),
            (50, 2, vec![8, 9, 10], None),
            (60, 2, vec![8], Some(30)),
            (70, 2, vec![11], Some(20)),
            (80, 3, vec![], Some(60)),
            (90, 3, vec![], None),
        ] {
            assert_eq!(
                arrivals.compare(Glance { now, next_job, horizon: 0, open }),
                since,
                "{now}"
            );
        }
    }
}
