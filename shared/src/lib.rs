//! What workers and coordinators have in common, in layers that each use only those before them:
//! `model`, `value`, `user_sql`, `config`, `store`, `operations`, `observe`.

pub mod config;
mod locked;
pub mod model;
pub mod observe;
pub mod operations;
pub mod shutdown;
pub mod store;
pub mod user_sql;
pub mod value;

pub use self::{
    locked::locked,
    store::{Misfit, StoreError, Stores},
};
