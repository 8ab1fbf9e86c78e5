//! Trouble stays where it is, and shows.

mod clocks;
mod sharing;
