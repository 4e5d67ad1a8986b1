//! Why a row was rejected: as text for its owner, and as counts that are safe to log.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Write;

use crate::domain::UnreadableRow;

/// The longest error text of one row.
pub const MAX_ERROR_BYTES: usize = 65_536;

/// How much of each value and message is kept in an error text that would pass the limit.
const EXCERPT_BYTES: usize = 1_000;

/// One rule that one cell broke. `column` and `rule` never come from a cell; the rest may.
#[derive(Debug, PartialEq)]
pub struct Failure<'a> {
    pub column: &'a str,
    pub rule: &'static str,
    /// The value to quote, or `None` for a message that stands alone.
    value: Option<&'a str>,
    message: Cow<'a, str>,
}

impl<'a> Failure<'a> {
    /// The column of a failure that is not about one.
    pub const WHOLE_ROW: &'static str = "(row)";

    pub fn of_cell(
        column: &'a str,
        rule: &'static str,
        value: Option<&'a str>,
        message: impl Into<Cow<'a, str>>,
    ) -> Self {
        Self {
            column,
            rule,
            value: Some(value.unwrap_or("null")),
            message: message.into(),
        }
    }

    pub fn plain(column: &'a str, rule: &'static str, message: impl Into<Cow<'a, str>>) -> Self {
        Self {
            column,
            rule,
            value: None,
            message: message.into(),
        }
    }

    /// A failure of the row as a whole.
    pub fn of_row(rule: &'static str, message: String) -> Self {
        Self::plain(Self::WHOLE_ROW, rule, message)
    }
}

impl From<UnreadableRow> for Failure<'_> {
    fn from(cause: UnreadableRow) -> Self {
        Self::of_row("Readable", cause.to_string())
    }
}

/// A row's `validation_error_descriptions`. Past the limit, long values are shortened first, so
/// that the reasons survive.
pub fn describe(failures: &[Failure]) -> String {
    let whole = join(failures, MAX_ERROR_BYTES);
    if whole.len() <= MAX_ERROR_BYTES {
        return whole;
    }
    excerpt(
        &join(failures, EXCERPT_BYTES),
        MAX_ERROR_BYTES - '…'.len_utf8(),
    )
    .into_owned()
}

fn join(failures: &[Failure], longest_part: usize) -> String {
    let mut text = String::new();
    for Failure {
        column,
        value,
        message,
        ..
    } in failures
    {
        if text.len() > MAX_ERROR_BYTES {
            break;
        }
        if !text.is_empty() {
            text.push_str(", ");
        }
        if let Some(value) = value {
            let value = excerpt(value, longest_part);
            let _ = write!(text, "Column '{column}' value '{value}' validation error: ");
        }
        text.push_str(&excerpt(message, longest_part));
    }
    text
}

fn excerpt(text: &str, bytes: usize) -> Cow<'_, str> {
    match text.len() > bytes {
        true => format!("{}…", &text[..text.floor_char_boundary(bytes)]).into(),
        false => text.into(),
    }
}

/// Something kept for each column and rule that failed, such as a count.
#[derive(Debug, Default)]
pub struct Tally<T = u64>(BTreeMap<String, BTreeMap<&'static str, T>>);

impl<T: Default> Tally<T> {
    pub fn entry(&mut self, column: &str, rule: &'static str) -> &mut T {
        if !self.0.contains_key(column) {
            self.0.insert(column.to_owned(), BTreeMap::new());
        }
        self.0
            .get_mut(column)
            .expect("inserted above")
            .entry(rule)
            .or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &'static str, &T)> {
        self.0.iter().flat_map(|(column, rules)| {
            rules
                .iter()
                .map(move |(&rule, kept)| (column.as_str(), rule, kept))
        })
    }
}

impl Tally {
    pub fn count(&mut self, failures: &[Failure]) {
        for failure in failures {
            *self.entry(failure.column, failure.rule) += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_value_is_shortened_and_every_reason_survives() {
        let value = "é".repeat(200_000);
        let text = describe(&[
            Failure::of_cell("a", "Length", Some(&value), "Too long"),
            Failure::of_cell("b", "Mandatory", None, "Missing"),
        ]);
        let kept = "é".repeat(500);
        let expected = format!(
            "Column 'a' value '{kept}…' validation error: Too long, \
             Column 'b' value 'null' validation error: Missing"
        );
        assert_eq!(text, expected);
    }

    #[test]
    fn text_is_whole_up_to_the_limit_and_never_longer() {
        let value = "x".repeat(60_000);
        assert!(describe(&[Failure::of_cell("a", "Length", Some(&value), "No")]).contains(&value));
        let many: Vec<_> = (0..500)
            .map(|_| Failure::of_cell("a", "Length", Some(&value), "No"))
            .collect();
        assert_eq!(describe(&many).len(), MAX_ERROR_BYTES);
    }
}
