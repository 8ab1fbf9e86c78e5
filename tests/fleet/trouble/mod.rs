//! Trouble stays where it is, and shows.

mod clocks;
mod health;
mod idle;
pub mod locked_scopes;
mod replies;
mod sharing;
mod wide_ticks;
