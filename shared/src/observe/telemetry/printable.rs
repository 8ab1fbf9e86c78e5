//! Text from params or providers, made safe for a terminal.

/// The text on one line, with whatever could steer a terminal spelled out.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if steers(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}

fn steers(c: char) -> bool {
    c.is_control() && c != '\t' || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_spelled_out_and_other_text_is_left_alone() {
        let shown = printable("né\t\"✓\"\u{1b}[2J\r\n\u{9b}\u{202e}.");
        assert_eq!(shown, "né\t\"✓\"\\u{1b}[2J\\r\\n\\u{9b}\\u{202e}.");
    }
}
