//! What an operator does from the command line and the API.

mod commands;
mod dev;
mod finding;
mod forgetting;
mod renaming;
mod shop;
mod steering;
mod waits;
mod watermarks;
