//! `run --wait`: following a run and its follow-ups to their end.

use std::{
    collections::BTreeSet,
    io::IsTerminal,
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressStyle};
use syncfleet_shared::{
    Stores,
    observe::reports::{self, Progress},
};

use super::Error;
use crate::terminal::{printable, say};

/// A log gets a line this often while something moves, and now and then while nothing does.
const MOVING: Duration = Duration::from_secs(2);
const STILL: Duration = Duration::from_secs(30);

/// Unless it is `verbose`, it leaves standard output alone.
pub async fn wait(
    stores: &Stores,
    task: &str,
    run: i64,
    limit: Option<Duration>,
    verbose: bool,
) -> Result<(), Error> {
    let style = ProgressStyle::with_template("{spinner} {bar:30} {pos}/{len} jobs {wide_msg}")
        .map_err(Error::failed)?;
    let mut waiting = Waiting {
        open: vec![run],
        unsuccessful: Vec::new(),
        verbose,
        bar: if verbose { ProgressBar::new(1).with_style(style) } else { ProgressBar::hidden() },
        began: Instant::now(),
        logged: (Instant::now(), String::new()),
    };
    let followed =
        tokio::time::timeout(limit.unwrap_or(Duration::MAX), waiting.follow(stores, task)).await;
    let Waiting { open, mut unsuccessful, bar, .. } = waiting;
    bar.finish_and_clear();
    let Ok(followed) = followed else {
        let limit = limit.unwrap_or_default();
        unsuccessful.extend(open.iter().map(|run| {
            format!(
                "run {run} has not ended after {limit:?}, and goes on: see `syncfleet show {run}`"
            )
        }));
        return Err(Error::timed_out(unsuccessful.join("\n")));
    };
    followed?;
    if unsuccessful.is_empty() { Ok(()) } else { Err(Error::failed(unsuccessful.join("\n"))) }
}

struct Waiting {
    open: Vec<i64>,
    unsuccessful: Vec<String>,
    verbose: bool,
    bar: ProgressBar,
    began: Instant,
    /// The last line for a log, and when that was.
    logged: (Instant, String),
}

impl Waiting {
    async fn follow(&mut self, stores: &Stores, task: &str) -> Result<(), Error> {
        if !reports::standing(&stores.postgres).await?.is_served(task) {
            eprintln!(
                "no running worker knows this task yet: start one, or restart it with this config"
            );
        }
        let (mut seen, mut ended_jobs) = (BTreeSet::from_iter(self.open.clone()), 0);
        while !self.open.is_empty() {
            tokio::time::sleep(Duration::from_millis(100)).await;
            let runs = match reports::progress(&stores.postgres, &self.open).await {
                Err(error) if error.is_outage() => {
                    self.log(error.to_string());
                    continue;
                }
                runs => runs?,
            };
            let (ended, going): (Vec<_>, Vec<_>) = runs.into_iter().partition(|run| run.is_final);
            self.open = going.iter().map(|run| run.id).collect();
            for run in ended {
                ended_jobs += run.jobs;
                self.open.extend(run.next.iter().filter(|id| seen.insert(**id)));
                self.ended(run);
            }
            self.going(ended_jobs, &going);
        }
        Ok(())
    }

    fn ended(&mut self, Progress { id, name, state, calls, rows, rejected, error, .. }: Progress) {
        let line = printable(&format!("run {id} {name} {state}"));
        if self.verbose {
            let rejected =
                if rejected > 0 { format!(", rejected: {rejected}") } else { String::new() };
            self.bar
                .suspend(|| say(format_args!("{line} (calls: {calls}, rows: {rows}{rejected})")));
        }
        if state == "failed" || state == "cancelled" {
            self.unsuccessful.push(format!("{line}: {}", printable(&error.unwrap_or_default())));
        }
    }

    fn going(&mut self, ended_jobs: i64, going: &[Progress]) {
        let jobs = ended_jobs + going.iter().map(|run| run.jobs).sum::<i64>();
        let done = ended_jobs + going.iter().map(|run| run.jobs_done).sum::<i64>();
        self.bar.set_length(jobs as u64);
        self.bar.set_position(done as u64);
        let names: Vec<_> = going.iter().map(|run| format!("{} {}", run.name, run.state)).collect();
        self.bar.set_message(printable(&names.join(", ")));

        let describe = |Progress { id, name, state, calls, rows, error, .. }: &Progress| {
            let error = error.as_ref().map(|error| format!(" after {error}")).unwrap_or_default();
            format!("run {id} {name} {state} (calls: {calls}, rows: {rows}){error}")
        };
        if !going.is_empty() {
            let runs = Vec::from_iter(going.iter().map(describe)).join("; ");
            self.log(format!("{done}/{jobs} jobs: {runs}"));
        }
    }

    /// Stands in for the bar, which only a terminal shows.
    fn log(&mut self, line: String) {
        let pause = if line == self.logged.1 { STILL } else { MOVING };
        if self.logged.0.elapsed() >= pause && !std::io::stderr().is_terminal() {
            eprintln!("after {}s, {}", self.began.elapsed().as_secs(), printable(&line));
            self.logged = (Instant::now(), line);
        }
    }
}
