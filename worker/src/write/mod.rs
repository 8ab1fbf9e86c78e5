//! Writes a page's rows into the user's table, and follows their watermark.

mod mark;
mod table;
mod upsert;
pub mod watermark;

use syncfleet_shared::model::failure::{Category, Failure};
pub use upsert::{Upserter, columns};

fn wrong(message: impl Into<String>) -> Failure {
    Failure::new(Category::Write, message)
}

/// Enough of a value's JSON to recognise it by.
fn excerpt(value: &serde_json::Value) -> String {
    const MAX_BYTES: usize = 300;
    let mut text = syncfleet_shared::value::json::to_json(value);
    if text.len() > MAX_BYTES {
        text.truncate(text.floor_char_boundary(MAX_BYTES));
        text.push('…');
    }
    text
}
