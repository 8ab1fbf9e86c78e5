//! Writing to a terminal or a pipe.

use std::{fmt::Display, io::Write};

pub use syncfleet_shared::observe::telemetry::printable;

/// JSON may leave some of what steers a terminal unescaped, though only inside its strings.
pub fn printable_json(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            ' '..='~' => safe.push(c),
            _ if printable(c.encode_utf8(&mut [0; 4])).starts_with(c) => safe.push(c),
            _ => safe += &format!("\\u{:04x}", u32::from(c)),
        }
    }
    safe
}

pub fn cut(text: String, most_chars: usize) -> String {
    match text.char_indices().nth(most_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

/// Prints a line. A reader that has gone, as `head` does, is no reason to fail.
pub fn say(line: impl Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}
