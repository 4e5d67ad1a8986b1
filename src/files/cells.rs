//! Splits a record into cells, one at a time, so that a line of separators takes no memory.
//!
//! The `csv` crate has no option for spaces before an opening quote, and holds a whole record.

use std::borrow::Cow;

/// Never fails: framing has refused a data row's stray quotes, and a title's do not matter.
pub fn split(record: &str, separator: u8) -> impl Iterator<Item = Cow<'_, str>> {
    let mut unread = Some(record);
    std::iter::from_fn(move || {
        let text = unread?;
        if let Some((cell, rest)) = quoted(text, separator) {
            unread = rest.get(1..);
            return Some(cell);
        }
        let end = memchr::memchr(separator, text.as_bytes());
        unread = end.map(|end| &text[end + 1..]);
        Some(text[..end.unwrap_or(text.len())].into())
    })
}

/// The quoted cell that `text` starts with, and the rest from its separator on.
fn quoted(text: &str, separator: u8) -> Option<(Cow<'_, str>, &str)> {
    let inside = text[padding(text.bytes(), separator)..].strip_prefix('"')?;
    let (cell, rest) = inside.split_at(closing_quote(inside.as_bytes())?);
    let rest = &rest[1..];
    let cell = match cell.contains('"') {
        true => cell.replace("\"\"", "\"").into(),
        false => cell.into(),
    };
    let ends_here = rest.bytes().next().is_none_or(|next| next == separator);
    ends_here.then_some((cell, rest))
}

/// Whether a quote that follows these bytes of a record opens a cell. Any other is plain text, so
/// `5'10"` needs no quoting.
pub fn opens_cell(before: &[u8], separator: u8) -> bool {
    let backwards = || before.iter().copied().rev();
    backwards()
        .nth(padding(backwards(), separator))
        .is_none_or(|byte| byte == separator)
}

/// The first quote that is not doubled.
pub fn closing_quote(inside: &[u8]) -> Option<usize> {
    let mut quotes = memchr::memchr_iter(b'"', inside);
    loop {
        let quote = quotes.next()?;
        if inside.get(quote + 1) != Some(&b'"') {
            return Some(quote);
        }
        quotes.next();
    }
}

/// Counts the spaces that people type between a separator and an opening quote.
fn padding(bytes: impl Iterator<Item = u8>, separator: u8) -> usize {
    bytes
        .take_while(|&byte| byte == b' ' && byte != separator)
        .count()
}

/// A line of only spaces, or a row of only empty cells.
pub fn is_blank(record: &[u8], separator: u8) -> bool {
    let is_empty = |cell: &[u8]| {
        cell.is_empty() || cell[padding(cell.iter().copied(), separator)..] == *b"\"\""
    };
    record.iter().all(|byte| b" \t".contains(byte))
        || record.split(|&byte| byte == separator).all(is_empty)
}
