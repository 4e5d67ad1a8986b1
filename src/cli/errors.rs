//! `jobs errors`

use std::io::{self, BufWriter, IsTerminal, Write};
use std::ops::ControlFlow;
use std::path::Path;

use anyhow::Context;
use serde_json::{Map, Value, json};

use super::Exit;
use super::terminal::{Printable, rows};
use crate::db::Connection;
use crate::domain::{Columns, Job, Phase};
use crate::error::Error;
use crate::files::Output;
use crate::files::error_file::{BYTE_ORDER_MARK, Lines, REPORT_COLUMNS};
use crate::job_types::JobTypeHelper;
use crate::store::leftovers::{self, RejectedRow};
use crate::store::surveys;

pub async fn run(
    db: &mut Connection,
    job: &Job,
    path: Option<&Path>,
    force: bool,
    json: bool,
) -> anyhow::Result<Exit> {
    let job_type =
        JobTypeHelper::get(&job.job_type).ok_or(Error::UnknownJobType(job.job_type.clone()))?;
    let exercise = surveys::exercise(db, job.collection_exercise_id).await?;
    let columns = job_type.columns(
        &exercise
            .context("the job's collection exercise is missing")?
            .survey
            .rules,
    )?;
    if job.job_status.phase() == Some(Phase::Validation) {
        note!("The job is still being validated, so more rows may yet be rejected.");
    }

    let mut file = path
        .map(|path| Output::create(path, force, &[]))
        .transpose()?;
    let out: Box<dyn Write> = match &mut file {
        Some(Output { file, .. }) if json => Box::new(file),
        Some(Output { file, .. }) => file.write_all(BYTE_ORDER_MARK).map(|()| Box::new(file))?,
        None if io::stdout().is_terminal() => Box::new(Printable::default()),
        None => Box::new(io::stdout()),
    };
    let count = match write(
        db,
        job,
        &columns,
        Report::new(BufWriter::with_capacity(128 << 10, out), &columns, json)?,
    )
    .await?
    {
        // `| head` is no error.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(Exit::Clean),
        written => written?,
    };
    if let Some(output) = file {
        output.finish()?;
        note!("Wrote {}.", rows(count));
    }
    Ok(Exit::Clean)
}

/// The outer error is the database's, and the inner one the output's.
async fn write(
    db: &mut Connection,
    job: &Job,
    columns: &Columns,
    mut report: Report<impl Write>,
) -> Result<io::Result<u64>, Error> {
    let (mut count, mut written) = (0, Ok(()));
    leftovers::rejected(db, job.id, |row| {
        count += 1;
        written = report.add(&row, columns);
        if written.is_ok() {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    })
    .await?;
    Ok(written.and_then(|()| report.finish()).map(|()| count))
}

enum Report<W: Write> {
    Csv(Box<Lines<W>>),
    JsonLines(W),
}

impl<W: Write> Report<W> {
    fn new(out: W, columns: &Columns, json: bool) -> io::Result<Self> {
        Ok(if json {
            Self::JsonLines(out)
        } else {
            Self::Csv(Box::new(Lines::with_header(out, columns, &REPORT_COLUMNS)?))
        })
    }

    fn add(&mut self, row: &RejectedRow, columns: &Columns) -> io::Result<()> {
        let (read, reasons) = (
            columns.salvage(row.row_data),
            String::from_utf8_lossy(row.reasons),
        );
        let cells = (0..columns.names().len()).map(|slot| read.get(slot));
        match self {
            Self::Csv(lines) => lines.add(
                cells.map(Option::unwrap_or_default),
                row.number.into(),
                None,
                &reasons,
            ),
            Self::JsonLines(out) => {
                let cells: Map<_, _> = columns
                    .names()
                    .iter()
                    .cloned()
                    .zip(cells.map(Value::from))
                    .collect();
                writeln!(
                    out,
                    "{}",
                    json!({ "row": row.number, "cells": cells, "reasons": reasons })
                )
            }
        }
    }

    fn finish(self) -> io::Result<()> {
        match self {
            Self::Csv(lines) => lines.finish()?.flush(),
            Self::JsonLines(mut out) => out.flush(),
        }
    }
}
