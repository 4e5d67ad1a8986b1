//! Takes one job through one phase, whatever goes wrong on the way.
//!
//! All that a run knows is in the database, so a run that is cut off needs no cleaning up: the next
//! one finds the rows that are left.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::{Mutex, Semaphore};
use tokio_util::sync::CancellationToken;

use super::pipeline::{Pipeline, Read, Stage};
use super::{Engine, Retry};
use crate::domain::{Job, JobStatus, Phase};
use crate::error::{Action, Error, Result};
use crate::job_event;
use crate::job_types::{JobType, JobTypeHelper};
use crate::observe::Progress;
use crate::store::heap::{self, Allowance};
use crate::store::job_rows::{self, JobRow, Slice};
use crate::store::jobs::{self, Along, QueuedJob};
use crate::store::locator::Remaining;
use crate::store::surveys::{self, CollectionExercise};
use crate::store::verdicts::{self, Verdicts};
use crate::validation::Tally;

/// What sets one phase apart from the other.
pub trait Driver: Sized + Send + 'static {
    const PHASE: Phase;

    fn must_wait_for(job: &QueuedJob, running: &QueuedJob) -> bool;

    fn prepare(
        run: &Arc<JobRun>,
        job: &Job,
        job_type: &'static JobType,
        exercise: CollectionExercise,
    ) -> Result<Self>;

    /// Goes once over the rows that remain.
    fn pass(
        &mut self,
        run: &JobRun,
        remaining: Remaining,
    ) -> impl Future<Output = Result<()>> + Send;
}

pub struct JobRun {
    pub engine: Arc<Engine>,
    pub progress: Arc<Progress>,
    pub stop: CancellationToken,
    pub retry: Retry,
    /// One fewer than the workers, so that a job whose writes are blocked leaves one to the others.
    writers: Semaphore,
    /// Chunks whose writes have failed try again one at a time.
    rewriting: Mutex<()>,
}

impl JobRun {
    pub fn new(
        engine: Arc<Engine>,
        job: &QueuedJob,
        phase: Phase,
        stop: CancellationToken,
    ) -> Arc<Self> {
        let progress = Arc::new(Progress::new(job.id, &job.job_type, phase));
        engine.metrics.watch(&progress);
        let writers = Semaphore::new((engine.settings.engine.workers - 1).max(1));
        Arc::new(Self {
            retry: engine.retry(),
            writers,
            rewriting: Mutex::default(),
            engine,
            progress,
            stop,
        })
    }

    pub async fn run<D: Driver>(self: Arc<Self>) {
        let report = async {
            loop {
                tokio::time::sleep(self.engine.settings.logging.progress_interval).await;
                self.progress.report();
            }
        };
        tokio::select! {
            () = report => {}
            outcome = self.persevere::<D>() => match outcome {
                Ok(job) => self.progress.finish(&job),
                Err(_) => self.progress.leave(),
            },
        }
    }

    async fn persevere<D: Driver>(self: &Arc<Self>) -> Result<Job> {
        loop {
            let outcome = AssertUnwindSafe(self.attempt::<D>())
                .catch_unwind()
                .await
                .unwrap_or(Err(Error::Panic));
            let outcome = match outcome {
                Err(error) if error.action() == Action::FailJob => self.fail(&error).await,
                outcome => outcome,
            };
            match outcome {
                Ok(job) => return Ok(job),
                Err(error) => self.back_off(error).await?,
            }
        }
    }

    async fn attempt<D: Driver>(self: &Arc<Self>) -> Result<Job> {
        let (engine, id) = (&self.engine, self.progress.job_id);
        let job = jobs::get(&mut *engine.control.acquire().await?, id).await?;
        let job = job
            .filter(|job| job.job_status == D::PHASE.status())
            .ok_or(Error::Withdrawn)?;
        self.progress.start(&job);
        // The automatic loader presses Process without looking at the status.
        if D::PHASE == Phase::Publishing && job.cancelled_at.is_some() {
            return self.conclude(JobStatus::Cancelled, Along::Nothing).await;
        }

        let job_type = JobTypeHelper::get(&job.job_type)
            .ok_or_else(|| Error::UnknownJobType(job.job_type.clone()))?;
        let exercise = surveys::exercise(
            &mut *engine.control.acquire().await?,
            job.collection_exercise_id,
        )
        .await?;
        let exercise = exercise.ok_or(Error::Database(
            "the job's collection exercise is missing".into(),
        ))?;
        let mut driver = D::prepare(self, &job, job_type, exercise)?;

        // For a job that fills much of the table, finding its rows would cost more than it saves.
        let (done, total) = job.progress(D::PHASE);
        let blocks = heap::blocks(&mut *engine.control.acquire().await?, "job_row").await?;
        if total - done >= blocks.into() {
            let anywhere = Remaining {
                spans: heap::spans(blocks),
                rows: total - done,
                ..Default::default()
            };
            driver.pass(self, anywhere).await?;
        }
        loop {
            let remaining = self
                .unless_stopped(engine.locator.remaining(id, D::PHASE))
                .await?;
            if remaining.spans.is_empty() {
                return self
                    .conclude(
                        D::PHASE.outcome(remaining.has_rejected_rows),
                        Along::Nothing,
                    )
                    .await;
            }
            let before = self.progress.rows();
            driver.pass(self, remaining).await?;
            if self.progress.rows() == before {
                return Err(Error::Database(
                    "the job has rows left that could not be changed".into(),
                ));
            }
        }
    }

