//! How a store has been treating this process. Each change is logged once.
//!
//! An *outage* ends with the next answer. A *bar* is a fault of the setup that stops all work, and
//! only the check that finds it gone lifts it, since reads may succeed all along. A *refusal* is of
//! some commands only, and stops no others.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use super::trouble::Fault;
use crate::locked;

const MAX_CAUSES: usize = 5;
/// The log calls an outage over once nothing has failed for this long.
const CALM: Duration = Duration::from_secs(5);
/// How long a refusal is reported after it was last met, and how long it is not logged again.
const RECENT: Duration = Duration::from_secs(10);
const REMEMBERED: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub struct Health {
    store: &'static str,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    outage: Option<Fault>,
    /// The causes of this outage. The first is often just a dropped connection, and the next says why.
    logged: Vec<Fault>,
    bar: Option<Fault>,
    era: u64,
    refusals: Vec<(Fault, Instant)>,
    failed_at: Option<Instant>,
}

impl State {
    fn is_up(&self) -> bool {
        self.outage.is_none() && self.bar.is_none()
    }

    fn is_up_for(&self, time: Duration) -> bool {
        self.is_up() && self.failed_at.is_none_or(|at| at.elapsed() > time)
    }
}

impl Health {
    pub fn new(store: &'static str) -> Self {
        Self { store, state: Mutex::default() }
    }

    pub fn store(&self) -> &'static str {
        self.store
    }

    pub fn is_up(&self) -> bool {
        locked(&self.state).is_up()
    }

    pub fn is_up_for(&self, time: Duration) -> bool {
        locked(&self.state).is_up_for(time)
    }

    pub fn answered(&self) {
        let mut state = locked(&self.state);
        state.outage = None;
        if !state.logged.is_empty() && state.is_up_for(CALM) {
            state.logged.clear();
            tracing::info!("{} is back", self.store);
        }
    }

    /// A connection was closed. That is no outage, but the store may have restarted meanwhile.
    pub fn interrupted(&self) {
        locked(&self.state).failed_at = Some(Instant::now());
    }

    pub fn failed(&self, fault: Fault) {
        let mut state = locked(&self.state);
        if state.logged.len() < MAX_CAUSES && !state.logged.contains(&fault) {
            tracing::warn!(error = %fault, "{} is unavailable", self.store);
            state.logged.push(fault.clone());
        }
        (state.outage, state.failed_at) = (Some(fault), Some(Instant::now()));
    }

    pub fn refused(&self, fault: Fault) {
        let mut state = locked(&self.state);
        let is_news = state.is_up();
        state.refusals.retain(|(_, at)| at.elapsed() < REMEMBERED);
        if let Some((_, at)) = state.refusals.iter_mut().find(|(known, _)| *known == fault) {
            *at = Instant::now();
        } else if is_news {
            // A cause that differs each time must neither flood the log nor keep out later ones.
            if state.refusals.len() == MAX_CAUSES {
                state.refusals.retain(|(_, at)| at.elapsed() < RECENT);
            }
            if state.refusals.len() < MAX_CAUSES {
                tracing::warn!(error = %fault, "{} refuses some of our work", self.store);
                state.refusals.push((fault, Instant::now()));
            }
        }
    }

    pub fn bar(&self) -> Option<Fault> {
        locked(&self.state).bar.clone()
    }

    /// Rises whenever a bar comes or goes.
    pub fn era(&self) -> u64 {
        locked(&self.state).era
    }

    /// Takes the verdict of a check that began in `era`, unless a later one has overtaken it.
    pub fn checked(&self, era: u64, bar: Option<Fault>) {
        let mut state = locked(&self.state);
        if state.era == era && state.bar != bar {
            (state.bar, state.era, state.failed_at) = (bar, era + 1, Some(Instant::now()));
            state.refusals.clear();
        }
    }

    /// What is wrong now.
    pub fn faults(&self) -> Vec<Fault> {
        let state = locked(&self.state);
        if let Some(fault) = state.outage.as_ref().or(state.bar.as_ref()) {
            return vec![fault.clone()];
        }
        let recent = state.refusals.iter().filter(|(_, at)| at.elapsed() < RECENT);
        recent.map(|(fault, _)| fault.clone()).collect()
    }
}
