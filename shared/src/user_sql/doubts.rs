//! Warns of values that were stored on a guess.

use std::{collections::BTreeSet, fmt::Arguments, sync::Mutex};

use crate::{locked, value::time::Reading};

/// The warnings that one statement or upsert has given, so that it gives each only once.
#[derive(Debug, Default)]
pub struct Doubts(Mutex<BTreeSet<String>>);

impl Doubts {
    pub fn warn(&self, subject: Arguments, reading: &Reading) {
        for doubt in &reading.doubts {
            let warning = format!("{subject} {doubt}");
            if locked(&self.0).insert(warning.clone()) {
                tracing::warn!("{warning}");
            }
        }
    }
}
