//! The one format for rejected rows: the job's columns, then where each row was and why it failed.
//!
//! It is opened in spreadsheets, so a cell that would run as a formula gets a leading apostrophe.
//! That can be undone exactly, so a corrected error file can be loaded as it is.

use std::borrow::Cow;
use std::io::{self, Write};

use crate::domain::Columns;

pub const REPORT_COLUMNS: [&str; 3] = ["Error row", "Error line", "Error reasons"];

/// Without it, Excel reads UTF-8 as the system's legacy encoding.
pub const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Lines of a job's columns, and some more.
pub struct Lines<W: Write>(csv::Writer<W>);

impl<W: Write> Lines<W> {
    pub fn new(out: W) -> Self {
        Self(csv::Writer::from_writer(out))
    }

    pub fn with_header(out: W, columns: &Columns, extra: &[&str]) -> io::Result<Self> {
        let mut lines = Self::new(out);
        lines
            .write(columns.names().iter().map(String::as_str), extra)
            .map(|()| lines)
    }

    /// `line` is the row's line in its file, which the database does not keep.
    pub fn add<'a>(
        &mut self,
        cells: impl Iterator<Item = &'a str>,
        row: i64,
        line: Option<u64>,
        reasons: &str,
    ) -> io::Result<()> {
        self.write(
            cells,
            &[
                &row.to_string(),
                &line.map_or(String::new(), |line| line.to_string()),
                reasons,
            ],
        )
    }

    /// The output, which may be some lines behind.
    pub fn out(&self) -> &W {
        self.0.get_ref()
    }

    pub fn finish(self) -> io::Result<W> {
        self.0.into_inner().map_err(csv::IntoInnerError::into_error)
    }

    pub fn write<'a>(
        &mut self,
        mut cells: impl Iterator<Item = &'a str>,
        extra: &[&str],
    ) -> io::Result<()> {
        (cells.try_for_each(|cell| self.0.write_field(escape(cell).as_bytes())))
            .and_then(|()| {
                self.0
                    .write_record(extra.iter().map(|cell| escape(cell).into_owned()))
            })
            .map_err(|error| match error.kind() {
                csv::ErrorKind::Io(cause) => io::Error::new(cause.kind(), error),
                _ => error.into(),
            })
    }
}

fn escape(cell: &str) -> Cow<'_, str> {
    if needs_escape(cell) {
        format!("'{cell}").into()
    } else {
        cell.into()
    }
}

pub(super) fn unescape(cell: &str) -> &str {
    cell.strip_prefix('\'')
        .filter(|rest| needs_escape(rest))
        .unwrap_or(cell)
}

/// A value that already looks escaped is escaped again, or it would lose its own apostrophe.
fn needs_escape(cell: &str) -> bool {
    let bare = cell.trim_start_matches('\'');
    let formula = bare
        .trim_start()
        .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    bare.starts_with(['\t', '\r', '\n']) || formula && !is_plain_number(bare)
}

fn is_plain_number(cell: &str) -> bool {
    cell.bytes()
        .all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte))
        && cell.parse::<f64>().is_ok()
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn formulas_are_escaped_and_numbers_are_not() {
        for formula in [
            "=1+1",
            "+44 7700 900123",
            "-1+2",
            "@SUM(A1)",
            " =A1",
            "\t1",
            "-",
            "-inf",
            "'=1",
        ] {
            assert_eq!(escape(formula), format!("'{formula}"));
        }
        for plain in ["-2.9977", "+44", "-1e5", "007", "", "'Tis", "a=b", "'-1"] {
            assert_eq!((&*escape(plain), unescape(plain)), (plain, plain));
        }
    }

    #[test]
    fn unescaping_restores_any_value() {
        let (mut random, alphabet) = (
            StdRng::seed_from_u64(1),
            Vec::from_iter("''=+-@1.e \t\na＝".chars()),
        );
        for _ in 0..20_000 {
            let value: String = (0..random.random_range(0..5))
                .map(|_| alphabet.choose(&mut random).unwrap())
                .collect();
            assert_eq!(unescape(&escape(&value)), value);
        }
    }
}
