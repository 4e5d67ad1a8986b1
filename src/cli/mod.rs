//! The command line. These files parse and print; the work is done elsewhere.

#[macro_use]
mod terminal;

mod check;
mod demo;
mod doctor;
mod errors;
mod exercises;
mod export;
mod jobs;
mod load;
mod options;
mod run;
mod show;
mod watch;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::commands::jobs::Jobs;
use crate::db::Connector;
use crate::error::interruptible;
use crate::settings::Sources;
use crate::store::migrations;

/// Validates survey rows staged in PostgreSQL, and publishes them to Google Pub/Sub.
#[derive(Parser)]
#[command(name = "job-processor", version)]
struct Cli {
    /// The settings file [default: config/job-processor.toml, if it exists]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon (the default)
    Run,
    /// Validate a file and say what loading it would do, changing nothing
    Check(check::Args),
    /// Load a file as a new, validated job, and print the job's ID
    Load(load::Args),
    /// List, follow, process, pause and cancel jobs, and get or purge their errors
    Jobs(jobs::Args),
    /// List the collection exercises
    Exercises(exercises::Args),
    /// Extract the job and case tables to JSON Lines
    Export(export::Args),
    /// Check the settings, the database and Pub/Sub, and change nothing
    Doctor,
    /// Create the tables, for use without the rest of the RM database
    Migrate,
    /// Run a file through a private database and the real engine
    Demo(demo::Args),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

/// How a command ended, and its exit status.
#[derive(Clone, Copy, PartialEq)]
enum Exit {
    Clean = 0,
    /// It did its work, and found rejected rows or faults.
    Findings = 1,
    Failed = 2,
}

impl Exit {
    fn with_findings(found: bool) -> Self {
        if found { Self::Findings } else { Self::Clean }
    }
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = tokio::runtime::Runtime::new()
        .map_err(Into::into)
        .and_then(|runtime| {
            let outcome = runtime.block_on(dispatch(cli));
            // A thread may be blocked on a pipe or a name look-up that nobody waits for any more.
            runtime.shutdown_background();
            outcome
        });
    let exit = outcome.unwrap_or_else(|error| {
        note!("error: {error:#}");
        Exit::Failed
    });
    ExitCode::from(exit as u8)
}

async fn dispatch(cli: Cli) -> anyhow::Result<Exit> {
    let sources = || Sources::load(cli.config.as_deref());
    let connector = || anyhow::Ok(Connector::new(&sources()?.database()?)?);
    let jobs = |connector: &_| anyhow::Ok(Jobs::new(connector, sources()?.consumer()?.follow));
    let stop = CancellationToken::new();
    stop_on(SignalKind::terminate(), &stop)?;
    stop_on(SignalKind::interrupt(), &stop)?;
    match cli.command.unwrap_or(Command::Run) {
        Command::Run => run::run(&sources()?, &stop).await,
        Command::Export(args) => export::run(args, &sources()?, &stop).await,
        Command::Demo(args) => {
            // Its database would outlive a terminal that is closed.
            stop_on(SignalKind::hangup(), &stop)?;
            demo::run(args, &stop).await
        }
        Command::Check(args) => interruptible(&stop, check::run(args, connector)).await,
        Command::Load(args) => {
            let connector = connector()?;
            load::run(args, &connector, &jobs(&connector)?, &stop).await
        }
        Command::Jobs(args) => {
            let connector = connector()?;
            jobs::run(args, &connector, &jobs(&connector)?, &stop).await
        }
        Command::Exercises(args) => interruptible(&stop, exercises::run(args, &connector()?)).await,
        Command::Doctor => interruptible(&stop, doctor::run(&sources()?)).await,
        Command::Migrate => interruptible(&stop, migrate(&connector()?)).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "job-processor", &mut script);
            terminal::write(&script)?;
            Ok(Exit::Clean)
        }
    }
}

async fn migrate(connector: &Connector) -> anyhow::Result<Exit> {
    migrations::migrate(&mut connector.connect().await?, connector.schema()).await?;
    say!("Schema {} is up to date.", connector.schema());
    Ok(Exit::Clean)
}

/// Makes the signal cancel the token, in place of ending the process.
fn stop_on(kind: SignalKind, stop: &CancellationToken) -> std::io::Result<()> {
    let (mut signal, stop) = (signal(kind)?, stop.clone());
    tokio::spawn(async move {
        signal.recv().await;
        stop.cancel();
    });
    Ok(())
}
