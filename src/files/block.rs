//! Turns a run of records into rows, and refuses those that do not fit the header.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use encoding_rs::Encoding;

use super::framing::line_breaks;
use super::header::Shape;
use super::names::Names;
use super::{FileError, cells, decode, error_file};

const BLOCK_BYTES: usize = 256 << 10;
const BLOCK_ROWS: usize = 1_000;

/// Files with these separators are often written with no quoting, and real cells seldom hold them.
const SELDOM_QUOTED: [u8; 2] = *b"\t|";

/// What is known about a file once its header has been read.
pub(super) struct Format {
    pub names: Names,
    pub shape: Shape,
    pub encoding: &'static Encoding,
}

/// Consecutive data rows, not yet split into cells.
pub struct Block {
    format: Arc<Format>,
    bytes: Vec<u8>,
    /// Each record's line, and its place in `bytes`.
    records: Vec<(u64, Range<usize>)>,
    first_row: u64,
}

pub struct FileRow<'a> {
    /// Counts data rows from 1.
    pub number: u64,
    /// As an editor shows it.
    pub line: u64,
    record: Vec<Cow<'a, str>>,
    shape: &'a Shape,
}

impl Block {
    pub(super) fn new(format: Arc<Format>, first_row: u64) -> Self {
        Self {
            format,
            bytes: Vec::with_capacity(BLOCK_BYTES),
            records: Vec::new(),
            first_row,
        }
    }

    pub(super) fn push(&mut self, line: u64, record: &[u8]) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(record);
        self.records.push((line, start..self.bytes.len()));
    }

    pub(super) fn is_full(&self) -> bool {
        self.records.len() >= BLOCK_ROWS || self.bytes.len() >= BLOCK_BYTES
    }

    /// The block without its first `count` rows.
    pub fn skip(mut self, count: usize) -> Self {
        self.records.drain(..count);
        self.first_row += count as u64;
        self
    }

    /// Each row, or why it cannot be read.
    pub fn rows(&self) -> impl Iterator<Item = Result<FileRow<'_>, FileError>> {
        let records = self.records.iter().zip(self.first_row..);
        records.map(|((line, place), number)| self.row(&self.bytes[place.clone()], *line, number))
    }

    /// Stops at the first row that cannot be read.
    pub fn for_each(&self, mut visit: impl FnMut(&FileRow)) -> Result<(), FileError> {
        self.rows().try_for_each(|row| row.map(|row| visit(&row)))
    }

    fn row<'a>(
        &'a self,
        bytes: &'a [u8],
        line: u64,
        number: u64,
    ) -> Result<FileRow<'a>, FileError> {
        let Format {
            names,
            shape,
            encoding,
        } = &*self.format;
        let mut cells = cells::split(decode::as_text(bytes, encoding, line)?, shape.separator);
        let mut record = Vec::with_capacity(shape.width);
        record.extend(cells.by_ref().take(shape.width));
        let row = FileRow {
            number,
            line,
            record,
            shape,
        };
        if SELDOM_QUOTED.contains(&shape.separator) && line_breaks(bytes) > 0 {
            row.check_for_swallowed_rows()?;
        }
        row.check_width(row.record.len() + cells.count())?;
        if row.cells().all(|cell| names.contains(cell)) {
            let cause = "the header is repeated here; were two files joined?";
            return Err(FileError::at(line, cause));
        }
        Ok(row)
    }
}

impl FileRow<'_> {
    /// The cells, in the order of the job's columns.
    pub fn cells(&self) -> impl Iterator<Item = &str> + Clone {
        let cells = self.shape.places.iter().map(|&place| &*self.record[place]);
        cells.map(|cell| match self.shape.escaped {
            true => error_file::unescape(cell),
            false => cell,
        })
    }

    /// `"Big` in one row and `5"` below it read as one quoted cell, in a row of the right width.
    /// Such a cell holds a line break and a row's worth of separators.
    fn check_for_swallowed_rows(&self) -> Result<(), FileError> {
        let (mut line, a_rows_worth) = (self.line, self.shape.named_width.max(2) - 1);
        for cell in self.record.iter().map(|cell| cell.as_bytes()) {
            let last_line = line + line_breaks(cell);
            let separators = memchr::memchr_iter(self.shape.separator, cell).count();
            if last_line > line && separators >= a_rows_worth {
                let cause = format!(
                    "a cell begins with a quote that swallows the rows up to line {last_line}; \
                     remove the quote, or save the file with commas"
                );
                return Err(FileError::at(line, cause));
            }
            line = last_line;
        }
        Ok(())
    }

    fn check_width(&self, found: usize) -> Result<(), FileError> {
        let (shape, line) = (self.shape, self.line);
        // Trailing columns that carry no data may be left off, but only all together: any other width
        // is a sign of a lost or stray separator, which shifts cells.
        if found != shape.width && found != shape.named_width {
            let (width, separator) = (shape.width, char::from(shape.separator));
            let cause =
                format!("the row has {found} cells, not {width}, when split at {separator:?}");
            return Err(FileError::WrongWidth { line, cause });
        }
        let mut unnamed = shape.unnamed.iter().take_while(|&&place| place < found);
        if let Some(place) = unnamed.find(|&&place| !self.record[place].is_empty()) {
            let cause = format!("cell {} has a value, but its column has no name", place + 1);
            return Err(FileError::WrongWidth { line, cause });
        }
        Ok(())
    }
}
