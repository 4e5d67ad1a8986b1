use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::options::{ForceOption, UserOption};
use super::terminal::{self, Bar, rows};
use super::{Exit, errors, show, watch};
use crate::commands::failures::Failures;
use crate::commands::jobs::{Jobs, Report};
use crate::db::Connector;
use crate::domain::{Job, JobStatus};
use crate::error::interruptible;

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
    /// Show one job, and the rules that its rows broke
    Show(JobId),
    /// Follow a job until it is validated or processed
    Watch(JobId),
    /// Publish a validated job's valid rows, or go on with a paused job
    Process(Decision),
    /// Stop sending a job's events, until `jobs process`
    Pause(Decision),
    /// Stop a job for good, and delete its rows
    Cancel {
        #[command(flatten)]
        decision: Decision,
        /// Also delete rows that were sent and are not being applied, if their events are lost
        #[arg(long)]
        forget_sent: bool,
    },
    /// Validate again a job that failed on unusable rules
    Retry(JobId),
    /// Write a job's rejected rows as a file that can be corrected and loaded
    Errors {
        #[command(flatten)]
        job: JobId,
        /// Write to this file instead of standard output
        #[arg(long, short, value_name = "OUT.csv")]
        output: Option<PathBuf>,
        #[command(flatten)]
        overwrite: ForceOption,
    },
    /// Delete the rejected rows of finished jobs, which hold personal data
    Purge {
        /// Only jobs that have not changed for so long, such as 30d or 12h
        #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
        older_than: Duration,
        /// Delete them; without this, only show what would be deleted
        #[arg(long)]
        yes: bool,
    },
}

#[derive(clap::Args)]
struct JobId {
    /// The job's ID, or enough of its start to tell it from the others
    id: String,
}

#[derive(clap::Args)]
struct Decision {
    #[command(flatten)]
    job: JobId,
    #[command(flatten)]
    by: UserOption,
}

fn status(name: &str) -> Result<JobStatus, serde_json::Error> {
    serde_json::from_value(name.to_uppercase().into())
}

pub async fn run(
    args: Args,
    connector: &Connector,
    jobs: &Jobs,
    stop: &CancellationToken,
) -> anyhow::Result<Exit> {
    // Watching has its own words for an interruption.
    let never = CancellationToken::new();
    let is_watching = matches!(args.command, Command::Watch(_));
    let work = dispatch(args, connector, jobs, stop);
    interruptible(if is_watching { &never } else { stop }, work).await
}

async fn dispatch(
    Args { json, command }: Args,
    connector: &Connector,
    jobs: &Jobs,
    stop: &CancellationToken,
) -> anyhow::Result<Exit> {
    let find = async |job: JobId| jobs.find(&job.id).await;
    let job = match command {
        Command::List { status, limit } => return list(&jobs.list(status, limit).await?, json),
        Command::Purge { older_than, yes } => return purge(jobs, older_than, yes, json).await,
        Command::Show(job) => return show(jobs, find(job).await?, json).await,
        Command::Errors {
            job,
            output,
            overwrite,
        } => {
            let (job, mut db) = (find(job).await?, connector.connect().await?);
            return errors::run(&mut db, &job, output.as_deref(), overwrite.force, json).await;
        }
        Command::Watch(job) => {
            let report = watch::until_settled(jobs, find(job).await?.id, stop).await?;
            print(&report, json)?;
            return Ok(watch::exit(&report.job));
        }
        Command::Process(Decision { job, by }) => {
            let job = jobs.process(find(job).await?.id, &by.user).await?;
            print(&jobs.glance(job).await?, json)?;
            return Ok(Exit::Clean);
        }
        Command::Pause(Decision { job, by }) => {
            let job = jobs.pause(find(job).await?.id, &by.user).await?;
            note!(
                "Paused, with {} sent. `jobs process` goes on.",
                rows(job.processing_row_number)
            );
            job
        }
        Command::Cancel {
            decision: Decision { job, by },
            forget_sent,
        } => cancel(jobs, &find(job).await?, &by.user, forget_sent).await?,
        Command::Retry(job) => jobs.retry(&find(job).await?).await?,
    };
    print(&jobs.report(job).await?, json)?;
    Ok(Exit::Clean)
}

