//! How long Redis's slowest script took, by its own account.

use std::time::Duration;

use crate::support::Fleet;

pub const ARGUMENTS: &[&str] = &["--slowlog-log-slower-than", "500", "--slowlog-max-len", "100000"];

/// It is wall time, so it includes any time for which a busy machine kept Redis waiting.
pub async fn slowest_script(fleet: &Fleet) -> Duration {
    let entries: Vec<Vec<redis::Value>> = fleet.redis(&["SLOWLOG", "GET", "-1"]).await;
    let script_micros = |entry: &Vec<redis::Value>| {
        let command: Vec<Vec<u8>> = redis::from_redis_value_ref(&entry[3]).unwrap();
        let micros: u64 = redis::from_redis_value_ref(&entry[2]).unwrap();
        command[0].starts_with(b"EVAL").then_some(micros)
    };
    Duration::from_micros(entries.iter().filter_map(script_micros).max().unwrap_or(0))
}
