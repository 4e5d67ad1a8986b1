//! Rows in, verdicts out.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::job_run::JobRun;
use super::stripes::{StripeQueue, Striped};
use super::workers::Workers;
use crate::db::heap::{self, Allowance};
use crate::domain::Phase;
use crate::error::{Error, Result, unless_stopped};
use crate::job_types::{JobType, Judge, ReadRow};
use crate::observe::{Progress, TypeMetrics};
use crate::pipeline::{Read, Work};
use crate::store::cases;
use crate::store::job_rows::{JobRow, Slice};
use crate::store::surveys::CollectionExercise;
use crate::store::verdicts::{self, Verdicts};
use crate::validation::{Tally, describe};

/// How long judging goes on before its verdicts are recorded. Only heavy rules take so long.
const TIME_SLICE: Duration = Duration::from_secs(1);

pub struct RowChunkValidator {
    job: Uuid,
    exercise: Uuid,
    judge: Judge,
    /// Reasons can be far larger than the rows that they are about. So many are recorded at once.
    reason_bytes: usize,
    stripes: StripeQueue,
    workers: Arc<Workers>,
    progress: Arc<Progress>,
    metrics: TypeMetrics,
    stop: CancellationToken,
}

impl RowChunkValidator {
    pub fn new(
        run: &JobRun,
        job_type: &'static JobType,
        exercise: &CollectionExercise,
        reason_bytes: usize,
        stripes: StripeQueue,
        metrics: TypeMetrics,
    ) -> Result<Self> {
        Ok(Self {
            job: run.id,
            exercise: exercise.id,
            judge: Judge::new(job_type, &exercise.survey.rules, &exercise.name)?,
            reason_bytes,
            stripes,
            workers: run.workers.clone(),
            progress: run.progress.clone(),
            metrics,
            stop: run.stop.clone(),
        })
    }

    /// Judges rows until they run out, or time does, or room for their reasons.
    fn judge<'a>(
        &self,
        rows: impl Iterator<Item = (&'a JobRow, &'a ReadRow<'a>)>,
        cases: &HashSet<Uuid>,
    ) -> (Verdicts, Tally) {
        let (mut verdicts, mut rejections) = (Verdicts::default(), Tally::default());
        let (began, mut reason_bytes) = (Instant::now(), 0);
        for (JobRow { key, .. }, row) in rows {
            let failures = self.judge.failures(row, Some(cases));
            if failures.is_empty() {
                verdicts.valid.push(*key);
            } else {
                let reason = describe(&failures);
                reason_bytes += reason.len();
                verdicts.rejected.push((*key, reason));
                rejections.count(&failures);
            }
            if reason_bytes > self.reason_bytes || began.elapsed() > TIME_SLICE {
                break;
            }
        }
        (verdicts, rejections)
    }

    /// Records the stripes that are left once every chunk has been judged.
    pub async fn finish(&self) -> Result<()> {
        loop {
            let groups = self.stripes.take_all();
            if groups.is_empty() {
                return Ok(());
            }
            if self.stop.is_cancelled() {
                return Err(Error::Withdrawn);
            }
            let record = |group| self.record(Verdicts::default(), group);
            let outcomes = join_all(groups.into_iter().map(record)).await;
            outcomes.into_iter().collect::<Result<()>>()?;
        }
    }

    /// Records the rejections and the first stripe of the valid rows, together with the next stripe
    /// of some `earlier` chunks.
    async fn record(&self, mut verdicts: Verdicts, earlier: Vec<Striped>) -> Result<()> {
        let mut unfinished = Vec::from_iter(self.stripes.split(&mut verdicts.valid));
        if !earlier.is_empty() {
            let spans = Vec::from_iter(earlier.iter().map(|chunk| chunk.span.clone()));
            heap::prune(&mut *self.workers.reader().await?, "job_row", &spans).await?;
        }
        for chunk in earlier {
            unfinished.extend(chunk.advance(&mut verdicts.valid));
        }
        if verdicts.valid.is_empty() && verdicts.rejected.is_empty() {
            return Ok(());
        }
        let mut db = self.workers.writer().await?;
        let recorded = verdicts::record(&mut db, self.job, &verdicts).await;
        let recorded = db.note(recorded)?;
        self.stripes.wrote(unfinished);
        self.progress.advance(recorded.rows);
        self.metrics.validated.inc_by(recorded.rows);
        self.metrics.rejected.inc_by(recorded.rejected);
        Ok(())
    }
}

impl Work for Arc<RowChunkValidator> {
    type Slice = Slice;
    type Chunk = Vec<JobRow>;

    async fn read(&self, slice: &mut Slice, most: Allowance) -> Result<Read<Slice, Vec<JobRow>>> {
        let read = self.workers.read(self.job, Phase::Validation, slice, most);
        unless_stopped(&self.stop, read).await?
    }

    async fn handle(&self, chunk: Vec<JobRow>) -> Result<()> {
        let rows = Vec::from_iter(chunk.iter().map(|row| row.cells(&self.judge.columns)));
        let cases = match &self.judge.cases_named(&rows)[..] {
            [] => HashSet::new(),
            ids => cases::existing(&mut *self.workers.reader().await?, self.exercise, ids).await?,
        };

        let mut unjudged = chunk.iter().zip(&rows);
        while unjudged.len() > 0 {
            if self.stop.is_cancelled() {
                return Err(Error::Withdrawn);
            }
            // However slow a rule is, it must not keep the runtime from renewing the lease.
            let (verdicts, rejections) =
                tokio::task::block_in_place(|| self.judge(&mut unjudged, &cases));
            self.record(verdicts, self.stripes.take_due()).await?;
            self.progress.count_rejections(&rejections);
        }
        Ok(())
    }
}
