//! `demo`: plays the operator, and tells what happens.

use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::options::{FileOptions, ForceOption, read_rules};
use super::watch::Display;
use super::{Exit, load, show};
use crate::commands::demo::{Demo, Destination, example};
use crate::commands::jobs::Report;
use crate::commands::load::{Load, OnOverlap};
use crate::domain::JobStatus;
use crate::error::interruptible;
use crate::files::{Dialect, Output};
use crate::job_types::JobTypeHelper;
use crate::observe::logs;
use crate::validation::SurveyRules;

const USER: &str = "demo@example.com";
const EVENTS: &str = "demo-events.jsonl";
const REJECTIONS_SHOWN: usize = 10;
/// Slow enough that a job can be watched and stopped.
const SERVED_EVENTS_PER_SECOND: u32 = 1_000;
const CASES_SHOWN: i64 = 2;

#[derive(clap::Args)]
pub struct Args {
    /// A sample file of your own [default: an example, then a bulk job of each type]
    #[arg(requires = "rules")]
    file: Option<PathBuf>,
    /// The rules for your file
    #[arg(long, value_name = "RULES.json", requires = "file")]
    rules: Option<PathBuf>,
    /// How many rows the example has
    #[arg(long, value_name = "N", default_value_t = 10, conflicts_with = "file", value_parser = clap::value_parser!(u32).range(1..))]
    rows: u32,
    /// Load nothing, and keep running for other commands to use, until Ctrl-C
    #[arg(long, conflicts_with_all = ["file", "rows"])]
    serve: bool,
    /// Where the events go, unless PUBSUB_EMULATOR_HOST is set
    #[arg(long, value_name = "OUT.jsonl", default_value = EVENTS)]
    events: PathBuf,
    #[command(flatten)]
    overwrite: ForceOption,
    #[command(flatten)]
    options: FileOptions,
}

pub async fn run(args: Args, stop: &CancellationToken) -> anyhow::Result<Exit> {
    let rules = match &args.rules {
        Some(path) => read_rules(path).await?,
        None => SurveyRules(serde_json::from_str(example::RULES)?),
    };
    let (destination, event_file) = destination(&args)?;
    say!("Starting a private PostgreSQL, and a stand-in for the Case Processor.");
    let pace = args.serve.then_some(SERVED_EVENTS_PER_SECOND);
    let mut demo = interruptible(stop, Demo::start(&rules, destination, pace)).await?;
    let log = logs::init(&demo.lasting.settings.logging);
    let played = match &args.file {
        _ if args.serve => stop
            .run_until_cancelled(serve(&mut demo))
            .await
            .unwrap_or(Ok(())),
        Some(file) => {
            interruptible(
                stop,
                play(&mut demo, "SAMPLE", file, args.options.dialect(None)),
            )
            .await
        }
        None => interruptible(stop, play_example(&mut demo, args.rows)).await,
    };
    log.close().await;
    played?;

    show_cases(&demo).await?;
    say!("");
    match event_file {
        Some(file) => {
            file.finish()?;
            say!("Every event is in {}.", args.events.display());
        }
        None => say!(
            "Every event is in the emulator: project demo, in a subscription named after its topic."
        ),
    }
    Ok(Exit::Clean)
}

fn destination(args: &Args) -> anyhow::Result<(Destination, Option<Output>)> {
    let host = std::env::var("PUBSUB_EMULATOR_HOST").unwrap_or_default();
    if !host.is_empty() {
        return Ok((Destination::Emulator(host), None));
    }
    // The default file is the demonstration's own, so that it can be run again.
    let force = args.overwrite.force || args.events == Path::new(EVENTS);
    let inputs = Vec::from_iter(args.file.iter().chain(&args.rules).map(PathBuf::as_path));
    let output = Output::create(&args.events, force, &inputs)?;
    Ok((Destination::File(output.file.try_clone()?), Some(output)))
}

async fn serve(demo: &mut Demo) -> anyhow::Result<()> {
    say!("Running until Ctrl-C. In another terminal:");
    say!("");
    for (name, value) in demo.variables() {
        say!("export {name}='{value}'");
    }
    say!("exercise={}", demo.exercise.id);
    loop {
        demo.step().await?;
    }
}

async fn play_example(demo: &mut Demo, rows: u32) -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("example.csv");
    let plain = Dialect {
        separator: None,
        has_header: true,
        encoding: None,
    };
    example::write_sample(rows as usize, BufWriter::new(File::create(&file)?))?;
    play(demo, "SAMPLE", &file, plain).await?;

    let case = demo.cases(1).await?.1.pop().context("no case was made")?;
    for (job_type, content) in example::bulk_files(case.id) {
        std::fs::write(&file, content)?;
        play(demo, job_type, &file, plain).await?;
    }
    Ok(())
}

/// Loads the file, and publishes its valid rows.
async fn play(
    demo: &mut Demo,
    job_type: &str,
    path: &Path,
    dialect: Dialect,
) -> anyhow::Result<()> {
    say!("");
    say!("{job_type}");
    let job_type = JobTypeHelper::get(job_type).context("unknown job type")?;
    let load = Load {
        connector: &demo.lasting.connector,
        path,
        dialect,
        job_type,
        exercise: &demo.exercise,
        user: USER,
        on_overlap: OnOverlap::Refuse,
        key: None,
        on_step: &load::steps(),
    };
    let loaded = load.run(&CancellationToken::new()).await?;
    let id = loaded.job.context("no job was made")?;
    let validated = settle(demo, id).await?;
    let has_failed = validated.job.job_status == JobStatus::ValidatedTotalFailure;
    ensure!(!has_failed, "{}", show::outcome(&validated));
    for (row, reasons) in demo.rejections(id, REJECTIONS_SHOWN).await? {
        say!("  Row {row} is rejected: {reasons}");
    }

    demo.jobs.process(id, USER).await?;
    say!("  {}", show::outcome(&settle(demo, id).await?));
    if let Some(event) = demo.first_event(job_type) {
        say!("  An event: {}", String::from_utf8_lossy(&event));
    }
    Ok(())
}

async fn settle(demo: &mut Demo, job: Uuid) -> anyhow::Result<Report> {
    let mut display = Display::default();
    demo.settle(job, |report| display.show(report)).await
}

async fn show_cases(demo: &Demo) -> anyhow::Result<()> {
    let (count, first) = demo.cases(CASES_SHOWN).await?;
    say!("");
    say!("Cases: {}", indicatif::HumanCount(count));
    for case in first {
        let refusal = case.refusal.map(|kind| format!(", {kind}"));
        let invalid = if case.is_invalid { ", invalid" } else { "" };
        say!("  Case {}{}{invalid}", case.id, refusal.unwrap_or_default());
        say!("    {}", case.sample);
        say!("    {}", case.sensitive);
    }
    Ok(())
}
