//! Writes a page's rows into the user's table, and follows their watermark.

mod cells;
mod error;
mod mark;
mod table;
mod upsert;
pub mod watermark;

pub(crate) use error::WriteError;
pub use error::write_failure;
pub use upsert::{Upserter, columns};
