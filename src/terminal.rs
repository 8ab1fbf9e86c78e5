//! Writing to a terminal or a pipe.

use std::{fmt::Display, io::Write};

/// Text from params or providers, with whatever could steer a terminal spelled out.
pub fn printable(text: &str) -> String {
    syncfleet_shared::telemetry::Printable(text).to_string()
}

/// Prints a line. A reader that has gone, as `head` does, is no reason to fail.
pub fn say(line: impl Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}
