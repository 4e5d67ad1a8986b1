use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use indicatif::HumanCount;
use serde_json::json;
use uuid::Uuid;

use super::options::{FileOptions, ForceOption, KeyOption, TypeOption, note_titles, read_rules};
use super::terminal::{self, Bar, rows};
use super::{Exit, exercises, show};
use crate::commands::check::{Check, Reports, Summary};
use crate::db::Connector;
use crate::files::{Output, Reader, input};
use crate::validation::SurveyRules;

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 clean, 1 rows that are rejected or there already, 2 unusable file or rules."
)]
pub struct Args {
    /// A CSV file, which may be gzipped, or - for standard input
    file: PathBuf,
    /// The survey's sample_validation_rules, as a JSON file; refusals and invalidations need none
    #[arg(long, value_name = "RULES.json", conflicts_with_all = ["collection_exercise", "key", "cases"])]
    rules: Option<PathBuf>,
    /// Take the rules from the database, and compare the file with this exercise's cases
    #[arg(long, value_name = "ID")]
    collection_exercise: Option<Uuid>,
    #[command(flatten)]
    kind: TypeOption,
    #[command(flatten)]
    key: KeyOption,
    /// Write every rejected row to this file, which can be corrected and loaded
    #[arg(long, value_name = "OUT.csv")]
    errors: Option<PathBuf>,
    /// Write every row of a sample to this file, with the caseId that it became, if any
    #[arg(long, value_name = "OUT.csv", requires = "collection_exercise")]
    cases: Option<PathBuf>,
    #[command(flatten)]
    overwrite: ForceOption,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: FileOptions,
}

pub async fn run(
    args: Args,
    connector: impl FnOnce() -> anyhow::Result<Connector>,
) -> anyhow::Result<Exit> {
    let job_type = args.kind.job_type;
    ensure!(
        !job_type.changes_cases() || args.key.key.is_none() && args.cases.is_none(),
        "--key and --cases are for samples; a bulk file names its cases"
    );
    ensure!(
        args.errors.is_none() || args.errors != args.cases,
        "--errors and --cases name the same file"
    );
    let inputs = Vec::from_iter(args.rules.as_deref().into_iter().chain([&*args.file]));
    let create = |path| Output::create(path, args.overwrite.force, &inputs);
    let mut errors = args.errors.as_deref().map(create).transpose()?;
    let mut cases = args.cases.as_deref().map(create).transpose()?;

    let (check, rules, dialect) = match args.collection_exercise {
        Some(id) => {
            let connector = connector()?;
            let exercise = exercises::announce(&connector, id).await?;
            let check = Check::against(&connector, &exercise, job_type, args.key.key.as_deref());
            let dialect = args.options.dialect(Some(&exercise.survey));
            (check.await?, exercise.survey.rules, dialect)
        }
        None => {
            let rules = rules(&args).await?;
            (
                Check::by_rules(job_type, &rules)?,
                rules,
                args.options.dialect(None),
            )
        }
    };
    let name = input::name(&args.file);
    let reader = Reader::open(&args.file, job_type.columns(&rules)?, dialect).await;
    let reader = reader.context(name.clone())?;
    note_titles(reader.title_lines());
    let summary = {
        let bar = Bar::new("Checking");
        let reports = Reports {
            errors: errors.as_mut().map(|output| &mut output.file),
            cases: cases.as_mut().map(|output| &mut output.file),
        };
        let on_progress = |done| bar.update(done, None);
        let on_wrong_width = |fault| bar.note(&format!("{name}: {fault}"));
        (check
            .run(reader, reports, on_progress, on_wrong_width)
            .await)
            .context(name.clone())?
    };
    errors
        .into_iter()
        .chain(cases)
        .try_for_each(Output::finish)?;

    print(&summary, &args)?;
    // With --cases, rows that are there already are what was asked for.
    let overlaps = summary.overlap.rows() > 0 && args.cases.is_none();
    Ok(Exit::with_findings(summary.rejected > 0 || overlaps))
}

async fn rules(args: &Args) -> anyhow::Result<SurveyRules> {
    let job_type = args.kind.job_type;
    match &args.rules {
        Some(path) => read_rules(path).await,
        None if (job_type.validator)(&SurveyRules::NONE).is_ok() => Ok(SurveyRules::NONE),
        None => bail!(
            "a {} file needs --rules or --collection-exercise; if this one is of another type, pass --type",
            job_type.name
        ),
    }
}

fn print(summary: &Summary, args: &Args) -> anyhow::Result<()> {
    let Summary {
        rejected, overlap, ..
    } = summary;
    let (is_bulk, used_database) = (
        args.kind.job_type.changes_cases(),
        args.collection_exercise.is_some(),
    );
    let compared = used_database && !is_bulk;
    if args.json {
        return Ok(terminal::json(&json!({
            "rows": summary.rows,
            "valid": summary.rows - rejected,
            "rejected": rejected,
            "failures": summary.failures,
            "case_existence_checked": used_database && is_bulk,
            "already_cases": compared.then_some(overlap.cases),
            "waiting_in_jobs": compared.then_some(overlap.in_jobs),
        }))?);
    }
    say!(
        "Checked {}: {} rejected.",
        rows(summary.rows),
        HumanCount(*rejected)
    );
    if compared {
        say!("{}", show::overlap(overlap));
    }
    show::failures(&summary.failures, "FIRST LINES")?;
    if is_bulk && !used_database {
        say!("Case existence was not checked: that needs --collection-exercise.");
    }
    Ok(())
}
