//! What an operator's request did, in the words that every front end uses.

/// What the stores say came of a request.
#[derive(Debug, Default)]
pub struct Effect {
    pub changed: bool,
    /// Whether something that was asked for was left out, or has yet to happen.
    pub falls_short: bool,
    /// In lower case, and without a full stop.
    pub clauses: Vec<String>,
}

impl Effect {
    pub(super) fn did(&mut self, clause: String) {
        self.changed = true;
        self.clauses.push(clause);
    }

    pub(super) fn did_not(&mut self, clause: String) {
        self.falls_short = true;
        self.clauses.push(clause);
    }

    /// The clauses as sentences.
    pub fn message(&self) -> String {
        let sentence = |clause: &String| {
            let mut sentence = format!("{clause}.");
            sentence.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
            sentence
        };
        Vec::from_iter(self.clauses.iter().map(sentence)).join(" ")
    }
}

/// Such as `1 run` or `3 runs`.
pub(super) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
