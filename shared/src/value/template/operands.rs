//! Makes an exact number an ordinary one where an operator needs it.
//!
//! MiniJinja's floats have no spelling, and its operators take no objects. So an exact number is
//! lent as an object, which keeps `1.10` wherever it is only passed on or written out, and the
//! source is given a filter after each operand: `a > 1` becomes `a|__compared > 1`.

/// For arithmetic. It leaves the items of a list alone, since `+` only joins lists.
pub const COMPUTED: &str = "__computed";
pub const COMPARED: &str = "__compared";

pub fn in_template(source: &str) -> String {
    let (mut out, mut rest) = (String::new(), source);
    while let Some(at) = ["{{", "{%", "{#"].iter().filter_map(|open| rest.find(open)).min() {
        let inside = rest[at + 2..].trim_start_matches(['-', '+']);
        let keyword = inside.trim_start().split(|c| !is_name_char(c)).next().unwrap_or_default();
        let after = |end: &str| inside.split_once(end).map_or("", |(_, after)| after);
        let (unread, close) = match &rest[at..at + 2] {
            "{{" => (inside, Some("}}")),
            "{#" => (after("#}"), None),
            _ if keyword == "raw" => (after("endraw"), None),
            _ => (after(keyword), Some("%}")),
        };
        out.push_str(&rest[..rest.len() - unread.len()]);
        let is_loop = close == Some("%}") && keyword == "for";
        rest = if close.is_some() { mark(unread, close, is_loop, &mut out) } else { unread };
    }
    out + rest
}

pub fn in_expression(source: &str) -> String {
    let mut out = String::new();
    mark(source, None, false, &mut out);
    out
}

/// The source as the user wrote it, for messages.
pub fn unmarked(source: &str) -> String {
    source.replace(&format!("|{COMPUTED}"), "").replace(&format!("|{COMPARED}"), "")
}

/// The operand that is being read, at one depth of brackets.
#[derive(Default)]
struct Operand {
    /// What the operator before it needs.
    filter: Option<&'static str>,
    /// Brackets opened after a `-` sign, which binds tighter than a filter.
    negations: usize,
    /// It is more than a literal.
    has_name: bool,
}

impl Operand {
    fn end_negations(&mut self, out: &mut String) {
        for _ in 0..std::mem::take(&mut self.negations) {
            out.extend(["|", COMPUTED, ")"]);
        }
    }

    fn end(&mut self, next: Option<&'static str>, out: &mut String) {
        self.end_negations(out);
        let filters = [self.filter, next];
        let filter = filters.contains(&Some(COMPARED)).then_some(COMPARED).or(self.filter).or(next);
        if let Some(filter) = filter.filter(|_| self.has_name) {
            out.extend(["|", filter]);
        }
        *self = Self { filter: next, ..Self::default() };
    }
}

/// Copies one tag's code to `out`, and returns the rest from its `close` on.
fn mark<'s>(
    mut rest: &'s str,
    close: Option<&str>,
    mut is_loop: bool,
    out: &mut String,
) -> &'s str {
    let (mut operand, mut outer) = (Operand::default(), Vec::new());
    let (mut after_value, mut tokens_since_is) = (false, usize::MAX);
    loop {
        let code = rest.trim_start();
        let trimmed = code.strip_prefix(['-', '+']).unwrap_or(code);
        if code.is_empty() || outer.is_empty() && close.is_some_and(|end| trimmed.starts_with(end))
        {
            operand.end(None, out);
            return rest;
        }
        let space = &rest[..rest.len() - code.len()];
        let token;
        (token, rest) = code.split_at(token_length(code));
        let mut is_value = false;
        let mut opens = "";
        tokens_since_is = match token {
            "is" if after_value => 0,
            "not" => tokens_since_is,
            _ => tokens_since_is.saturating_add(1),
        };
        match (token, after_value) {
            // The sign of a test's argument, as in `a is gt -1`.
            ("-", true) if tokens_since_is == 2 => {}
            ("(" | "[" | "{", _) => outer.push(std::mem::take(&mut operand)),
            (")" | "]" | "}", _) => {
                operand.end(None, out);
                operand = Operand { has_name: true, ..outer.pop().unwrap_or_default() };
                is_value = true;
            }
            ("in", true) if std::mem::take(&mut is_loop) => operand.end(None, out),
            ("==" | "!=" | "<" | ">" | "<=" | ">=" | "in" | "not", true) => {
                operand.end(Some(COMPARED), out);
            }
            ("+" | "-" | "*" | "/" | "%" | "**" | "//", true) => operand.end(Some(COMPUTED), out),
            ("and" | "or" | "if" | "else" | "recursive" | "~" | "," | ":" | "=", true) => {
                operand.end(None, out)
            }
            ("|" | "is", true) => operand.end_negations(out),
            ("-", false) if !rest.trim_start().starts_with(|c: char| c.is_ascii_digit()) => {
                operand.negations += 1;
                opens = "(";
            }
            ("not" | "in", false) if !out.ends_with('.') => {}
            _ => {
                is_value = token.starts_with(|c| is_word_char(c) || c == '"' || c == '\'');
                operand.has_name |= token.starts_with(|c: char| c.is_alphabetic() || c == '_');
            }
        }
        out.extend([space, token, opens]);
        after_value = is_value;
    }
}

fn is_word_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn token_length(code: &str) -> usize {
    let mut chars = code.char_indices();
    let Some((_, first)) = chars.next() else { return 0 };
    let end = match first {
        '"' | '\'' => {
            let mut escaped = false;
            let closes = |&(_, c): &(usize, char)| {
                let was_escaped = escaped;
                escaped = !was_escaped && c == '\\';
                !was_escaped && c == first
            };
            chars.find(closes).map(|(at, _)| at + 1)
        }
        _ if is_word_char(first) => {
            let in_exponent = |at: usize, c: char| {
                first.is_ascii_digit() && matches!(c, '+' | '-') && code[..at].ends_with(['e', 'E'])
            };
            chars.find(|&(at, c)| !is_word_char(c) && !in_exponent(at, c)).map(|(at, _)| at)
        }
        _ if ["==", "!=", "<=", ">=", "**", "//"].iter().any(|op| code.starts_with(op)) => Some(2),
        _ => Some(first.len_utf8()),
    };
    end.unwrap_or(code.len())
}

pub fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}
