//! Sharing something scarce among tasks. A lone task may take all of it, so none is set aside.
//!
//! What a stuck task holds cannot be taken back. So a task that holds little may borrow a little
//! beyond the capacity, and whatever is freed goes first to whoever holds least.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex},
};

use syncfleet_shared::locked;
use tokio::sync::oneshot;

/// Who holds how much. Tasks go by their index in the config.
pub struct Holdings {
    capacity: usize,
    overdraft: usize,
    held: HashMap<usize, usize>,
    total: usize,
}

impl Holdings {
    pub fn new(capacity: usize, overdraft: usize) -> Self {
        Self { capacity, overdraft, held: HashMap::new(), total: 0 }
    }

    pub fn of(&self, task: usize) -> usize {
        self.held.get(&task).copied().unwrap_or(0)
    }

    pub fn total(&self) -> usize {
        self.total
    }

    pub fn free(&self) -> usize {
        self.capacity.saturating_sub(self.total)
    }

    /// What a task may take beyond the capacity: up to an equal share, and up to half of the
    /// overdraft that the others have left, since it may get stuck too.
    pub fn loan(&self, task: usize) -> usize {
        let held = self.of(task);
        let share = (self.capacity / (self.held.len() + usize::from(held == 0))).max(1);
        let left = self.overdraft.saturating_sub(self.total.saturating_sub(self.capacity));
        share.saturating_sub(held).min(left.saturating_sub(held).div_ceil(2))
    }

    pub fn add(&mut self, task: usize, amount: usize) {
        if amount > 0 {
            *self.held.entry(task).or_default() += amount;
            self.total += amount;
        }
    }

    pub fn remove(&mut self, task: usize, amount: usize) {
        match self.of(task).saturating_sub(amount) {
            0 => self.held.remove(&task),
            rest => self.held.insert(task, rest),
        };
        self.total -= amount;
    }
}

/// A weighted semaphore that is fair between tasks, and first come, first served within one.
pub struct Shares(Mutex<State>);

struct State {
    holdings: Holdings,
    lines: HashMap<usize, VecDeque<Waiter>>,
    arrivals: u64,
}

struct Waiter {
    arrival: u64,
    amount: usize,
    answer: oneshot::Sender<Share>,
}

impl Shares {
    pub fn new(capacity: usize, overdraft: usize) -> Arc<Self> {
        let holdings = Holdings::new(capacity, overdraft);
        Arc::new(Self(Mutex::new(State { holdings, lines: HashMap::new(), arrivals: 0 })))
    }

    /// An amount above the capacity waits until nothing else is held.
    pub async fn take(self: &Arc<Self>, task: usize, amount: usize) -> Share {
        let (answer, share) = oneshot::channel();
        {
            let mut state = locked(&self.0);
            state.arrivals += 1;
            let waiter = Waiter { arrival: state.arrivals, amount, answer };
            state.lines.entry(task).or_default().push_back(waiter);
        }
        self.hand_out();
        share.await.unwrap_or_else(|_| Share { shares: self.clone(), task, amount: 0 })
    }

    fn hand_out(self: &Arc<Self>) {
        // The lock is not held while a share is sent, or dropped because its waiter has gone.
        while let Some((task, Waiter { amount, answer, .. })) = self.grant() {
            if let Err(mut unwanted) = answer.send(Share { shares: self.clone(), task, amount }) {
                locked(&self.0).holdings.remove(task, std::mem::take(&mut unwanted.amount));
            }
        }
    }

    fn grant(&self) -> Option<(usize, Waiter)> {
        let State { holdings, lines, .. } = &mut *locked(&self.0);
        lines.retain(|_, line| {
            while line.pop_front_if(|waiter| waiter.answer.is_closed()).is_some() {}
            !line.is_empty()
        });
        let first = |(&task, line): (&usize, &VecDeque<Waiter>)| {
            line.front().map(|first| (holdings.of(task), first.arrival, task, first.amount))
        };
        let mut firsts = Vec::from_iter(lines.iter().filter_map(first));
        firsts.sort_unstable();
        // Only the neediest gets what is free, or small amounts would starve a large one.
        let fits = |&(rank, (.., task, amount)): &(usize, (usize, u64, usize, usize))| {
            rank == 0 && (amount <= holdings.free() || holdings.total() == 0)
                || amount <= holdings.loan(task)
        };
        let (_, (.., task, amount)) = firsts.into_iter().enumerate().find(fits)?;
        holdings.add(task, amount);
        Some((task, lines.get_mut(&task)?.pop_front()?))
    }
}

/// Given back when dropped.
pub struct Share {
    shares: Arc<Shares>,
    task: usize,
    amount: usize,
}

impl Drop for Share {
    fn drop(&mut self) {
        if self.amount > 0 {
            locked(&self.shares.0).holdings.remove(self.task, self.amount);
            self.shares.hand_out();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, poll};

    use super::*;

    #[test]
    fn each_task_that_gets_stuck_leaves_some_of_the_overdraft_to_the_next() {
        let mut holdings = Holdings::new(64, 16);
        holdings.add(0, 64);
        let mut borrow = |task| {
            while let loan @ 1.. = holdings.loan(task) {
                holdings.add(task, loan);
            }
            holdings.of(task)
        };
        assert_eq!([0, 1, 2, 3, 4, 5, 6].map(&mut borrow), [64, 8, 4, 2, 1, 1, 0]);
    }

    #[tokio::test]
    async fn a_lone_task_takes_all_and_what_it_frees_goes_to_the_one_that_holds_least() {
        let shares = Shares::new(3, 1);
        let mut hogged = Vec::from_iter((0..3).map(|_| shares.take(0, 1).now_or_never().unwrap()));
        let (mut hog, mut other) = (shares.take(0, 1).boxed(), shares.take(1, 1).boxed());
        assert!(poll!(&mut hog).is_pending());

        let borrowed = shares.take(2, 1).now_or_never().unwrap();
        assert!(poll!(&mut other).is_pending());
        hogged.pop();
        let other = other.now_or_never().unwrap();
        drop(borrowed);
        assert!(poll!(&mut hog).is_pending());

        drop(other);
        assert!(poll!(&mut hog).is_ready());
    }

    #[tokio::test]
    async fn a_waiter_that_has_gone_holds_nothing() {
        let shares = Shares::new(1, 0);
        let held = shares.take(0, 1).await;
        assert!(shares.take(1, 1).now_or_never().is_none());
        drop(held);
        assert!(shares.take(2, 5).now_or_never().is_some());
    }
}
