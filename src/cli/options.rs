//! The options that several commands have in common.

use std::path::Path;

use anyhow::Context;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use encoding_rs::Encoding;

use crate::files::{Dialect, read_text};
use crate::job_types::{JobType, JobTypeHelper};
use crate::store::surveys::Survey;
use crate::validation::SurveyRules;

#[derive(clap::Args)]
pub struct FileOptions {
    /// The separator, if it is not a comma, semicolon, tab or pipe
    #[arg(long, value_name = "CHAR", value_parser = separator)]
    separator: Option<u8>,
    /// The file has no header; its columns are in the rules' order
    #[arg(long)]
    no_header: bool,
    /// The encoding of a file that is not UTF-8 and has no byte order mark, such as windows-1252
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
}

#[derive(clap::Args)]
pub struct TypeOption {
    /// The job type
    #[arg(long = "type", value_name = "TYPE", default_value = "SAMPLE", ignore_case = true, value_parser = job_type())]
    pub job_type: &'static JobType,
}

#[derive(clap::Args)]
pub struct ForceOption {
    /// Overwrite an output file that exists
    #[arg(long)]
    pub force: bool,
}

#[derive(clap::Args)]
pub struct KeyOption {
    /// Match a sample's rows with cases by this column alone, which the file may not repeat
    #[arg(long, value_name = "COLUMN", requires = "collection_exercise")]
    pub key: Option<String>,
}

#[derive(clap::Args)]
pub struct UserOption {
    /// Who is doing this
    #[arg(long, env = "JOB_PROCESSOR_USER", value_name = "EMAIL", value_parser = user)]
    pub user: String,
}

impl FileOptions {
    /// The options outrank the survey's settings.
    pub fn dialect(&self, survey: Option<&Survey>) -> Dialect {
        Dialect {
            separator: self
                .separator
                .or_else(|| separator(&survey?.separator.to_string()).ok()),
            has_header: !self.no_header && survey.is_none_or(|survey| survey.has_header_row),
            encoding: self.encoding,
        }
    }
}

/// Nothing is skipped in silence, in case it was data after all.
pub fn note_titles(lines: &[u64]) {
    if !lines.is_empty() {
        note!("Skipped as titles above the header: lines {lines:?}.");
    }
}

pub async fn read_rules(path: &Path) -> anyhow::Result<SurveyRules> {
    let read = async {
        anyhow::Ok(serde_json::from_str(&read_text(path).await?).context("not valid JSON")?)
    };
    read.await
        .map(SurveyRules)
        .with_context(|| path.display().to_string())
}

/// Fits the `varchar(255)` that records who did something.
fn user(text: &str) -> Result<String, &'static str> {
    let fits = !text.trim().is_empty() && text.chars().count() <= 255;
    fits.then(|| text.to_owned())
        .ok_or("must be 1 to 255 characters")
}

fn separator(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("must be one ASCII character other than a quote, or `tab`"),
    }
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or("not a known encoding")
}

fn job_type() -> impl TypedValueParser<Value = &'static JobType> {
    PossibleValuesParser::new(JobTypeHelper::all().iter().map(|job_type| job_type.name))
        .try_map(|name| JobTypeHelper::get(&name.to_uppercase()).ok_or("not a job type"))
}
