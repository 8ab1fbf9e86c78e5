//! Config mistakes, shown with their place in the file, and suggestions for mistyped names.

use std::fmt;

use serde::Serialize;

/// One or more mistakes. None of them holds a secret's value.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{}", Vec::from_iter(problems.iter().map(Problem::to_string)).join("\n\n"))]
pub struct ConfigError {
    pub problems: Vec<Problem>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Problem {
    pub message: String,
    pub file: String,
    #[serde(flatten)]
    pub excerpt: Option<Excerpt>,
}

/// The line at fault, with secrets masked.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Excerpt {
    pub line: usize,
    pub column: usize,
    pub text: String,
    #[serde(skip)]
    pub(super) width: usize,
}

impl ConfigError {
    /// The messages and places on one line, for logs and failures.
    pub fn summary(&self) -> String {
        self.problems.iter().map(Problem::headline).collect::<Vec<_>>().join("; ")
    }

    /// All the values, or all the mistakes.
    pub(super) fn gather<T, C: FromIterator<T>>(
        results: impl IntoIterator<Item = Result<T, Self>>,
    ) -> Result<C, Self> {
        let mut problems = Vec::new();
        let values = results
            .into_iter()
            .filter_map(|result| result.map_err(|error| problems.extend(error.problems)).ok())
            .collect();
        if problems.is_empty() { Ok(values) } else { Err(Self { problems }) }
    }
}

impl From<Problem> for ConfigError {
    fn from(problem: Problem) -> Self {
        Self { problems: vec![problem] }
    }
}

impl Problem {
    pub fn headline(&self) -> String {
        let place = self.excerpt.as_ref().map(|at| format!(":{}:{}", at.line, at.column));
        printable(&format!("{}{}: {}", self.file, place.unwrap_or_default(), self.message))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.headline())?;
        let Some(Excerpt { line, column, text, width }) = &self.excerpt else { return Ok(()) };
        let (indent, carets) = (" ".repeat(column - 1), "^".repeat(*width));
        write!(f, "\n{line:>5} | {}\n      | {indent}{carets}", printable(text))
    }
}

fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("there is no {kind} `{}`{hint}", name.escape_debug())]
pub struct UnknownName {
    pub kind: &'static str,
    pub name: String,
    hint: String,
}

impl UnknownName {
    pub fn new<S: AsRef<str>>(
        kind: &'static str,
        name: &str,
        known: impl IntoIterator<Item = S>,
    ) -> Self {
        Self { kind, name: name.chars().take(100).collect(), hint: suggest(name, known) }
    }
}

/// The end of a message about a name that is not among `known`: the nearest, else the choices.
pub fn suggest<S: AsRef<str>>(name: &str, known: impl IntoIterator<Item = S>) -> String {
    let known: Vec<_> = known.into_iter().map(|name| name.as_ref().to_owned()).collect();
    match nearest(name, &known) {
        Some(near) => format!("; did you mean `{near}`?"),
        None if known.is_empty() || known.len() > 30 => String::new(),
        None => format!("; the choices are {}", known.join(", ")),
    }
}

pub(super) fn nearest<'k>(name: &str, known: &'k [String]) -> Option<&'k String> {
    let name = name.chars().take(100).collect::<String>().to_lowercase();
    let distances = known.iter().map(|k| (strsim::osa_distance(&name, &k.to_lowercase()), k));
    distances.min().filter(|(distance, _)| *distance <= (name.len() / 3).max(1)).map(|(_, k)| k)
}
