//! Turns a file's bytes, compressed or not, into UTF-8, and refuses what is not text.

use std::borrow::Cow;
use std::io::{self, Cursor, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::FileError;
use super::framing::line_breaks;

/// How `.xlsx` and `.ods` files start, and how `.xls` files do.
const WORKBOOK_SIGNATURES: [&[u8]; 2] = [b"PK\x03\x04", b"\xd0\xcf\x11\xe0"];

const GZIP_SIGNATURE: &[u8] = b"\x1f\x8b";

type Bytes = Box<dyn Read + Send>;

/// A byte order mark outranks `encoding`. UTF-8 is passed on unchecked, for [`as_text`] to judge.
pub fn open(
    bytes: impl Read + Send + 'static,
    encoding: Option<&'static Encoding>,
) -> Result<(Bytes, &'static Encoding), FileError> {
    let (mut start, mut bytes) = peek(bytes)?;
    if start.starts_with(GZIP_SIGNATURE) {
        (start, bytes) = peek(Gzip(MultiGzDecoder::new(bytes)))?;
    }
    if WORKBOOK_SIGNATURES.contains(&start.as_slice()) {
        return Err(FileError::at(
            1,
            "this is a workbook or an archive, not text; save the sheet as CSV UTF-8",
        ));
    }
    let encoding = Encoding::for_bom(&start)
        .map(|(marked, _)| marked)
        .or(encoding)
        .unwrap_or(UTF_8);
    let text = DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding).filter(|&encoding| encoding != UTF_8))
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes);
    Ok((Box::new(text), encoding))
}

/// The first few bytes, and a reader of them all.
fn peek(mut bytes: impl Read + Send + 'static) -> io::Result<(Vec<u8>, Bytes)> {
    let mut start = Vec::new();
    bytes.by_ref().take(4).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(bytes))))
}

/// The decoder's own errors do not say what it was reading.
struct Gzip(MultiGzDecoder<Bytes>);

impl Read for Gzip {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| {
            let cause = format!("the gzip data is damaged or cut short ({error})");
            io::Error::new(error.kind(), cause)
        })
    }
}

/// Checks decoded bytes that start on the given line.
pub fn as_text<'a>(
    bytes: &'a [u8],
    encoding: &'static Encoding,
    line: u64,
) -> Result<&'a str, FileError> {
    let fault =
        |offset: usize, cause: String| FileError::at(line + line_breaks(&bytes[..offset]), cause);
    if let Some(offset) = memchr::memchr(0, bytes) {
        return Err(fault(
            offset,
            "a NUL byte; if the file is UTF-16 without a mark, pass --encoding utf-16le".into(),
        ));
    }
    let advice =
        "save the file as CSV UTF-8, or name its encoding, such as --encoding windows-1252";
    let undecodable = |offset| {
        fault(
            offset,
            format!("bytes that are not {}; {advice}", encoding.name()),
        )
    };
    // Several times faster than the standard library's check, on text with accents.
    let Some(Cow::Borrowed(text)) =
        UTF_8.decode_without_bom_handling_and_without_replacement(bytes)
    else {
        return Err(undecodable(Encoding::utf8_valid_up_to(bytes)));
    };
    // The decoder's stand-in for what it cannot read would be an altered cell.
    match (encoding != UTF_8)
        .then(|| text.find(char::REPLACEMENT_CHARACTER))
        .flatten()
    {
        Some(offset) => Err(undecodable(offset)),
        None => Ok(text),
    }
}

/// A whole text file, in UTF-8 or with a byte order mark.
pub async fn read_text(path: &Path) -> Result<String, FileError> {
    Ok(io::read_to_string(
        open(Cursor::new(tokio::fs::read(path).await?), None)?.0,
    )?)
}
