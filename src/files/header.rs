//! Finds a file's header and separator. The expected columns are known, so neither is a guess.

use super::error_file::{self, REPORT_COLUMNS};
use super::framing::{cells_of, is_blank};
use super::{Dialect, FileError};
use crate::domain::Columns;
use crate::validation::java;

/// How far down the header may be.
pub const HEAD_LINES: usize = 100;
const USUAL_SEPARATORS: [u8; 4] = *b",;\t|";

/// How the records of one file map to a job's columns.
#[derive(Debug)]
pub struct Shape {
    pub separator: u8,
    /// The header's line, if there is one.
    pub header_line: Option<u64>,
    /// The lines above the header that are not blank.
    pub title_lines: Vec<u64>,
    /// For each slot, its place in a record.
    pub places: Vec<usize>,
    /// Places under no name, such as a spreadsheet's spare columns. They must be empty.
    pub unnamed: Vec<usize>,
    pub width: usize,
    /// Whether this is an error file of ours, whose cells are escaped.
    pub escaped: bool,
}

/// One line, split by one separator.
struct Reading {
    line: u64,
    separator: u8,
    cells: Vec<String>,
    slots: Vec<Option<usize>>,
}

pub fn find(lines: &[&[u8]], columns: &Columns, dialect: &Dialect) -> Result<Shape, FileError> {
    let others = USUAL_SEPARATORS
        .into_iter()
        .filter(|&usual| Some(usual) != dialect.separator);
    let separators: Vec<u8> = dialect.separator.into_iter().chain(others).collect();
    let is_blank = |line: &[u8]| {
        separators
            .iter()
            .any(|&separator| is_blank(line, separator))
    };
    let readings: Vec<Reading> = (lines.iter().zip(1..))
        .filter(|(text, _)| !is_blank(text))
        .flat_map(|(text, line)| {
            separators
                .iter()
                .map(move |&separator| Reading::new(text, line, separator, columns))
        })
        .collect();
    let first = readings
        .first()
        .ok_or(FileError::Whole("the file is empty".into()))?;

    // The earliest of the best.
    let best = readings
        .iter()
        .rev()
        .max_by_key(|reading| reading.matches())
        .unwrap_or(first);
    let expected = columns.names().len();
    // A data row can happen to hold a column's name, and its other cells must not be quoted.
    if best.matches() * 2 > expected
        || dialect.has_header && best.matches() >= expected.div_ceil(2).clamp(1, 2)
    {
        let above = readings
            .iter()
            .filter(|reading| reading.line < best.line && reading.separator == best.separator);
        let shape = best.as_header(columns, above.clone().map(|title| title.line).collect())?;
        let Some(data) = above
            .clone()
            .find(|reading| reading.looks_like_data(expected))
        else {
            return Ok(shape);
        };
        let cause = format!(
            "this looks like a data row, but the header is below it, on line {}",
            best.line
        );
        return Err(FileError::at(data.line, cause + "; move or delete it"));
    }
    if dialect.has_header {
        let expected = listed(columns.names().iter());
        let advice = "pass --no-header if it has none, or --separator if that is not a comma, semicolon, tab or pipe";
        return Err(FileError::at(
            first.line,
            format!("no header with the columns {expected} was found; {advice}"),
        ));
    }
    headless(&readings[..separators.len()], expected, dialect)
}

/// Without a header, the separator is the one named, or the one that gives the first row its width.
fn headless(first_line: &[Reading], width: usize, dialect: &Dialect) -> Result<Shape, FileError> {
    let fitting: Vec<_> = first_line
        .iter()
        .filter(|reading| reading.cells.len() == width)
        .collect();
    let separator = match fitting[..] {
        [only] => only.separator,
        [first, ..] if width > 1 && Some(first.separator) != dialect.separator => {
            return Err(FileError::at(
                first.line,
                "more than one separator would fit; pass --separator",
            ));
        }
        _ => first_line[0].separator,
    };
    Ok(Shape {
        separator,
        header_line: None,
        title_lines: vec![],
        places: (0..width).collect(),
        unnamed: vec![],
        width,
        escaped: false,
    })
}

