//! The fault campaign: a mixed load on a real fleet, seeded faults, and a checker.
//!
//! A seed fixes the faults and the client's choices. It does not fix the timing, so a failure may
//! take several goes to come back. `scripts/campaign` runs the tests that are ignored here.

mod checker;
mod client;
mod crowds;
mod forgery;
mod history;
mod nemesis;
mod provider;
mod rig;
mod sabotage;
mod slowlog;
mod squeeze;
mod storms;

use std::{fmt, time::Duration};

use futures_util::{StreamExt, stream};
use rand::{SeedableRng, rngs::StdRng};

use self::{
    checker::Violation,
    client::Client,
    nemesis::Nemesis,
    rig::{Rig, Role},
};
use crate::support::{DEADLINE, Database, Gate, Provider};

/// A seed spends most of its time waiting.
const SEEDS_AT_ONCE: usize = 2;

#[derive(Default)]
struct Figures {
    failed_seeds: Vec<u64>,
    faults: usize,
    runs: i64,
    scheduled: i64,
    calls: i64,
    excused_calls: i64,
    slowest_script: Duration,
}

impl Figures {
    fn plus(self, other: Self) -> Self {
        Self {
            failed_seeds: [self.failed_seeds, other.failed_seeds].concat(),
            faults: self.faults + other.faults,
            runs: self.runs + other.runs,
            scheduled: self.scheduled + other.scheduled,
            calls: self.calls + other.calls,
            excused_calls: self.excused_calls + other.excused_calls,
            slowest_script: self.slowest_script.max(other.slowest_script),
        }
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { faults, runs, calls, excused_calls, slowest_script, .. } = self;
        write!(f, "{faults} faults injected, {runs} runs checked, {calls} calls ")?;
        write!(f, "({excused_calls} free to overlap), slowest script {slowest_script:.1?}")
    }
}

async fn campaign(seed: u64, faults: usize) -> Figures {
    let provider = Provider::start(move |call| provider::moody(seed, call)).await;
    let mut rig = Rig::new(provider, Database::on_own_server(&[]).await, &[]).await;
    for role in [Role::Worker, Role::Worker, Role::Worker, Role::Coordinator, Role::Coordinator] {
        rig.add(role).await;
    }

    rig.fleet.execute("insert into ticking values (1), (2), (3)").await;

    let mut seeds = StdRng::seed_from_u64(seed);
    let (client, stop) = (Client::new(&rig, StdRng::from_rng(&mut seeds)), Gate::closed());
    let nemesis = async {
        let injected = Nemesis::new(&mut rig, StdRng::from_rng(&mut seeds)).run(faults).await;
        stop.open();
        injected
    };
    let (faults, ()) = tokio::join!(nemesis, client.run(stop));

    rig.history.note("all is healed");
    rig.fleet.execute("truncate ticking").await;
    let violations = checker::verdict(&mut rig, DEADLINE * 2).await;
    rig.read_slowlog().await;
    let figures = Figures {
        failed_seeds: if violations.is_empty() { Vec::new() } else { vec![seed] },
        faults,
        runs: rig.fleet.count("syncfleet.runs").await,
        scheduled: rig.fleet.count("syncfleet.runs where origin = 'schedule'").await,
        calls: rig.fleet.count("calls").await,
        excused_calls: rig.fleet.count("calls where excused").await,
        slowest_script: rig.slowest_script,
    };
    if !violations.is_empty() {
        explain(seed, &rig, &violations);
    }
    println!("seed {seed}: {figures}");
    figures
}

fn explain(seed: u64, rig: &Rig, violations: &[Violation]) {
    for (name, log) in rig.fleet.logs() {
        println!("---- seed {seed}, {name}\n{log}");
    }
    println!("---- the history of seed {seed}\n{}", rig.history.tell(&rig.provider.calls()));
    for (rule, evidence) in violations {
        println!("seed {seed} BROKE \"{rule}\": {evidence}");
    }
}

#[tokio::test]
async fn the_promises_hold_through_every_kind_of_fault() {
    let figures = campaign(0, nemesis::deck_size()).await;

    assert!(figures.failed_seeds.is_empty(), "try `scripts/campaign 0 {}`", nemesis::deck_size());
    assert!(figures.scheduled > 0, "no schedule ticked: {figures}");
    assert!(figures.runs > 20 && figures.calls > figures.excused_calls, "too idle: {figures}");
}

#[tokio::test]
#[ignore = "takes minutes: run scripts/campaign"]
async fn the_promises_hold_through_a_long_campaign() {
    let setting = |name| std::env::var(name).expect("scripts/campaign sets this");
    let (seeds, faults) = (setting("CAMPAIGN_SEEDS"), setting("CAMPAIGN_FAULTS").parse().unwrap());
    let (first, last) = seeds.split_once('-').unwrap_or((&seeds, &seeds));
    let seeds = first.parse().unwrap()..=last.parse().unwrap();
    assert!(!seeds.is_empty(), "no seed lies between {first} and {last}");

    let each = stream::iter(seeds.clone()).map(|seed| campaign(seed, faults));
    let all = each.buffer_unordered(SEEDS_AT_ONCE).collect::<Vec<_>>().await;

    let figures = all.into_iter().fold(Figures::default(), Figures::plus);
    println!("{} seeds: {figures}", seeds.count());
    assert!(figures.failed_seeds.is_empty(), "these seeds failed: {:?}", figures.failed_seeds);
}
