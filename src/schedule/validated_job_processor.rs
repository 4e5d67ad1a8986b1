//! Drives jobs that are `PROCESSING_IN_PROGRESS`.

use std::sync::Arc;

use super::job_run::{Driver, JobRun};
use super::pacer::Pacer;
use super::pipeline::{Limits, Pipeline};
use super::row_chunk_processor::RowChunkProcessor;
use super::stagger::staggered;
use crate::domain::{Job, Phase};
use crate::error::Result;
use crate::job_types::{JobType, JobTypeHelper, Layout};
use crate::store::job_rows::Slice;
use crate::store::jobs::QueuedJob;
use crate::store::locator::Remaining;
use crate::store::repeats;
use crate::store::surveys::CollectionExercise;

/// A chunk that waits for Pub/Sub holds no worker, so several are in flight for each.
const CHUNKS_PER_WORKER: usize = 4;

pub struct ValidatedJobProcessor {
    job_type: &'static JobType,
    pipeline: Pipeline<RowChunkProcessor>,
}

impl Driver for ValidatedJobProcessor {
    const PHASE: Phase = Phase::Publishing;

    /// Two bulk jobs of one type and exercise may be about the same case.
    fn must_wait_for(job: &QueuedJob, running: &QueuedJob) -> bool {
        (&job.job_type, job.exercise) == (&running.job_type, running.exercise)
            && JobTypeHelper::get(&job.job_type).is_some_and(JobType::changes_cases)
    }

    fn prepare(
        run: &Arc<JobRun>,
        job: &Job,
        job_type: &'static JobType,
        exercise: CollectionExercise,
    ) -> Result<Self> {
        let (engine, settings) = (&run.engine, &run.engine.settings.engine);
        let limits = Limits {
            chunk_rows: settings
                .chunk_rows
                .min(engine.pacer.as_ref().map_or(usize::MAX, Pacer::chunk_rows)),
            chunks_in_flight: CHUNKS_PER_WORKER * settings.workers,
        };
        let stage = RowChunkProcessor::new(run.clone(), job, job_type, &exercise.survey.rules)?;
        Ok(Self {
            job_type,
            pipeline: Pipeline::new(stage, engine.topic_shares[job_type.name].clone(), limits),
        })
    }

    async fn pass(&mut self, run: &JobRun, remaining: Remaining) -> Result<()> {
        if let Layout::Case { ordered_within, .. } = self.job_type.layout {
            self.publish_repeats(run, ordered_within).await?;
        }
        // Each span is tidied once the chunks in flight have surely moved past it.
        let visits = staggered(&remaining.spans, 2, self.pipeline.limits().chunks_in_flight);
        let slices = visits.map(|(span, visit)| {
            if visit == 0 {
                Slice::whole(span)
            } else {
                Slice::Tidy(span)
            }
        });
        run.complete(&mut self.pipeline, slices).await
    }
}

impl ValidatedJobProcessor {
    /// Publishes, rank by rank, each row that a later one must wait for. A rank's rows are deleted
    /// before the next rank is read.
    async fn publish_repeats(&mut self, run: &JobRun, within: Option<&str>) -> Result<()> {
        let rank = async {
            repeats::rank(
                &mut *run.engine.ranking.acquire().await?,
                run.progress.job_id,
                within,
                run.retry.failures(),
            )
            .await
        };
        let mut ranked = run.unless_stopped(rank).await?;
        let Limits {
            chunk_rows,
            chunks_in_flight,
        } = self.pipeline.limits();
        loop {
            let ids = ranked.take(2 * chunks_in_flight * chunk_rows)?;
            if ids.is_empty() {
                return Ok(());
            }
            let slices: Vec<_> = ids
                .chunks(chunk_rows)
                .map(|ids| Slice::Listed(ids.to_vec()))
                .collect();
            run.complete(&mut self.pipeline, slices).await?;
        }
    }
}
