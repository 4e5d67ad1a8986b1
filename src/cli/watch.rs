//! Shows a job's progress until the daemon is done with it.

use std::time::{Duration, Instant};

use anyhow::bail;
use indicatif::HumanCount;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::terminal::Bar;
use super::{Exit, show};
use crate::commands::jobs::{Jobs, Report};
use crate::domain::{Job, JobStatus, Phase};

const QUIET_BEFORE_HINT: Duration = Duration::from_secs(15);

pub async fn until_settled(
    jobs: &Jobs,
    id: Uuid,
    stop: &CancellationToken,
) -> anyhow::Result<Report> {
    let mut display = Display::default();
    let watch = jobs.until_settled(id, |report| display.show(report));
    if let Some(report) = stop.run_until_cancelled(watch).await {
        return report;
    }
    let verb = match display.phase {
        Some(Phase::Validation) => "cancel",
        _ => "pause",
    };
    bail!(
        "stopped watching, but the job goes on. To stop it: job-processor jobs {verb} {id} --user EMAIL"
    )
}

#[derive(Default)]
pub struct Display {
    bar: Option<Bar>,
    phase: Option<Phase>,
    counts: Option<(u64, Option<u64>)>,
    hindrance: Option<String>,
    hint_at: Option<Instant>,
}

impl Display {
    pub fn show(&mut self, report: &Report) {
        let (job, applied) = (&report.job, report.applied_row_number);
        self.phase = job.job_status.phase();
        let (done, total) = match self.phase.map(|phase| job.progress(phase)) {
            Some((done, total)) => (done, Some(total)),
            None => (job.staging_row_number, None),
        };
        let label = match (self.phase, applied) {
            (None, _) => "Staging",
            (Some(Phase::Validation), _) => "Validating",
            (Some(Phase::Publishing), None) => "Publishing",
            (Some(Phase::Publishing), Some(_)) => "Applied",
        };
        let bar = Bar::labelled(&mut self.bar, label);
        bar.update(applied.unwrap_or(done), total);
        if applied.is_some() {
            bar.remark(format!(", {} sent", HumanCount(done)));
        }

        let hindrance = show::hindrance(report);
        if let Some(new) = hindrance.as_ref().filter(|_| hindrance != self.hindrance) {
            bar.note(new);
        }
        if self.counts.replace((done, applied)) != Some((done, applied)) {
            self.hint_at = Some(Instant::now() + QUIET_BEFORE_HINT);
        }
        if (self.hint_at.take_if(|at| *at < Instant::now())).is_some() && hindrance.is_none() {
            bar.note(match applied {
                Some(applied) if applied < done => "Still waiting for the Case Processor.",
                _ => {
                    "Still waiting. If this goes on, check that the daemon is running, and its log."
                }
            });
        }
        self.hindrance = hindrance;
    }
}

pub fn exit(job: &Job) -> Exit {
    match job.job_status {
        JobStatus::ValidatedTotalFailure | JobStatus::Cancelled => Exit::Failed,
        JobStatus::ValidatedWithErrors => Exit::Findings,
        _ => Exit::with_findings(job.error_row_count > 0),
    }
}
