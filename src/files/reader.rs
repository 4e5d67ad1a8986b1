//! Streams a file's rows through all cores, in blocks, in bounded memory.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use csv::StringRecord;
use encoding_rs::Encoding;
use futures_util::{Stream, StreamExt, stream};
use tokio::task::spawn_blocking;

use super::framing::{Framer, cells_of, is_blank};
use super::header::{self, HEAD_LINES, Shape, loosely};
use super::{FileError, decode, error_file};
use crate::domain::Columns;

const BLOCK_BYTES: usize = 256 << 10;
const BLOCK_ROWS: usize = 1_000;

/// What is known about a file before it is opened.
#[derive(Debug, Clone, Copy)]
pub struct Dialect {
    /// Tried before the usual ones.
    pub separator: Option<u8>,
    pub has_header: bool,
    pub encoding: Option<&'static Encoding>,
}

pub struct Reader {
    framer: Framer,
    format: Arc<Format>,
    rows: u64,
}

struct Format {
    columns: Columns,
    loose_names: HashSet<String>,
    shape: Shape,
    encoding: &'static Encoding,
}

/// Consecutive data rows, not yet split into cells.
pub struct Block {
    format: Arc<Format>,
    /// Each record ends with a line feed.
    records: Vec<u8>,
    /// Each record's line, and its end in `records`.
    lines: Vec<(u64, usize)>,
    first_row: u64,
    /// What ended the block early. It is reported after any fault in the rows before it.
    fault: Option<FileError>,
}

pub struct FileRow<'a> {
    /// Counts data rows from 1.
    pub number: u64,
    /// As an editor shows it.
    pub line: u64,
    record: &'a StringRecord,
    shape: &'a Shape,
}

impl Reader {
    /// Opening a pipe waits for its writer, so it is done aside, where it cannot delay an interrupt.
    pub async fn open(path: &Path, columns: Columns, dialect: Dialect) -> Result<Self, FileError> {
        let path = path.to_owned();
        let opened = spawn_blocking(move || Self::new(File::open(path)?, columns, &dialect));
        opened.await.map_err(std::io::Error::other)?
    }

    pub fn new(
        bytes: impl Read + Send + 'static,
        columns: Columns,
        dialect: &Dialect,
    ) -> Result<Self, FileError> {
        let (text, encoding) = decode::open(bytes, dialect.encoding)?;
        let mut framer = Framer::new(text);
        let head = framer.peek_lines(HEAD_LINES)?;
        let shape = header::find(&head, &columns, dialect).or_else(|unfit| {
            // The wrong encoding explains a header that is not found, so it is named first.
            let up_to = if let FileError::AtLine { line, .. } = unfit {
                line
            } else {
                0
            };
            head.iter()
                .zip(1..=up_to)
                .try_for_each(|(text, line)| decode::as_text(text, encoding, line).map(drop))?;
            Err(unfit)
        })?;
        framer.skip_lines(shape.header_line.unwrap_or(0) as usize);
        let loose_names = columns.names().iter().map(|name| loosely(name)).collect();
        Ok(Self {
            framer,
            format: Arc::new(Format {
                columns,
                loose_names,
                shape,
                encoding,
            }),
            rows: 0,
        })
    }

    pub fn columns(&self) -> &Columns {
        &self.format.columns
    }

    pub fn title_lines(&self) -> &[u64] {
        &self.format.shape.title_lines
    }

    /// Applies `work` to the blocks in parallel, and yields the results in the file's order.
    pub fn map<T: Send + 'static>(
        mut self,
        work: impl Fn(Block) -> Result<T, FileError> + Send + Sync + 'static,
    ) -> impl Stream<Item = Result<T, FileError>> + Unpin {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let (started, mut results) = tokio::sync::mpsc::channel(2 * cores);
        let work = Arc::new(work);
        spawn_blocking(move || {
            while let Some(block) = self.next_block() {
                let (work, is_last) = (work.clone(), block.fault.is_some());
                if started
                    .blocking_send(spawn_blocking(move || work(block)))
                    .is_err()
                    || is_last
                {
                    break;
                }
            }
        });
        let results = stream::poll_fn(move |context| results.poll_recv(context));
        results.then(|result| Box::pin(async { result.await.map_err(std::io::Error::other)? }))
    }

    fn next_block(&mut self) -> Option<Block> {
        let separator = self.format.shape.separator;
        let (mut records, mut lines, mut fault) =
            (Vec::with_capacity(BLOCK_BYTES), Vec::new(), None);
        while lines.len() < BLOCK_ROWS && records.len() < BLOCK_BYTES {
            match self.framer.next(separator) {
                Ok(Some((_, record))) if is_blank(record, separator) => {}
                Ok(Some((line, record))) => {
                    records.extend_from_slice(record);
                    records.push(b'\n');
                    lines.push((line, records.len()));
                }
                ended => {
                    fault = ended.err();
                    break;
                }
            }
        }
        let first_row = self.rows + 1;
        self.rows += lines.len() as u64;
        (!lines.is_empty() || fault.is_some()).then(|| Block {
            format: self.format.clone(),
            records,
            lines,
            first_row,
            fault,
        })
    }
}

impl Block {
    pub fn for_each(self, mut visit: impl FnMut(&FileRow)) -> Result<(), FileError> {
        let Format {
            shape, encoding, ..
        } = &*self.format;
        // Nearly every block is sound; only one that is not is gone through row by row.
        let sound = decode::as_text(&self.records, encoding, 0).is_ok();
        let (mut cells, mut record, mut start) = (
            cells_of(&self.records, shape.separator),
            StringRecord::new(),
            0,
        );
        for (&(line, end), number) in self.lines.iter().zip(self.first_row..) {
            if !sound {
                decode::as_text(&self.records[start..end], encoding, line)?;
            }
            start = end;
            cells
                .read_record(&mut record)
                .map_err(|error| FileError::at(line, error.to_string()))?;
            let row = FileRow {
                number,
                line,
                record: &record,
                shape,
            };
            row.check(&self.format.loose_names)
                .map_err(|cause| FileError::at(line, cause))?;
            visit(&row);
        }
        self.fault.map_or(Ok(()), Err)
    }
}

impl<'a> FileRow<'a> {
    /// The cells, in the order of the job's columns.
    pub fn cells(&self) -> impl Iterator<Item = &'a str> + Clone + use<'a> {
        let (record, shape) = (self.record, self.shape);
        let cells = shape.places.iter().map(move |&place| &record[place]);
        cells.map(move |cell| {
            if shape.escaped {
                error_file::unescape(cell)
            } else {
                cell
            }
        })
    }

    fn check(&self, names: &HashSet<String>) -> Result<(), String> {
        let (
            Shape {
                width,
                unnamed,
                places,
                separator,
                ..
            },
            found,
        ) = (self.shape, self.record.len());
        // Trailing columns that carry no data may be left off, but only all together: any other width
        // is a sign of a lost or stray separator, which shifts cells.
        if found != *width && places.iter().max() != found.checked_sub(1).as_ref() {
            let separator = char::from(*separator);
            return Err(format!(
                "the row has {found} cells, not {width}, when split at {separator:?}"
            ));
        }
        if let Some(place) = unnamed
            .iter()
            .find(|&&place| self.record.get(place).is_some_and(|cell| !cell.is_empty()))
        {
            return Err(format!(
                "cell {} has a value, but its column has no name",
                place + 1
            ));
        }
        if self.cells().all(|cell| names.contains(&loosely(cell))) {
            return Err("the header is repeated here; were two files joined?".into());
        }
        Ok(())
    }
}