    async fn fail(&self, error: &Error) -> Result<Job> {
        let description = error.to_string();
        let job = self
            .conclude(
                JobStatus::ValidatedTotalFailure,
                Along::FatalError(Some(&description)),
            )
            .await?;
        job_event!(
            error,
            self.progress,
            cause = description,
            "Job failed; mend the rules, then run `jobs retry`"
        );
        Ok(job)
    }

    async fn conclude(&self, status: JobStatus, along: Along<'_>) -> Result<Job> {
        let (mut db, from) = (
            self.engine.control.acquire().await?,
            [self.progress.phase.status()],
        );
        jobs::transition(&mut db, self.progress.job_id, &from, status, along)
            .await?
            .ok_or(Error::Withdrawn)
    }

    /// Waits before the next try, or passes on an error that trying again would not help.
    async fn back_off(&self, error: Error) -> Result<()> {
        if error.action() != Action::Retry {
            return Err(error);
        }
        let delay = self
            .retry
            .failed("Work on a job", &error, Some(&self.progress));
        self.unless_stopped(tokio::time::sleep(delay).map(Ok)).await
    }

    pub async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.stop
            .run_until_cancelled(work)
            .await
            .unwrap_or(Err(Error::Withdrawn))
    }

    /// Runs the slices through the pipeline. After a failure only what failed is tried again, so an
    /// outage causes no scans.
    pub async fn complete<S: Stage>(
        &self,
        pipeline: &mut Pipeline<S>,
        slices: impl IntoIterator<Item = S::Slice>,
    ) -> Result<()> {
        pipeline.extend(slices);
        while let Err(error) = pipeline.drain(&self.stop).await {
            self.back_off(error).await?;
        }
        Ok(())
    }

    pub async fn read<S>(&self, slice: &mut Slice, allowance: Allowance) -> Result<Read<S>>
    where
        S: Stage<Slice = Slice, Chunk = Vec<JobRow>>,
    {
        let Progress { job_id, phase, .. } = *self.progress;
        let read = async {
            job_rows::read(
                &mut *self.engine.workers.acquire().await?,
                job_id,
                phase,
                slice,
                allowance,
            )
            .await
        };
        let (chunk, filled) = self.unless_stopped(read).await?;
        Ok(Read {
            rest: slice.split(&chunk, &filled),
            chunk,
            filled,
        })
    }

    /// Tries until it works, even when told to stop: giving up would send acknowledged events again.
    pub async fn record(&self, verdicts: &Verdicts, rejections: &Tally) -> verdicts::Recorded {
        let Progress { job_id, phase, .. } = *self.progress;
        let write = || async {
            let _writer = self.writers.acquire().await;
            verdicts::record(
                &mut *self.engine.workers.acquire().await?,
                job_id,
                phase,
                verdicts,
            )
            .await
        };
        let mut outcome = write().await;
        let _turn = if outcome.is_err() {
            Some(self.rewriting.lock().await)
        } else {
            None
        };
        let recorded = loop {
            match outcome {
                Ok(recorded) => break recorded,
                Err(error) => {
                    tokio::time::sleep(self.retry.failed(
                        "Recording a chunk",
                        &error,
                        Some(&self.progress),
                    ))
                    .await
                }
            }
            outcome = write().await;
        };
        if recorded.rows() > 0 {
            self.retry.succeeded();
        }
        self.progress.advance(recorded.rows());
        self.progress.count_rejections(rejections);
        recorded
    }
}
