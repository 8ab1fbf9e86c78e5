//! `limits.replies`: the memory for all the replies of one worker, and who waits for it.
//!
//! A reply's size may be unknown until its end, so jobs wait while they hold some. To keep them
//! from waiting for each other, one reply at a time may pass the bound. That right goes to a task
//! that has no other reply under way, so a task that is stuck keeps no other from moving.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use syncfleet_shared::{
    locked,
    observe::metrics::ReplyMetrics,
    store::{Fault, Trouble},
};
use tokio::sync::oneshot;

/// Each task may hold this much whatever the others hold, so that small replies do not wait.
const LITTLE: usize = 4 << 20;
/// A wait shorter than this is no obstacle.
const LONG_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Memory(Arc<Pool>);

struct Pool {
    rooms: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    limit: usize,
    held: usize,
    tasks: Vec<Account>,
    /// By room, so the oldest first.
    waiting: BTreeMap<u64, Waiter>,
    /// The task and bytes of each room whose job waits for the budget, and so for other calls.
    parked: BTreeMap<u64, (usize, usize)>,
    /// The room that may pass the bound, until it is given up.
    overdrawn: Option<u64>,
}

struct Account {
    name: String,
    held: usize,
    /// The part of `held` whose jobs wait for more.
    stalled: usize,
    /// What its next reply is likely to take.
    expected: usize,
    metrics: ReplyMetrics,
}

struct Waiter {
    task: usize,
    has: usize,
    wants: usize,
    since: Instant,
    has_called: bool,
    /// Dropped to wake the job.
    _wake: oneshot::Sender<()>,
}

/// One task's access to the memory.
pub struct TaskMemory {
    pool: Arc<Pool>,
    task: usize,
}

/// The memory of one reply. Dropping it gives that back.
pub struct Room {
    share: TaskMemory,
    id: u64,
    /// Including what it waits for.
    bytes: usize,
    has_called: bool,
}

impl Memory {
    pub fn new(limit: usize) -> Self {
        let state = Mutex::new(State { limit, ..State::default() });
        Self(Arc::new(Pool { rooms: AtomicU64::new(0), state }))
    }

    pub fn share(&self, task: &str) -> TaskMemory {
        let tasks = &mut locked(&self.0.state).tasks;
        let metrics = ReplyMetrics::new(task);
        tasks.push(Account { name: task.into(), held: 0, stalled: 0, expected: 0, metrics });
        TaskMemory { pool: self.0.clone(), task: tasks.len() - 1 }
    }

    /// One for each task whose jobs have long waited for memory.
    pub fn faults(&self) -> Vec<Fault> {
        let state = locked(&self.0.state);
        let late = state.waiting.values().filter(|waiter| waiter.since.elapsed() > LONG_WAIT);
        let names = BTreeSet::from_iter(late.map(|waiter| &state.tasks[waiter.task].name));
        let message = |name| format!("jobs of {name} wait for memory: `limits.replies` is taken");
        names.into_iter().map(|name| Trouble::ReplyMemory.because(message(name))).collect()
    }
}

impl TaskMemory {
    pub fn room(&self) -> Room {
        let id = self.pool.rooms.fetch_add(1, Ordering::Relaxed);
        Room {
            share: Self { pool: self.pool.clone(), task: self.task },
            id,
            bytes: 0,
            has_called: false,
        }
    }

    /// What to hold before a call. Zero unless the task's last replies were large.
    pub fn expected(&self) -> usize {
        let expected = locked(&self.pool.state).tasks[self.task].expected;
        if expected > LITTLE { expected + expected / 8 } else { 0 }
    }
}

impl Room {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Grows to at least `bytes`. If that takes a wait, it must end before the room is used again.
    pub fn grow(&mut self, bytes: usize) -> Option<impl Future<Output = ()> + use<>> {
        if bytes <= self.bytes {
            return None;
        }
        let (task, has) = (self.share.task, std::mem::replace(&mut self.bytes, bytes));
        let mut state = locked(&self.share.pool.state);
        if state.waiting.is_empty() && state.held + (bytes - has) <= state.limit
            || state.tasks[task].held + (bytes - has) <= LITTLE
            || state.overdrawn == Some(self.id)
        {
            state.resize(task, has, bytes);
            return None;
        }
        let (wake, woken) = oneshot::channel();
        state.tasks[task].stalled += has;
        state.tasks[task].metrics.waiting.inc();
        let (since, has_called) = (Instant::now(), self.has_called);
        let waiter = Waiter { task, has, wants: bytes, since, has_called, _wake: wake };
        state.waiting.insert(self.id, waiter);
        state.admit();
        state.waiting.contains_key(&self.id).then_some(async { _ = woken.await })
    }

    /// Waits for the budget. A call in flight may have to end first, so it must not wait for this room.
    pub async fn parked<T>(&mut self, admission: impl Future<Output = T>) -> T {
        if self.bytes > 0 {
            let mut state = locked(&self.share.pool.state);
            state.parked.insert(self.id, (self.share.task, self.bytes));
            state.admit();
        }
        let admitted = admission.await;
        locked(&self.share.pool.state).parked.remove(&self.id);
        self.has_called = true;
        admitted
    }

    /// Gives back all but what the reply `took`.
    pub fn settle(&mut self, took: usize) {
        let (task, kept) = (self.share.task, took.min(self.bytes));
        let mut state = locked(&self.share.pool.state);
        state.tasks[task].expected = took.max(state.tasks[task].expected / 2);
        if kept < self.bytes {
            state.resize(task, std::mem::replace(&mut self.bytes, kept), kept);
        }
        // Its write may be blocked for long. So another task may pass the bound too, if it is by little.
        if state.held <= state.limit + state.limit / 4 {
            state.overdrawn.take_if(|id| *id == self.id);
        }
        state.admit();
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        let mut state = locked(&self.share.pool.state);
        let has = state.dismiss(self.id).map_or(self.bytes, |waiter| waiter.has);
        state.resize(self.share.task, has, 0);
        state.parked.remove(&self.id);
        state.overdrawn.take_if(|id| *id == self.id);
        state.admit();
    }
}

