//! Which database a provider's keys belong to.

use serde_json::json;

use super::{
    Redis, RedisError,
    script::{Script, script},
};

static HOLDER: Script = script!(" flags=no-writes", "holder");
static ADOPT: Script = script!(" flags=allow-oom", "adopt", "locks");
static ATTEND: Script = script!(" flags=allow-oom", "attend", "ours");

/// Times are Unix milliseconds, by Redis's clock.
pub(crate) struct Holder {
    pub now: i64,
    /// The keys' layout, if this build does not know it.
    pub other_layout: Option<String>,
    /// `None` if the keys are new, or only a release that records no holder has used them.
    pub database: Option<String>,
    pub incarnation: Option<String>,
    pub seen_at: i64,
    pub used_since: Option<i64>,
    /// Members to compare with the database, unless it is the holder already.
    pub members: Vec<String>,
}

impl Redis {
    pub(crate) async fn holder(
        &self,
        provider: &str,
        tasks: &[&str],
        asker: &str,
    ) -> Result<Holder, RedisError> {
        let (now, other_layout, database, incarnation, seen_at, used_since, members) =
            self.run(&HOLDER, provider, |command| _ = command.arg(asker).arg(tasks)).await?;
        Ok(Holder { now, other_layout, database, incarnation, seen_at, used_since, members })
    }

    /// Takes the keys over from `former`. Returns the tasks whose queues must be filled again.
    pub(crate) async fn adopt(
        &self,
        provider: &str,
        tasks: &[&str],
        (database, incarnation): (&str, &str),
        former: &Holder,
        strays: &[String],
    ) -> Result<Vec<String>, RedisError> {
        self.run(&ADOPT, provider, |command| {
            command.arg(database).arg(incarnation).arg(former.incarnation.as_deref().unwrap_or(""));
            command.arg(json!(strays).to_string()).arg(json!(tasks).to_string());
        })
        .await
    }

    pub(crate) async fn attend(&self, provider: &str) -> Result<(), RedisError> {
        self.run_as_holder(&ATTEND, provider, |_| ()).await
    }

    /// Nothing is claimed or admitted until the budgets have been restored again.
    pub(crate) fn forget_budgets(&self) {
        crate::locked(&self.restored).clear();
    }
}
