use std::fs::File;
use std::io::{BufWriter, Write};
use std::sync::Mutex;

use bytes::Bytes;

use crate::error::Result;

/// Events as JSON Lines.
pub struct EventFile(Mutex<BufWriter<File>>);

impl EventFile {
    pub fn new(file: File) -> Self {
        Self(Mutex::new(BufWriter::with_capacity(256 << 10, file)))
    }

    pub(super) fn append(&self, events: &[Bytes]) -> Result<()> {
        let mut file = self.0.lock().expect("not poisoned");
        for event in events {
            file.write_all(event)?;
            file.write_all(b"\n")?;
        }
        Ok(file.flush()?)
    }
}
