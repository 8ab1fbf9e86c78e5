//! Writing to a terminal or a pipe.

use std::{fmt::Display, io::Write};

/// Text from params or providers, with whatever could steer a terminal spelled out.
pub fn printable(text: &str) -> String {
    let steers = |c: char| {
        c.is_control() && c != '\t'
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.chars()
        .map(|c| if steers(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

/// Prints a line. A reader that has gone, as `head` does, is no reason to fail.
pub fn say(line: impl Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}
