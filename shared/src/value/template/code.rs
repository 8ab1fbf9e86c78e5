//! Turns a config string into MiniJinja source in which each `${…}` is a name, never spliced text.

use std::collections::BTreeSet;

use minijinja::Value as Jinja;

use super::engine::{STRICT, Verbatim};
use crate::config::{ConfigError, Piece, Secret};

const PLACEHOLDER: &str = "__variable";

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Text,
    Tag,
    /// Inside a string that opens at this offset of the source.
    Quoted {
        quote: char,
        start: usize,
    },
}

pub struct Variable {
    pub name: String,
    pub secret: Secret,
    place: Place,
}

impl Variable {
    pub fn value(&self) -> Result<Jinja, ConfigError> {
        let text = self.secret.reveal()?;
        Ok(match self.place {
            Place::Text => Jinja::from_object(Verbatim(text)),
            Place::Tag => super::bridge::lend(&crate::config::typed(text).into()),
            Place::Quoted { .. } => text.into(),
        })
    }
}

pub struct Code {
    pub source: String,
    pub variables: Vec<Variable>,
    /// What is inside the tags, without the strings.
    bare: String,
    tags: usize,
    place: Place,
    braces: usize,
    spliced_string: bool,
}

impl Code {
    pub fn new(pieces: Vec<Piece>, place: Place) -> Self {
        let (source, bare, variables) = Default::default();
        let mut code =
            Self { source, variables, bare, tags: 0, place, braces: 0, spliced_string: false };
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
            match (self.place, c, chars.peek()) {
                (Place::Text, '{', Some('{' | '%')) => {
                    self.source.extend(chars.next());
                    self.tags += 1;
                    self.place = Place::Tag;
                }
                (Place::Tag, '}' | '%', Some('}')) if self.braces == 0 => {
                    self.source.extend(chars.next());
                    self.place = Place::Text;
                }
                (Place::Tag, '\'' | '"', _) => {
                    self.place = Place::Quoted { quote: c, start: self.source.len() - 1 };
                }
                (Place::Tag, _, _) => {
                    self.braces += usize::from(c == '{');
                    self.braces = self.braces.saturating_sub(usize::from(c == '}'));
                    self.bare.push(c);
                }
                (Place::Quoted { .. }, '\\', _) => self.source.extend(chars.next()),
                (Place::Quoted { quote, start }, _, _) if c == quote => {
                    if std::mem::take(&mut self.spliced_string) {
                        self.source.insert(start, '(');
                        self.source.push(')');
                    }
                    self.place = Place::Tag;
                }
                _ => {}
            }
        }
    }

    fn push_variable(&mut self, secret: Secret) {
        let name = format!("{PLACEHOLDER}{}", self.variables.len());
        match self.place {
            Place::Text => {
                // A brace just before the variable must not merge with the tag's own.
                if self.source.ends_with('{') {
                    self.source.push_str("{ '{' }}");
                }
                self.source += &format!("{{{{ {name} }}}}");
            }
            Place::Tag => self.source += &name,
            Place::Quoted { quote, .. } => {
                self.source += &format!("{quote} ~ {name} ~ {quote}");
                self.spliced_string = true;
            }
        }
        self.variables.push(Variable { name, secret, place: self.place });
    }

    pub fn is_literal(&self) -> bool {
        self.tags == 0 && self.variables.is_empty() && !self.source.contains("{#")
    }

    /// The expression, if the whole template is one `{{ … }}`.
    pub fn sole_expression(&self) -> Option<&str> {
        let inner = self.source.strip_prefix("{{")?.strip_suffix("}}")?;
        let inner = inner.strip_prefix(['-', '+']).unwrap_or(inner).trim_end_matches(['-', '+']);
        let in_text = self.variables.iter().any(|variable| variable.place == Place::Text);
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

pub fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}
