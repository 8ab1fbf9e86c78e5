//! What workers and coordinators have in common: the config, the model and the two stores.

pub mod config;
pub mod failure;
pub mod json;
pub mod limits;
pub mod retry;
pub mod scope;
pub mod sql;
pub mod template;
