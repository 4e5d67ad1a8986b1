//! Users' files: reading them as people save them, and writing reports that spreadsheets can open.

mod block;
mod cells;
mod decode;
pub mod error_file;
mod framing;
mod header;
pub mod input;
mod names;
mod other_type;
mod output;
mod reader;

pub use block::{Block, FileRow};
pub use decode::read_text;
pub use output::Output;
pub use reader::{Dialect, Reader};

/// Why a file cannot be used at all. It may quote a header's names, and never a data row's cells.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("line {line}: {cause}")]
    AtLine { line: u64, cause: String },
    /// A row that is too short or too long. The rows after it can still be read.
    #[error("line {line}: {cause}")]
    WrongWidth { line: u64, cause: String },
    #[error("reading was cut short by a fault in this program")]
    Panic,
    #[error("{0}")]
    Whole(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl FileError {
    fn at(line: u64, cause: impl Into<String>) -> Self {
        Self::AtLine {
            line,
            cause: cause.into(),
        }
    }
}
