//! The config's text and surroundings, kept so that any later mistake can point at its line.

use std::{
    collections::BTreeMap,
    ops::Range,
    path::{Path, PathBuf},
};

use toml::de::{DeTable, DeValue};

use super::{
    error::{ConfigError, Excerpt, Problem, nearest},
    keys::{self, Shape},
};

pub struct Source {
    pub path: PathBuf,
    pub text: String,
    pub environment: BTreeMap<String, String>,
}

impl Source {
    /// File paths in the config are relative to the config file.
    pub fn resolve(&self, path: &str) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(path)
    }

    pub fn problem(&self, span: Range<usize>, message: impl Into<String>) -> Problem {
        let text = &self.text;
        let at = text.floor_char_boundary(span.start);
        let start = text[..at].rfind('\n').map_or(0, |newline| newline + 1);
        let end = text[at..].find(['\n', '\r']).map_or(text.len(), |newline| at + newline);
        let hidden = self.secret_spans(start..end);
        let shown = text[start..end].char_indices().map(|(offset, c)| {
            let is_secret = hidden.iter().any(|span| span.contains(&(start + offset)));
            if is_secret && !"\"' ={}".contains(c) { '*' } else { c }
        });
        let excerpt = Excerpt {
            line: text[..at].matches('\n').count() + 1,
            column: text[start..at].chars().count() + 1,
            text: shown.collect(),
            width: text[at..text.floor_char_boundary(span.end.clamp(at, end))]
                .chars()
                .count()
                .max(1),
        };
        let file = self.path.display().to_string();
        Problem { message: message.into(), file, excerpt: Some(excerpt) }
    }

    pub fn error(&self, span: Range<usize>, message: impl Into<String>) -> ConfigError {
        self.problem(span, message).into()
    }

    /// The place of a dotted setting such as `sync.teams.sql.0`, or of as much of it as exists.
    pub fn find(&self, setting: &str) -> Range<usize> {
        let Ok(root) = DeTable::parse(&self.text) else { return 0..0 };
        let root = DeValue::Table(root.into_inner());
        let (mut value, mut span) = (&root, 0..0);
        for step in setting.split('.') {
            let index = step.parse::<usize>().ok().filter(|_| value.is_array());
            let Some(next) = index.map_or_else(|| value.get(step), |index| value.get(index)) else {
                break;
            };
            (value, span) = (next.get_ref(), next.span());
        }
        span
    }

    fn secret_spans(&self, line: Range<usize>) -> Vec<Range<usize>> {
        let mut spans = Vec::new();
        match DeTable::parse(&self.text) {
            Ok(root) => hide(&DeValue::Table(root.into_inner()), 0..0, &keys::ROOT, &mut spans),
            Err(_) => spans.extend(self.suspect_span(line)),
        }
        spans
    }

    /// In a file that does not parse, a value is hidden unless its key is known to be harmless.
    fn suspect_span(&self, line: Range<usize>) -> Option<Range<usize>> {
        let text = &self.text[line.clone()];
        let Some(equals) = text.find(['=', ':']) else {
            return (!text.trim_start().starts_with(['[', '`'])).then_some(line);
        };
        (!keys::is_harmless(text[..equals].trim())).then_some(line.start + equals + 1..line.end)
    }
}

fn hide(value: &DeValue, span: Range<usize>, shape: &Shape, spans: &mut Vec<Range<usize>>) {
    match value {
        DeValue::Table(table) => table.iter().for_each(|(name, field)| {
            // An unknown key may have been meant for a credential, unless it is nearly another.
            let known = Vec::from_iter(shape.item().keys().map(|key| key.name.to_owned()));
            let meant = nearest(name.get_ref(), &known).map_or(&**name.get_ref(), String::as_str);
            let shape = shape.field(meant).unwrap_or(&Shape::Secret);
            hide(field.get_ref(), field.span(), shape, spans);
        }),
        DeValue::Array(items) => {
            items.iter().for_each(|item| hide(item.get_ref(), item.span(), shape.item(), spans));
        }
        DeValue::String(text) if only_names_variables(text) => {}
        _ if shape.holds_secrets() => spans.push(span),
        _ => {}
    }
}

/// Such as `Bearer ${KEY}`: nothing in it is long enough to be a credential.
fn only_names_variables(text: &str) -> bool {
    let mut pieces = text.split("${");
    let before = pieces.next().unwrap_or_default();
    let is_name = |piece: &str| {
        let name = piece.trim_end_matches('}').trim_start_matches("file:");
        name.chars().all(|c| c.is_ascii_alphanumeric() || "_./".contains(c))
    };
    text.contains("${") && before.len() <= "Bearer ".len() && pieces.all(is_name)
}
