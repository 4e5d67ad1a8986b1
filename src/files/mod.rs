//! Users' files: reading them as people save them, checking and loading them, and reporting on them.

pub mod check;
mod decode;
pub mod error_file;
mod framing;
mod header;
pub mod load;
mod output;
mod reader;

pub use decode::read_text;
pub use output::Output;
pub use reader::{Dialect, Reader};

/// Why a file cannot be used at all. It may quote a header's names, and never a data row's cells.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("line {line}: {cause}")]
    AtLine { line: u64, cause: String },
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
