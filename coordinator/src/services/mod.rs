//! The background services.

pub mod matcher;
pub mod relay;
pub mod rescan;
pub mod retention;
pub mod sampler;
pub mod scheduler;
pub mod service;
pub mod sweeper;
