//! Whether this process fits its stores: the schema, the Redis layout, and whose the prefix is.
//!
//! Each provider's budget names the database that holds its keys, and scripts refuse any other. The
//! budget of `default` speaks for the whole prefix. A new incarnation of the holder takes the keys
//! over, and fills the queues anew.

mod standing;
mod verdict;

use std::{
    collections::{BTreeMap, HashSet},
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use tokio::time::sleep;

pub(crate) use self::standing::Standing;
pub use self::verdict::Misfit;
use self::verdict::{Rivals, judge_keys};
use crate::{
    StoreError, Stores,
    config::DEFAULT_PROVIDER,
    locked,
    model::{Entry, parse_member},
    store::{
        postgres::{
            entries,
            identity::{self, Identity},
            rescan,
            schema::{self, Fit},
        },
        redis::{Holder, RedisError},
    },
};

/// How often a process shows that its database is in use.
const INTERVAL: Duration = Duration::from_secs(3);
/// How soon it looks again while it does not fit.
const RETRY: Duration = Duration::from_millis(500);

/// One provider's keys, which this database may have.
struct Keys<'a> {
    provider: &'a str,
    tasks: Vec<&'a str>,
    holder: Holder,
    /// Those of the holder's members that stand for no job of this database.
    strays: Vec<String>,
}

impl Stores {
    /// For a command that changes things. It can do without Redis, but not with another's.
    pub async fn require_fit(&self) -> Result<(), StoreError> {
        loop {
            match self.adopt(self.tasks_by_provider()).await {
                Err(StoreError::Misfit(Misfit::Waiting(_))) => sleep(RETRY).await,
                Err(StoreError::Redis(_)) => return Ok(()),
                checked => return checked,
            }
        }
    }

    /// Why work would not run on these stores, if it would not. Changes nothing.
    pub async fn misfit(&self) -> Option<Misfit> {
        match self.survey(self.tasks_by_provider()).await {
            Err(StoreError::Misfit(Misfit::Waiting(_))) => None,
            Err(StoreError::Misfit(misfit)) => Some(misfit),
            _ => None,
        }
    }

    /// Never returns. Shows that the database is in use, and checks again whenever it is in doubt.
    pub async fn keep_fit(self) {
        let mut checked = self.postgres.incarnation();
        loop {
            let is_well = self.standing().is_ok() && self.postgres.is_up();
            sleep(if is_well { INTERVAL } else { RETRY }).await;
            if self.postgres.revisit().await.is_err() {
                continue;
            }
            let current = self.postgres.incarnation();
            let in_doubt = current != checked
                || !self.has_adopted(DEFAULT_PROVIDER)
                || self.standing().is_err()
                || matches!(self.redis.attend(DEFAULT_PROVIDER).await, Err(RedisError::Unheld));
            if in_doubt && self.check().await.is_ok() {
                checked = current;
            }
        }
    }

    pub(crate) async fn await_fit(&self) -> Result<(), StoreError> {
        while let Err(error) = self.check().await {
            if !error.is_outage() {
                return Err(error);
            }
            sleep(RETRY).await;
        }
        Ok(())
    }

    /// As a probe needs it: without changing anything, and cheaply once the process fits.
    pub(crate) async fn still_fits(&self) -> Result<(), StoreError> {
        self.standing()?;
        let mut providers = self.tasks_by_provider();
        providers.retain(|provider, _| !self.has_adopted(provider));
        self.survey(providers).await.map(drop).inspect_err(|error| self.note(error))
    }

    /// Does `work` on a provider's keys, adopting them first if need be.
    pub(crate) async fn as_holder<T, F: Future<Output = Result<T, StoreError>>>(
        &self,
        provider: &str,
        work: impl Fn() -> F,
    ) -> Result<T, StoreError> {
        self.standing()?;
        if self.has_adopted(provider) {
            match work().await {
                Err(StoreError::Redis(RedisError::Unheld)) => {}
                done => return done,
            }
        }
        let tasks = self.tasks_by_provider().remove(provider).unwrap_or_default();
        // Boxed, or every job's future would have room for a check.
        let adopted = Box::pin(self.adopt([(provider, tasks)].into())).await;
        adopted.inspect_err(|error| self.note(error))?;
        work().await
    }

    pub(super) fn standing(&self) -> Result<(), Misfit> {
        locked(&self.standing).misfit.clone().map_or(Ok(()), Err)
    }

    fn has_adopted(&self, provider: &str) -> bool {
        locked(&self.standing).adopted.get(provider) == Some(&self.postgres.incarnation())
    }

