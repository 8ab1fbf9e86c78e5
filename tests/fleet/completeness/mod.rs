//! A sync that succeeds has missed nothing: real workers against seeded model providers.
//!
//! Each seed is played twice: with a plain upsert, and under kills with the upserts of `orders`.
//! A seed fixes an API's shape, its changes and its faults, but not the times of the changes.
//! `COMPLETENESS_SEEDS=7` repeats one seed, and `COMPLETENESS_SEEDS=0-2000` tries more.
//!
//! The model leaves out what no client can see: an empty page with nothing to say that there is
//! more, and, under a watermark, a deletion that leaves no tombstone and the rows that it shifts.

mod model;
mod orders;
mod provider;
mod shape;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use self::{
    model::Row,
    provider::{Api, FAULTS, Phase},
};
use crate::support::{Call, Fleet, Provider, Value};

/// Also the number of seeds by default.
const SEEDS_IN_A_FLEET: usize = 12 * shape::STYLES.len();
const HISTORIES_SHOWN: usize = 3;
const RUNS: [Phase; 5] = {
    use Phase::*;
    [ChangesAndFaults, Faults, ChangesAndFaults, Faults, Calm]
};

/// So few retries that faults lead to slow ones too, and to failed runs.
const PROVIDER: &str = r#"
    [fleet]
    lease = "${LEASE}"
    max_recoveries = 1000
    [provider.model]
    url = "${PROVIDER_URL}"
    breaker.failures = 100000
    fast_retry = { calls = 2, initial = "1ms", rate_limited = "1ms" }
    slow_retry = { attempts = 2, initial = "10ms" }
    rules = [{ when = "status == 410", is = "reset" }]
"#;
const SCHEMA: &str = "create table mirror (
    seed bigint, id bigint, version bigint, deleted boolean, seen_in bigint, primary key (seed, id))";

/// Says what is wrong, if anything, after a run has ended.
fn judge(api: &mut Api, phase: Phase, run: &Value, stored: &Value) -> Option<String> {
    let is_level = run["state"] == "succeeded" && phase != Phase::ChangesAndFaults;
    if api.shape.has_orders
        && let Some(wrong) = orders::judge(api, stored, is_level)
    {
        return Some(format!("after the run with {phase:?}, {wrong}"));
    }
    if run["state"] != "succeeded" {
        // Only a fault of the provider's is an excuse.
        let (category, message) = (&run["error"]["category"], run["error"]["message"].as_str());
        let is_excused = phase != Phase::Calm
            && category != "write"
            && message.is_some_and(|message| !message.is_empty());
        return (!is_excused).then(|| format!("the run with {phase:?} ended as {run}"));
    }
    let ours: &BTreeSet<Row> = &serde_json::from_value(stored["rows"].clone()).unwrap();
    let theirs = api.model.rows();
    (is_level && !api.shape.has_orders && *ours != theirs).then(|| {
        let (missing, extra) = (&theirs - ours, ours - &theirs);
        format!("the run with {phase:?} succeeded without {missing:?} and with {extra:?}")
    })
}

