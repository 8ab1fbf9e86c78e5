pub mod heartbeat;
mod held;

pub use held::*;
