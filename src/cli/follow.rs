//! Watches a job until the daemon is done with it.

use std::time::{Duration, Instant};

use anyhow::Context;
use indicatif::HumanCount;
use uuid::Uuid;

use super::Exit;
use super::terminal::{Bar, rows};
use crate::domain::{Job, JobStatus, Phase};
use crate::store::{Pool, jobs};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const QUIET_BEFORE_HINT: Duration = Duration::from_secs(15);
/// A failover takes less; the job goes on regardless.
const OUTAGE_TO_RIDE_OUT: Duration = Duration::from_secs(120);

pub async fn until_settled(pool: &Pool, id: Uuid) -> anyhow::Result<Job> {
    let mut shown: Option<(JobStatus, Bar)> = None;
    let (mut answered, mut hint_at) = (None::<Instant>, None);
    loop {
        let job = match async { jobs::get(&mut *pool.acquire().await?, id).await }.await {
            Ok(job) => job.with_context(|| format!("there is no job {id}"))?,
            Err(_) if answered.is_some_and(|at| at.elapsed() < OUTAGE_TO_RIDE_OUT) => {
                tokio::time::sleep(10 * POLL_INTERVAL).await;
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        answered = Some(Instant::now());
        let (label, done, total) = match job.job_status.phase() {
            Some(phase) => {
                let (done, total) = job.progress(phase);
                (
                    if phase == Phase::Validation {
                        "Validating"
                    } else {
                        "Publishing"
                    },
                    done,
                    Some(total),
                )
            }
            None if job.job_status.is_being_staged() => ("Staging", job.staging_row_number, None),
            None => return Ok(job),
        };

        shown.take_if(|(status, _)| *status != job.job_status);
        let is_new = shown.is_none();
        let (_, bar) = shown.get_or_insert_with(|| (job.job_status, Bar::new(label)));
        if is_new || bar.0.position() != done {
            hint_at = Some(Instant::now() + QUIET_BEFORE_HINT);
        }
        bar.update(done, total);
        if hint_at.take_if(|at| *at < Instant::now()).is_some() {
            bar.0.suspend(|| {
                note!(
                    "Still waiting. If this goes on, check that the daemon is running, and its log."
                )
            });
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

pub fn outcome(job: &Job) -> String {
    let (rejected, published) = (
        HumanCount(job.error_row_count),
        HumanCount(job.processing_row_number),
    );
    match &job.fatal_error_description {
        Some(cause) => format!("{}: {cause}", job.job_status),
        None => format!(
            "{}: {} validated, {rejected} rejected, {published} published.",
            job.job_status,
            rows(job.validating_row_number)
        ),
    }
}

pub fn exit(job: &Job) -> Exit {
    match job.job_status {
        JobStatus::ValidatedTotalFailure | JobStatus::Cancelled => Exit::Failed,
        JobStatus::ValidatedWithErrors => Exit::Findings,
        _ if job.error_row_count > 0 => Exit::Findings,
        _ => Exit::Clean,
    }
}
