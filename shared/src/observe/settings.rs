//! The effective lease, breaker and retry settings, which each process logs once at start.

use crate::{
    config::Config,
    model::{FastRetry, SlowRetry},
};

pub fn log(config: &Config) {
    let fleet = &config.fleet;
    tracing::info!(
        lease = ?fleet.lease.ttl(),
        heartbeat = ?fleet.lease.heartbeat(),
        busy_recheck = ?fleet.busy_recheck,
        max_recoveries = fleet.max_recoveries,
        from = suppliers(config, &["fleet."]),
        "lease settings"
    );
    for (name, provider) in &config.providers {
        let setting = |key| format!("provider.{name}.{key}");
        let breaker = provider.limits.breaker;
        tracing::info!(
            provider = name,
            failures = breaker.failures,
            cooldown = ?breaker.cooldown,
            from = suppliers(config, &[&setting("breaker")]),
            "breaker settings"
        );
    }

    // Tasks mostly share their provider's policies, so equal ones get one line.
    let mut groups: Vec<(_, Vec<&str>)> = Vec::new();
    for task in config.tasks.values() {
        let inherited = |key| format!("provider.{}.{key}", task.provider_name());
        let keys =
            ["fast_retry", "slow_retry"].map(|key| [task.setting(key), inherited(key)]).concat();
        let from = suppliers(config, &keys.iter().map(String::as_str).collect::<Vec<_>>());
        let policies = (task.fast_retry, task.slow_retry, from);
        match groups.iter_mut().find(|(known, _)| *known == policies) {
            Some((_, tasks)) => tasks.push(&task.name),
            None => groups.push((policies, vec![&task.name])),
        }
    }
    for ((fast, slow, from), tasks) in groups {
        let (tasks, fast_retry, slow_retry) = (tasks.join(","), fast_text(fast), slow_text(slow));
        tracing::info!(tasks, fast_retry, slow_retry, from, "retry settings");
    }
}

/// Such as `fleet.lease from $LEASE`, for the settings under these prefixes that variables supplied.
fn suppliers(config: &Config, prefixes: &[&str]) -> Option<String> {
    let under = |setting: &str| prefixes.iter().any(|prefix| setting.starts_with(prefix));
    let supplied = config.variables.iter().filter(|(setting, _)| under(setting));
    let texts: Vec<_> = supplied.map(|(setting, name)| format!("{setting} from ${name}")).collect();
    (!texts.is_empty()).then(|| texts.join(", "))
}

fn fast_text(
    FastRetry { calls, initial, multiplier, max, rate_limited, max_wait }: FastRetry,
) -> String {
    format!(
        "calls={calls} initial={initial:?} multiplier={multiplier} max={max:?} \
         rate_limited={rate_limited:?} max_wait={max_wait:?}"
    )
}

fn slow_text(SlowRetry { attempts, initial, multiplier, max }: SlowRetry) -> String {
    format!("attempts={attempts} initial={initial:?} multiplier={multiplier} max={max:?}")
}