impl State {
    fn resize(&mut self, task: usize, from: usize, to: usize) {
        let account = &mut self.tasks[task];
        (self.held, account.held) = (self.held - from + to, account.held - from + to);
        account.metrics.bytes.set(account.held as i64);
    }

    fn dismiss(&mut self, room: u64) -> Option<Waiter> {
        let waiter = self.waiting.remove(&room)?;
        self.tasks[waiter.task].stalled -= waiter.has;
        self.tasks[waiter.task].metrics.waiting.dec();
        Some(waiter)
    }

    fn admit(&mut self) {
        while let Some(waiter) = self.next().and_then(|room| self.dismiss(room)) {
            self.resize(waiter.task, waiter.has, waiter.wants);
        }
    }

    /// Each task's oldest waiter has its turn, and the task that holds the least goes first.
    fn next(&mut self) -> Option<u64> {
        let mut seen = BTreeSet::new();
        let oldest = Vec::from_iter(self.waiting.iter().filter(|(_, it)| seen.insert(it.task)));
        let fitting = oldest.iter().filter(|(_, waiter)| {
            let more = waiter.wants - waiter.has;
            self.held + more <= self.limit || self.tasks[waiter.task].held + more <= LITTLE
        });
        if let Some((room, _)) = fitting.min_by_key(|(_, waiter)| self.tasks[waiter.task].held) {
            return Some(**room);
        }
        let calling = self.waiting.iter().filter(|(_, waiter)| waiter.has_called);
        let (&room, _) = calling.chain(oldest).find(|(_, waiter)| self.may_pass(waiter))?;
        Some(*self.overdrawn.insert(room))
    }

    /// If nothing else of its task moves. To a call in flight, parked rooms do not.
    fn may_pass(&self, waiter: &Waiter) -> bool {
        let parked = self.parked.iter().filter(|_| waiter.has_called);
        let own = parked.clone().filter(|(_, (task, _))| *task == waiter.task);
        let Account { held, stalled, .. } = self.tasks[waiter.task];
        held == stalled + own.map(|(_, (_, bytes))| bytes).sum::<usize>()
            && self.overdrawn.is_none_or(|room| parked.clone().any(|(id, _)| *id == room))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const MIB: usize = 1 << 20;

    fn holding(share: &TaskMemory, bytes: usize) -> Room {
        let mut room = share.room();
        assert!(room.grow(bytes).is_none(), "it has to wait");
        room
    }

    #[test]
    fn a_task_that_holds_everything_keeps_only_itself_waiting() {
        let memory = Memory::new(100 * MIB);
        let [stuck, small, large] = ["stuck", "small", "large"].map(|task| memory.share(task));
        let (first, mut second) = (holding(&stuck, 100 * MIB), stuck.room());
        let mut wait = Box::pin(second.grow(50 * MIB).unwrap());

        let others = (holding(&large, 80 * MIB), holding(&small, MIB), holding(&small, MIB));
        assert!(large.room().grow(80 * MIB).is_some());
        drop(others);

        assert!(wait.as_mut().now_or_never().is_none());
        drop(first);
        assert!(wait.now_or_never().is_some());
        drop(second);
        assert_eq!(locked(&memory.0.state).held, 0);
    }

    #[test]
    fn replies_that_all_need_more_pass_the_bound_one_at_a_time() {
        let share = Memory::new(90 * MIB).share("growing");
        let [mut a, mut b, mut c] = [(); 3].map(|()| holding(&share, 30 * MIB));
        let [oldest, mut next] = [&mut a, &mut b].map(|it| Box::pin(it.grow(70 * MIB).unwrap()));
        let mut last = Box::pin(c.grow(70 * MIB).unwrap());

        assert!(oldest.now_or_never().is_some() && a.grow(500 * MIB).is_none());
        assert!(next.as_mut().now_or_never().is_none());
        drop(a);
        assert!(next.now_or_never().is_some() && last.as_mut().now_or_never().is_none());
        drop(b);
        assert!(last.now_or_never().is_some());
    }

    #[test]
    fn an_empty_reply_or_a_slight_excess_gives_up_the_right_to_pass_the_bound() {
        let memory = Memory::new(100 * MIB);
        let [stuck, other] = ["stuck", "other"].map(|task| memory.share(task));
        for kept in [0, 110 * MIB] {
            let mut room = holding(&stuck, 110 * MIB);
            room.settle(kept);

            holding(&other, 200 * MIB);
        }
    }

    #[test]
    fn a_call_in_flight_does_not_wait_for_a_job_that_waits_for_the_budget() {
        let memory = Memory::new(100 * MIB);
        let [own, other] = ["own", "other"].map(|task| memory.share(task));
        for (share, bytes) in [(&own, 50 * MIB), (&other, 90 * MIB)] {
            let mut calling = holding(&own, 40 * MIB);
            calling.parked(async {}).now_or_never().unwrap();
            let (mut next, mut last) = (holding(share, bytes), share.room());
            let mut call = Box::pin(calling.grow(80 * MIB).unwrap());
            let reservation = last.grow(90 * MIB).unwrap();
            assert!(call.as_mut().now_or_never().is_none());

            assert!(next.parked(std::future::pending::<()>()).now_or_never().is_none());

            assert!(call.now_or_never().is_some() && reservation.now_or_never().is_none());
        }
    }
}
