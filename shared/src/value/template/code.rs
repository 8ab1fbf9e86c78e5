//! Turns a config string into MiniJinja source in which each `${…}` is a name, never spliced text.

use std::{collections::BTreeSet, sync::Arc};

use minijinja::Value as Jinja;

use super::{
    engine::{STRICT, Verbatim},
    operands::is_name_char,
};
use crate::value::json::typed;

/// A `${…}` of the config.
pub trait Variable: Send + Sync {
    /// Its text as of now.
    fn text(&self) -> Result<String, String>;
    /// The values that variables and files supplied, for redaction.
    fn parts(&self) -> Vec<String>;
}

/// A stretch of a config string, as templates take it.
pub enum Piece {
    Text(String),
    Variable(Arc<dyn Variable>),
}

const PLACEHOLDER: &str = "__variable";

#[derive(Clone, Copy, PartialEq)]
pub enum Within {
    Text,
    Tag,
    /// Inside a string that opens at this offset of the source.
    Quoted {
        quote: char,
        start: usize,
    },
}

pub struct Placeholder {
    pub name: String,
    pub secret: Arc<dyn Variable>,
    within: Within,
}

impl Placeholder {
    pub fn value(&self) -> Result<Jinja, String> {
        let text = self.secret.text()?;
        Ok(match self.within {
            Within::Text => Jinja::from_object(Verbatim(text)),
            Within::Tag => super::bridge::lend(&typed(text).into()),
            Within::Quoted { .. } => text.into(),
        })
    }
}

pub struct Code {
    pub source: String,
    pub variables: Vec<Placeholder>,
    /// What is inside the tags, without the strings.
    bare: String,
    tags: usize,
    within: Within,
    braces: usize,
    spliced_string: bool,
}

impl Code {
    pub fn new(pieces: Vec<Piece>, within: Within) -> Self {
        let (source, bare, variables) = Default::default();
        let mut code =
            Self { source, variables, bare, tags: 0, within, braces: 0, spliced_string: false };
        for piece in pieces {
            match piece {
                Piece::Text(text) => code.push_text(&text),
                Piece::Variable(secret) => code.push_variable(secret),
            }
        }
        code
    }

    fn push_text(&mut self, text: &str) {
        let mut chars = text.chars().peekable();
        while let Some(c) = chars.next() {
            self.source.push(c);
            match (self.within, c, chars.peek()) {
                (Within::Text, '{', Some('{' | '%')) => {
                    self.source.extend(chars.next());
                    self.tags += 1;
                    self.within = Within::Tag;
                }
                (Within::Tag, '}' | '%', Some('}')) if self.braces == 0 => {
                    self.source.extend(chars.next());
                    self.within = Within::Text;
                }
                (Within::Tag, '\'' | '"', _) => {
                    self.within = Within::Quoted { quote: c, start: self.source.len() - 1 };
                }
                (Within::Tag, _, _) => {
                    self.braces += usize::from(c == '{');
                    self.braces = self.braces.saturating_sub(usize::from(c == '}'));
                    self.bare.push(c);
                }
                (Within::Quoted { .. }, '\\', _) => self.source.extend(chars.next()),
                (Within::Quoted { quote, start }, _, _) if c == quote => {
                    if std::mem::take(&mut self.spliced_string) {
                        self.source.insert(start, '(');
                        self.source.push(')');
                    }
                    self.within = Within::Tag;
                }
                _ => {}
            }
        }
    }

    fn push_variable(&mut self, secret: Arc<dyn Variable>) {
        let name = format!("{PLACEHOLDER}{}", self.variables.len());
        match self.within {
            Within::Text => {
                // A brace just before the variable must not merge with the tag's own.
                if self.source.ends_with('{') {
                    self.source.push_str("{ '{' }}");
                }
                self.source += &format!("{{{{ {name} }}}}");
            }
            Within::Tag => self.source += &name,
            Within::Quoted { quote, .. } => {
                self.source += &format!("{quote} ~ {name} ~ {quote}");
                self.spliced_string = true;
            }
        }
        self.variables.push(Placeholder { name, secret, within: self.within });
    }

    pub fn is_literal(&self) -> bool {
        self.tags == 0 && self.variables.is_empty() && !self.source.contains("{#")
    }

    /// The expression, if the whole template is one `{{ … }}`.
    pub fn sole_expression(&self) -> Option<&str> {
        let inner = self.source.strip_prefix("{{")?.strip_suffix("}}")?;
        let inner = inner.strip_prefix(['-', '+']).unwrap_or(inner).trim_end_matches(['-', '+']);
        let in_text = self.variables.iter().any(|variable| variable.within == Within::Text);
        (self.tags == 1 && !in_text).then_some(inner.trim())
    }

    /// MiniJinja itself would notice an unknown filter only when it is reached.
    pub fn check_filters(&self) -> Result<(), String> {
        if self.source.contains("endraw") {
            return Ok(());
        }
        for after_pipe in self.bare.split('|').skip(1) {
            let mut words = after_pipe.trim_start().split(|c: char| !is_name_char(c));
            let name = words.next().unwrap_or_default();
            let known = STRICT.render_str("{{ name is filter }}", minijinja::context! { name });
            if known.is_ok_and(|known| known == "false") {
                return Err(format!("there is no filter `{name}`"));
            }
        }
        Ok(())
    }
}

pub fn without_placeholders(names: impl IntoIterator<Item = String>) -> BTreeSet<String> {
    names.into_iter().filter(|name| !name.starts_with(PLACEHOLDER)).collect()
}
