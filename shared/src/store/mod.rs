//! Both stores: all SQL on our tables, and all keys and scripts.

pub mod clock;
mod fit;
mod health;
mod incarnation;
pub mod postgres;
pub mod redis;
mod stores;

pub use self::{
    fit::Misfit,
    stores::{StoreError, Stores},
};
