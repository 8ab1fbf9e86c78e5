//! Text from params or providers, made safe for a terminal.

use std::fmt::{self, Display, Formatter, Write};

/// Displays a value on one line, with whatever could steer a terminal spelled out.
pub struct Printable<T>(pub T);

impl<T: Display> Display for Printable<T> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write!(Escaper(out), "{}", self.0)
    }
}

struct Escaper<'a, 'b>(&'a mut Formatter<'b>);

impl Write for Escaper<'_, '_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let mut written = 0;
        for (at, found) in text.match_indices(steers) {
            write!(self.0, "{}{}", &text[written..at], found.escape_default())?;
            written = at + found.len();
        }
        self.0.write_str(&text[written..])
    }
}

fn steers(c: char) -> bool {
    c.is_control() && c != '\t' || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_spelled_out_and_other_text_is_left_alone() {
        let shown = Printable("né\t\"✓\"\u{1b}[2J\r\n\u{9b}\u{202e}.").to_string();
        assert_eq!(shown, "né\t\"✓\"\\u{1b}[2J\\r\\n\\u{9b}\\u{202e}.");
    }
}
