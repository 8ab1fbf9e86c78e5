//! Everything that one worker's loops and jobs share.

use std::{collections::HashMap, net::SocketAddr, sync::Arc};

use syncfleet_shared::{
    Stores,
    config::{Task, Work},
    observe::metrics::TaskMetrics,
};
use tokio::sync::{Notify, Semaphore};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Options, WorkerError,
    batcher::{self, Batcher, Inbox},
    cycle::{
        commit::{Commit, CommitResult},
        settle::Settle,
        slots::Slots,
    },
    job::Handler,
    lease::Leases,
    probes::Pulse,
    provider::served::Queue,
    write::Upserter,
};

/// Connections that the user's SQL leaves free for starts, commits and presence.
const CONTROL_CONNECTIONS: usize = 3;

/// A task that this worker can execute.
pub struct Known {
    pub task: Arc<Task>,
    pub upserter: Option<Upserter>,
    pub handler: Option<Handler>,
    pub metrics: TaskMetrics,
}

pub struct Engine {
    pub id: String,
    pub stores: Stores,
    pub listen: Option<SocketAddr>,
    /// The heartbeat thread's.
    pub pulse: Pulse,
    pub tasks: HashMap<String, Arc<Known>>,
    pub queues: Vec<Arc<Queue>>,
    pub slots: Arc<Slots>,
    pub leases: Arc<Leases>,
    pub commits: Batcher<Commit, CommitResult>,
    /// One for each transaction with the user's SQL in it.
    pub writers: Arc<Semaphore>,
    /// Held by the one job at a time that may have killed a worker before.
    pub suspect: Arc<Semaphore>,
    pub limits_changed: Notify,
    /// The claim loops, and each job until it has been settled.
    pub jobs: TaskTracker,
    /// Cancelled when the worker's own future is gone.
    pub abandoned: CancellationToken,
}

pub struct Inboxes {
    pub commits: Inbox<Commit, CommitResult>,
    /// In the order of the queues.
    pub settlements: Vec<Inbox<Settle, ()>>,
}

impl Engine {
    pub fn new(stores: Stores, options: Options) -> Result<(Arc<Self>, Inboxes), WorkerError> {
        let config = stores.config.clone();
        let Options { concurrency, listen, mut handlers } = options;
        let mut tasks = HashMap::new();
        for (name, task) in &config.tasks {
            let handled = matches!(task.work, Work::Handler);
            let handler = if handled { handlers.remove(name) } else { None };
            // Without its handler, the task is left to a worker that has it.
            if handler.is_some() || !handled {
                let upserter = task.upsert.as_ref().map(Upserter::new);
                tasks.insert(
                    name.clone(),
                    Arc::new(Known {
                        task: task.clone(),
                        upserter,
                        handler,
                        metrics: TaskMetrics::new(name),
                    }),
                );
            }
        }
        if let Some(name) = handlers.keys().next() {
            return Err(WorkerError::Setup(format!(
                "`{name}` has a handler, but is no task with `handler = true`"
            )));
        }

        let (mut queues, mut settlements) = (Vec::new(), Vec::new());
        for (provider, names) in stores.tasks_by_provider() {
            let served: Vec<_> =
                names.iter().filter_map(|name| Some(tasks.get(*name)?.task.as_ref())).collect();
            if !served.is_empty() {
                let (batcher, inbox) = batcher::new();
                queues.push(Arc::new(Queue::new(
                    &config,
                    provider,
                    queues.len(),
                    &served,
                    batcher,
                )?));
                settlements.push(inbox);
            }
        }

        let (commits, commit_inbox) = batcher::new();
        let writers = config.fleet.database_connections.saturating_sub(CONTROL_CONNECTIONS).max(1);
        let engine = Self {
            id: worker_id(),
            stores,
            listen,
            pulse: Pulse::default(),
            tasks,
            slots: Arc::new(Slots::new(concurrency, queues.len())),
            queues,
            leases: Arc::default(),
            commits,
            writers: Arc::new(Semaphore::new(writers)),
            suspect: Arc::new(Semaphore::new(1)),
            limits_changed: Notify::new(),
            jobs: TaskTracker::new(),
            abandoned: CancellationToken::new(),
        };
        Ok((Arc::new(engine), Inboxes { commits: commit_inbox, settlements }))
    }

    /// Returns at once unless PostgreSQL is out. The presence loop notices when it is back.
    pub async fn postgres_is_up(&self) {
        while !self.stores.postgres.is_up() {
            tokio::time::sleep(crate::batcher::RETRY).await;
        }
    }
}

/// Such as `worker-7d9f-x2k:1:9f86d081`: the pod or host, the process, and what makes it unique.
fn worker_id() -> String {
    let host = std::env::var("HOSTNAME").map(|host| host + ":").unwrap_or_default();
    format!("{host}{}:{:08x}", std::process::id(), rand::random::<u32>())
}