    async fn check(&self) -> Result<(), StoreError> {
        self.adopt(self.tasks_by_provider()).await.inspect_err(|error| self.note(error))?;
        if locked(&self.standing).misfit.take().is_some() {
            tracing::info!("this process fits its stores now");
        }
        Ok(())
    }

    /// Stops the work if this is a misfit, and says why, once.
    fn note(&self, error: &StoreError) {
        let StoreError::Misfit(misfit) = error else { return };
        let mut standing = locked(&self.standing);
        standing.adopted.clear();
        standing.rivals.note(misfit);
        if standing.misfit.replace(misfit.clone()).as_ref() != Some(misfit) {
            tracing::warn!("not working: {misfit}");
        }
        self.redis.forget_budgets();
    }

    /// Leaves out the providers whose shard is down. While that of `default` is, no keys change hands.
    async fn survey<'a>(
        &'a self,
        mut providers: BTreeMap<&'a str, Vec<&'a str>>,
    ) -> Result<(Identity, Vec<Keys<'a>>), StoreError> {
        match schema::fit(&self.postgres).await? {
            Fit::Fits => {}
            fit => return Err(Misfit::Schema(fit).into()),
        }
        let (prefix, asked) = (&self.config.fleet.prefix, Instant::now());
        let us = identity::read(&self.postgres).await?;
        providers.insert(
            DEFAULT_PROVIDER,
            self.tasks_by_provider().remove(DEFAULT_PROVIDER).unwrap_or_default(),
        );
        let holders =
            providers.iter().map(|(name, tasks)| self.redis.holder(name, tasks, &us.incarnation));
        let mut holders = join_all(holders).await;
        if holders.iter().all(Result::is_err) {
            holders.pop().transpose()?;
        }

        let mut all = Vec::new();
        for ((provider, tasks), holder) in providers.into_iter().zip(holders) {
            let Ok(holder) = holder else { continue };
            let strays = self.strays(&holder.members).await?;
            judge_keys(prefix, &us, &holder, strays.len(), asked.elapsed())?;
            all.push(Keys { provider, tasks, holder, strays });
        }
        all.sort_by_key(|keys| keys.provider != DEFAULT_PROVIDER);
        match all.first().filter(|keys| keys.provider == DEFAULT_PROVIDER) {
            Some(keys) => locked(&self.standing).rivals.judge(prefix, &us, &keys.holder)?,
            None => all.retain(|keys| keys.holder.incarnation.as_ref() == Some(&us.incarnation)),
        }
        Ok((us, all))
    }

    async fn strays(&self, members: &[String]) -> Result<Vec<String>, StoreError> {
        let named = || members.iter().filter_map(|member| Some((member, parse_member(member)?.0)));
        let jobs: Vec<_> = named().map(|(_, job)| job).collect();
        if jobs.is_empty() {
            return Ok(Vec::new());
        }
        let ours: HashSet<_> =
            entries::of_jobs(&self.postgres, &jobs).await?.iter().map(Entry::member).collect();
        Ok(named().map(|(member, _)| member.clone()).filter(|it| !ours.contains(it)).collect())
    }

    async fn adopt(&self, providers: BTreeMap<&str, Vec<&str>>) -> Result<(), StoreError> {
        let (us, all) = self.survey(providers).await?;
        let (first, others) = all.split_first().ok_or(RedisError::Unheld)?;
        // Of two databases that find a prefix free, one gets `default` and the other nothing.
        self.adopt_keys(&us, first).await?;
        locked(&self.standing).rivals = Rivals::default();
        join_all(others.iter().map(|keys| self.adopt_keys(&us, keys))).await.into_iter().collect()
    }

    async fn adopt_keys(&self, us: &Identity, keys: &Keys<'_>) -> Result<(), StoreError> {
        let Keys { provider, tasks, holder, strays } = keys;
        let id = (us.database.as_str(), us.incarnation.as_str());
        let emptied = self.redis.adopt(provider, tasks, id, holder, strays).await?;
        locked(&self.standing).adopted.insert((*provider).into(), id.1.into());
        for task in &emptied {
            tracing::info!(
                task,
                "PostgreSQL has restarted or been restored: filling the queue anew"
            );
            self.fill(provider, task).await?;
        }
        Ok(())
    }

    async fn fill(&self, provider: &str, task: &str) -> Result<(), StoreError> {
        let mut after = 0;
        loop {
            let open = rescan::open_after(&self.postgres, task, after).await?;
            let Some(last) = open.last() else { return Ok(()) };
            for closing in [false, true] {
                let jobs = open.iter().filter(|entry| entry.is_closing() == closing);
                let jobs: Vec<_> =
                    jobs.filter_map(|entry| Some((entry.due?, entry.member()))).collect();
                self.redis.push(provider, &jobs).await?;
            }
            after = last.job;
        }
    }
}
