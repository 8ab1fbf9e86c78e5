//! The same work on every kind of Redis that we support, and through its failovers.

mod authority;
mod engine;
mod failover;
mod reads;
mod servers;
