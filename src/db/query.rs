//! A statement with typed values, which takes one round trip and leaves nothing on the server.

use std::borrow::Cow;
use std::error::Error;

use serde_json::Value;
use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, FromSqlOwned, ToSql, Type};
use uuid::Uuid;

use super::heap::Tid;

pub struct Query<'a> {
    pub(super) sql: Cow<'a, str>,
    pub(super) values: Vec<(Box<dyn ToSql + Send + Sync + 'a>, Type)>,
}

/// The SQL is this program's own, with [`identifier`]s. Values are always bound.
pub fn query<'a>(sql: impl Into<Cow<'a, str>>) -> Query<'a> {
    Query {
        sql: sql.into(),
        values: Vec::new(),
    }
}

pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl<'a> Query<'a> {
    pub fn bind<T: Parameter + 'a>(mut self, value: T) -> Self {
        self.values.push((Box::new(value), T::TYPE));
        self
    }
}

pub trait Parameter: ToSql + Send + Sync {
    const TYPE: Type;
}

impl<T: Parameter> Parameter for Option<T> {
    const TYPE: Type = T::TYPE;
}

macro_rules! parameters {
    ($($rust:ty => $one:ident, $many:ident;)+) => {$(
        impl Parameter for $rust {
            const TYPE: Type = Type::$one;
        }
        impl Parameter for Vec<$rust> {
            const TYPE: Type = Type::$many;
        }
        impl Parameter for &[$rust] {
            const TYPE: Type = Type::$many;
        }
    )+};
}

parameters! {
    bool => BOOL, BOOL_ARRAY;
    i32 => INT4, INT4_ARRAY;
    i64 => INT8, INT8_ARRAY;
    &str => TEXT, TEXT_ARRAY;
    String => TEXT, TEXT_ARRAY;
    &[u8] => BYTEA, BYTEA_ARRAY;
    &Value => JSONB, JSONB_ARRAY;
    Uuid => UUID, UUID_ARRAY;
    Tid => TID, TID_ARRAY;
}

/// A row of a result as a tuple.
pub trait FromRow: Sized {
    fn from_row(row: &Row) -> Result<Self, tokio_postgres::Error>;
}

macro_rules! tuples {
    ($(($($name:ident $index:tt),+))+) => {$(
        impl<$($name: FromSqlOwned),+> FromRow for ($($name,)+) {
            fn from_row(row: &Row) -> Result<Self, tokio_postgres::Error> {
                Ok(($(row.try_get($index)?,)+))
            }
        }
    )+};
}

tuples! {
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}

/// A value of any type, as the server sent it.
pub struct RawValue<'a>(pub &'a [u8]);

impl<'a> FromSql<'a> for RawValue<'a> {
    fn from_sql(_: &Type, bytes: &'a [u8]) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(Self(bytes))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
