//! Traces a value that PostgreSQL refused back to where it came from.
//!
//! The server quotes the value or names its type, but not the bind or the column.

use sqlx::postgres::PgDatabaseError;

use super::Type;

/// An error that a value caused.
pub struct Rejection<'e>(&'e PgDatabaseError);

impl<'e> Rejection<'e> {
    /// Recognises a data exception or a broken rule of a domain, unless it arose in a function.
    pub fn of(error: &'e sqlx::Error) -> Option<Self> {
        let error = error.as_database_error()?.try_downcast_ref::<PgDatabaseError>()?;
        let about_a_value = error.code().starts_with("22") || error.data_type().is_some();
        (about_a_value && error.r#where().is_none()).then_some(Self(error))
    }

    /// PostgreSQL's own words.
    pub fn message(&self) -> &str {
        self.0.message()
    }

    /// Whether the message quotes `spelled`, or one of its elements.
    pub fn quotes(&self, target: &Type, spelled: &str) -> bool {
        let message = self.message();
        let (Some(open), Some(close)) = (message.find('"'), message.rfind('"')) else {
            return false;
        };
        let is_value = message.get(open + 1..close) == Some(spelled);
        let is_element = target.name().ends_with("[]") && spelled.contains(&message[open..=close]);
        // Any text is good text.
        (is_value || is_element) && !target.is_text()
    }

    /// Whether the message is about the length of `target`, or the rules of the domain `declared`.
    pub fn names(&self, target: &Type, declared: &str) -> bool {
        let too_long = self.0.code() == "22001";
        too_long && self.message().ends_with(target.modified_name().trim_end_matches("[]"))
            || self.0.data_type() == Some(declared)
    }
}
