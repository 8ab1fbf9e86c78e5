//! The config's text and surroundings, kept so that any later mistake can point at its line.

use std::{
    collections::BTreeMap,
    ops::Range,
    path::{Path, PathBuf},
};

use toml::de::{DeTable, DeValue};

use super::{
    error::{ConfigError, Excerpt, Problem},
    masking,
};

#[derive(Clone)]
pub struct Source {
    pub path: PathBuf,
    pub text: String,
    pub environment: BTreeMap<String, String>,
    /// Whether a variable or a file that is absent gives its own name, and no error.
    pub has_stand_ins: bool,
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
        let hidden = masking::spans(text, start..end);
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
}
