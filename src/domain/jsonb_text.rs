//! Splits an object, as PostgreSQL prints `jsonb`, into its entries.
//!
//! Every row passes through here twice, and a general parser takes several times as long.
//! The server has already checked the JSON and spaces it one way, so plain text needs only its
//! closing quote found. Escapes and nested values are left to `serde_json`.

use std::borrow::Cow;

use serde::de::{DeserializeOwned, IgnoredAny};

#[derive(Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    /// A string's content, or a number or boolean exactly as written: `1.50` is not `1.5`.
    Scalar(Cow<'a, str>),
    Nested(&'a str),
}

pub fn printed_key(name: &str) -> String {
    format!("{}: ", serde_json::json!(name))
}

pub struct Entries<'a> {
    rest: &'a str,
}

impl<'a> Entries<'a> {
    pub fn of(json: &'a str) -> Self {
        Self {
            rest: json.strip_prefix('{').unwrap_or_default(),
        }
    }

    /// Whether the entries so far were all of an object.
    pub fn were_whole(&self) -> bool {
        self.rest == "}"
    }

    /// Passes the next key if it is this one, as [`printed_key`] gives it.
    #[inline]
    pub fn skip_key(&mut self, printed: &str) -> bool {
        let rest = self.rest.strip_prefix(printed);
        rest.inspect(|rest| self.rest = rest).is_some()
    }

    pub fn key(&mut self) -> Option<Cow<'a, str>> {
        let key = self.string()?;
        self.rest = self.rest.strip_prefix(": ")?;
        Some(key)
    }

    /// The value of the key that was just passed.
    #[inline]
    pub fn value(&mut self) -> Option<Value<'a>> {
        let value = match self.rest.as_bytes().first()? {
            b'"' => Value::Scalar(self.string()?),
            b'[' | b'{' => Value::Nested(self.parse::<IgnoredAny>()?.1),
            b'n' => self.parse::<()>().map(|_| Value::Null)?,
            _ => Value::Scalar(self.parse::<IgnoredAny>()?.1.into()),
        };
        self.rest = self.rest.strip_prefix(", ").unwrap_or(self.rest);
        Some(value)
    }

    #[inline]
    fn string(&mut self) -> Option<Cow<'a, str>> {
        let content = self.rest.strip_prefix('"')?;
        let end = memchr::memchr2(b'"', b'\\', content.as_bytes())?;
        if content.as_bytes()[end] == b'\\' {
            return self.parse::<String>().map(|(text, _)| text.into());
        }
        self.rest = &content[end + 1..];
        Some(content[..end].into())
    }

    /// The next value, and its JSON.
    #[cold]
    fn parse<T: DeserializeOwned>(&mut self) -> Option<(T, &'a str)> {
        let mut values = serde_json::Deserializer::from_str(self.rest).into_iter();
        let value = values.next()?.ok()?;
        let json;
        (json, self.rest) = self.rest.split_at(values.byte_offset());
        Some((value, json))
    }
}
