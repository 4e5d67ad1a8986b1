//! Judges one chunk of rows, and records the verdicts.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::job_run::JobRun;
use super::pipeline::{Read, Stage};
use crate::domain::{Columns, Job, Row, UnreadableRow};
use crate::error::{Error, Result};
use crate::job_types::{CASE_SLOT, JobType, RowValidator};
use crate::observe::TypeMetrics;
use crate::store::cases;
use crate::store::heap::Allowance;
use crate::store::job_rows::{JobRow, Slice};
use crate::store::surveys::CollectionExercise;
use crate::store::verdicts::Verdicts;
use crate::validation::{Cases, Tally, describe, java};

/// How long judging goes on before its verdicts are recorded. Only heavy rules take so long.
const TIME_SLICE: Duration = Duration::from_secs(1);

pub struct RowChunkValidator {
    run: Arc<JobRun>,
    job_type: &'static JobType,
    exercise_id: Uuid,
    exercise_name: String,
    columns: Columns,
    validator: Box<dyn RowValidator>,
    metrics: TypeMetrics,
}

impl RowChunkValidator {
    pub fn new(
        run: Arc<JobRun>,
        job: &Job,
        job_type: &'static JobType,
        exercise: CollectionExercise,
    ) -> Result<Self> {
        Ok(Self {
            columns: job_type.columns(&exercise.survey.rules)?,
            validator: (job_type.validator)(&exercise.survey.rules)?,
            metrics: run.engine.metrics.of(job_type.name),
            exercise_id: job.collection_exercise_id,
            exercise_name: exercise.name,
            job_type,
            run,
        })
    }

    async fn existing_cases(
        &self,
        rows: &[Result<Row<'_>, UnreadableRow>],
    ) -> Result<HashSet<Uuid>> {
        let mut ids: Vec<Uuid> = rows
            .iter()
            .flatten()
            .filter_map(|row| java::parse_uuid(row.get(CASE_SLOT)?))
            .collect();
        ids.sort_unstable();
        cases::existing(
            &mut *self.run.engine.workers.acquire().await?,
            self.exercise_id,
            &ids,
        )
        .await
    }

    /// Judges rows until they run out, or time does, or their reasons fill a chunk's bytes: those can
    /// be far larger than the rows that they are about.
    fn judge<'a>(
        &self,
        rows: impl Iterator<Item = (&'a JobRow, &'a Result<Row<'a>, UnreadableRow>)>,
        cases: &Cases,
    ) -> (Verdicts, Tally) {
        let (mut verdicts, mut rejections, mut failures) =
            (Verdicts::default(), Tally::default(), Vec::new());
        let (began, mut reason_bytes) = (Instant::now(), 0);
        for (JobRow { key, .. }, row) in rows {
            match row {
                Ok(row) => self.validator.validate(row, cases, &mut failures),
                Err(unreadable) => failures.push((*unreadable).into()),
            }
            if failures.is_empty() {
                verdicts.accepted.push(*key);
            } else {
                let reason = describe(&failures);
                reason_bytes += reason.len();
                verdicts.rejected.push((*key, reason));
                failures
                    .drain(..)
                    .for_each(|failure| *rejections.entry(failure.column, failure.rule) += 1);
            }
            if reason_bytes > self.run.engine.validation_share.chunk_bytes()
                || began.elapsed() > TIME_SLICE
            {
                break;
            }
        }
        (verdicts, rejections)
    }
}

impl Stage for RowChunkValidator {
    type Slice = Slice;
    type Chunk = Vec<JobRow>;

    async fn read(&self, slice: &mut Slice, allowance: Allowance) -> Result<Read<Self>> {
        self.run.read(slice, allowance).await
    }

    async fn handle(&self, chunk: Vec<JobRow>) -> Result<()> {
        let rows: Vec<_> = chunk.iter().map(|row| row.cells(&self.columns)).collect();
        let ids = if self.job_type.changes_cases() {
            self.existing_cases(&rows).await?
        } else {
            HashSet::new()
        };
        let cases = Cases::Existing {
            ids: &ids,
            exercise_name: &self.exercise_name,
        };

        let mut unjudged = chunk.iter().zip(&rows);
        while unjudged.len() > 0 {
            if self.run.stop.is_cancelled() {
                return Err(Error::Withdrawn);
            }
            // However slow a rule is, it must not keep the runtime from renewing the lease.
            let (verdicts, rejections) =
                tokio::task::block_in_place(|| self.judge(&mut unjudged, &cases));
            let recorded = self.run.record(&verdicts, &rejections).await;
            self.metrics.validated.inc_by(recorded.rows());
            self.metrics.rejected.inc_by(recorded.rejected);
        }
        Ok(())
    }
}
