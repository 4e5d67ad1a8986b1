//! Jobs and findings, in words.

use std::io;

use chrono::{DateTime, Utc};
use indicatif::HumanCount;

use super::terminal::{self, rows};
use crate::commands::comparison::Overlap;
use crate::commands::failures::Failures;
use crate::commands::jobs::Report;
use crate::domain::Job;

const JOBS_NAMED: usize = 3;

pub fn list(jobs: &[Job]) -> io::Result<()> {
    let titles = [
        "ID",
        "CREATED",
        "TYPE",
        "STATUS",
        "ROWS",
        "REJECTED",
        "PUBLISHED",
        "FILE",
    ];
    let line = |job: &Job| {
        [
            job.id.to_string(),
            time(job.created_at).unwrap_or_default(),
            job.job_type.clone(),
            status(job),
            job.staging_row_number.to_string(),
            job.error_row_count.to_string(),
            job.processing_row_number.to_string(),
            job.file_name.clone(),
        ]
    };
    terminal::titled(titles, jobs.iter().map(line))
}

pub fn job(report: &Report) -> io::Result<()> {
    let job = &report.job;
    let act = |at, by: Option<&String>| {
        let parts = Vec::from_iter(time(at).into_iter().chain(by.map(|by| format!("by {by}"))));
        (!parts.is_empty()).then(|| parts.join(" "))
    };
    let (processed_by, paused_by) = match report.paused {
        true => (None, job.processed_by.as_ref()),
        false => (job.processed_by.as_ref(), None),
    };
    let shortfall = (report.shortfall.as_ref()).map(|it| {
        let (expected, found) = (rows(it.expected), HumanCount(it.found));
        format!("{expected} expected, but {found} found; some may have been deleted")
    });
    let fields = [
        ("Job", Some(job.id.to_string())),
        ("Type", Some(job.job_type.clone())),
        ("Status", Some(status(job))),
        ("Failure", job.fatal_error_description.clone()),
        ("Held up", hindrance(report)),
        ("Warning", shortfall),
        ("File", Some(job.file_name.clone())),
        (
            "Collection exercise",
            Some(job.collection_exercise_id.to_string()),
        ),
        ("Staged", Some(rows(job.staging_row_number))),
        ("Validated", Some(rows(job.validating_row_number))),
        ("Rejected", Some(rows(job.error_row_count))),
        ("Published", Some(rows(job.processing_row_number))),
        ("Applied", report.applied_row_number.map(rows)),
        ("Created", act(job.created_at, Some(&job.created_by))),
        ("Processed", act(job.processed_at, processed_by)),
        ("Paused", act(None, paused_by)),
        (
            "Cancelled",
            act(job.cancelled_at, job.cancelled_by.as_ref()),
        ),
    ];
    let present = |(name, value): (&str, Option<String>)| Some([name.to_owned(), value?]);
    terminal::table(fields.into_iter().filter_map(present))
}

/// A job's end, in a line.
pub fn outcome(report: &Report) -> String {
    let (job, status) = (&report.job, status(&report.job));
    if let Some(cause) = &job.fatal_error_description {
        return format!("{status}: {cause}");
    }
    let applied = (report.applied_row_number).map(|rows| format!(", {} applied", HumanCount(rows)));
    format!(
        "{status}: {} validated, {} rejected, {} published{}.",
        rows(job.validating_row_number),
        HumanCount(job.error_row_count),
        HumanCount(job.processing_row_number),
        applied.unwrap_or_default()
    )
}

/// Why the job is not moving, if that is known.
pub fn hindrance(report: &Report) -> Option<String> {
    let stall =
        (report.stall).map(|stall| format!("Stalled ({}). {}", stall.name(), stall.advice()));
    let turn = |job| format!("Waiting for job {job}, which may change the same cases.");
    stall.or(report.waits_for.map(turn))
}

pub fn failures(failures: &Failures, places: &str) -> io::Result<()> {
    let lines = Vec::from_iter(failures.0.iter().map(|(column, rule, found)| {
        let first = Vec::from_iter(found.first_lines.iter().map(u64::to_string));
        [
            column.into(),
            rule.into(),
            found.count.to_string(),
            first.join(", "),
        ]
    }));
    if lines.is_empty() {
        return Ok(());
    }
    say!("");
    terminal::titled(["COLUMN", "RULE", "COUNT", places], lines)
}

pub fn overlap(overlap: &Overlap) -> String {
    let mut places = Vec::new();
    if overlap.cases > 0 {
        places.push(format!("{} as cases", HumanCount(overlap.cases)));
    }
    if overlap.in_jobs > 0 {
        let named = Vec::from_iter(
            overlap
                .jobs
                .iter()
                .take(JOBS_NAMED)
                .map(|job| format!("job {job}")),
        );
        let more = if overlap.jobs.len() > JOBS_NAMED {
            " and others"
        } else {
            ""
        };
        places.push(format!(
            "{} waiting in {}{more}",
            HumanCount(overlap.in_jobs),
            named.join(", ")
        ));
    }
    match places.is_empty() {
        true => "No row is in the exercise already.".into(),
        false => format!(
            "In the exercise already: {} ({}).",
            rows(overlap.rows()),
            places.join("; ")
        ),
    }
}

fn status(job: &Job) -> String {
    let remark = if job.is_paused() { " (paused)" } else { "" };
    format!("{}{remark}", job.job_status)
}

pub fn time(at: Option<DateTime<Utc>>) -> Option<String> {
    at.map(|at| at.format("%Y-%m-%d %H:%M:%SZ").to_string())
}
