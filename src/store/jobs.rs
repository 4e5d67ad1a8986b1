//! Reads jobs and changes their status. Every change names the status that it expects, so one that
//! was made elsewhere is never overwritten.

use std::time::Duration;

use tokio_postgres::types::Json;
use uuid::Uuid;

use crate::db::{Connection, Query, query};
use crate::domain::{Job, JobStatus, Phase};
use crate::error::{Error, Result};

/// The stagers' counters are not ours to trust, not even to be positive.
const JOB: &str = "to_jsonb(job) || jsonb_build_object(
    'staging_row_number', greatest(staging_row_number, 0),
    'validating_row_number', greatest(validating_row_number, 0),
    'error_row_count', greatest(error_row_count, 0),
    'processing_row_number', greatest(processing_row_number, 0))";

/// A job that awaits a phase, as a poll sees it.
#[derive(Debug, Clone, PartialEq)]
pub struct QueuedJob {
    pub id: Uuid,
    pub job_type: String,
    pub exercise: Uuid,
    pub is_cancelled: bool,
    pub is_paused: bool,
}

/// The jobs that await the phase, in the order in which they are due. One that has begun to publish
/// comes first, or a restart could put another job in the middle of it.
pub async fn queue(db: &mut Connection, phase: Phase) -> Result<Vec<QueuedJob>> {
    let sql =
        "select id, job_type, collection_exercise_id, cancelled_at is not null, job_status <> $1
               from job
               where job_status = $1
                   or $2 and job_status = 'VALIDATED_WITH_ERRORS' and processed_at is not null
                      and cancelled_at is null
               order by processing_row_number = 0, coalesce(processed_at, created_at), id";
    let select = query(sql).bind(phase.status().to_string());
    let rows = db.all(select.bind(phase == Phase::Publishing)).await?;
    let queued = |(id, job_type, exercise, is_cancelled, is_paused)| QueuedJob {
        id,
        job_type,
        exercise,
        is_cancelled,
        is_paused,
    };
    Ok(rows.into_iter().map(queued).collect())
}

pub async fn get(db: &mut Connection, id: Uuid) -> Result<Option<Job>> {
    let sql = format!("select {JOB} from job where id = $1");
    Ok(jobs(db, query(sql).bind(id)).await?.pop())
}

/// Fails at once where every write of the job's counters would have to wait.
pub async fn get_unlocked(db: &mut Connection, id: Uuid) -> Result<Option<Job>> {
    let sql = format!("select {JOB} from job where id = $1 for no key update skip locked");
    match jobs(db, query(sql).bind(id)).await?.pop() {
        None if get(db, id).await?.is_some() => Err(Error::Database(
            "another session holds a lock on the job's row".into(),
        )),
        job => Ok(job),
    }
}

/// The newest jobs first.
pub async fn list(db: &mut Connection, status: Option<JobStatus>, limit: u32) -> Result<Vec<Job>> {
    let sql = format!(
        "select {JOB} from job where $1 is null or job_status = $1
         order by created_at desc nulls last, id limit $2"
    );
    let status = status.map(|status| status.to_string());
    jobs(db, query(sql).bind(status).bind(i64::from(limit))).await
}

/// The jobs whose ID starts so.
pub async fn starting_with(db: &mut Connection, prefix: &str) -> Result<Vec<Job>> {
    let sql = format!("select {JOB} from job where starts_with(id::text, $1) order by id");
    jobs(db, query(sql).bind(prefix)).await
}

/// The jobs of one type in a collection exercise, oldest first.
pub async fn of_exercise(db: &mut Connection, exercise: Uuid, job_type: &str) -> Result<Vec<Job>> {
    let sql = format!(
        "select {JOB} from job where collection_exercise_id = $1 and job_type = $2
         order by created_at, id"
    );
    jobs(db, query(sql).bind(exercise).bind(job_type)).await
}

/// A subscription keeps an event for seven days, so those of such a job may yet be applied.
const IS_RECENTLY_CANCELLED: &str = "(job_status = 'CANCELLED' or cancelled_at is not null)
    and greatest(last_updated_at, cancelled_at) > now() - interval '7 days'";

