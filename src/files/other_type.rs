//! Recognises a bulk file that was given without its `--type`, or with the wrong one.

use super::names::Names;
use super::{Dialect, FileError, header};
use crate::domain::Columns;
use crate::job_types::JobTypeHelper;
use crate::validation::SurveyRules;

/// Fails if the first lines hold the header of a job type with other columns than those expected.
pub fn refuse(head: &[&[u8]], expected: &Columns, dialect: &Dialect) -> Result<(), FileError> {
    let fitting = JobTypeHelper::all().iter().filter_map(|job_type| {
        let columns = job_type.columns(&SurveyRules::NONE).ok();
        let columns = columns.filter(|columns| columns.names() != expected.names())?;
        let shape = header::find(head, &Names::new(columns), dialect).ok()?;
        Some((shape.header_line?, format!("--type {}", job_type.name)))
    });
    let (lines, options): (Vec<_>, Vec<_>) = fitting.unzip();
    lines.first().map_or(Ok(()), |&line| {
        let cause = format!(
            "this is the header of another type of job; pass {}",
            options.join(" or ")
        );
        Err(FileError::at(line, cause))
    })
}
