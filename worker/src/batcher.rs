//! Lets many jobs share one round trip: whatever arrives during a batch makes up the next.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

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
}
