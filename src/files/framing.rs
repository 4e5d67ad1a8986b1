//! Finds where each record ends, and on which line it starts.
//!
//! The `csv` crate is not left to find them, because it forgives a stray quote by merging rows or
//! dropping characters, and does not count a lone CR as a line.

use std::io::{BufRead, BufReader, Read};

use super::FileError;
use super::cells::{closing_quote, opens_cell};
use super::error_file::BYTE_ORDER_MARK;
use crate::domain::MAX_ROW_BYTES;

const READ_BYTES: usize = 256 << 10;
/// Ctrl-Z, with which DOS and some Windows programs end a file.
const END_MARK: u8 = 0x1a;

pub struct Framer {
    source: BufReader<Box<dyn Read + Send>>,
    buffer: Vec<u8>,
    position: usize,
    exhausted: bool,
    line: u64,
}

enum Scan {
    /// The length without the line break and with it, and whether there are quoted cells.
    Record {
        length: usize,
        consumed: usize,
        quoted: bool,
    },
    NeedsMore {
        open_quote: Option<usize>,
    },
    TextAfterQuote {
        opened: usize,
    },
}

impl Framer {
    pub fn new(source: Box<dyn Read + Send>) -> Self {
        Self {
            source: BufReader::new(source),
            buffer: Vec::new(),
            position: 0,
            exhausted: false,
            line: 1,
        }
    }

    /// Up to `count` lines from the start of the file, regardless of quotes. They are not consumed.
    pub fn peek_lines(&mut self, count: usize) -> Result<Vec<&[u8]>, FileError> {
        while !self.exhausted
            && line_breaks(&self.buffer) <= count as u64
            && self.buffer.len() < MAX_ROW_BYTES
        {
            self.read_more()?;
        }
        let mut rest = self.buffer.as_slice();
        let lines = std::iter::from_fn(|| {
            let (length, consumed) = first_line(rest);
            let line = (consumed > 0).then(|| without_marks(&rest[..length]));
            rest = &rest[consumed..];
            line
        });
        Ok(lines.take(count).collect())
    }

    /// Consumes lines that were peeked at.
    pub fn skip_lines(&mut self, count: usize) {
        for _ in 0..count {
            self.position += first_line(&self.buffer[self.position..]).1;
            self.line += 1;
        }
    }

    /// The next record, without its line break, and the line on which it starts.
    pub fn next(&mut self, separator: u8) -> Result<Option<(u64, &[u8])>, FileError> {
        loop {
            let rest = without_marks(&self.buffer[self.position..]);
            self.position = self.buffer.len() - rest.len();
            let fault = |offset: usize, cause: &str| {
                FileError::at(self.line + line_breaks(&rest[..offset]), cause)
            };
            let too_long = || {
                fault(
                    0,
                    &format!("the row is longer than the limit of {MAX_ROW_BYTES} bytes"),
                )
            };
            let spent = self.exhausted || rest.len() > MAX_ROW_BYTES + 1;
            match scan(rest, separator, self.exhausted) {
                Scan::Record { consumed: 0, .. } => return Ok(None),
                Scan::Record { length, .. } if length > MAX_ROW_BYTES => return Err(too_long()),
                Scan::Record {
                    length,
                    consumed,
                    quoted,
                } => {
                    let (line, record) = (self.line, self.position..self.position + length);
                    self.line += 1 + if quoted {
                        line_breaks(&rest[..length])
                    } else {
                        0
                    };
                    self.position += consumed;
                    return Ok(Some((line, &self.buffer[record])));
                }
                Scan::TextAfterQuote { opened } => {
                    let cause = "a quote is unclosed, or text follows its end; a quote inside a quoted cell is written twice";
                    return Err(fault(opened, cause));
                }
                Scan::NeedsMore {
                    open_quote: Some(opened),
                } if spent => {
                    return Err(fault(opened, "a quote is unclosed"));
                }
                Scan::NeedsMore { .. } if spent => return Err(too_long()),
                Scan::NeedsMore { .. } => self.read_more()?,
            }
        }
    }

    fn read_more(&mut self) -> Result<(), FileError> {
        self.buffer.drain(..std::mem::take(&mut self.position));
        // Doubling keeps the rescans of a very long record linear.
        let wanted = READ_BYTES.max(self.buffer.len());
        let mut next = self.source.by_ref().take(wanted as u64);
        next.read_to_end(&mut self.buffer)?;
        self.exhausted = self.source.fill_buf()?.is_empty();
        while self.exhausted && self.buffer.last() == Some(&END_MARK) {
            self.buffer.pop();
        }
        Ok(())
    }
}

/// Where files were joined, a line starts with the end mark of one or the byte order mark of the next.
fn without_marks(mut bytes: &[u8]) -> &[u8] {
    while let Some(rest) = bytes
        .strip_prefix(BYTE_ORDER_MARK)
        .or(bytes.strip_prefix(&[END_MARK]))
    {
        bytes = rest;
    }
    bytes
}

/// Scans for the end of the record at the start of `bytes`.
fn scan(bytes: &[u8], separator: u8, at_end: bool) -> Scan {
    let (mut from, mut quoted) = (0, false);
    while let Some(found) =
        memchr::memchr3(b'"', b'\n', b'\r', &bytes[from..]).map(|offset| from + offset)
    {
        from = found + 1;
        if bytes[found] != b'"' {
            // The next read may bring the LF of a CRLF.
            if from == bytes.len() && !at_end {
                break;
            }
            return Scan::Record {
                length: found,
                consumed: found + first_line(&bytes[found..]).1,
                quoted,
            };
        }
        if opens_cell(&bytes[..found], separator) {
            let Some(offset) = closing_quote(&bytes[from..]) else {
                return Scan::NeedsMore {
                    open_quote: Some(found),
                };
            };
            (from, quoted) = (from + offset + 1, true);
            let ends_cell = |next| [separator, b'\n', b'\r'].contains(next);
            if !bytes.get(from).is_none_or(ends_cell) {
                return Scan::TextAfterQuote { opened: found };
            }
        }
    }
    match at_end {
        true => Scan::Record {
            length: bytes.len(),
            consumed: bytes.len(),
            quoted,
        },
        false => Scan::NeedsMore { open_quote: None },
    }
}

/// The first line's length without its line break, and with it.
fn first_line(bytes: &[u8]) -> (usize, usize) {
    match memchr::memchr2(b'\n', b'\r', bytes) {
        Some(end) => (
            end,
            end + if bytes[end..].starts_with(b"\r\n") {
                2
            } else {
                1
            },
        ),
        None => (bytes.len(), bytes.len()),
    }
}

/// As an editor counts them: LF, CRLF or CR.
pub fn line_breaks(bytes: &[u8]) -> u64 {
    memchr::memchr2_iter(b'\n', b'\r', bytes)
        .filter(|&at| !bytes[at..].starts_with(b"\r\n"))
        .count() as u64
}
