//! `jobs pause` and `jobs cancel`. The status changes first, so one that is interrupted still stops
//! the job, and can be run again.

use std::time::{Duration, Instant};

use anyhow::ensure;
use tokio::time::sleep;
use uuid::Uuid;

use super::{FAILED, Jobs};
use crate::domain::{Job, JobStatus};
use crate::store::case_processor::{self, Presence};
use crate::store::jobs::Remark;
use crate::store::leftovers::Unwanted;
use crate::store::notices;
use crate::store::sent_rows::{self, SentRow};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// How long `cancel` waits for a Case Processor that applies none of what was sent.
const PATIENCE: Duration = Duration::from_secs(5);

/// A job that sends nothing more, and has only its waiting rows left.
pub struct Cancelled {
    pub job: Job,
    pub deleted: u64,
    /// Sent, and beyond recall, but not yet applied.
    pub waiting: Vec<SentRow>,
}

impl Jobs {
    /// Returns once nothing more is being sent.
    pub async fn pause(&self, id: Uuid, user: &str) -> anyhow::Result<Job> {
        let (from, by) = ([JobStatus::ProcessingInProgress], Remark::ProcessedBy(user));
        self.transition(id, &from, JobStatus::PAUSED, by).await?;
        let job = self.until_silent(id).await?;
        ensure!(
            job.is_paused(),
            "job {id} is {}; only a job that is publishing can be paused",
            job.job_status
        );
        Ok(job)
    }

    pub async fn cancel(
        &self,
        job: &Job,
        user: &str,
        on_deleted: impl Fn(u64, u64),
    ) -> anyhow::Result<Cancelled> {
        let (id, by) = (job.id, Remark::CancelledBy(user));
        let mut from = vec![
            JobStatus::ValidationInProgress,
            JobStatus::ProcessingInProgress,
        ];
        from.extend(JobStatus::VALIDATED);
        from.extend(job.is_unfinished_load().then_some(job.job_status));
        self.transition(id, &from, JobStatus::Cancelled, by).await?;
        // A failed job keeps its status and its reason; the mark stops `retry` from reviving it empty.
        self.transition(id, &[FAILED], FAILED, by).await?;
        let job = self.until_silent(id).await?;
        ensure!(
            job.job_status == JobStatus::Cancelled
                || job.job_status == FAILED && job.is_cancelled(),
            "job {id} is {}; a job that is finished, or is being staged, cannot be cancelled",
            job.job_status
        );

        let rows = Unwanted {
            unsent_of: vec![id],
            ..Unwanted::default()
        };
        let deleted = rows.delete(&mut *self.db().await?, on_deleted).await?;
        let waiting = self.waiting(&job).await?;
        Ok(Cancelled {
            job,
            deleted,
            waiting,
        })
    }

    /// Deletes the waiting rows as they are applied, for as long as any are. Until then they are how
    /// a later load or bulk job knows what is on its way.
    pub async fn see_out(
        &self,
        cancelled: &mut Cancelled,
        on_left: impl Fn(u64),
    ) -> anyhow::Result<()> {
        let Cancelled { job, waiting, .. } = cancelled;
        if case_processor::presence(&mut *self.db().await?).await? != Presence::Followable {
            return Ok(());
        }
        let mut moved = Instant::now();
        while !waiting.is_empty() && moved.elapsed() < PATIENCE {
            sleep(LOOK_INTERVAL).await;
            let applied = self.applied(job, waiting).await?;
            if !applied.is_empty() {
                let ids = Vec::from_iter(applied.iter().copied());
                sent_rows::delete(&mut *self.db().await?, job.id, &ids).await?;
                waiting.retain(|row| !applied.contains(&row.id));
                moved = Instant::now();
            }
            on_left(waiting.len() as u64);
        }
        Ok(())
    }

    /// For events that the operator knows to be lost. Returns the job, with its new count.
    pub async fn forget_sent(
        &self,
        Cancelled { job, waiting, .. }: &Cancelled,
    ) -> anyhow::Result<Job> {
        let ids = Vec::from_iter(waiting.iter().map(|row| row.id));
        sent_rows::forget(&mut *self.db().await?, job.id, &ids).await?;
        self.get(job.id).await
    }

    /// Waits until the leader has let go of the job, unless it is still or again to be published.
    async fn until_silent(&self, id: Uuid) -> anyhow::Result<Job> {
        loop {
            let notice = notices::read(&mut *self.db().await?, id).await?;
            let job = self.get(id).await?;
            if notice.is_none() || job.job_status == JobStatus::ProcessingInProgress {
                return Ok(job);
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}
