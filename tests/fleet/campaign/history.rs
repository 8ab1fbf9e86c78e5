//! What was done to the fleet and when, and which calls that excuses.

use std::time::{Duration, Instant};

use crate::support::Call;

/// A time in which calls may overlap or overshoot a budget.
struct Window {
    from: Instant,
    to: Instant,
    /// `None` for the calls of every process.
    process: Option<String>,
}

pub struct History {
    began: Instant,
    events: Vec<(Instant, String)>,
    windows: Vec<Window>,
}

impl History {
    pub fn new() -> Self {
        Self { began: Instant::now(), events: Vec::new(), windows: Vec::new() }
    }

    pub fn note(&mut self, event: &str) {
        self.events.push((Instant::now(), event.to_owned()));
    }

    /// Excuses the calls that were open at any time between `from` and `grace` from now.
    pub fn excuse(&mut self, from: Instant, grace: Duration, process: Option<&str>) {
        let process = process.map(str::to_owned);
        self.windows.push(Window { from, to: Instant::now() + grace, process });
    }

    pub fn excuses(&self, call: &Call) -> bool {
        self.windows.iter().any(|Window { from, to, process }| {
            call.arrived <= *to
                && call.ended.is_none_or(|ended| ended >= *from)
                && process.as_deref().is_none_or(|name| call.header("x-process") == Some(name))
        })
    }

    /// The events and the provider's calls, in order of time.
    pub fn tell(&self, calls: &[Call]) -> String {
        let calls = calls.iter().map(|call| {
            let (number, process) = (call.number, call.header("x-process").unwrap_or_default());
            let took = call.ended.map(|ended| (ended - call.arrived).as_millis());
            let (target, status) = (&call.target, call.status);
            (
                call.arrived,
                format!("  call {number}, {process}: {target} -> {status:?}, {took:?} ms"),
            )
        });
        let mut lines: Vec<_> = self.events.iter().cloned().chain(calls).collect();
        lines.sort();
        let line = |(at, text): &(Instant, String)| {
            format!("{:>8.3} {text}\n", (*at - self.began).as_secs_f64())
        };
        lines.iter().map(line).collect()
    }
}
