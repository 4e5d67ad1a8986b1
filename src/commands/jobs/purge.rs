//! Deletes what finished jobs leave behind, which holds personal data and is otherwise kept for ever.

use std::time::Duration;

use super::Jobs;
use crate::domain::Job;
use crate::error::Result;
use crate::store::jobs;
use crate::store::leftovers::Unwanted;

/// What would be deleted.
pub struct Purge {
    /// Each job that has such rows, and how many.
    pub jobs: Vec<(Job, u64)>,
    rows: Unwanted,
}

impl Jobs {
    pub async fn plan_purge(&self, older_than: Duration) -> Result<Purge> {
        let mut db = self.db().await?;
        let (finished, mut rows) = (
            jobs::finished_for(&mut db, older_than).await?,
            Unwanted::default(),
        );
        let recent = jobs::recently_cancelled(&mut db).await?;
        for job in &finished {
            match job.is_cancelled() {
                // An event that may yet be applied keeps its row, so that no load repeats it.
                true if recent.contains(&job.id) => rows.unsent_of.push(job.id),
                true => rows.all_of.push(job.id),
                false => rows.rejected_of.push(job.id),
            }
        }
        let counts = rows.count(&mut db).await?;
        let with_rows = |job: Job| counts.get(&job.id).map(|&rows| (job, rows as u64));
        let jobs = finished.into_iter().filter_map(with_rows).collect();
        Ok(Purge { jobs, rows })
    }

    pub async fn purge(&self, purge: &Purge, on_progress: impl Fn(u64, u64)) -> Result<u64> {
        purge.rows.delete(&mut *self.db().await?, on_progress).await
    }
}