fn print(report: &Report, json: bool) -> std::io::Result<()> {
    match json {
        true => terminal::json(report),
        false => show::job(report),
    }
}

fn list(jobs: &[Job], json: bool) -> anyhow::Result<Exit> {
    match json {
        true => terminal::json(&jobs)?,
        false => show::list(jobs)?,
    }
    Ok(Exit::Clean)
}

async fn show(jobs: &Jobs, job: Job, json: bool) -> anyhow::Result<Exit> {
    #[derive(Serialize)]
    struct Shown {
        #[serde(flatten)]
        report: Report,
        failures: Failures,
    }
    let report = jobs.report(job).await?;
    if json {
        let failures = jobs.failures(&report.job).await?;
        terminal::json(&Shown { report, failures })?;
    } else {
        // The failures take a scan, so the rest is shown first.
        show::job(&report)?;
        show::failures(&jobs.failures(&report.job).await?, "FIRST ROWS")?;
    }
    Ok(Exit::Clean)
}

async fn cancel(jobs: &Jobs, job: &Job, user: &str, forget_sent: bool) -> anyhow::Result<Job> {
    let mut cancelled = {
        let bar = Bar::new("Deleting");
        (jobs.cancel(job, user, |done, total| bar.update(done, Some(total)))).await?
    };
    let (sent, waiting) = (
        cancelled.job.processing_row_number,
        cancelled.waiting.len() as u64,
    );
    note!(
        "Cancelled, with {} sent. Deleted {}.",
        rows(sent),
        rows(cancelled.deleted)
    );
    if waiting > 0 {
        note!(
            "What was sent cannot be recalled. Waiting for {} to be applied.",
            rows(waiting)
        );
        let bar = Bar::new("Applied");
        (jobs.see_out(&mut cancelled, |left| {
            bar.update(waiting - left, Some(waiting))
        }))
        .await?;
    }
    match cancelled.waiting.len() as u64 {
        0 => {}
        left if forget_sent => {
            note!(
                "Forgetting {} that the Case Processor has not applied.",
                rows(left)
            );
            return jobs.forget_sent(&cancelled).await;
        }
        left => note!(
            "Kept {} not yet applied, so that later jobs allow for them. Run this again once they \
             are, or with --forget-sent if their events are lost.",
            rows(left)
        ),
    }
    Ok(cancelled.job)
}

async fn purge(jobs: &Jobs, older_than: Duration, yes: bool, json: bool) -> anyhow::Result<Exit> {
    let plan = jobs.plan_purge(older_than).await?;
    let mut count = plan.jobs.iter().map(|(_, rows)| rows).sum();
    if yes {
        let bar = Bar::new("Deleting");
        count = (jobs.purge(&plan, |done, total| bar.update(done, Some(total)))).await?;
    }
    if json {
        let jobs = plan
            .jobs
            .iter()
            .map(|(job, rows)| json!({ "id": job.id, "rows": rows }));
        terminal::json(&json!({ "deleted": yes, "rows": count, "jobs": Vec::from_iter(jobs) }))?;
        return Ok(Exit::Clean);
    }
    if !plan.jobs.is_empty() {
        let line = |(job, rows): &(Job, u64)| {
            let created = show::time(job.created_at).unwrap_or_default();
            [
                job.id.to_string(),
                created,
                job.job_status.to_string(),
                rows.to_string(),
                job.file_name.clone(),
            ]
        };
        terminal::titled(
            ["ID", "CREATED", "STATUS", "ROWS", "FILE"],
            plan.jobs.iter().map(line),
        )?;
    }
    match yes {
        true => say!("Deleted {}.", rows(count)),
        false => say!("Would delete {}; pass --yes to do so.", rows(count)),
    }
    Ok(Exit::Clean)
}
