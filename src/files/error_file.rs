//! The one format for rejected rows: the job's columns, then where each row was and why it failed.
//!
//! It is opened in spreadsheets, so a cell that would run as a formula gets a leading apostrophe.
//! That can be undone exactly, so a corrected error file can be loaded as it is.

use std::borrow::Cow;

use crate::domain::Columns;

pub const REPORT_COLUMNS: [&str; 3] = ["Error row", "Error line", "Error reasons"];

/// Without it, Excel reads UTF-8 as the system's legacy encoding.
pub const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Lines of an error file, gathered in memory.
pub struct Lines(csv::Writer<Vec<u8>>);

impl Default for Lines {
    fn default() -> Self {
        Self(csv::Writer::from_writer(Vec::new()))
    }
}

impl Lines {
    pub fn header(columns: &Columns) -> Vec<u8> {
        let mut lines = Self::default();
        lines.write(columns.names().iter().map(String::as_str), REPORT_COLUMNS);
        lines.into_bytes()
    }

    /// `line` is the row's line in its file, which the database does not keep.
    pub fn add<'a>(
        &mut self,
        cells: impl Iterator<Item = &'a str>,
        row: i64,
        line: Option<u64>,
        reasons: &str,
    ) {
        self.write(cells, [&row.to_string(), &line.map_or(String::new(), |line| line.to_string()), reasons]);
    }

    pub fn bytes_so_far(&self) -> usize {
        self.0.get_ref().len()
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0.into_inner().expect("memory takes any write")
    }

    fn write<'a>(&mut self, mut cells: impl Iterator<Item = &'a str>, report: [&str; 3]) {
        (cells.try_for_each(|cell| self.0.write_field(escape(cell).as_bytes())))
            .and_then(|()| self.0.write_record(report.map(escape).iter().map(|cell| cell.as_bytes())))
            .expect("rows are equally wide, and memory takes any write");
    }
}

fn escape(cell: &str) -> Cow<'_, str> {
    if needs_escape(cell) { format!("'{cell}").into() } else { cell.into() }
}

pub(super) fn unescape(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|rest| needs_escape(rest)).unwrap_or(cell)
}

/// A value that already looks escaped is escaped again, or it would lose its own apostrophe.
fn needs_escape(cell: &str) -> bool {
    let bare = cell.trim_start_matches('\'');
    let formula = bare.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    bare.starts_with(['\t', '\r', '\n']) || formula && !is_plain_number(bare)
}

fn is_plain_number(cell: &str) -> bool {
    cell.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte)) && cell.parse::<f64>().is_ok()
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn formulas_are_escaped_and_numbers_are_not() {
        for formula in ["=1+1", "+44 7700 900123", "-1+2", "@SUM(A1)", " =A1", "\t1", "-", "-inf", "'=1"] {
            assert_eq!(escape(formula), format!("'{formula}"));
        }
        for plain in ["-2.9977", "+44", "-1e5", "007", "", "'Tis", "a=b", "'-1"] {
            assert_eq!((&*escape(plain), unescape(plain)), (plain, plain));
        }
    }

    #[test]
    fn unescaping_restores_any_value() {
        let (mut random, alphabet) = (StdRng::seed_from_u64(1), Vec::from_iter("''=+-@1.e \t\na＝".chars()));
        for _ in 0..20_000 {
            let value: String =
                (0..random.random_range(0..5)).map(|_| alphabet.choose(&mut random).unwrap()).collect();
            assert_eq!(unescape(&escape(&value)), value);
        }
    }
}
