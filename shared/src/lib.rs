//! What workers and coordinators have in common: the config, the model and the two stores.

pub mod config;
pub mod entry;
pub mod failure;
mod fit;
mod health;
mod incarnation;
pub mod json;
pub mod limits;
mod locked;
pub mod metrics;
pub mod operations;
pub mod postgres;
pub mod redis;
pub mod reports;
pub mod retry;
pub mod scope;
pub mod settings;
pub mod shutdown;
pub mod sql;
mod stores;
pub mod telemetry;
pub mod template;

pub use fit::Misfit;
pub use locked::locked;
pub use stores::{StoreError, Stores};
