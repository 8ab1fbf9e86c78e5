//! Both stores: all SQL on our tables, and all keys and scripts.

pub mod clock;
mod fit;
mod health;
mod incarnation;
pub mod postgres;
pub mod redis;
mod stores;
mod trouble;
mod watch;

pub use self::{
    fit::Misfit,
    stores::{StoreError, Stores},
    trouble::{Blame, Complaint, Fault, Trouble},
    watch::Watch,
};