/// Plays the seeds on one fleet, as a task each.
async fn play(seeds: &[u64], has_orders: bool) -> Outcome {
    let apis: BTreeMap<_, _> =
        seeds.iter().map(|&seed| (seed, Api::new(seed, has_orders))).collect();
    let tasks: String = apis.iter().map(|(&seed, api)| api.shape.task(seed)).collect();
    let apis = Arc::new(Mutex::new(apis));
    let served = apis.clone();
    let provider = Provider::start(move |call: Call| {
        let seed = call.path[1..].parse().unwrap();
        std::future::ready(served.lock().unwrap().get_mut(&seed).unwrap().answer(&call))
    })
    .await;
    let (schema, lease) = if has_orders { (orders::SCHEMA, "4s") } else { (SCHEMA, "15s") };
    let fleet = Fleet::builder(&format!("{PROVIDER}{tasks}")).setup(schema).env("LEASE", lease);
    let fleet = fleet.provider(&provider).start().await;
    let (mut workers, _coordinator) = tokio::join!(fleet.workers(2), fleet.coordinator());

    let mut outcome = Outcome::default();
    for phase in RUNS {
        apis.lock().unwrap().values_mut().for_each(|api| api.begin(phase));
        let all = format!("unnest(array{seeds:?}) seed");
        let calls = provider.count();
        let params = if has_orders { "jsonb_build_object('seed', seed)" } else { "'{}'" };
        fleet
            .execute(&format!("select syncfleet.enqueue('seed' || seed, {params}) from {all}"))
            .await;
        if has_orders && phase != Phase::Calm {
            // Each seed makes a call at least. One kill is all, since jobs that outlive two go on one at a time.
            provider.wait_for_calls(calls + seeds.len()).await;
            workers.rotate_left(1);
            workers[0].kill().await;
            workers[0] = fleet.worker().await;
        }
        fleet.wait_until_idle().await;

        let runs = "select distinct on (task) substr(task, 5)::bigint as seed, state, error
            from syncfleet.runs order by task, id desc";
        let mirrored = "array(select array[id, version] from mirror where seed = run.seed) as rows";
        let stored = if has_orders { orders::STORED } else { mirrored };
        let ends = fleet.rows(&format!("select seed, run, {stored} from ({runs}) run")).await;
        assert_eq!(ends.as_array().unwrap().len(), seeds.len());
        let mut apis = apis.lock().unwrap();
        for end in ends.as_array().unwrap() {
            let (seed, run) = (end["seed"].as_u64().unwrap(), &end["run"]);
            let api = apis.get_mut(&seed).unwrap();
            api.history.push(format!("-- {run}"));
            outcome.dealt.extend(&api.dealt);
            outcome.failed_runs += usize::from(run["state"] != "succeeded");
            if let Some(wrong) = judge(api, phase, run, end) {
                let verdict = format!("COMPLETENESS_SEEDS={seed} {:?}: {wrong}", api.shape);
                outcome.broken.entry(seed).or_insert((verdict, api.history.join("\n")));
            }
        }
    }
    outcome.recoveries = fleet.count("syncfleet.attempts where outcome = 'expired'").await;
    outcome.outdated = apis.lock().unwrap().values().map(|api| api.outdated).sum();
    outcome
}

#[derive(Default)]
struct Outcome {
    /// What first went wrong with a seed, and its history until then.
    broken: BTreeMap<u64, (String, String)>,
    dealt: BTreeSet<provider::Fault>,
    failed_runs: usize,
    outdated: usize,
    recoveries: i64,
}

#[tokio::test]
async fn once_changes_stop_a_run_that_succeeds_leaves_the_tables_equal() {
    play_all(false).await;
}

#[tokio::test]
async fn so_it_does_with_deletions_children_bad_rows_and_old_versions_under_kills() {
    play_all(true).await;
}

async fn play_all(has_orders: bool) {
    let in_a_fleet = if has_orders { SEEDS_IN_A_FLEET / 2 } else { SEEDS_IN_A_FLEET };
    let chosen = std::env::var("COMPLETENESS_SEEDS");
    let chosen = chosen.unwrap_or_else(|_| format!("0-{}", in_a_fleet - 1));
    let (first, last) = chosen.split_once('-').unwrap_or((&chosen, &chosen));
    let seeds = Vec::from_iter(first.parse::<u64>().unwrap()..=last.parse().unwrap());
    assert!(!seeds.is_empty(), "no seed lies between {first} and {last}");

    for seeds in seeds.chunks(in_a_fleet) {
        let Outcome { broken, dealt, failed_runs, outdated, recoveries } =
            play(seeds, has_orders).await;

        for (verdict, history) in broken.values().take(HISTORIES_SHOWN) {
            println!("---- {verdict}\n{history}");
        }
        let verdicts = Vec::from_iter(broken.values().map(|(verdict, _)| verdict.as_str()));
        assert!(broken.is_empty(), "{} seeds broke:\n{}", broken.len(), verdicts.join("\n"));
        let runs = seeds.len() * RUNS.len();
        println!(
            "{failed_runs} of {runs} runs failed and said why; {outdated} old versions, {recoveries} recoveries"
        );
        if seeds.len() == in_a_fleet {
            assert_eq!(dealt, FAULTS.into());
            assert!(!has_orders || outdated > 0 && recoveries > 0);
            assert!(failed_runs < runs / 5, "too few runs were left to compare");
        }
    }
}
