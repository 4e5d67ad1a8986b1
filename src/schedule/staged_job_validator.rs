//! Drives jobs that are `VALIDATION_IN_PROGRESS`.

use std::sync::Arc;

use super::job_run::{Driver, JobRun};
use super::pipeline::{Limits, Pipeline};
use super::row_chunk_validator::RowChunkValidator;
use crate::domain::{Job, Phase};
use crate::error::Result;
use crate::job_types::JobType;
use crate::store::heap::Span;
use crate::store::job_rows::Slice;
use crate::store::jobs::QueuedJob;
use crate::store::locator::Remaining;
use crate::store::surveys::CollectionExercise;

const STRIPES: i32 = 6;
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
        let limits = Limits { chunk_rows: settings.chunk_rows, chunks_in_flight: 2 * settings.workers };
        let stage = RowChunkValidator::new(run.clone(), job, job_type, exercise)?;
        Ok(Self(Pipeline::new(stage, run.engine.validation_share.clone(), limits)))
    }

    async fn pass(&mut self, run: &JobRun, remaining: Remaining) -> Result<()> {
        let stripes = if remaining.rows < FEWEST_ROWS_TO_STRIPE { 1 } else { STRIPES };
        let band = 4 * run.engine.settings.engine.workers;
        run.complete(&mut self.0, striped(&remaining.spans, band, stripes)).await
    }
}

/// Freshly staged pages are full, so an update moves its row and inserts into the random primary
/// key. Once one stripe of a page has moved out and committed, reading the next prunes the page,
/// and the other stripes are updated in place.
///
/// Pruning waits for every older transaction, so a stripe crosses a whole band of spans before the
/// next begins. A band is still small enough to stay in the server's cache.
fn striped(spans: &[Span], band: usize, stripes: i32) -> Vec<Slice> {
    let mut slices = Vec::new();
    for band in spans.chunks(band) {
        for stripe in 0..stripes {
            slices.extend(band.iter().map(|span| Slice::Striped { span: span.clone(), stripe, stripes }));
        }
        if stripes > 1 {
            slices.extend(band.iter().cloned().map(Slice::Tidy));
        }
    }
    slices
}
