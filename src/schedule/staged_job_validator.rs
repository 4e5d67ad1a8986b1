//! Drives jobs that are `VALIDATION_IN_PROGRESS`.

use std::sync::Arc;

use super::job_run::{Driver, JobRun};
use super::pipeline::{Limits, Pipeline};
use super::row_chunk_validator::RowChunkValidator;
use super::stagger::staggered;
use crate::domain::{Job, Phase};
use crate::error::Result;
use crate::job_types::JobType;
use crate::store::heap::Span;
use crate::store::job_rows::Slice;
use crate::store::jobs::QueuedJob;
use crate::store::locator::Remaining;
use crate::store::surveys::CollectionExercise;

const STRIPES: usize = 6;
/// Below this there is little to save, and many such jobs at once would push each other's spans out
/// of the cache between stripes.
const FEWEST_ROWS_TO_STRIPE: u64 = 50_000;

pub struct StagedJobValidator(Pipeline<RowChunkValidator>);

impl Driver for StagedJobValidator {
    const PHASE: Phase = Phase::Validation;

    fn must_wait_for(_: &QueuedJob, _: &QueuedJob) -> bool {
        false
    }

    fn prepare(
        run: &Arc<JobRun>,
        job: &Job,
        job_type: &'static JobType,
        exercise: CollectionExercise,
    ) -> Result<Self> {
        let settings = &run.engine.settings.engine;
        let limits = Limits {
            chunk_rows: settings.chunk_rows,
            chunks_in_flight: 2 * settings.workers,
        };
        let stage = RowChunkValidator::new(run.clone(), job, job_type, exercise)?;
        Ok(Self(Pipeline::new(
            stage,
            run.engine.validation_share.clone(),
            limits,
        )))
    }

    async fn pass(&mut self, run: &JobRun, remaining: Remaining) -> Result<()> {
        let slices = match remaining.rows {
            ..FEWEST_ROWS_TO_STRIPE => remaining.spans.into_iter().map(Slice::whole).collect(),
            _ => striped(&remaining.spans, self.0.limits().chunks_in_flight),
        };
        run.complete(&mut self.0, slices).await
    }
}

/// Freshly staged pages are full, so an update moves its row and inserts into the random primary
/// key. Once one stripe of a page has moved out and committed, reading the next prunes the page,
/// and the other stripes are updated in place.
///
/// Pruning waits for every older transaction, so twice the chunks in flight come between two stripes.
fn striped(spans: &[Span], chunks_in_flight: usize) -> Vec<Slice> {
    let visits = staggered(spans, STRIPES + 1, (2 * chunks_in_flight / STRIPES).max(1));
    let slices = visits.map(|(span, stripe)| match stripe {
        STRIPES => Slice::Tidy(span),
        _ => Slice::Striped {
            span,
            stripe: stripe as i32,
            stripes: STRIPES as i32,
        },
    });
    slices.collect()
}
