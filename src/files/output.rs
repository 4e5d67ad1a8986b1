use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

/// A file for cell values: readable by its owner only, and in its place only once it is whole.
pub struct Output {
    pub file: File,
    /// `None` for a pipe or a device, which is written to directly.
    pending: Option<(TempPath, PathBuf)>,
}

impl Output {
    pub fn create(path: &Path) -> io::Result<Self> {
        if path.exists() && !path.is_file() {
            let file = File::options().write(true).open(path)?;
            return match file.is_terminal() {
                true => Err(io::Error::other(
                    "it is a terminal, which a cell's control characters could drive",
                )),
                false => Ok(Self {
                    file,
                    pending: None,
                }),
            };
        }
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let (file, temporary) =
            tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?.into_parts();
        Ok(Self {
            file,
            pending: Some((temporary, path)),
        })
    }

    pub fn finish(self) -> io::Result<()> {
        self.pending
            .map_or(Ok(()), |(temporary, path)| Ok(temporary.persist(path)?))
    }
}
