//! JSON whose numbers stay exact.
//!
//! `serde_json` rounds integers beyond 64 bits and long decimals, and respells `1.10` and `1e3`.
//! Such a number is carried in a [`Value`] as a string that starts with U+0000, which parsing
//! removes from real strings. So a value from here must be written with [`to_json`] or
//! [`to_text`], never through serde, and be made [`plain`] before it is compared.

mod document;
mod exact;
mod items;
mod parse;
mod path;
mod rows;
mod unparsed;
mod walk;

pub use document::{Document, SMALL_BYTES};
pub use exact::*;
pub use items::Items;
pub use parse::{JsonError, MAX_DEPTH, parse_params, parse_reply, parse_stored};
pub use path::Path;
pub use rows::{Rows, Sliced, aside};
pub use unparsed::Unparsed;
