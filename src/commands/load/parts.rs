//! What `load` makes of a file's rows: their counts and fingerprint, and tuples for the database.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::commands::comparison::Overlap;
use crate::commands::examiner::{Examined, Part};
use crate::files::{FileError, FileRow};
use crate::store::staging::{RowEncoder, Verdict};
use crate::validation::describe;

#[derive(Default)]
pub struct Content {
    pub rows: u64,
    pub overlap: Overlap,
    /// Of the rows that are not there already.
    pub rejected: u64,
    /// A sum of the rows' hashes, so neither how a file was saved nor how it was sorted changes it.
    sum: u128,
}

impl Content {
    pub fn merge(&mut self, other: Self) {
        self.rows += other.rows;
        self.rejected += other.rejected;
        self.sum = self.sum.wrapping_add(other.sum);
        self.overlap.merge(other.overlap);
    }

    pub fn new_rows(&self) -> u64 {
        self.rows - self.overlap.rows()
    }

    pub fn file_id(&self) -> Uuid {
        uuid::Builder::from_custom_bytes(self.sum.to_be_bytes()).into_uuid()
    }

    fn hash(&mut self, row: &FileRow) {
        let mut hash = Sha256::new();
        for cell in row.cells() {
            hash.update(cell);
            hash.update([0]);
        }
        let hash = hash.finalize();
        let first_bits = u128::from_be_bytes(std::array::from_fn(|index| hash[index]));
        self.sum = self.sum.wrapping_add(first_bits);
    }
}

/// What one reading of the file is for.
pub struct Purpose {
    pub fingerprints: bool,
    pub encoder: Option<RowEncoder>,
    pub judges: bool,
}

pub struct LoadPart {
    pub content: Content,
    pub tuples: Vec<u8>,
    purpose: Arc<Purpose>,
}

impl LoadPart {
    pub fn maker(purpose: Purpose) -> impl Fn() -> Self + Send + Sync + 'static {
        let purpose = Arc::new(purpose);
        move || Self {
            content: Content::default(),
            tuples: Vec::new(),
            purpose: purpose.clone(),
        }
    }
}

impl Part for LoadPart {
    fn add(&mut self, row: Result<Examined, FileError>) -> anyhow::Result<()> {
        let Examined {
            row,
            failures,
            known,
        } = row?;
        self.content.rows += 1;
        self.content.overlap.count(known);
        if self.purpose.fingerprints {
            self.content.hash(row);
        }
        if let (Some(encoder), None) = (&self.purpose.encoder, known) {
            let verdict = match &failures[..] {
                _ if !self.purpose.judges => Verdict::Pending,
                [] => Verdict::Valid,
                failures => Verdict::Rejected(describe(failures)),
            };
            self.content.rejected += u64::from(!failures.is_empty());
            encoder.write(
                row.number,
                &Vec::from_iter(row.cells()),
                &verdict,
                &mut self.tuples,
            );
        }
        Ok(())
    }

    fn bytes(&self) -> usize {
        self.tuples.len()
    }
}
