//! Whether a database may use a prefix, judged from what Redis says of its holder.
//!
//! A copy has the id of its original and another incarnation, just as a restored database has. Only
//! the holder tells them apart: a database that was replaced falls silent, and an original does not.

use std::time::{Duration, Instant};

use crate::{
    postgres::{identity::Identity, schema::Fit},
    redis::Holder,
};

/// How long a holder must have been silent before another incarnation takes its place. A
/// process shows itself twice in that time.
const QUIET: Duration = Duration::from_secs(7);
/// A holder that was seen at work beside us gets as long again, so that a copy which has been
/// knocking for a while does not get in when its original restarts.
const LONGEST_QUIET: Duration = Duration::from_secs(600);

/// Why a process does no work. It displays as what to do about it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Misfit {
    #[error("{0}")]
    Schema(Fit),
    #[error(
        "the Redis keys `{prefix}:*` have layout {layout}, which this release does not know: \
         run the release that wrote them"
    )]
    Layout { prefix: String, layout: String },
    #[error(
        "the Redis prefix `{0}` belongs to another database: give this fleet another `prefix`, or \
         hand it over by stopping the other fleet and deleting the keys `{0}:*`"
    )]
    Taken(String),
    #[error(
        "the Redis prefix `{0}` is in use by another copy of this database: give this fleet \
         another `prefix`, or stop the other fleet"
    )]
    Copy(String),
    #[error("waiting a few seconds, to see whether the Redis prefix `{0}` is still in use")]
    Waiting(String),
}

/// What this process has seen of other holders since it last fitted.
#[derive(Default)]
pub(super) struct Rivals {
    /// An incarnation, and when we first knew it to be at work.
    first_seen: Option<(String, i64)>,
    refused_at: Option<Instant>,
}

impl Rivals {
    /// Whether the holder of the whole prefix has gone, if it is not us.
    pub fn judge(&mut self, prefix: &str, us: &Identity, holder: &Holder) -> Result<(), Misfit> {
        let waiting = || Err(Misfit::Waiting(prefix.into()));
        match &holder.incarnation {
            Some(incarnation) if *incarnation == us.incarnation => Ok(()),
            // A Redis that has lost its keys goes back to the fleet that had them.
            None if self.refused_at.is_some_and(|at| at.elapsed() < QUIET) => waiting(),
            None => Ok(()),
            Some(rival) => {
                self.first_seen.take_if(|(known, _)| known != rival);
                let (_, first) = self.first_seen.get_or_insert((rival.clone(), holder.seen_at));
                let beside = Duration::from_millis(holder.seen_at.abs_diff(*first));
                // Either way round, in case Redis's clock was set back.
                let silence = Duration::from_millis(holder.now.abs_diff(holder.seen_at));
                match silence < beside.clamp(QUIET, LONGEST_QUIET) {
                    false => Ok(()),
                    true if beside.is_zero() => waiting(),
                    true => Err(Misfit::Copy(prefix.into())),
                }
            }
        }
    }

    pub fn note(&mut self, misfit: &Misfit) {
        if matches!(misfit, Misfit::Taken(_) | Misfit::Copy(_)) {
            self.refused_at = Some(Instant::now());
        }
    }
}

/// Whether one provider's keys are this database's, in any incarnation. `strays` is how many of the
/// holder's members it does not have, and `since_read` how long ago it gave its identity.
pub(super) fn judge_keys(
    prefix: &str,
    us: &Identity,
    holder: &Holder,
    strays: usize,
    since_read: Duration,
) -> Result<(), Misfit> {
    if let Some(layout) = holder.other_layout.clone() {
        return Err(Misfit::Layout { prefix: prefix.into(), layout });
    }
    let is_taken = match &holder.database {
        Some(database) => *database != us.database,
        // Keys that name no holder are another's if they are older than us, or mostly unknown to us.
        None => {
            let born = us.age.map(|age| holder.now - age - since_read.as_millis() as i64);
            holder.used_since.zip(born).is_some_and(|(used, born)| used < born)
                || 2 * strays > holder.members.len()
        }
    };
    if is_taken { Err(Misfit::Taken(prefix.into())) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_holder_that_was_seen_at_work_must_be_silent_for_as_long_again() {
        let us = Identity { database: "d".into(), incarnation: "copy".into(), age: None };
        let mut rivals = Rivals::default();
        let mut judge = |seen: i64, now: i64| {
            let holder = Holder {
                now: now * 1000,
                other_layout: None,
                database: Some("d".into()),
                incarnation: Some("original".into()),
                seen_at: seen * 1000,
                used_since: None,
                members: Vec::new(),
            };
            rivals.judge("p", &us, &holder)
        };
        assert_eq!(judge(0, 6), Err(Misfit::Waiting("p".into())));
        assert_eq!(judge(0, 7), Ok(()));
        assert_eq!(judge(60, 119), Err(Misfit::Copy("p".into())));
        assert_eq!(judge(60, 120), Ok(()));
        assert_eq!(judge(9000, 9600), Ok(()));
    }
}
