//! The files that commands write. None replaces a file unasked.

use std::fs::File;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use tempfile::{NamedTempFile, TempPath};

/// A file for cell values: readable by its owner only, and in its place only once it is whole.
pub struct Output {
    pub file: File,
    /// `None` for a pipe or a device, which is written to directly.
    draft: Option<TempPath>,
    path: PathBuf,
    force: bool,
}

impl Output {
    /// An existing file is replaced only with `force`, and never if it is one of the `inputs`.
    pub fn create(path: &Path, force: bool, inputs: &[&Path]) -> anyhow::Result<Self> {
        Self::open(path, force, inputs).with_context(|| cannot_write(path))
    }

    fn open(path: &Path, force: bool, inputs: &[&Path]) -> anyhow::Result<Self> {
        let (file, draft, path) = if path.exists() && !path.is_file() {
            let file = File::options().write(true).open(path)?;
            ensure!(
                !file.is_terminal(),
                "it is a terminal, which a cell's control characters could drive"
            );
            (file, None, path.to_owned())
        } else {
            let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
            let mut inputs = inputs.iter().flat_map(|input| input.canonicalize());
            ensure!(
                inputs.all(|input| input != path),
                "that would overwrite a file that this command reads"
            );
            ensure!(
                force || path.symlink_metadata().is_err(),
                "it exists; pass --force to overwrite it"
            );
            let (file, draft) = NamedTempFile::new_in(path.parent().unwrap_or(&path))?.into_parts();
            (file, Some(draft), path)
        };
        Ok(Self {
            file,
            draft,
            path,
            force,
        })
    }

    pub fn finish(self) -> anyhow::Result<()> {
        let placed = match self.draft {
            None => Ok(()),
            Some(draft) if self.force => draft.persist(&self.path),
            // A file may have appeared while this one was being written.
            Some(draft) => draft.persist_noclobber(&self.path),
        };
        placed
            .map_err(|failed| failed.error)
            .with_context(|| cannot_write(&self.path))
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_file_that_appears_meanwhile_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out.csv");
        let output = Output::create(&path, false, &[]).unwrap();
        fs::write(&path, "theirs").unwrap();
        assert!(output.finish().is_err());
        assert_eq!(fs::read_to_string(&path).unwrap(), "theirs");
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}
