//! Reads jobs and changes their status. Every change names the status that it expects, so one that
//! was made elsewhere is never overwritten.

use sqlx::types::Json;
use uuid::Uuid;

use super::{Connection, composed};
use crate::domain::{Job, JobStatus, Phase};
use crate::error::Result;

/// The stagers' counters are not ours to trust, not even to be positive.
const JOB: &str = "to_jsonb(job) || jsonb_build_object('staging_row_number', greatest(staging_row_number, 0),
    'validating_row_number', greatest(validating_row_number, 0), 'error_row_count', greatest(error_row_count, 0),
    'processing_row_number', greatest(processing_row_number, 0))";

/// A job that awaits a phase, as a poll sees it.
#[derive(Debug, Clone, PartialEq)]
pub struct QueuedJob {
    pub id: Uuid,
    pub job_type: String,
    pub exercise: Uuid,
    pub cancelled: bool,
}

/// The jobs that await the phase, in the order in which they are due. One that has begun to publish
/// comes first, or a restart could put another job in the middle of it.
pub async fn queue(db: &mut Connection, phase: Phase) -> Result<Vec<QueuedJob>> {
    let sql = "select id, job_type, collection_exercise_id, cancelled_at is not null from job
               where job_status = $1 order by processing_row_number = 0, coalesce(processed_at, created_at), id";
    let rows = db
        .typed(sqlx::query(sql).bind(phase.status().to_string()))
        .await?;
    Ok(rows
        .into_iter()
        .map(|(id, job_type, exercise, cancelled)| QueuedJob {
            id,
            job_type,
            exercise,
            cancelled,
        })
        .collect())
}

pub async fn get(db: &mut Connection, id: Uuid) -> Result<Option<Job>> {
    let found: Vec<(Json<Job>,)> = db
        .typed(composed(format!("select {JOB} from job where id = $1")).bind(id))
        .await?;
    Ok(found.into_iter().next().map(|(job,)| job.0))
}

/// The newest jobs first.
pub async fn list(db: &mut Connection, status: Option<JobStatus>, limit: u32) -> Result<Vec<Job>> {
    let sql = format!(
        "select {JOB} from job where $1::text is null or job_status = $1 order by created_at desc nulls last, id limit $2"
    );
    let query = composed(sql)
        .bind(status.map(|status| status.to_string()))
        .bind(i64::from(limit));
    let found: Vec<(Json<Job>,)> = db.typed(query).await?;
    Ok(found.into_iter().map(|(job,)| job.0).collect())
}

/// The condition that job `$1` is still to be worked on in this phase.
pub(super) fn wanted(phase: Phase) -> String {
    let uncancelled = if phase == Phase::Publishing {
        "and cancelled_at is null"
    } else {
        ""
    };
    format!(
        "exists (select from job where id = $1 and job_status = '{}' {uncancelled})",
        phase.status()
    )
}

pub async fn is_wanted(db: &mut Connection, id: Uuid, phase: Phase) -> Result<bool> {
    let (wanted,) = db
        .one(composed(format!("select {}", wanted(phase))).bind(id))
        .await?;
    Ok(wanted)
}

/// What changes along with a job's status.
#[derive(Clone, Copy)]
pub enum Along<'a> {
    Nothing,
    /// Sets `fatal_error_description`, or clears it.
    FatalError(Option<&'a str>),
    ProcessedBy(&'a str),
    CancelledBy(&'a str),
}

/// Moves the job on if it is in one of the `from` statuses, and returns it if it was.
pub async fn transition(
    db: &mut Connection,
    id: Uuid,
    from: &[JobStatus],
    to: JobStatus,
    along: Along<'_>,
) -> Result<Option<Job>> {
    let (also, text) = match along {
        Along::Nothing => ("", None),
        Along::FatalError(description) => {
            (", fatal_error_description = left($4, 255)", description)
        }
        Along::ProcessedBy(user) => (", processed_by = $4, processed_at = now()", Some(user)),
        Along::CancelledBy(user) => (
            ", cancelled_by = coalesce(cancelled_by, $4), cancelled_at = coalesce(cancelled_at, now())",
            Some(user),
        ),
    };
    let uncancelled = match to {
        JobStatus::ValidationInProgress
        | JobStatus::ProcessingInProgress
        | JobStatus::Processed => "and cancelled_at is null",
        _ => "",
    };
    let sql = format!(
        "update job set job_status = $3, last_updated_at = clock_timestamp() {also}
         where id = $1 and job_status = any($2) {uncancelled} returning {JOB}"
    );
    let from: Vec<String> = from.iter().map(JobStatus::to_string).collect();
    let moved: Vec<(Json<Job>,)> = db
        .typed(
            composed(sql)
                .bind(id)
                .bind(from)
                .bind(to.to_string())
                .bind(text),
        )
        .await?;
    Ok(moved.into_iter().next().map(|(job,)| job.0))
}
