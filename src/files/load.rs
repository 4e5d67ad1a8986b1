//! Stages a file as the Support Tool would, in one commit.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use futures_util::{StreamExt, TryStreamExt};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::{Dialect, FileError, FileRow, Reader, input};
use crate::job_types::JobType;
use crate::store::Connection;
use crate::store::staging::{self, Fingerprint, NewJob, RowEncoder};
use crate::store::surveys::Survey;

/// The automatic loader claims jobs by file name, so ours must never equal one that it watches for.
const NAME_SUFFIX: &str = " (job-processor load)";
const NAME_CHARS: usize = 255;

pub struct Load<'a> {
    pub path: &'a Path,
    pub dialect: Dialect,
    pub job_type: &'static JobType,
    pub exercise: Uuid,
    pub survey: &'a Survey,
    pub user: &'a str,
    /// Whether to load rows that an earlier job already has.
    pub again: bool,
}

/// A sum of the rows' hashes, so neither how a file was saved nor how it was sorted changes it.
#[derive(Default, Clone, Copy)]
struct Content {
    rows: u64,
    sum: u128,
}

impl Content {
    async fn of(reader: Reader) -> Result<Self, FileError> {
        let blocks = reader.map(|block| {
            let mut content = Self::default();
            block.for_each(|row| content.add_row(row)).map(|()| content)
        });
        blocks
            .try_fold(Self::default(), async |all, part| Ok(all.and(part)))
            .await
    }

    fn add_row(&mut self, row: &FileRow) {
        let hash = row
            .cells()
            .fold(Sha256::new(), |hash, cell| {
                hash.chain_update(cell).chain_update([0])
            })
            .finalize();
        *self = self.and(Self {
            rows: 1,
            sum: u128::from_be_bytes(std::array::from_fn(|index| hash[index])),
        });
    }

    fn and(self, other: Self) -> Self {
        Self {
            rows: self.rows + other.rows,
            sum: self.sum.wrapping_add(other.sum),
        }
    }

    fn file_id(self) -> Uuid {
        uuid::Builder::from_custom_bytes(self.sum.to_be_bytes()).into_uuid()
    }
}

impl Load<'_> {
    /// Returns the new job's ID, and the title lines that were passed over. It takes the connection,
    /// whose end undoes an unfinished load.
    pub async fn run(
        &self,
        mut db: Connection,
        on_progress: impl Fn(u64, Option<u64>),
    ) -> anyhow::Result<(Uuid, Vec<u64>)> {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        let job = NewJob {
            id: Uuid::new_v4(),
            exercise: self.exercise,
            job_type: self.job_type.name,
            file_name: name
                .chars()
                .take(NAME_CHARS - NAME_SUFFIX.len())
                .chain(NAME_SUFFIX.chars())
                .collect(),
            user: self.user,
        };
        let (columns, in_file) = (self.job_type.columns(&self.survey.rules)?, || {
            input::name(self.path)
        });
        let open = async || {
            Reader::open(self.path, columns.clone(), self.dialect)
                .await
                .with_context(in_file)
        };

        // A file that can be read twice is refused in seconds, not after minutes of staging.
        let mut expected_rows = None;
        if input::can_be_read_twice(self.path) {
            let content = Content::of(open().await?).await.with_context(in_file)?;
            self.admit(&mut db, content).await?;
            expected_rows = Some(content.rows);
        }

        let encoder = RowEncoder::new(job.id, &columns);
        let reader = open().await?;
        let titles = reader.title_lines().to_vec();
        let blocks = reader.map(move |block| {
            let (mut content, mut tuples) = (Content::default(), Vec::new());
            block.for_each(|row| {
                content.add_row(row);
                encoder.write(row.number, row.cells(), &mut tuples);
            })?;
            Ok((content, tuples))
        });
        let mut content = Content::default();
        let tuples = blocks.map(|block| {
            let (part, tuples) = block.with_context(in_file)?;
            content = content.and(part);
            on_progress(content.rows, expected_rows);
            anyhow::Ok(tuples)
        });
        staging::begin(&mut db, &job, tuples).await?;
        self.admit(&mut db, content).await?;
        staging::commit(
            &mut db,
            job.id,
            content.file_id(),
            content.rows,
            self.survey.has_header_row,
        )
        .await?;
        Ok((job.id, titles))
    }

    async fn admit(&self, db: &mut Connection, content: Content) -> anyhow::Result<()> {
        ensure!(
            content.rows > 0,
            "{}: the file has no data rows",
            self.path.display()
        );
        ensure!(
            content.rows < i32::MAX as u64,
            "{}: the file has too many rows for one job",
            self.path.display()
        );
        let content = Fingerprint {
            exercise: self.exercise,
            job_type: self.job_type.name,
            file_id: content.file_id(),
        };
        match staging::twins(db, &content).await?.pop() {
            Some((earlier, status)) if !self.again => bail!(
                "job {earlier} ({status}) already loaded the same rows into this collection exercise; \
                 pass --again to load them once more"
            ),
            _ => Ok(()),
        }
    }
}
