use std::borrow::Cow;
use std::collections::HashSet;

use super::email;
use super::java::{self, Pattern};

/// One of the nine rules. Those with settings carry their message, ready made.
#[derive(Debug)]
pub enum Rule {
    Mandatory,
    Length {
        max: i32,
        message: String,
    },
    InSet {
        members: HashSet<String>,
        message: String,
    },
    Numeric,
    Regex {
        pattern: Box<Pattern>,
        message: String,
    },
    IsoDate,
    IsoDateTime,
    Uuid,
    Email {
        mandatory: bool,
    },
}

impl Rule {
    pub fn length(max: i32) -> Self {
        Self::Length {
            max,
            message: format!("Exceeded max length of {max}"),
        }
    }

    pub fn in_set(members: &[&str]) -> Self {
        Self::InSet {
            members: members.iter().map(|&member| member.to_owned()).collect(),
            message: format!("Not in set of {}", members.join(", ")),
        }
    }

    pub fn regex(
        expression: &str,
        friendly_error: Option<&str>,
    ) -> Result<Self, java::PatternError> {
        let message = match friendly_error {
            Some(text) if java::has_text(text) => text.to_owned(),
            _ => format!("Value does not match regex expression: {expression}"),
        };
        Ok(Self::Regex {
            pattern: Box::new(Pattern::compile(expression)?),
            message,
        })
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Mandatory => "Mandatory",
            Self::Length { .. } => "Length",
            Self::InSet { .. } => "InSet",
            Self::Numeric => "Numeric",
            Self::Regex { .. } => "Regex",
            Self::IsoDate => "ISODate",
            Self::IsoDateTime => "ISODateTime",
            Self::Uuid => "UUID",
            Self::Email { .. } => "Email",
        }
    }

    /// The rule's message if the value breaks it. No rule passes a null.
    pub fn check(&self, value: Option<&str>) -> Result<(), Cow<'_, str>> {
        let (passes, message): (bool, &str) = match (self, value) {
            (Self::Mandatory, _) => (value.is_some_and(java::has_text), "Mandatory value missing"),
            (Self::IsoDate, _) => (
                value.is_some_and(java::is_local_date),
                "Not a valid ISO date",
            ),
            (Self::IsoDateTime, _) => (
                value.is_some_and(java::is_zoned_date_time),
                "Not a valid ISO date time",
            ),
            (Self::Uuid, _) => (
                value.and_then(java::parse_uuid).is_some(),
                "Not a valid UUID",
            ),
            // Java's other rules throw on a null.
            (_, None) => (false, "Column is missing from the row"),
            (Self::Length { max, message }, Some(text)) => (
                usize::try_from(*max).is_ok_and(|max| java::fits(text, max)),
                message,
            ),
            (Self::InSet { members, message }, Some(text)) => (members.contains(text), message),
            (Self::Numeric, Some(text)) => (
                text.bytes().all(|byte| byte.is_ascii_digit()),
                "Contains non digit characters",
            ),
            (Self::Regex { pattern, message }, Some(text)) => (
                pattern.matches(text).map_err(|limit| limit.to_string())?,
                message,
            ),
            (Self::Email { mandatory: false }, Some("")) => return Ok(()),
            (Self::Email { .. }, Some(text)) => return email::check(text),
        };
        if passes { Ok(()) } else { Err(message.into()) }
    }
}
