use std::path::PathBuf;

use anyhow::{Context, bail};
use serde_json::json;

use super::Exit;
use super::file_options::{FileOptions, ForceOption, TypeOption, note_titles, read_rules};
use super::terminal::{self, Bar, rows};
use crate::files::check::{Summary, check};
use crate::files::{Output, Reader, input};
use crate::validation::SurveyRules;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 clean, 1 rejected rows, 2 unusable file or rules.")]
pub struct Args {
    /// A CSV file, which may be gzipped, or - for standard input
    file: PathBuf,
    /// The survey's sample_validation_rules, as a JSON file; refusals and invalidations need none
    #[arg(long, value_name = "RULES.json")]
    rules: Option<PathBuf>,
    #[command(flatten)]
    kind: TypeOption,
    /// Write every rejected row to this file, which can be corrected and loaded
    #[arg(long, value_name = "OUT.csv")]
    errors: Option<PathBuf>,
    #[command(flatten)]
    overwrite: ForceOption,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: FileOptions,
}

pub async fn run(args: Args) -> anyhow::Result<Exit> {
    let job_type = args.kind.job_type;
    let rules = match &args.rules {
        Some(path) => read_rules(path).await?,
        None if (job_type.validator)(&SurveyRules::NONE).is_ok() => SurveyRules::NONE,
        None => bail!(
            "a {} file needs --rules; if this one is of another type, pass --type",
            job_type.name
        ),
    };
    let (validator, columns) = ((job_type.validator)(&rules)?, job_type.columns(&rules)?);
    let inputs = Vec::from_iter(args.rules.as_deref().into_iter().chain([&*args.file]));
    let create = |path| Output::create(path, args.overwrite.force, &inputs);
    let mut errors = args.errors.as_deref().map(create).transpose()?;

    let name = input::name(&args.file);
    let reader = Reader::open(&args.file, columns, args.options.dialect(None))
        .await
        .context(name.clone())?;
    note_titles(reader.title_lines());
    let summary = {
        let bar = Bar::new("Checking");
        let out = errors.as_mut().map(|output| &mut output.file);
        let on_progress = |done| bar.update(done, None);
        let on_wrong_width = |fault| bar.0.suspend(|| note!("{name}: {fault}"));
        check(reader, validator, out, on_progress, on_wrong_width)
            .await
            .context(name.clone())?
    };
    errors.map(Output::finish).transpose()?;

    match args.json {
        true => terminal::json(&as_json(&summary))?,
        false => print(&summary, job_type.changes_cases())?,
    }
    Ok(if summary.rejected == 0 {
        Exit::Clean
    } else {
        Exit::Findings
    })
}

fn as_json(summary: &Summary) -> serde_json::Value {
    let failures = summary.failures.iter().map(|(column, rule, found)| {
        json!({ "column": column, "rule": rule, "count": found.count, "first_lines": found.first_lines })
    });
    json!({
        "rows": summary.rows,
        "valid": summary.rows - summary.rejected,
        "rejected": summary.rejected,
        "failures": Vec::from_iter(failures),
        "case_existence_checked": false,
    })
}

fn print(summary: &Summary, names_cases: bool) -> anyhow::Result<()> {
    say!(
        "Checked {}: {} rejected.",
        rows(summary.rows),
        indicatif::HumanCount(summary.rejected)
    );
    if summary.rejected > 0 {
        let failures = summary.failures.iter().map(|(column, rule, found)| {
            let lines: Vec<_> = found.first_lines.iter().map(u64::to_string).collect();
            [
                column.into(),
                rule.into(),
                found.count.to_string(),
                lines.join(", "),
            ]
        });
        say!("");
        terminal::table(
            [["COLUMN", "RULE", "COUNT", "FIRST LINES"].map(String::from)]
                .into_iter()
                .chain(failures),
        )?;
    }
    if names_cases {
        say!("Case existence was not checked: that needs the database.");
    }
    Ok(())
}
