use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use uuid::Uuid;

use super::terminal::{self, Bar, rows};
use super::{Exit, errors, file_options, follow};
use crate::domain::{Job, JobStatus};
use crate::store::jobs::{self, Along};
use crate::store::staging::{self, Fingerprint};
use crate::store::{Connection, Connector, Pool, leftovers};
use crate::validation::UnusableRules;

const VALIDATED: [JobStatus; 2] = [JobStatus::ValidatedOk, JobStatus::ValidatedWithErrors];
const FAILED: JobStatus = JobStatus::ValidatedTotalFailure;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the newest jobs
    List {
        /// Only jobs in this status
        #[arg(long, value_parser = status)]
        status: Option<JobStatus>,
        /// How many at most
        #[arg(long, default_value_t = 50)]
        limit: u32,
    },
    /// Show one job
    Show { id: Uuid },
    /// Follow a job until it is validated or published
    Watch { id: Uuid },
    /// Publish a validated job's valid rows
    Process(Decision),
    /// Cancel a validated job and delete its rows, or delete a failed job's rows
    Cancel(Decision),
    /// Validate again a job that failed on unusable rules
    Retry { id: Uuid },
    /// Write a job's rejected rows as a file that can be corrected and loaded
    Errors {
        id: Uuid,
        /// Write to this file instead of standard output
        #[arg(long, short, value_name = "OUT.csv")]
        output: Option<PathBuf>,
        #[command(flatten)]
        overwrite: file_options::ForceOption,
    },
}

#[derive(clap::Args)]
struct Decision {
    id: Uuid,
    /// Who decided
    #[arg(long, value_name = "EMAIL", value_parser = file_options::user)]
    user: String,
}

fn status(name: &str) -> Result<JobStatus, serde_json::Error> {
    serde_json::from_value(name.to_uppercase().into())
}

pub async fn run(args: Args, connector: &Connector) -> anyhow::Result<Exit> {
    let mut exit = Exit::Clean;
    let job = match args.command {
        Command::List { status, limit } => {
            return list(
                &jobs::list(&mut connector.connect().await?, status, limit).await?,
                args.json,
            );
        }
        Command::Errors {
            id,
            output,
            overwrite,
        } => {
            let mut db = connector.connect().await?;
            let job = get(&mut db, id).await?;
            return errors::run(&mut db, &job, output.as_deref(), overwrite.force, args.json).await;
        }
        Command::Watch { id } => {
            let job = follow::until_settled(&Pool::new(connector.clone(), 1), id).await?;
            exit = follow::exit(&job);
            job
        }
        Command::Show { id } => get(&mut connector.connect().await?, id).await?,
        Command::Process(Decision { id, user }) => {
            process(&mut connector.connect().await?, id, &user).await?
        }
        Command::Cancel(Decision { id, user }) => {
            cancel(&mut connector.connect().await?, id, &user).await?
        }
        Command::Retry { id } => retry(&mut connector.connect().await?, id).await?,
    };
    if args.json {
        terminal::json(&job)?
    } else {
        show(&job)?
    }
    Ok(exit)
}

async fn get(db: &mut Connection, id: Uuid) -> anyhow::Result<Job> {
    jobs::get(db, id)
        .await?
        .with_context(|| format!("there is no job {id}"))
}

pub async fn process(db: &mut Connection, id: Uuid, user: &str) -> anyhow::Result<Job> {
    match jobs::transition(
        db,
        id,
        &VALIDATED,
        JobStatus::ProcessingInProgress,
        Along::ProcessedBy(user),
    )
    .await?
    {
        Some(job) => Ok(job),
        None => match get(db, id).await? {
            job if job.cancelled_at.is_some() => {
                bail!("job {id} was cancelled, so it cannot be processed")
            }
            job => bail!(
                "job {id} is {}; only a job that is validated and not yet processed can be",
                job.job_status
            ),
        },
    }
}

