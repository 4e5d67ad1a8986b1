//! Whether a file, now that it has been read, may become a job.

use anyhow::{Context, bail, ensure};

use super::Load;
use super::parts::Content;
use crate::commands::comparison::{Comparison, Overlap};
use crate::db::Connection;
use crate::domain::{Job, Phase};
use crate::files::input;
use crate::store::jobs;

/// What to do about rows that are there already.
#[derive(Clone, Copy, PartialEq)]
pub enum OnOverlap {
    Refuse,
    LoadOnlyNew,
    LoadAgain,
}

/// The refusal of a file that has rows which are there already.
#[derive(Debug, thiserror::Error)]
#[error("rows of the file are in this collection exercise already")]
pub struct Overlapping {
    pub rows: u64,
    pub overlap: Overlap,
}

impl Load<'_> {
    pub(super) async fn admit(
        &self,
        db: &mut Connection,
        content: &Content,
        comparison: Option<&Comparison>,
    ) -> anyhow::Result<()> {
        let name = input::name(self.path);
        ensure!(
            content.rows < i32::MAX as u64,
            "{name}: the file has too many rows for one job"
        );
        (comparison.map_or(Ok(()), Comparison::ensure_keys_differ)).context(name)?;
        let (rows, overlap) = (content.rows, content.overlap.clone());
        let found = match self.on_overlap {
            OnOverlap::LoadAgain => return Ok(()),
            OnOverlap::Refuse if overlap.rows() > 0 => bail!(Overlapping { rows, overlap }),
            OnOverlap::Refuse => None,
            OnOverlap::LoadOnlyNew => Some(overlap.rows()),
        };

        // The comparison misses a case that has changed, and an event that nobody followed.
        let jobs = jobs::of_exercise(db, self.exercise.id, self.job_type.name).await?;
        let same_file =
            Vec::from_iter(jobs.iter().filter(|job| job.has_rows_of(content.file_id())));
        let accounted_for = |job: &&Job| match job.is_cancelled() {
            true => job.processing_row_number,
            false => job.progress(Phase::Publishing).1,
        };
        let expected: u64 = same_file.iter().map(accounted_for).sum();
        match (same_file.last(), found) {
            (Some(Job { id, job_status, .. }), None) => bail!(
                "job {id} ({job_status}) already loaded the same rows into this collection exercise; \
                 pass --again to load them once more"
            ),
            (Some(Job { id, job_status, .. }), Some(found)) if found < expected.min(rows) => {
                bail!(
                    "job {id} ({job_status}) already published rows of this file that match no case now; \
                     wait until they are applied or, if their cases have changed, pass --key"
                )
            }
            _ => Ok(()),
        }
    }
}
