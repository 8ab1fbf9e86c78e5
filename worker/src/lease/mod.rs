//! The leases that this worker holds, and the heartbeat that renews them.

mod heartbeat;
mod held;
mod stranded;

pub use self::{
    heartbeat::Heartbeat,
    held::{Held, Lease, Leases, Stop, trusted},
    stranded::keep_watch,
};
