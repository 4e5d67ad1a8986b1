//! A job, with what its row in the table does not say.

use std::collections::HashSet;
use std::ops::ControlFlow;

use serde::Serialize;
use uuid::Uuid;

use super::Jobs;
use crate::commands::failures::Failures;
use crate::domain::{Job, JobStatus, Phase, Stall};
use crate::error::Result;
use crate::job_types::{JobTypeHelper, Judge};
use crate::store::leftovers::{self, RejectedRow};
use crate::store::notices::{self, Notice};
use crate::store::sent_rows::{self, SentRow};
use crate::store::{case_processor, jobs, surveys};
use crate::validation::{Failure, describe};

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub job: Job,
    pub paused: bool,
    /// `None` where the Case Processor is not followed.
    pub applied_row_number: Option<u64>,
    pub stall: Option<Stall>,
    /// The bulk job whose turn comes first.
    pub waits_for: Option<Uuid>,
    /// What a phase expected and what it found, if rows had vanished.
    pub shortfall: Option<Shortfall>,
}

#[derive(Serialize)]
pub struct Shortfall {
    pub expected: u64,
    pub found: u64,
}

impl Jobs {
    /// Reads none of the job's rows.
    pub async fn glance(&self, job: Job) -> Result<Report> {
        let mut report = Report {
            paused: job.is_paused(),
            applied_row_number: None,
            stall: None,
            waits_for: None,
            shortfall: shortfall(&job),
            job,
        };
        let job = &report.job;
        if job.job_status == JobStatus::Processed && self.are_followed().await? {
            report.applied_row_number = Some(job.processing_row_number);
        } else if job.job_status == JobStatus::ProcessingInProgress {
            let notice = notices::read(&mut *self.db().await?, job.id).await?;
            match notice {
                Some(Notice(following)) => {
                    let applied = following.map(|it| it.applied.min(job.processing_row_number));
                    report.stall = following.and_then(|it| it.stall);
                    report.applied_row_number = applied;
                }
                None => report.waits_for = self.ahead_of(job).await?,
            }
        }
        Ok(report)
    }

    /// Also looks up the waiting rows of a job that no daemon is following just now.
    pub async fn report(&self, job: Job) -> Result<Report> {
        let mut report = self.glance(job).await?;
        let job = &report.job;
        if report.applied_row_number.is_none()
            && job.processing_row_number > 0
            && self.are_followed().await?
        {
            let waiting = self.waiting(job).await?;
            let applied = self.applied(job, &waiting).await?;
            let unapplied = (waiting.len() - applied.len()) as u64;
            report.applied_row_number = Some(job.processing_row_number.saturating_sub(unapplied));
        }
        Ok(report)
    }

    pub(super) async fn waiting(&self, job: &Job) -> Result<Vec<SentRow>> {
        if job.processing_row_number == 0 {
            return Ok(Vec::new());
        }
        let rows = sent_rows::waiting(
            &mut *self.db().await?,
            &[job.id],
            JobTypeHelper::changes_cases(&job.job_type),
        )
        .await?;
        Ok(rows.into_iter().map(|(_, row)| row).collect())
    }

    pub(super) async fn applied(&self, job: &Job, waiting: &[SentRow]) -> Result<HashSet<Uuid>> {
        let changes_cases = JobTypeHelper::changes_cases(&job.job_type);
        case_processor::applied(&mut *self.db().await?, waiting, changes_cases).await
    }

    async fn ahead_of(&self, job: &Job) -> Result<Option<Uuid>> {
        if !JobTypeHelper::changes_cases(&job.job_type) {
            return Ok(None);
        }
        let queue = jobs::queue(&mut *self.db().await?, Phase::Publishing).await?;
        let first = queue.iter().find(|other| {
            (&other.job_type, other.exercise) == (&job.job_type, job.collection_exercise_id)
        });
        Ok(first.map(|first| first.id).filter(|&first| first != job.id))
    }

    /// The rules that the job's rejected rows broke.
    pub async fn failures(&self, job: &Job) -> Result<Failures> {
        let mut failures = Failures::default();
        if job.error_row_count == 0 {
            return Ok(failures);
        }
        let mut db = self.db().await?;
        let exercise = surveys::exercise(&mut db, job.collection_exercise_id).await?;
        let judge =
            (JobTypeHelper::get(&job.job_type).zip(exercise)).and_then(|(kind, exercise)| {
                Judge::new(kind, &exercise.survey.rules, &exercise.name).ok()
            });
        leftovers::rejected(&mut db, job.id, |row| {
            if !judge
                .as_ref()
                .is_some_and(|judge| recount(judge, &row, &mut failures))
            {
                let other = Failure::of_row("Other", String::new());
                failures.count(&[other], row.number as u64);
            }
            ControlFlow::Continue(())
        })
        .await?;
        Ok(failures)
    }
}

/// Reasons quote cells, so they cannot be parsed safely. The row is judged again instead, with and
/// without its case, and counted if that gives the very same reasons.
fn recount(judge: &Judge, row: &RejectedRow, counts: &mut Failures) -> bool {
    let (cells, no_cases) = (judge.columns.read(row.row_data), HashSet::new());
    let same = [None, Some(&no_cases)]
        .into_iter()
        .map(|existing| judge.failures(&cells, existing))
        .find(|failures| !failures.is_empty() && describe(failures).as_bytes() == row.reasons);
    (same.map(|failures| counts.count(&failures, row.number as u64))).is_some()
}

fn shortfall(job: &Job) -> Option<Shortfall> {
    let phases: &[Phase] = match job.job_status {
        JobStatus::Processed => &Phase::ALL,
        JobStatus::ValidatedOk
        | JobStatus::ValidatedWithErrors
        | JobStatus::ProcessingInProgress => &[Phase::Validation],
        _ => &[],
    };
    let (expected, found) = phases.iter().find_map(|&phase| job.shortfall(phase))?;
    Some(Shortfall { expected, found })
}
