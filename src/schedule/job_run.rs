//! One job's states in one phase: begun, tried again, concluded, failed or left.
//!
//! All that a run knows is in the database, so a run that is cut off needs no cleaning up: the next
//! one finds the rows that are left.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use uuid::Uuid;

use super::workers::Workers;
use crate::db::{Pool, heap};
use crate::domain::{Job, JobStatus, Phase};
use crate::error::{Error, Result, unless_stopped};
use crate::job_types::{JobType, JobTypeHelper};
use crate::observe::{Metrics, Progress};
use crate::pipeline::Retry;
use crate::settings::EngineSettings;
use crate::store::jobs::{self, QueuedJob, Remark};
use crate::store::locator::{Locator, Member, Remaining};
use crate::store::surveys::{self, CollectionExercise};

/// A job in trouble keeps its place for this long after it last advanced.
const STUCK_AFTER: Duration = Duration::from_secs(3);

/// What every run is given.
#[derive(Clone)]
pub struct Crew {
    pub workers: Arc<Pool>,
    pub for_troubled: Arc<Pool>,
    pub locator: Arc<Locator>,
    pub settings: EngineSettings,
    pub report_interval: Duration,
    pub metrics: Arc<Metrics>,
}

impl Crew {
    pub fn retry(&self) -> Retry {
        Retry::new(self.settings.max_backoff, self.metrics.retries.clone())
    }
}

pub struct JobRun {
    pub id: Uuid,
    pub workers: Arc<Workers>,
    pub progress: Arc<Progress>,
    pub retry: Retry,
    /// Take on no more rows: the job was dismissed, or this instance is stopping.
    pub stop: CancellationToken,
    dismissed: CancellationToken,
    phase: Phase,
    locator: Member,
    report_interval: Duration,
    span: tracing::Span,
    changes_at_last_failure: AtomicU64,
}

/// What is known between the passes of one attempt.
#[derive(Default)]
pub struct Passes {
    changes_before_last: Option<u64>,
    began: bool,
    pub found_rejected_rows: bool,
}

impl JobRun {
    pub fn new(job: &QueuedJob, phase: Phase, crew: &Crew, stop: &CancellationToken) -> Self {
        let progress = Arc::new(Progress::new(phase));
        crew.metrics.watch(&progress);
        let (pool, for_troubled) = (crew.workers.clone(), crew.for_troubled.clone());
        Self {
            id: job.id,
            workers: Arc::new(Workers::new(pool, for_troubled, crew.settings.workers)),
            progress,
            retry: crew.retry(),
            stop: stop.child_token(),
            dismissed: CancellationToken::new(),
            phase,
            locator: crew.locator.join(job.id, phase),
            report_interval: crew.report_interval,
            span: tracing::error_span!("job", job_id = %job.id, job_type = job.job_type, phase = phase.name()),
            changes_at_last_failure: AtomicU64::default(),
        }
    }

    /// The work, with the job's fields on its log lines and its progress among them.
    pub fn reported<F: Future<Output = ()>>(&self, work: F) -> impl Future<Output = ()> + use<F> {
        let (progress, interval) = (self.progress.clone(), self.report_interval);
        let mut work = Box::pin(work);
        let reporting = async move {
            while tokio::time::timeout(interval, &mut work).await.is_err() {
                progress.report();
            }
        };
        reporting.instrument(self.span.clone())
    }

    pub fn dismiss(&self) {
        self.dismissed.cancel();
        self.stop.cancel();
    }

    pub fn is_stuck(&self) -> bool {
        let is_stalled = (self.progress.following()).is_some_and(|it| it.stall.is_some());
        (self.retry.failures() > 0 || is_stalled) && self.progress.idle_for() > STUCK_AFTER
    }

    /// Makes the attempt, and says whether to make another.
    pub async fn needs_another(&self, attempt: impl Future<Output = Result<Job>>) -> bool {
        let outcome = match AssertUnwindSafe(attempt).catch_unwind().await {
            Ok(Err(Error::Rules(unusable))) => self.fail(&unusable.to_string()).await,
            outcome => outcome.unwrap_or(Err(Error::Panic)),
        };
        match outcome {
            Ok(job) => self.progress.finish(&job),
            Err(error) => match self.back_off(error).await {
                Ok(()) => return true,
                Err(_) => self.progress.leave(),
            },
        }
        false
    }

