//! Trouble stays where it is, and shows.

mod clocks;
mod health;
mod idle;
mod replies;
mod sharing;
