use std::cell::RefCell;
use std::path::PathBuf;

use anyhow::{anyhow, ensure};
use indicatif::HumanCount;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::options::{FileOptions, KeyOption, TypeOption, UserOption, note_titles};
use super::terminal::Bar;
use super::{Exit, exercises, show, watch};
use crate::commands::jobs::Jobs;
use crate::commands::load::{Load, Loaded, OnOverlap, Overlapping, Step};
use crate::db::Connector;
use crate::domain::JobStatus;
use crate::error::interruptible;

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 done, 1 rejected rows (with --wait or --process), 2 not loaded or job failed."
)]
pub struct Args {
    /// A CSV file, which may be gzipped, or - for standard input
    file: PathBuf,
    /// The collection exercise to load into
    #[arg(long, value_name = "ID")]
    collection_exercise: Uuid,
    #[command(flatten)]
    kind: TypeOption,
    #[command(flatten)]
    by: UserOption,
    /// Load only the rows of a sample that the exercise does not have yet
    #[arg(long, conflicts_with = "again")]
    only_new: bool,
    /// Load every row, even those that are there already
    #[arg(long)]
    again: bool,
    #[command(flatten)]
    key: KeyOption,
    /// Follow the job until it is validated
    #[arg(long)]
    wait: bool,
    /// Publish the job if no row was rejected, and follow it to the end
    #[arg(long)]
    process: bool,
    /// With --process, publish the valid rows even if others were rejected
    #[arg(long, requires = "process")]
    allow_errors: bool,
    #[command(flatten)]
    options: FileOptions,
}

pub async fn run(
    args: Args,
    connector: &Connector,
    jobs: &Jobs,
    stop: &CancellationToken,
) -> anyhow::Result<Exit> {
    let (job_type, key) = (args.kind.job_type, args.key.key.as_deref());
    ensure!(
        !job_type.changes_cases() || key.is_none() && !args.only_new,
        "--key and --only-new are for samples; a bulk file names its cases"
    );
    let exercise = exercises::announce(connector, args.collection_exercise);
    let exercise = interruptible(stop, exercise).await?;
    let load = Load {
        connector,
        path: &args.file,
        dialect: args.options.dialect(Some(&exercise.survey)),
        job_type,
        exercise: &exercise,
        user: &args.by.user,
        on_overlap: match (args.only_new, args.again) {
            (true, _) => OnOverlap::LoadOnlyNew,
            (_, true) => OnOverlap::LoadAgain,
            _ => OnOverlap::Refuse,
        },
        key,
        on_step: &steps(),
    };
    let Loaded { job, left_out } = load.run(stop).await.map_err(explain)?;
    if args.only_new {
        note!("{}", show::overlap(&left_out));
    }
    for &other in &left_out.jobs {
        if jobs.get(other).await?.is_cancelled() {
            note!(
                "Job {other} was cancelled, and its events are not yet applied. If they are lost, run \
                 `jobs cancel {other} --forget-sent` and load with --only-new again."
            );
        }
    }
    let Some(id) = job else {
        note!("No row is new, so no job was made.");
        return Ok(Exit::Clean);
    };
    say!("{id}");
    match args.wait || args.process {
        true => follow(id, &args, jobs, stop).await,
        false => Ok(Exit::Clean),
    }
}

async fn follow(
    id: Uuid,
    args: &Args,
    jobs: &Jobs,
    stop: &CancellationToken,
) -> anyhow::Result<Exit> {
    let mut report = watch::until_settled(jobs, id, stop).await?;
    note!("{}", show::outcome(&report));
    match report.job.job_status {
        JobStatus::ValidatedWithErrors if args.process && !args.allow_errors => note!(
            "Nothing was published. See `jobs errors {id}`, then `jobs process` or `jobs cancel` it."
        ),
        JobStatus::ValidatedOk | JobStatus::ValidatedWithErrors if args.process => {
            jobs.process(id, &args.by.user).await?;
            report = watch::until_settled(jobs, id, stop).await?;
            note!("{}", show::outcome(&report));
        }
        _ => {}
    }
    Ok(watch::exit(&report.job))
}

/// Shows each step of a load.
pub fn steps() -> impl Fn(Step) {
    let shown = RefCell::new(None);
    move |step| {
        let shown = &mut *shown.borrow_mut();
        match step {
            Step::Comparing => _ = Bar::labelled(shown, "Reading the exercise's cases"),
            Step::Reading { rows } => Bar::labelled(shown, "Reading").update(rows, None),
            Step::Writing { rows, of } => Bar::labelled(shown, "Loading").update(rows, of),
            Step::WaitingForAnotherLoad => note!("Waiting for another load into this exercise."),
            Step::Replaced(job) => {
                note!("Cancelled job {job}, which an earlier load left unfinished.")
            }
            Step::SkippedTitles(lines) => {
                *shown = None;
                note_titles(lines);
            }
            Step::Ended => *shown = None,
        }
    }
}

fn explain(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(Overlapping { rows, overlap }) => anyhow!(
            "nothing was loaded. {} Pass --only-new to load the other {}, or --again to load every \
             row and make those households cases twice.",
            show::overlap(overlap),
            HumanCount(rows - overlap.rows()),
        ),
        None => error,
    }
}
