//! Joining Lua files into scripts, and running them.

use std::sync::OnceLock;

use redis::{Cmd, FromRedisValue};

use super::{Redis, RedisError};
use crate::store::trouble::Blame;

const READ_ONLY: &str = "#!lua flags=no-writes";

pub struct Script {
    source: &'static str,
    hash: OnceLock<String>,
}

impl Script {
    pub const fn new(source: &'static str) -> Self {
        Self { source, hash: OnceLock::new() }
    }
}

/// A script from its flags, its file, and the includes that it needs beyond the common ones.
///
/// All but `push` are `allow-oom`, so that a full Redis still drains.
macro_rules! script {
    ($flags:literal, $name:literal $(, $include:literal)*) => {
        $crate::store::redis::script::Script::new(concat!(
            "#!lua", $flags, "\n",
            include_str!("lua/include/keys.lua"),
            include_str!("lua/include/common.lua"),
            $(include_str!(concat!("lua/include/", $include, ".lua")),)*
            include_str!(concat!("lua/", $name, ".lua")),
        ))
    };
}
pub(super) use script;

impl Redis {
    /// Runs a script on a provider's keys. `arguments` appends its ARGV.
    pub(super) async fn run<T: FromRedisValue>(
        &self,
        script: &Script,
        provider: &str,
        arguments: impl Fn(&mut Cmd),
    ) -> Result<T, RedisError> {
        self.run_quietly(script, provider, arguments).await.map_err(|error| self.noted(error))
    }

    /// Tells the store's health of a refusal.
    pub(super) fn noted(&self, error: RedisError) -> RedisError {
        if error.blame() == Blame::Setup {
            // One provider's damaged key casts no doubt on the leases of the others.
            if !matches!(error, RedisError::WrongType(_)) {
                self.health.interrupted();
            }
            self.health.refused(error.fault());
        }
        error
    }

    /// As [`Redis::run`], for a caller that judges a refusal itself.
    pub(super) async fn run_quietly<T: FromRedisValue>(
        &self,
        script: &Script,
        provider: &str,
        arguments: impl Fn(&mut Cmd),
    ) -> Result<T, RedisError> {
        let reads = self.reads.as_ref().filter(|_| script.source.starts_with(READ_ONLY));
        self.evaluate(script, provider, arguments, |command| async move {
            match reads {
                // Boxed, or every transition's future would have room for a pool's.
                Some(reads) => Box::pin(reads.query(&self.link, provider, &command)).await,
                None => self.link.query(&command).await,
            }
        })
        .await
    }

    /// Runs a script that relies on the budget, over the connection that restored it. `None` if
    /// that connection is gone: restore the budget, and ask again.
    pub(super) async fn run_restored<T: FromRedisValue>(
        &self,
        script: &Script,
        provider: &str,
        arguments: impl Fn(&mut Cmd),
    ) -> Result<Option<T>, RedisError> {
        if let Some(bar) = self.health.bar() {
            return Err(RedisError::Barred(bar));
        }
        let restored = crate::locked(&self.restored).get(provider).cloned();
        let Some((generation, from)) = restored.filter(|(_, from)| *from == self.incarnation.get())
        else {
            return Ok(None);
        };
        let arguments = |command: &mut Cmd| {
            arguments(command);
            command.arg(&*from);
        };
        self.evaluate(script, provider, arguments, |command| async move {
            self.link.query_over(generation, &command).await
        })
        .await
        .map_err(|error| self.noted(error))
    }

    async fn evaluate<T, Sent: Future<Output = Result<T, RedisError>>>(
        &self,
        script: &Script,
        provider: &str,
        arguments: impl Fn(&mut Cmd),
        send: impl Fn(Cmd) -> Sent,
    ) -> Result<T, RedisError> {
        let command = |verb: &str, script: &str| {
            let mut command = redis::cmd(verb);
            command.arg(script).arg(2).arg(&self.keys.declared(provider));
            arguments(&mut command);
            command
        };
        let hash =
            script.hash.get_or_init(|| redis::Script::new(script.source).get_hash().to_owned());
        let reply = match send(command("EVALSHA", hash)).await {
            // Unlike SCRIPT LOAD, EVAL needs only the one node of a Cluster.
            Err(RedisError::Command(error)) if error.code() == Some("NOSCRIPT") => {
                send(command("EVAL", script.source)).await
            }
            reply => reply,
        };
        let reply = reply.map_err(|error| error.of_script(|| self.keys.all_of(provider)));
        reply.inspect_err(|_| _ = crate::locked(&self.restored).remove(provider))
    }

    /// Runs a script that includes `ours`, and so touches nothing unless our database holds the keys.
    pub(super) async fn run_as_holder<T: FromRedisValue>(
        &self,
        script: &Script,
        provider: &str,
        arguments: impl Fn(&mut Cmd),
    ) -> Result<T, RedisError> {
        let incarnation = self.incarnation.get();
        self.run(script, provider, |command| {
            arguments(command);
            command.arg(&*incarnation);
        })
        .await
    }
}

/// A script's wait, where -1 is for ever.
pub(super) fn wait(micros: i64) -> Option<std::time::Duration> {
    u64::try_from(micros).ok().map(std::time::Duration::from_micros)
}

pub(super) fn millis(duration: std::time::Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}
