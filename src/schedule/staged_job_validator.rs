//! The poll loop that takes jobs from `VALIDATION_IN_PROGRESS` to their verdict.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::job_queue::{Activity, JobQueue};
use super::job_run::{JobRun, Passes};
use super::row_chunk_validator::RowChunkValidator;
use super::stripes::{StripeQueue, WriteClock};
use crate::domain::{Job, Phase};
use crate::error::Result;
use crate::observe::{Health, Metrics};
use crate::pipeline::{self, Limits, Pipeline, Share};
use crate::settings::EngineSettings;
use crate::store::job_rows::Slice;
use crate::store::jobs::Remark;

pub struct StagedJobValidator {
    queue: JobQueue,
    validation: Arc<Validation>,
}

struct Validation {
    share: Share,
    limits: Limits,
    clock: WriteClock,
    metrics: Arc<Metrics>,
}

impl StagedJobValidator {
    pub(super) fn new(
        queue: JobQueue,
        share: Share,
        settings: &EngineSettings,
        metrics: Arc<Metrics>,
    ) -> Self {
        let limits = Limits {
            chunk_rows: settings.chunk_rows,
            chunks_in_flight: 2 * settings.workers,
        };
        let validation = Arc::new(Validation {
            share,
            limits,
            clock: WriteClock::new(settings.workers),
            metrics,
        });
        Self { queue, validation }
    }

    pub(super) async fn run(mut self, health: &Arc<Health>, stop: &CancellationToken) {
        let poll = async {
            let heartbeat = health.heartbeat(Phase::Validation.name());
            loop {
                let step = self.step(stop).await;
                self.queue.rest(step, &heartbeat).await;
            }
        };
        stop.run_until_cancelled(poll).await;
        self.queue.finish().await;
    }

    /// Starts the jobs that are due. They go on in the background, until done or told to `stop`.
    pub async fn step(&mut self, stop: &CancellationToken) -> Result<Activity> {
        for job in self.queue.due().await? {
            let validation = self.validation.clone();
            self.queue.start(job, stop, |run| async move {
                while run.needs_another(validation.attempt(&run)).await {}
            });
        }
        Ok(self.queue.activity())
    }
}

impl Validation {
    async fn attempt(&self, run: &JobRun) -> Result<Job> {
        let job = run.begin().await?;
        let (job_type, exercise) = run.context(&job).await?;
        let (metrics, reason_bytes) = (self.metrics.of(job_type.name), self.share.chunk_bytes());
        let (_, rows) = job.progress(Phase::Validation);
        let stripes = StripeQueue::new(self.clock.clone(), rows);
        let validator =
            RowChunkValidator::new(run, job_type, &exercise, reason_bytes, stripes, metrics)?;
        let validator = Arc::new(validator);
        let mut pipeline = Pipeline::new(validator.clone(), self.share.clone(), self.limits);

        let mut passes = Passes::default();
        while let Some(remaining) = run.next_pass(&job, &mut passes).await? {
            let mut slices =
                pipeline::slices(remaining.spans.into_iter().map(Slice::Within).collect());
            // A chunk that failed is tried again within the pass, so an outage causes no scans.
            // The stripes that its write took along are left to the next pass.
            while let Err(error) = pipeline.drain(&mut slices, &run.stop).await {
                run.back_off(error).await?;
            }
            while let Err(error) = validator.finish().await {
                run.back_off(error).await?;
            }
        }
        let verdict = Phase::Validation.outcome(passes.found_rejected_rows);
        run.conclude(verdict, Remark::None).await
    }
}
