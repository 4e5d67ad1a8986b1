//! Finds where each record ends, and on which line it starts.
//!
//! The `csv` crate splits the records into cells. It is not left to find them, because it forgives
//! a stray quote by merging rows or dropping characters, and does not count a lone CR as a line.

use std::io::Read;

use super::FileError;
use crate::domain::MAX_ROW_BYTES;

const READ_BYTES: usize = 256 << 10;

pub struct Framer {
    source: Box<dyn Read + Send>,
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
            source,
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
            let line = (consumed > 0).then_some(&rest[..length]);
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
            let rest = &self.buffer[self.position..];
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
        self.exhausted = self
            .source
            .by_ref()
            .take(wanted as u64)
            .read_to_end(&mut self.buffer)?
            < wanted;
        Ok(())
    }
}

/// Scans for the end of the record at the start of `bytes`. A quote is special only as a cell's
/// first character, so `5'10"` needs no quoting.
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
        if found == 0 || bytes[found - 1] == separator {
            quoted = true;
            loop {
                let Some(offset) = memchr::memchr(b'"', &bytes[from..]) else {
                    return Scan::NeedsMore {
                        open_quote: Some(found),
                    };
                };
                from += offset + 1;
                match bytes.get(from) {
                    Some(b'"') => from += 1,
                    Some(&next) if ![separator, b'\n', b'\r'].contains(&next) => {
                        return Scan::TextAfterQuote { opened: found };
                    }
                    _ => break,
                }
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

/// A line of only spaces, or a row of only empty cells.
pub fn is_blank(record: &[u8], separator: u8) -> bool {
    record.iter().all(|byte| b" \t".contains(byte))
        || record
            .split(|&byte| byte == separator)
            .all(|cell| matches!(cell, b"" | b"\"\""))
}

/// Splits records that were framed above.
pub fn cells_of(records: &[u8], separator: u8) -> csv::Reader<impl Read> {
    // An empty line first, or the crate would strip a U+FEFF from the first cell.
    csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(b"\n".chain(records))
}
