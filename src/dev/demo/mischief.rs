//! What the demo makes go wrong: some calls fail, and one hangs until its worker has been killed.

use std::{collections::HashSet, sync::Mutex, time::Duration};

use syncfleet_shared::locked;
use tokio::sync::SetOnce;

/// One new request in this many fails. Its repeat does not, so the demo always completes.
const FAILING: usize = 7;
const LATENCY: Duration = Duration::from_millis(40);

#[derive(Clone, Copy)]
pub enum Fault {
    ServerError,
    BugInside200,
    CutOff,
    Timeout,
    GatewayPage,
}

const FAULTS: [Fault; 5] =
    [Fault::ServerError, Fault::BugInside200, Fault::CutOff, Fault::Timeout, Fault::GatewayPage];

/// The call that is left hanging.
#[derive(Debug)]
pub struct Trapped {
    pub key: String,
    pub target: String,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub calls: usize,
    pub failed: usize,
}

#[derive(Default)]
pub struct Mischief {
    seen: Mutex<(HashSet<String>, Tally)>,
    pub trapped: SetOnce<Trapped>,
}

impl Mischief {
    /// Delays a call and picks its fault, if any. The first call in the middle of a job never returns.
    pub async fn meddle(&self, target: &str, key: &str, mid_job: bool) -> Option<Fault> {
        let fault = self.pick_fault(target);
        let call = Trapped { key: key.to_owned(), target: target.to_owned() };
        if fault.is_none() && mid_job && self.trapped.set(call).is_ok() {
            std::future::pending::<()>().await;
        }
        tokio::time::sleep(LATENCY).await;
        fault
    }

    pub fn tally(&self) -> Tally {
        locked(&self.seen).1
    }

    fn pick_fault(&self, target: &str) -> Option<Fault> {
        let (targets, tally) = &mut *locked(&self.seen);
        tally.calls += 1;
        (targets.insert(target.to_owned()) && targets.len() % FAILING == 0).then(|| {
            tally.failed += 1;
            FAULTS[tally.failed % FAULTS.len()]
        })
    }
}
