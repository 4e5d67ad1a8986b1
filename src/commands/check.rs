//! Says what loading a file would do, and changes nothing.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use anyhow::ensure;
use futures_util::TryStreamExt;

use super::comparison::{Comparison, Known, Overlap};
use super::examiner::{CaseLookup, Examined, Examiner, Part};
use super::failures::Failures;
use crate::db::Connector;
use crate::files::error_file::{BYTE_ORDER_MARK, Lines, REPORT_COLUMNS};
use crate::files::{FileError, Reader};
use crate::job_types::{JobType, Judge};
use crate::store::surveys::CollectionExercise;
use crate::validation::{CASE_ID, SurveyRules, describe};

pub struct Check(Examiner);

#[derive(Default)]
pub struct Summary {
    pub rows: u64,
    pub rejected: u64,
    pub failures: Failures,
    pub overlap: Overlap,
}

/// Where to write the rejected rows, and every row with its case.
pub struct Reports<'a> {
    pub errors: Option<&'a mut File>,
    pub cases: Option<&'a mut File>,
}

impl Check {
    pub fn by_rules(job_type: &'static JobType, rules: &SurveyRules) -> anyhow::Result<Self> {
        Ok(Self(Examiner {
            judge: Some(Judge::new(job_type, rules, "")?),
            ..Examiner::default()
        }))
    }

    /// Also looks a bulk file's cases up, or compares a sample with what the exercise has.
    pub async fn against(
        connector: &Connector,
        exercise: &CollectionExercise,
        job_type: &'static JobType,
        key: Option<&str>,
    ) -> anyhow::Result<Self> {
        let judge = Judge::new(job_type, &exercise.survey.rules, &exercise.name)?;
        let mut examiner = Examiner::default();
        if job_type.changes_cases() {
            examiner.cases = Some(CaseLookup::new(connector, exercise.id));
        } else {
            let mut comparison = Comparison::new(&judge.columns, key)?;
            let mut db = connector.connect().await?;
            comparison.learn(&mut db, exercise.id, job_type).await?;
            examiner.comparison = Some(Arc::new(comparison));
        }
        examiner.judge = Some(judge);
        Ok(Self(examiner))
    }

    /// Every row that is too short or too long goes to `on_wrong_width`, and then the file is refused.
    pub async fn run(
        self,
        reader: Reader,
        Reports { errors, cases }: Reports<'_>,
        on_progress: impl Fn(u64),
        on_wrong_width: impl Fn(FileError),
    ) -> anyhow::Result<Summary> {
        let (wanted, mut outputs) = ([errors.is_some(), cases.is_some()], [errors, cases]);
        for (out, extra) in outputs.iter_mut().zip([&REPORT_COLUMNS[..], &[CASE_ID]]) {
            if let Some(out) = out {
                out.write_all(BYTE_ORDER_MARK)?;
                Lines::with_header(out, reader.columns(), extra)?.finish()?;
            }
        }

        let comparison = self.0.comparison.clone();
        let mut parts = self.0.parts(reader, move || Findings {
            summary: Summary::default(),
            lines: wanted.map(|wanted| wanted.then(|| Lines::new(Vec::new()))),
            faults: Vec::new(),
        });
        let (mut summary, mut wrong_widths) = (Summary::default(), 0);
        while let Some(part) = parts.try_next().await? {
            for fault in part.faults {
                match fault {
                    FileError::WrongWidth { .. } => on_wrong_width(fault),
                    _ => return Err(fault.into()),
                }
                wrong_widths += 1;
            }
            for (out, lines) in outputs.iter_mut().zip(part.lines) {
                if let (Some(out), Some(lines)) = (out, lines) {
                    out.write_all(&lines.finish()?)?;
                }
            }
            summary.merge(part.summary);
            on_progress(summary.rows);
        }
        ensure!(
            wrong_widths == 0,
            "rows that are too short or too long: {wrong_widths}"
        );
        comparison.map_or(Ok(()), |comparison| comparison.ensure_keys_differ())?;
        Ok(summary)
    }
}

impl Summary {
    fn merge(&mut self, later: Self) {
        self.rows += later.rows;
        self.rejected += later.rejected;
        self.failures.merge(&later.failures);
        self.overlap.merge(later.overlap);
    }
}

struct Findings {
    summary: Summary,
    /// For each of the [`Reports`].
    lines: [Option<Lines<Vec<u8>>>; 2],
    /// The rows that could not be read.
    faults: Vec<FileError>,
}

impl Part for Findings {
    fn add(&mut self, row: Result<Examined, FileError>) -> anyhow::Result<()> {
        let Ok(Examined {
            row,
            failures,
            known,
        }) = row.map_err(|fault| self.faults.push(fault))
        else {
            return Ok(());
        };
        self.summary.rows += 1;
        self.summary.rejected += u64::from(!failures.is_empty());
        self.summary.failures.count(&failures, row.line);
        self.summary.overlap.count(known);

        let [errors, cases] = &mut self.lines;
        if let Some(errors) = errors.as_mut().filter(|_| !failures.is_empty()) {
            let reasons = describe(&failures);
            errors.add(row.cells(), row.number as i64, Some(row.line), &reasons)?;
        }
        if let Some(cases) = cases {
            let case = match known {
                Some(Known::Case(id)) => id.to_string(),
                _ => String::new(),
            };
            cases.write(row.cells(), &[&case])?;
        }
        Ok(())
    }

    fn bytes(&self) -> usize {
        (self.lines.iter().flatten())
            .map(|lines| lines.out().len())
            .sum()
    }
}
