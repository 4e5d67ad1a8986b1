//! The command line. These files parse and print; the work is done elsewhere.

mod run;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::settings::Sources;
use crate::store::{Connector, schema};

/// The exit status of a command that could not do its work. 1 means that it did, and found faults.
const FAILURE: u8 = 2;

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
    /// Create the tables, for use without the rest of the RM database
    Migrate,
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = tokio::runtime::Runtime::new()
        .map_err(Into::into)
        .and_then(|runtime| runtime.block_on(dispatch(cli)));
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(FAILURE)
    })
}

async fn dispatch(cli: Cli) -> anyhow::Result<ExitCode> {
    let sources = || Sources::load(cli.config.as_deref());
    match cli.command.unwrap_or(Command::Run) {
        Command::Run => run::run(&sources()?).await,
        Command::Migrate => {
            let connector = Connector::new(&sources()?.database()?)?;
            schema::migrate(&mut connector.connect().await?, connector.schema()).await?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

/// A token that SIGTERM, SIGINT or SIGHUP cancels, in place of ending the process.
fn stop_on_signal() -> anyhow::Result<CancellationToken> {
    let stop = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()] {
        let (mut signal, stop) = (signal(kind)?, stop.clone());
        tokio::spawn(async move {
            signal.recv().await;
            stop.cancel();
        });
    }
    Ok(stop)
}
