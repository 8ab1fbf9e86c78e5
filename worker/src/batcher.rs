//! Lets many jobs share one round trip: whatever arrives during a batch makes up the next.

use std::time::Duration;

use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout_at},
};

/// The pause before asking a store again that did not answer.
pub const RETRY: Duration = Duration::from_millis(200);
const MAX_BATCH: usize = 1000;

pub type Waiter<In, Out> = (In, oneshot::Sender<Out>);

pub struct Batcher<In, Out>(mpsc::UnboundedSender<Waiter<In, Out>>);
pub struct Inbox<In, Out>(mpsc::UnboundedReceiver<Waiter<In, Out>>);

/// Unbounded, since each job has at most one item under way.
pub fn new<In, Out>() -> (Batcher<In, Out>, Inbox<In, Out>) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (Batcher(sender), Inbox(receiver))
}

impl<In, Out> Clone for Batcher<In, Out> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<In, Out> Batcher<In, Out> {
    /// `None` once the worker has gone.
    pub async fn submit(&self, item: In) -> Option<Out> {
        let (sender, answer) = oneshot::channel();
        self.0.send((item, sender)).ok()?;
        answer.await.ok()
    }
}

impl<In, Out> Inbox<In, Out> {
    pub async fn next(&mut self) -> Option<Vec<Waiter<In, Out>>> {
        let mut batch = Vec::new();
        self.0.recv_many(&mut batch, MAX_BATCH).await;
        // The jobs that were woken together with the first are about to arrive.
        while batch.len() < MAX_BATCH {
            tokio::task::yield_now().await;
            if self.0.is_empty() {
                break;
            }
            let room = MAX_BATCH - batch.len();
            self.0.recv_many(&mut batch, room).await;
        }
        (!batch.is_empty()).then_some(batch)
    }

    /// As [`Inbox::next`], but goes on gathering until the first of the items' times to leave.
    pub async fn next_by(&mut self, time: fn(&In) -> Instant) -> Option<Vec<Waiter<In, Out>>> {
        let mut batch = self.next().await?;
        let mut leave = batch.iter().map(|(item, _)| time(item)).min()?;
        while batch.len() < MAX_BATCH
            && leave > Instant::now()
            && let Ok(Some(waiter)) = timeout_at(leave, self.0.recv()).await
        {
            leave = leave.min(time(&waiter.0));
            batch.push(waiter);
        }
        Some(batch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_batch_waits_for_company_until_its_most_urgent_item_must_leave() {
        let (batcher, mut inbox) = new::<Instant, ()>();
        let send = |leave| batcher.0.send((leave, oneshot::channel().0)).unwrap();
        let mut batch = std::pin::pin!(inbox.next_by(|leave| *leave));

        for _ in 0..2 {
            send(Instant::now() + Duration::from_secs(3600));
            assert!(
                timeout_at(Instant::now() + Duration::from_millis(5), &mut batch).await.is_err()
            );
        }
        send(Instant::now());

        let batch = timeout_at(Instant::now() + Duration::from_secs(60), batch).await;
        assert_eq!(batch.unwrap().unwrap().len(), 3);
    }
}