/// The status changes first, so an interrupted run leaves nothing to publish, and another finishes it.
async fn cancel(db: &mut Connection, id: Uuid, user: &str) -> anyhow::Result<Job> {
    jobs::transition(
        db,
        id,
        &VALIDATED,
        JobStatus::Cancelled,
        Along::CancelledBy(user),
    )
    .await?;
    // A failed job keeps its status and its reason; the mark stops `retry` from reviving it empty.
    jobs::transition(db, id, &[FAILED], FAILED, Along::CancelledBy(user)).await?;
    let job = get(db, id).await?;
    ensure!(
        job.job_status == JobStatus::Cancelled
            || job.job_status == FAILED && job.cancelled_at.is_some(),
        "job {id} is {}; only a job that is validated and not yet processed, or has failed, can be cancelled",
        job.job_status
    );
    let deleted = {
        let bar = Bar::new("Deleting");
        leftovers::delete(db, id, |done, total| bar.update(done, Some(total))).await?
    };
    note!("Deleted {}.", rows(deleted));
    Ok(job)
}

async fn retry(db: &mut Connection, id: Uuid) -> anyhow::Result<Job> {
    let job = get(db, id).await?;
    ensure!(
        job.job_status == FAILED,
        "job {id} is {}; only a failed job can be retried",
        job.job_status
    );
    ensure!(
        job.fatal_error_description
            .is_some_and(|cause| cause.starts_with(UnusableRules::PREFIX.trim_end())),
        "job {id} failed while it was staged, so its rows may be incomplete; load the file again"
    );
    let content = Fingerprint {
        exercise: job.collection_exercise_id,
        job_type: &job.job_type,
        file_id: job.file_id,
    };
    if let Some((twin, status)) = staging::twins(db, &content)
        .await?
        .iter()
        .find(|(twin, _)| *twin != id)
    {
        bail!(
            "job {twin} ({status}) has the same rows, so retrying job {id} could send them twice"
        );
    }
    let retried = jobs::transition(
        db,
        id,
        &[FAILED],
        JobStatus::ValidationInProgress,
        Along::FatalError(None),
    )
    .await?;
    retried.with_context(|| {
        format!("job {id} was cancelled or has just changed, so it cannot be retried")
    })
}

fn list(jobs: &[Job], json: bool) -> anyhow::Result<Exit> {
    let header = [
        "ID",
        "CREATED",
        "TYPE",
        "STATUS",
        "ROWS",
        "REJECTED",
        "PUBLISHED",
        "FILE",
    ]
    .map(String::from);
    let line = |job: &Job| {
        [
            job.id.to_string(),
            time(job.created_at).unwrap_or_default(),
            job.job_type.clone(),
            job.job_status.to_string(),
            job.staging_row_number.to_string(),
            job.error_row_count.to_string(),
            job.processing_row_number.to_string(),
            job.file_name.clone(),
        ]
    };
    match json {
        true => terminal::json(&jobs)?,
        false => terminal::table([header].into_iter().chain(jobs.iter().map(line)))?,
    }
    Ok(Exit::Clean)
}

fn show(job: &Job) -> std::io::Result<()> {
    let act = |at, by: Option<&String>| {
        let parts: Vec<_> = [time(at), by.map(|by| format!("by {by}"))]
            .into_iter()
            .flatten()
            .collect();
        (!parts.is_empty()).then(|| parts.join(" "))
    };
    let fields = [
        ("Job", Some(job.id.to_string())),
        ("Type", Some(job.job_type.clone())),
        ("Status", Some(job.job_status.to_string())),
        ("Failure", job.fatal_error_description.clone()),
        ("File", Some(job.file_name.clone())),
        (
            "Collection exercise",
            Some(job.collection_exercise_id.to_string()),
        ),
        ("Staged", Some(rows(job.staging_row_number))),
        ("Validated", Some(rows(job.validating_row_number))),
        ("Rejected", Some(rows(job.error_row_count))),
        ("Published", Some(rows(job.processing_row_number))),
        ("Created", act(job.created_at, Some(&job.created_by))),
        (
            "Processed",
            act(job.processed_at, job.processed_by.as_ref()),
        ),
        (
            "Cancelled",
            act(job.cancelled_at, job.cancelled_by.as_ref()),
        ),
    ];
    terminal::table(
        fields
            .into_iter()
            .filter_map(|(name, value)| Some([name.to_owned(), value?])),
    )
}

fn time(at: Option<chrono::DateTime<chrono::Utc>>) -> Option<String> {
    at.map(|at| at.format("%Y-%m-%d %H:%M:%SZ").to_string())
}
