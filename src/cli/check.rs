use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde_json::json;

use super::Exit;
use super::file_options::{FileOptions, TypeOption, note_titles, read_rules};
use super::terminal::{self, Bar, rows};
use crate::files::check::{Summary, check};
use crate::files::{Output, Reader};

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 clean, 1 rejected rows, 2 unusable file or rules.")]
pub struct Args {
    /// A CSV file
    file: PathBuf,
    /// The survey's sample_validation_rules, as a JSON file
    #[arg(long, value_name = "RULES.json")]
    rules: PathBuf,
    #[command(flatten)]
    kind: TypeOption,
    /// Write every rejected row to this file, which can be corrected and loaded
    #[arg(long, value_name = "OUT.csv")]
    errors: Option<PathBuf>,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: FileOptions,
}

pub async fn run(args: Args) -> anyhow::Result<Exit> {
    let (job_type, rules) = (args.kind.job_type, read_rules(&args.rules).await?);
    let validator = (job_type.validator)(&rules)?;
    let in_file = || args.file.display().to_string();
    let reader = Reader::open(
        &args.file,
        job_type.columns(&rules)?,
        args.options.dialect(None),
    )
    .await
    .with_context(in_file)?;

    note_titles(reader.title_lines());

    let mut errors = None;
    if let Some(path) = &args.errors {
        let is_input = [&args.file, &args.rules].iter().any(|input| {
            path.canonicalize()
                .is_ok_and(|path| input.canonicalize().is_ok_and(|input| input == path))
        });
        ensure!(!is_input, "--errors would overwrite {}", path.display());
        errors =
            Some(Output::create(path).with_context(|| format!("cannot write {}", path.display()))?);
    }
    let summary = {
        let (bar, out) = (
            Bar::new("Checking"),
            errors.as_mut().map(|output| &mut output.file),
        );
        check(reader, validator, out, |done| bar.update(done, None))
            .await
            .with_context(in_file)?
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
