//! The worker's `--concurrency`, shared among providers so that a slow one cannot take it all.

use std::sync::{Arc, Mutex};

use syncfleet_shared::locked;
use tokio::sync::Notify;

pub struct Slots {
    capacity: usize,
    /// What each provider can always get, whatever the others are doing.
    reserve: usize,
    used: Mutex<Vec<usize>>,
    freed: Notify,
}

impl Slots {
    pub fn new(capacity: usize, providers: usize) -> Self {
        let reserve =
            if capacity >= 2 * providers { (capacity / (4 * providers.max(1))).max(1) } else { 0 };
        Self { capacity, reserve, used: Mutex::new(vec![0; providers]), freed: Notify::new() }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn in_use(&self) -> usize {
        locked(&self.used).iter().sum()
    }

    /// Waits for at least one slot, and takes up to `most`.
    pub async fn take(self: &Arc<Self>, provider: usize, most: usize) -> Taken {
        loop {
            let freed = self.freed.notified();
            if let count @ 1.. = self.take_now(provider, most) {
                return Taken { slots: self.clone(), provider, count };
            }
            freed.await;
            // The jobs that were committed together with the first are about to free theirs.
            tokio::task::yield_now().await;
        }
    }

    fn take_now(&self, provider: usize, most: usize) -> usize {
        let mut used = locked(&self.used);
        let claimed = |(other, used): (usize, &usize)| {
            if other == provider { *used } else { self.reserve.max(*used) }
        };
        let count =
            self.capacity.saturating_sub(used.iter().enumerate().map(claimed).sum()).min(most);
        used[provider] += count;
        count
    }
}

/// Given back when dropped.
pub struct Taken {
    slots: Arc<Slots>,
    provider: usize,
    count: usize,
}

impl Taken {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn split_one(&mut self) -> Self {
        let count = self.count.min(1);
        self.count -= count;
        Self { slots: self.slots.clone(), provider: self.provider, count }
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        if self.count > 0 {
            locked(&self.slots.used)[self.provider] -= self.count;
            self.slots.freed.notify_waiters();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_busy_provider_leaves_slots_for_the_others() {
        let slots = Arc::new(Slots::new(64, 2));
        let busy = slots.take(0, usize::MAX).await;
        assert_eq!((busy.count(), slots.take(1, usize::MAX).await.count()), (56, 8));
        drop(busy);
        assert_eq!(slots.in_use(), 0);
    }

    #[tokio::test]
    async fn a_lone_provider_or_a_tiny_worker_reserves_nothing() {
        assert_eq!(Arc::new(Slots::new(64, 1)).take(0, usize::MAX).await.count(), 64);
        assert_eq!(Arc::new(Slots::new(1, 3)).take(2, usize::MAX).await.count(), 1);
    }
}
