//! Trouble stays where it is, and shows.

mod clocks;
mod idle;
mod replies;
mod sharing;
