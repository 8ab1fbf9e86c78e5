//! What only `syncfleet demo` and `syncfleet dev` need.

pub mod changes;
pub mod demo;
pub mod private;
