//! The connections of one pool, and how many of them the server has room for.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use sqlx::{Connection, PgConnection};
use tokio::{sync::Notify, time::timeout};

use crate::locked;

/// After this long with none coming back, a waiter tries for a connection beyond those allowed.
/// Whoever has the others may be waiting for it.
const OVERDUE: Duration = Duration::from_secs(1);
/// Crowding is logged again only after this long without it.
const LONG_WHILE: Duration = Duration::from_secs(600);
const FAREWELL: Duration = Duration::from_secs(1);

pub struct Connections {
    most: usize,
    state: Mutex<State>,
    /// Held by the first in line.
    line: tokio::sync::Mutex<()>,
    freed: Notify,
}

struct State {
    /// The last to come back is the first to go out, so that those not needed grow old.
    idle: Vec<Idle>,
    seats: usize,
    allowed: usize,
    crowded_at: Option<Instant>,
}

impl State {
    fn note_crowding(&mut self) {
        if self.crowded_at.replace(Instant::now()).is_none_or(|at| at.elapsed() > LONG_WHILE) {
            tracing::warn!("PostgreSQL has no connections to spare: working with fewer");
        }
    }
}

struct Idle {
    connection: PgConnection,
    since: Instant,
    era: u64,
}

/// The right to one connection.
pub struct Seat {
    connections: Arc<Connections>,
    pub era: u64,
}

impl Connections {
    pub fn new(most: usize) -> Arc<Self> {
        let state =
            Mutex::new(State { idle: Vec::new(), seats: 0, allowed: most, crowded_at: None });
        Arc::new(Self { most, state, line: Default::default(), freed: Notify::new() })
    }

    /// Comes with an idle connection if there is one of this `era`. An older one keeps the
    /// settings that it began with, such as being read-only.
    pub async fn take(self: &Arc<Self>, era: impl Fn() -> u64) -> (Seat, Option<PgConnection>) {
        let _first = self.line.lock().await;
        let mut is_overdue = false;
        loop {
            {
                let (era, mut state) = (era(), locked(&self.state));
                state
                    .idle
                    .extract_if(.., |idle| idle.era != era)
                    .for_each(|it| close(it.connection));
                let limit = if is_overdue { self.most } else { state.allowed };
                if !state.idle.is_empty() || state.seats < limit {
                    state.seats += 1;
                    let idle = state.idle.pop().map(|idle| idle.connection);
                    return (Seat { connections: self.clone(), era }, idle);
                }
            }
            is_overdue = timeout(OVERDUE, self.freed.notified()).await.is_err();
        }
    }

    /// The server has `spare` connections left. One is left for whoever has none.
    pub fn fit(&self, spare: usize) {
        let mut state = locked(&self.state);
        let open = state.seats + state.idle.len();
        state.allowed = (open + spare).saturating_sub(1).min(self.most).max(1);
        if spare <= 1 && state.allowed < self.most {
            state.note_crowding();
        }
        self.freed.notify_one();
    }

    pub fn close_idle(&self, longer_than: Duration) {
        let idle = &mut locked(&self.state).idle;
        let old = idle.extract_if(.., |idle| idle.since.elapsed() > longer_than);
        old.for_each(|idle| close(idle.connection));
    }
}

impl Seat {
    pub fn give_back(self, connection: PgConnection) {
        let mut state = locked(&self.connections.state);
        if state.seats + state.idle.len() > state.allowed {
            close(connection);
        } else {
            state.idle.push(Idle { connection, since: Instant::now(), era: self.era });
        }
    }

    /// The server had no room for this seat's connection. Returns whether there are others to wait for.
    pub fn refused(self) -> bool {
        let mut state = locked(&self.connections.state);
        let others = state.seats + state.idle.len() - 1;
        state.allowed = others.max(1);
        if others > 0 {
            state.note_crowding();
        }
        others > 0
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        locked(&self.connections.state).seats -= 1;
        self.connections.freed.notify_one();
    }
}

/// Says goodbye, or the server would log a lost client.
pub fn close(connection: PgConnection) {
    tokio::spawn(timeout(FAREWELL, connection.close()));
}