pub async fn recently_cancelled(db: &mut Connection) -> Result<Vec<Uuid>> {
    let sql = format!("select array(select id from job where {IS_RECENTLY_CANCELLED})");
    let (ids,) = db.one(query(sql)).await?;
    Ok(ids)
}

/// Those of one type in a collection exercise that had published something.
pub async fn cancelled_in_flight(
    db: &mut Connection,
    exercise: Uuid,
    job_type: &str,
) -> Result<Vec<Uuid>> {
    let sql = format!(
        "select array(select id from job
                      where collection_exercise_id = $1 and job_type = $2
                          and processing_row_number > 0 and {IS_RECENTLY_CANCELLED})"
    );
    let (ids,) = db.one(query(sql).bind(exercise).bind(job_type)).await?;
    Ok(ids)
}

/// The jobs that were processed or cancelled, and have not changed for so long. Oldest first.
pub async fn finished_for(db: &mut Connection, age: Duration) -> Result<Vec<Job>> {
    let sql = format!(
        "select {JOB} from job
         where (job_status in ('PROCESSED', 'CANCELLED')
                or job_status = 'VALIDATED_TOTAL_FAILURE' and cancelled_at is not null)
             and extract(epoch from now() - greatest(created_at, processed_at, cancelled_at, last_updated_at)) >= $1
         order by created_at, id"
    );
    let seconds = i64::try_from(age.as_secs()).unwrap_or(i64::MAX);
    jobs(db, query(sql).bind(seconds)).await
}

async fn jobs(db: &mut Connection, select: Query<'_>) -> Result<Vec<Job>> {
    let found: Vec<(Json<Job>,)> = db.all(select).await?;
    Ok(found.into_iter().map(|(job,)| job.0).collect())
}

/// The condition that job `$1` is still to be worked on in this phase.
pub(super) fn wanted(phase: Phase) -> &'static str {
    match phase {
        Phase::Validation => {
            "exists (select from job where id = $1 and job_status = 'VALIDATION_IN_PROGRESS')"
        }
        Phase::Publishing => {
            "exists (select from job
                     where id = $1 and job_status = 'PROCESSING_IN_PROGRESS' and cancelled_at is null)"
        }
    }
}

pub async fn is_wanted(db: &mut Connection, id: Uuid, phase: Phase) -> Result<bool> {
    let sql = format!("select {}", wanted(phase));
    let (wanted,) = db.one(query(sql).bind(id)).await?;
    Ok(wanted)
}

/// What is written beside a job's new status.
#[derive(Clone, Copy)]
pub enum Remark<'a> {
    None,
    /// Sets `fatal_error_description`, or clears it.
    FatalError(Option<&'a str>),
    /// Who last started or paused it. The time stays that of the first start: it is the job's turn.
    ProcessedBy(&'a str),
    CancelledBy(&'a str),
}

/// Moves the job on if it is in one of the `from` statuses, and returns it if it was.
pub async fn transition(
    db: &mut Connection,
    id: Uuid,
    from: &[JobStatus],
    to: JobStatus,
    remark: Remark<'_>,
) -> Result<Option<Job>> {
    let (also, text) = match remark {
        Remark::None => ("", None),
        Remark::FatalError(cause) => (", fatal_error_description = left($4, 255)", cause),
        Remark::ProcessedBy(user) => (
            ", processed_by = $4, processed_at = coalesce(
                 processed_at, case when job_status = 'PROCESSING_IN_PROGRESS' then created_at end, now())",
            Some(user),
        ),
        Remark::CancelledBy(user) => (
            ", cancelled_by = coalesce(cancelled_by, $4), cancelled_at = coalesce(cancelled_at, now())",
            Some(user),
        ),
    };
    let sql = format!(
        "update job set job_status = $3, last_updated_at = clock_timestamp() {also}
         where id = $1 and job_status = any($2)
             and (cancelled_at is null
                  or $3 not in ('VALIDATION_IN_PROGRESS', 'PROCESSING_IN_PROGRESS', 'PROCESSED'))
         returning {JOB}"
    );
    let from = Vec::from_iter(from.iter().map(JobStatus::to_string));
    let update = query(sql).bind(id).bind(from).bind(to.to_string());
    Ok(jobs(db, update.bind(text)).await?.pop())
}
