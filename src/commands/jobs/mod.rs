//! What an operator can see of jobs, and do with them.

mod purge;
mod report;
mod stop;
mod watch;

use anyhow::{Context, bail, ensure};
use uuid::Uuid;

pub use purge::Purge;
pub use report::Report;
pub use stop::Cancelled;

use crate::db::{Connector, Pool, Pooled};
use crate::domain::{Job, JobStatus};
use crate::error::Result;
use crate::store::case_processor::{self, Presence};
use crate::store::jobs::{self, Remark};
use crate::validation::UnusableRules;

/// Shorter, and a slip of the hand would too easily name another job.
const SHORTEST_PREFIX: usize = 4;
const FAILED: JobStatus = JobStatus::ValidatedTotalFailure;

pub struct Jobs {
    pool: Pool,
    /// The setting `consumer.follow`.
    may_follow: bool,
}

impl Jobs {
    pub fn new(connector: &Connector, may_follow: bool) -> Self {
        let pool = Pool::new(connector.clone(), 1);
        Self { pool, may_follow }
    }

    async fn db(&self) -> Result<Pooled<'_>> {
        self.pool.acquire().await
    }

    async fn are_followed(&self) -> Result<bool> {
        let presence = async { case_processor::presence(&mut *self.db().await?).await };
        Ok(self.may_follow && presence.await? == Presence::Followable)
    }

    pub async fn list(&self, status: Option<JobStatus>, limit: u32) -> Result<Vec<Job>> {
        jobs::list(&mut *self.db().await?, status, limit).await
    }

    pub async fn get(&self, id: Uuid) -> anyhow::Result<Job> {
        let job = jobs::get(&mut *self.db().await?, id).await?;
        job.with_context(|| format!("there is no job {id}"))
    }

    /// The job with this ID, or the only one whose ID starts so.
    pub async fn find(&self, prefix: &str) -> anyhow::Result<Job> {
        if let Ok(id) = prefix.parse() {
            return self.get(id).await;
        }
        ensure!(
            prefix.len() >= SHORTEST_PREFIX,
            "give at least the first {SHORTEST_PREFIX} characters of the job's ID"
        );
        let mut found = jobs::starting_with(&mut *self.db().await?, &prefix.to_lowercase()).await?;
        if let [first, second, ..] = &found[..] {
            let (count, first, second) = (found.len(), first.id, second.id);
            bail!("the IDs of {count} jobs start with {prefix}, such as {first} and {second}");
        }
        (found.pop()).with_context(|| format!("there is no job whose ID starts with {prefix}"))
    }

    async fn transition(
        &self,
        id: Uuid,
        from: &[JobStatus],
        to: JobStatus,
        remark: Remark<'_>,
    ) -> Result<Option<Job>> {
        jobs::transition(&mut *self.db().await?, id, from, to, remark).await
    }

    /// Starts publishing a validated job, or goes on with a paused one.
    pub async fn process(&self, id: Uuid, user: &str) -> anyhow::Result<Job> {
        let (to, by) = (JobStatus::ProcessingInProgress, Remark::ProcessedBy(user));
        if let Some(job) = self.transition(id, &JobStatus::VALIDATED, to, by).await? {
            return Ok(job);
        }
        match self.get(id).await? {
            job if job.cancelled_at.is_some() => {
                bail!("job {id} was cancelled, so it cannot be processed")
            }
            Job { job_status, .. } => {
                bail!("job {id} is {job_status}; only a validated or paused job can be processed")
            }
        }
    }

    pub async fn retry(&self, job: &Job) -> anyhow::Result<Job> {
        let Job { id, job_status, .. } = *job;
        ensure!(
            job_status == FAILED,
            "job {id} is {job_status}; only a failed job can be retried"
        );
        ensure!(
            UnusableRules::failed(job),
            "job {id} failed while it was staged, so its rows may be incomplete; load the file again"
        );
        let exercise = job.collection_exercise_id;
        let others = jobs::of_exercise(&mut *self.db().await?, exercise, &job.job_type).await?;
        let is_same_file = |other: &&Job| other.id != id && other.has_rows_of(job.file_id);
        if let Some(Job {
            id: other,
            job_status,
            ..
        }) = others.iter().find(is_same_file)
        {
            bail!(
                "job {other} ({job_status}) has the same rows, so retrying job {id} could send them twice"
            );
        }
        let to = JobStatus::ValidationInProgress;
        let retried = self.transition(id, &[FAILED], to, Remark::FatalError(None));
        retried.await?.with_context(|| {
            format!("job {id} was cancelled or has just changed, so it cannot be retried")
        })
    }
}
