//! Writing any text into TOML, SQL, templates and comments so that it stays data.

use crate::terminal::{cut, printable};

const LINE_CHARS: usize = 100;
const QUOTED_CHARS: usize = 60;

/// What PostgreSQL refuses as the bare name of a table or a column.
const RESERVED: &str = "all analyse analyze and any array as asc asymmetric authorization binary \
    both case cast check collate collation column concurrently constraint create cross \
    current_catalog current_date current_role current_schema current_time current_timestamp \
    current_user default deferrable desc distinct do else end except false fetch for foreign freeze \
    from full grant group having if ilike in initially inner intersect into is isnull join lateral \
    leading left like limit localtime localtimestamp natural not notnull null offset on only or \
    order outer overlaps placing primary references returning right select session_user similar \
    some symmetric system_user table tablesample then to trailing true union unique user using \
    variadic verbose when where window with";

pub fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

pub fn sql_name(name: &str) -> String {
    match is_identifier(name) && !RESERVED.split(' ').any(|word| word == name) {
        true => name.into(),
        false => format!("\"{}\"", name.replace('"', "\"\"")),
    }
}

/// A TOML string. The config still expands what is in it.
pub fn string(text: &str) -> String {
    let escaped = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_control() || !printable(&c.to_string()).starts_with(c) => unicode_escape(c),
        _ => c.into(),
    };
    format!("\"{}\"", String::from_iter(text.chars().map(escaped)))
}

pub fn key(name: &str) -> String {
    let is_bare = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if is_bare && !name.is_empty() { name.into() } else { string(name) }
}

pub fn list<S: AsRef<str>>(items: impl IntoIterator<Item = S>) -> String {
    format!("[{}]", Vec::from_iter(items.into_iter().map(|it| string(it.as_ref()))).join(", "))
}

/// An inline table of values that are TOML already.
pub fn table<K: AsRef<str>>(fields: &[(K, String)]) -> String {
    let pairs = fields.iter().map(|(name, value)| format!("{} = {value}", key(name.as_ref())));
    format!("{{ {} }}", Vec::from_iter(pairs).join(", "))
}

/// A string for JSONPath and MiniJinja alike. It has no braces, so it opens no variable or tag.
pub fn quoted(text: &str) -> String {
    let escaped = |c: char| match c {
        '\\' | '\'' => format!("\\{c}"),
        '{' | '}' => unicode_escape(c),
        _ if c.is_ascii_graphic() || c == ' ' || c.is_alphanumeric() => c.into(),
        _ => unicode_escape(c),
    };
    format!("'{}'", String::from_iter(text.chars().map(escaped)))
}

/// The TOML of a template that gives exactly this text.
pub fn literal(text: &str) -> String {
    if text.parse::<i64>().is_ok_and(|number| number.to_string() == text) {
        text.into()
    } else if ["${", "{{", "{%", "{#"].iter().any(|opener| text.contains(opener)) {
        string(&format!("{{{{ {} }}}}", quoted(text)))
    } else {
        string(text)
    }
}

fn unicode_escape(c: char) -> String {
    String::from_iter(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04X}")))
}

/// A name from the reply, for a comment or a message.
pub fn shown(name: &str) -> String {
    format!("`{}`", printable(&cut(name.into(), QUOTED_CHARS)))
}

pub fn shown_all<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    const MOST: usize = 8;
    let mut names = Vec::from_iter(names.into_iter().map(|name| shown(name.as_ref())));
    if names.len() > MOST {
        let rest = names.split_off(MOST).len();
        return format!("{} and {rest} more", names.join(", "));
    }
    names.join(", ")
}

/// TOML comment lines, each with its line break.
pub fn comment(text: &str) -> String {
    let (mut lines, mut line) = (String::new(), String::from("#"));
    for word in printable(text).split_whitespace() {
        if line.len() > 1 && line.chars().count() + word.chars().count() >= LINE_CHARS {
            lines += &(std::mem::replace(&mut line, "#".into()) + "\n");
        }
        line.extend([" ", word]);
    }
    lines + &line + "\n"
}
