//! Finds a file's header and separator. The expected columns are known, so neither is a guess.

use std::borrow::Cow;
use std::collections::HashSet;

use super::cells::{self, is_blank};
use super::error_file::REPORT_COLUMNS;
use super::names::{Names, loosely};
use super::{Dialect, FileError};
use crate::validation::java;

/// How far down the header may be.
pub const HEAD_LINES: usize = 100;
/// As many as a spreadsheet has.
const MAX_COLUMNS: usize = 16_384;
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
    /// The width up to the last of the job's columns.
    pub named_width: usize,
    /// Whether this is an error file of ours, whose cells are escaped.
    pub escaped: bool,
}

/// One line, split by one separator.
struct Reading<'a> {
    line: u64,
    text: &'a str,
    separator: u8,
}

pub fn find(lines: &[&[u8]], names: &Names, dialect: &Dialect) -> Result<Shape, FileError> {
    let expected = names.columns.names().len();
    if expected > MAX_COLUMNS {
        let cause = format!("the rules have more than the limit of {MAX_COLUMNS} columns");
        return Err(FileError::Whole(cause));
    }
    let others = USUAL_SEPARATORS
        .into_iter()
        .filter(|&usual| Some(usual) != dialect.separator);
    let separators: Vec<u8> = dialect.separator.into_iter().chain(others).collect();
    let is_blank = |line: &[u8]| {
        separators
            .iter()
            .any(|&separator| is_blank(line, separator))
    };
    let texts = Vec::from_iter(lines.iter().map(|line| String::from_utf8_lossy(line)));
    let readings: Vec<Reading> = (texts.iter().zip(1..))
        .filter(|(text, _)| !is_blank(text.as_bytes()))
        .flat_map(|(text, line)| {
            separators.iter().map(move |&separator| Reading {
                line,
                text,
                separator,
            })
        })
        .collect();
    let first = readings
        .first()
        .ok_or(FileError::Whole("the file is empty".into()))?;

    // The earliest of the best.
    let (matches, best) = readings
        .iter()
        .rev()
        .map(|reading| (reading.matches(names), reading))
        .max_by_key(|&(matches, _)| matches)
        .unwrap_or((0, first));
    // A data row can happen to hold a column's name, and its other cells must not be quoted.
    if matches * 2 > expected || dialect.has_header && matches >= expected.div_ceil(2).clamp(1, 2) {
        let above = readings
            .iter()
            .filter(|reading| reading.line < best.line && reading.separator == best.separator);
        let shape = best.as_header(names, above.clone().map(|title| title.line).collect())?;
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
        let expected = listed(names.columns.names().iter());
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
        .filter(|reading| reading.cells().count() == width)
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
        named_width: width,
        escaped: false,
    })
}

impl Reading<'_> {
    /// One more than the limit is enough to tell that a line is over it.
    fn cells(&self) -> impl Iterator<Item = Cow<'_, str>> {
        cells::split(self.text, self.separator).take(MAX_COLUMNS + 1)
    }

    /// How many different columns the line names.
    fn matches(&self, names: &Names) -> usize {
        let slots = self.cells().filter_map(|cell| names.slot(&cell));
        slots.collect::<HashSet<_>>().len()
    }

    /// A title has a cell or two; a row that is skipped by mistake is a case that is never created.
    fn looks_like_data(&self, width: usize) -> bool {
        let cells = Vec::from_iter(self.cells());
        let filled = cells.iter().filter(|cell| !cell.trim().is_empty()).count();
        let is_excel_hint = cells[0].starts_with("sep=");
        let names_a_case = cells.iter().any(|cell| java::parse_uuid(cell).is_some());
        cells.len() >= width && (names_a_case || filled >= width.min(3)) && !is_excel_hint
    }

    fn as_header(&self, known: &Names, title_lines: Vec<u64>) -> Result<Shape, FileError> {
        let cells = Vec::from_iter(self.cells().map(String::from));
        if cells.len() > MAX_COLUMNS {
            let cause = format!("the header has more than the limit of {MAX_COLUMNS} columns");
            return Err(FileError::at(self.line, cause));
        }
        let names = known.columns.names();
        let (mut places, mut unnamed, mut escaped) = (vec![None; names.len()], Vec::new(), false);
        let (mut unknown, mut repeated) = (Vec::new(), Vec::new());
        for (place, cell) in cells.iter().enumerate() {
            match known.slot(cell) {
                Some(slot) if places[slot].replace(place).is_some() => repeated.push(&names[slot]),
                Some(_) => {}
                None if cell.trim().is_empty() => unnamed.push(place),
                None if REPORT_COLUMNS.map(loosely).contains(&loosely(cell)) => escaped = true,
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
        let places = Vec::from_iter(places.into_iter().flatten());
        Ok(Shape {
            separator: self.separator,
            header_line: Some(self.line),
            title_lines,
            width: cells.len(),
            named_width: places.iter().max().map_or(0, |last| last + 1),
            places,
            unnamed,
            escaped,
        })
    }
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
