//! Joining Lua files into scripts, and running them.

use std::sync::OnceLock;

use redis::{Cmd, FromRedisValue};

use super::{Redis, RedisError};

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
        $crate::redis::script::Script::new(concat!(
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
        let command = |verb: &str, script: &str| {
            let mut command = redis::cmd(verb);
            command.arg(script).arg(2).arg(&self.keys.declared(provider));
            arguments(&mut command);
            command
        };
        let hash =
            script.hash.get_or_init(|| redis::Script::new(script.source).get_hash().to_owned());
        let reads = self.reads.as_ref().filter(|_| script.source.starts_with(READ_ONLY));
        let send = async |command: Cmd| match reads {
            // Boxed, or every transition's future would have room for a pool's.
            Some(reads) => Box::pin(reads.query(&self.link, provider, &command)).await,
            None => self.link.query(&command).await,
        };
        let reply = match send(command("EVALSHA", hash)).await {
            // Unlike SCRIPT LOAD, EVAL needs only the one node of a Cluster.
            Err(RedisError::Command(error)) if error.code() == Some("NOSCRIPT") => {
                send(command("EVAL", script.source)).await
            }
            reply => reply,
        };
        let reply = reply.map_err(|error| match error {
            RedisError::Command(error) if error.code() == Some("UNHELD") => RedisError::Unheld,
            error => error,
        });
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