    pub async fn begin(&self) -> Result<Job> {
        let job = jobs::get_unlocked(&mut *self.workers.reader().await?, self.id).await?;
        let job = job.filter(|job| job.job_status == self.phase.status());
        (job.inspect(|job| self.progress.start(job))).ok_or(Error::Withdrawn)
    }

    pub async fn context(&self, job: &Job) -> Result<(&'static JobType, CollectionExercise)> {
        let unknown = || Error::UnknownJobType(job.job_type.clone());
        let missing = || Error::Database("the job's collection exercise is missing".into());
        let job_type = JobTypeHelper::get(&job.job_type).ok_or_else(unknown)?;
        let mut db = self.workers.reader().await?;
        let exercise = surveys::exercise(&mut db, job.collection_exercise_id).await?;
        Ok((job_type, exercise.ok_or_else(missing)?))
    }

    /// Where to look for rows next, or `None` once a fresh query finds none.
    pub async fn next_pass(&self, job: &Job, passes: &mut Passes) -> Result<Option<Remaining>> {
        if !std::mem::replace(&mut passes.began, true) {
            // For a job that fills much of the table, finding its rows would cost more than it saves.
            let (done, total) = job.progress(self.phase);
            let blocks = heap::blocks(&mut *self.workers.reader().await?, "job_row").await?;
            if total - done >= blocks.into() {
                return Ok(Some(Remaining::anywhere(total - done, blocks)));
            }
        }
        let changes = Some(self.progress.changes());
        let was_in_vain = std::mem::replace(&mut passes.changes_before_last, changes) == changes;
        let remaining = unless_stopped(&self.stop, self.locator.remaining()).await??;
        passes.found_rejected_rows = remaining.has_rejected_rows;
        match remaining.rows {
            0 => Ok(None),
            _ if was_in_vain => Err(Error::Database(
                "the job has rows left that could not be changed".into(),
            )),
            _ => Ok(Some(remaining)),
        }
    }

    pub async fn conclude(&self, status: JobStatus, remark: Remark<'_>) -> Result<Job> {
        let from = [self.phase.status()];
        let mut db = self.workers.writer().await?;
        let moved = jobs::transition(&mut db, self.id, &from, status, remark).await;
        if let Some(job) = db.note(moved)? {
            return Ok(job);
        }
        match jobs::is_wanted(&mut *self.workers.reader().await?, self.id, self.phase).await? {
            true => Err(Error::Database(
                "the job's status was left unchanged; look for a trigger or rule on job".into(),
            )),
            false => Err(Error::Withdrawn),
        }
    }

    async fn fail(&self, cause: &str) -> Result<Job> {
        let remark = Remark::FatalError(Some(cause));
        let job = (self.conclude(JobStatus::ValidatedTotalFailure, remark)).await?;
        tracing::error!(cause, "Job failed; mend the rules, then run `jobs retry`");
        Ok(job)
    }

    /// Waits before the next try, or passes on an error that trying again would not help.
    pub async fn back_off(&self, error: Error) -> Result<()> {
        unless_stopped(&self.stop, sleep(self.delay("Work on a job", error)?)).await
    }

    /// The same, for a write that is worth the wait even while this instance is stopping.
    pub async fn insist(&self, error: Error) -> Result<()> {
        let delay = self.delay("Recording a chunk", error)?;
        unless_stopped(&self.dismissed, sleep(delay)).await
    }

    fn delay(&self, what: &str, error: Error) -> Result<Duration> {
        if let Error::Withdrawn = error {
            return Err(error);
        }
        let changes = self.progress.changes();
        if self.changes_at_last_failure.swap(changes, Relaxed) < changes {
            self.retry.succeeded();
        }
        Ok(self.retry.failed(what, &error))
    }
}
