//! Where a file's bytes come from: a path, or `-` for standard input.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::SystemTime;

pub(super) fn open(path: &Path) -> io::Result<Box<dyn Read + Send>> {
    Ok(match is_standard_input(path) {
        true => Box::new(io::stdin()),
        false => Box::new(File::open(path)?),
    })
}

/// What a message calls it.
pub fn name(path: &Path) -> String {
    match is_standard_input(path) {
        true => "standard input".into(),
        false => path.display().to_string(),
    }
}

/// A pipe gives its bytes only once.
pub fn can_be_read_twice(path: &Path) -> bool {
    !is_standard_input(path) && path.is_file()
}

/// Differs once the file has been written to or replaced.
#[derive(PartialEq)]
pub struct Version(u64, SystemTime);

pub fn version(path: &Path) -> io::Result<Version> {
    let metadata = path.metadata()?;
    Ok(Version(metadata.len(), metadata.modified()?))
}

fn is_standard_input(path: &Path) -> bool {
    path.as_os_str() == "-"
}
