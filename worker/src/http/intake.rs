//! What a reply takes of the worker's memory, as it arrives and as it is parsed.

use syncfleet_shared::value::json::SMALL_BYTES;

use super::memory::Room;
use crate::clock::Clock;

/// What a small reply takes, in multiples of its size.
const PARSED: usize = 12;
/// What a large one takes: its text, and its rows on their way to PostgreSQL.
const SLICED: usize = 4;

/// The memory that a reply of this size is likely to take.
pub fn cost(bytes: usize) -> usize {
    (bytes.min(SMALL_BYTES) * PARSED).max(bytes.saturating_mul(SLICED))
}

/// One call's room, and the attempt's clock, which stands still while the call waits for more.
pub struct Intake<'a> {
    pub room: Room,
    clock: &'a Clock,
    /// Whether the provider had to wait for us to read on.
    pub(super) has_stalled: bool,
    /// Whether it then hung up.
    pub was_hung_up_on: bool,
}

impl<'a> Intake<'a> {
    pub fn new(room: Room, clock: &'a Clock) -> Self {
        Self { room, clock, has_stalled: false, was_hung_up_on: false }
    }

    /// Waits until the room has `bytes`.
    pub(super) async fn hold(&mut self, bytes: usize) {
        if let Some(wait) = self.room.grow(bytes) {
            self.clock.paused(wait).await;
        }
    }

    /// Makes room for a body of `bytes`, and if it must grow for that, of `ahead`.
    pub(super) async fn receive(&mut self, bytes: usize, ahead: usize, timeout: &Clock) {
        if self.room.bytes() < cost(bytes)
            && let Some(wait) = self.room.grow(cost(ahead))
        {
            self.has_stalled = true;
            self.clock.paused(timeout.paused(wait)).await;
        }
    }
}
