use std::path::PathBuf;

use anyhow::Context;
use uuid::Uuid;

use super::file_options::{self, FileOptions, TypeOption};
use super::terminal::Bar;
use super::{Exit, follow, jobs};
use crate::domain::JobStatus;
use crate::files::load::Load;
use crate::store::{Connection, Connector, Pool, surveys};

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 done, 1 rejected rows (with --wait or --process), 2 not loaded or job failed."
)]
pub struct Args {
    /// A CSV file
    file: PathBuf,
    /// The collection exercise to load into
    #[arg(long, value_name = "ID")]
    collection_exercise: Uuid,
    #[command(flatten)]
    kind: TypeOption,
    /// Who is loading it
    #[arg(long, value_name = "EMAIL", value_parser = file_options::user)]
    user: String,
    /// Load the file even if an earlier job has the same rows
    #[arg(long)]
    again: bool,
    /// Follow the job until it is validated
    #[arg(long)]
    wait: bool,
    /// Follow the job, and publish it if no row was rejected
    #[arg(long)]
    process: bool,
    /// With --process, publish the valid rows even if others were rejected
    #[arg(long, requires = "process")]
    allow_errors: bool,
    #[command(flatten)]
    options: FileOptions,
}

pub async fn run(args: Args, connector: &Connector) -> anyhow::Result<Exit> {
    let (mut db, exercise) = (connector.connect().await?, args.collection_exercise);
    let found = surveys::exercise(&mut db, exercise).await?;
    let survey = &found
        .with_context(|| format!("there is no collection exercise {exercise}"))?
        .survey;
    let (path, dialect) = (&args.file, args.options.dialect(Some(survey)));
    let load = Load {
        path,
        dialect,
        job_type: args.kind.job_type,
        exercise,
        survey,
        user: &args.user,
        again: args.again,
    };
    let id = stage(&load, db).await?;
    say!("{id}");
    if !(args.wait || args.process) {
        return Ok(Exit::Clean);
    }

    let pool = Pool::new(connector.clone(), 1);
    let mut job = follow::until_settled(&pool, id).await?;
    note!("{}", follow::outcome(&job));
    match job.job_status {
        JobStatus::ValidatedWithErrors if args.process && !args.allow_errors => {
            note!(
                "Nothing was published. See `jobs errors {id}`, then `jobs process` or `jobs cancel` it."
            );
        }
        JobStatus::ValidatedOk | JobStatus::ValidatedWithErrors if args.process => {
            jobs::process(&mut *pool.acquire().await?, id, &args.user).await?;
            job = follow::until_settled(&pool, id).await?;
            note!("{}", follow::outcome(&job));
        }
        _ => {}
    }
    Ok(follow::exit(&job))
}

pub async fn stage(load: &Load<'_>, db: Connection) -> anyhow::Result<Uuid> {
    let bar = Bar::new("Staging");
    let (id, titles) = load.run(db, |done, total| bar.update(done, total)).await?;
    drop(bar);
    file_options::note_titles(&titles);
    Ok(id)
}
