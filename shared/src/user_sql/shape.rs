//! The types that a value suggests for a site where PostgreSQL infers none.

use serde_json::Value;
use sqlx::postgres::types::Oid;

use crate::value::json;

pub(super) const TEXT: Oid = Oid(25);
pub(super) const JSONB: Oid = Oid(3802);
pub(super) const TEXT_ARRAY: Oid = Oid(1009);
const BOOLEAN: Oid = Oid(16);
const BIGINT: Oid = Oid(20);
const INTEGER: Oid = Oid(23);
const TIMESTAMPTZ: Oid = Oid(1184);
const NUMERIC: Oid = Oid(1700);
const BOOLEAN_ARRAY: Oid = Oid(1000);
const BIGINT_ARRAY: Oid = Oid(1016);
const NUMERIC_ARRAY: Oid = Oid(1231);

/// As much of a value as its type can depend on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Shape {
    Null,
    Boolean,
    Integer,
    Decimal,
    Text,
    /// A list of nothing but nulls.
    EmptyList,
    Booleans,
    Integers,
    Decimals,
    Texts,
    /// An object, or a list that no array can hold.
    Json,
}

impl Shape {
    pub fn of(value: &Value) -> Self {
        let Value::Array(items) = value else { return Self::of_item(value) };
        items.iter().fold(Self::EmptyList, |list, item| match (list, Self::of_item(item)) {
            (_, Self::Null) => list,
            (Self::EmptyList | Self::Booleans, Self::Boolean) => Self::Booleans,
            (Self::EmptyList | Self::Integers, Self::Integer) => Self::Integers,
            (Self::EmptyList | Self::Integers | Self::Decimals, Self::Integer | Self::Decimal) => {
                Self::Decimals
            }
            (Self::EmptyList | Self::Texts, Self::Text) => Self::Texts,
            _ => Self::Json,
        })
    }

    fn of_item(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(_) => Self::Boolean,
            Value::Number(number) if number.is_i64() => Self::Integer,
            Value::String(_) if json::exact_number(value).is_none() => Self::Text,
            Value::Number(_) | Value::String(_) => Self::Decimal,
            Value::Array(_) | Value::Object(_) => Self::Json,
        }
    }

    /// The types that can hold such a value, the most natural first.
    pub fn types(self) -> &'static [Oid] {
        match self {
            Self::Null => {
                &[TEXT, BIGINT, INTEGER, JSONB, TIMESTAMPTZ, BOOLEAN, TEXT_ARRAY, BIGINT_ARRAY]
            }
            Self::Boolean => &[BOOLEAN],
            Self::Integer => &[BIGINT, INTEGER, TIMESTAMPTZ],
            Self::Decimal => &[NUMERIC, TIMESTAMPTZ],
            // Params from the command line are text, whatever they look like.
            Self::Text => &[TEXT, TIMESTAMPTZ, NUMERIC],
            Self::EmptyList => &[TEXT_ARRAY, BIGINT_ARRAY, JSONB],
            Self::Booleans => &[BOOLEAN_ARRAY, JSONB],
            Self::Integers => &[BIGINT_ARRAY, JSONB],
            Self::Decimals => &[NUMERIC_ARRAY, JSONB],
            Self::Texts => &[TEXT_ARRAY, JSONB],
            Self::Json => &[JSONB],
        }
    }

    pub fn is_list(self) -> bool {
        use Shape::*;
        matches!(self, EmptyList | Booleans | Integers | Decimals | Texts)
    }
}