impl Reading {
    fn new(text: &[u8], line: u64, separator: u8, columns: &Columns) -> Self {
        let record = cells_of(text, separator)
            .byte_records()
            .flatten()
            .next()
            .unwrap_or_default();
        let cells: Vec<String> = record
            .iter()
            .map(|cell| String::from_utf8_lossy(cell).into())
            .collect();
        let loose: Vec<String> = columns.names().iter().map(|name| loosely(name)).collect();
        let slot = |cell: &String| {
            let name = loosely(error_file::unescape(cell));
            let mut alike = (0..loose.len()).filter(|&slot| loose[slot] == name);
            // Where two columns differ only in case, only the exact name will do.
            columns
                .slot(cell)
                .or_else(|| alike.next().filter(|_| alike.next().is_none()))
        };
        Self {
            line,
            separator,
            slots: cells
                .iter()
                .take(columns.names().len() + 1000)
                .map(slot)
                .collect(),
            cells,
        }
    }

    /// How many different columns the line names.
    fn matches(&self) -> usize {
        self.slots
            .iter()
            .flatten()
            .collect::<std::collections::HashSet<_>>()
            .len()
    }

    /// A title has a cell or two; a row that is skipped by mistake is a case that is never created.
    fn looks_like_data(&self, width: usize) -> bool {
        let filled = self
            .cells
            .iter()
            .filter(|cell| !cell.trim().is_empty())
            .count();
        let is_excel_hint = self.cells[0].starts_with("sep=");
        let names_a_case = self
            .cells
            .iter()
            .any(|cell| java::parse_uuid(cell).is_some());
        self.cells.len() >= width && (names_a_case || filled >= width.min(3)) && !is_excel_hint
    }

    fn as_header(&self, columns: &Columns, title_lines: Vec<u64>) -> Result<Shape, FileError> {
        let names = columns.names();
        let (mut places, mut unnamed, mut escaped) = (vec![None; names.len()], Vec::new(), false);
        let (mut unknown, mut repeated) = (Vec::new(), Vec::new());
        for (place, cell) in self.cells.iter().enumerate() {
            match self.slots.get(place).copied().flatten() {
                Some(slot) if places[slot].replace(place).is_some() => repeated.push(&names[slot]),
                Some(_) => {}
                None if cell.trim().is_empty() => unnamed.push(place),
                None if REPORT_COLUMNS
                    .iter()
                    .any(|name| loosely(name) == loosely(cell)) =>
                {
                    escaped = true
                }
                None => unknown.push(cell),
            }
        }
        let missing = names
            .iter()
            .zip(&places)
            .filter(|(_, place)| place.is_none())
            .map(|(name, _)| name)
            .collect();
        let faults: Vec<String> = [
            ("missing", missing),
            ("unknown", unknown),
            ("repeated", repeated),
        ]
        .into_iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(fault, names)| format!("{fault} column {}", listed(names.into_iter())))
        .collect();
        if !faults.is_empty() {
            return Err(FileError::at(
                self.line,
                format!("the header does not fit: {}", faults.join("; ")),
            ));
        }
        let places = places.into_iter().flatten().collect();
        Ok(Shape {
            separator: self.separator,
            header_line: Some(self.line),
            title_lines,
            places,
            unnamed,
            width: self.cells.len(),
            escaped,
        })
    }
}

/// A name without what people vary unawares. A space before a quote leaves the quotes in the cell.
pub fn loosely(name: &str) -> String {
    name.trim_matches(|c: char| c.is_whitespace() || matches!(c, '"' | '\u{feff}' | '\u{200b}'))
        .to_lowercase()
}

fn listed<'a>(names: impl ExactSizeIterator<Item = &'a String>) -> String {
    const MOST: usize = 30;
    let more = if names.len() > MOST { ", …" } else { "" };
    let quoted: Vec<_> = names
        .take(MOST)
        .map(|name| format!("'{}'", &name[..name.floor_char_boundary(100)]))
        .collect();
    quoted.join(", ") + more
}
