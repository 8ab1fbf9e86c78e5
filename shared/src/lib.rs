//! What workers and coordinators have in common: the config, the model and the two stores.

pub mod failure;
pub mod limits;
pub mod retry;
pub mod sql;
