//! Streams a file's rows through all cores, in blocks, in bounded memory.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use encoding_rs::Encoding;
use futures_util::{FutureExt, Stream, StreamExt, future, stream};
use tokio::task::{JoinHandle, spawn_blocking};

use super::block::{Block, Format};
use super::cells::is_blank;
use super::framing::Framer;
use super::header::{self, HEAD_LINES, Shape};
use super::names::Names;
use super::{FileError, decode, input, other_type};
use crate::domain::Columns;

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
}

impl Reader {
    /// Opening a pipe waits for its writer, so it is done aside, where it cannot delay an interrupt.
    pub async fn open(path: &Path, columns: Columns, dialect: Dialect) -> Result<Self, FileError> {
        let path = path.to_owned();
        let open = move || Self::new(input::open(&path)?, columns, &dialect);
        outcome(spawn_blocking(open)).await
    }

    pub fn new(
        bytes: impl Read + Send + 'static,
        columns: Columns,
        dialect: &Dialect,
    ) -> Result<Self, FileError> {
        let (text, encoding) = decode::open(bytes, dialect.encoding)?;
        let (mut framer, names) = (Framer::new(text), Names::new(columns));
        let shape = shape_of(&framer.peek_lines(HEAD_LINES)?, &names, dialect, encoding)?;
        framer.skip_lines(shape.header_line.unwrap_or(0) as usize);
        let format = Arc::new(Format {
            names,
            shape,
            encoding,
        });
        Ok(Self { framer, format })
    }

    pub fn columns(&self) -> &Columns {
        &self.format.names.columns
    }

    pub fn title_lines(&self) -> &[u64] {
        &self.format.shape.title_lines
    }

    /// Applies `work` to the blocks in parallel, and yields the results in the file's order. The
    /// stream ends without an error only if the whole file was read, and had a row.
    pub fn map<T: Send + 'static>(
        self,
        work: impl Fn(Block) -> Result<T, FileError> + Send + Sync + 'static,
    ) -> impl Stream<Item = Result<T, FileError>> + Unpin {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let (started, mut tasks) = tokio::sync::mpsc::channel(2 * cores);
        let work = Arc::new(work);
        let reading = spawn_blocking(move || {
            self.read_blocks(|block| {
                let work = work.clone();
                let task = spawn_blocking(move || work(block));
                started.blocking_send(task).is_ok()
            })
        });
        let results = stream::poll_fn(move |context| tasks.poll_recv(context)).then(outcome);
        let fault = stream::once(outcome(reading)).filter_map(|read| future::ready(read.err()));
        results.chain(fault.map(Err))
    }

    /// Reads until the file ends, or `hand_over` returns false.
    fn read_blocks(mut self, hand_over: impl Fn(Block) -> bool) -> Result<(), FileError> {
        let separator = self.format.shape.separator;
        let new_block = |rows_before: u64| Block::new(self.format.clone(), rows_before + 1);
        let (mut block, mut rows) = (new_block(0), 0);
        let ending = loop {
            match self.framer.next(separator) {
                Ok(Some((_, record))) if is_blank(record, separator) => {}
                Ok(Some((line, record))) => {
                    if block.is_full() && !hand_over(std::mem::replace(&mut block, new_block(rows)))
                    {
                        return Ok(());
                    }
                    block.push(line, record);
                    rows += 1;
                }
                Ok(None) if rows == 0 => {
                    break Err(FileError::Whole("the file has no data rows".into()));
                }
                ending => break ending.map(drop),
            }
        };
        // The rows before a fault go first, as they may hold an earlier one.
        if rows > 0 {
            hand_over(block);
        }
        ending
    }
}

/// The file's shape, or the likeliest reason why its header is not the expected one.
fn shape_of(
    head: &[&[u8]],
    names: &Names,
    dialect: &Dialect,
    encoding: &'static Encoding,
) -> Result<Shape, FileError> {
    let found = header::find(head, names, dialect);
    if !found
        .as_ref()
        .is_ok_and(|shape| shape.header_line.is_some())
    {
        other_type::refuse(head, &names.columns, dialect)?;
    }
    if let Err(FileError::AtLine { line: last, .. }) = found {
        for (text, line) in head.iter().zip(1..=last) {
            decode::as_text(text, encoding, line)?;
        }
    }
    found
}

/// A thread's result. Its panic is an error, whose text is not passed on as it may quote a cell.
fn outcome<T>(
    task: JoinHandle<Result<T, FileError>>,
) -> impl Future<Output = Result<T, FileError>> + Unpin {
    task.map(|joined| joined.unwrap_or(Err(FileError::Panic)))
}
