//! `jobs errors`

use std::io::{self, IsTerminal, Write};
use std::ops::ControlFlow;
use std::path::Path;

use anyhow::Context;
use serde_json::{Map, Value, json};

use super::Exit;
use super::terminal::{self, printable, rows};
use crate::domain::{Columns, Job, Phase};
use crate::error::Error;
use crate::files::Output;
use crate::files::error_file::{BYTE_ORDER_MARK, Lines};
use crate::job_types::JobTypeHelper;
use crate::store::leftovers::{self, RejectedRow};
use crate::store::{Connection, surveys};

const FLUSH_BYTES: usize = 128 << 10;

pub async fn run(db: &mut Connection, job: &Job, path: Option<&Path>, json: bool) -> anyhow::Result<Exit> {
    let job_type = JobTypeHelper::get(&job.job_type).ok_or(Error::UnknownJobType(job.job_type.clone()))?;
    let exercise = surveys::exercise(db, job.collection_exercise_id).await?;
    let columns =
        job_type.columns(&exercise.context("the job's collection exercise is missing")?.survey.rules)?;
    if job.job_status.phase() == Some(Phase::Validation) {
        note!("The job is still being validated, so more rows may yet be rejected.");
    }

    let mut file = path.map(Output::create).transpose().context("cannot write the output")?;
    if let (Some(output), false) = (&mut file, json) {
        output.file.write_all(BYTE_ORDER_MARK)?;
    }
    let to_terminal = io::stdout().is_terminal();
    let mut write = |bytes: &[u8]| match &mut file {
        Some(output) => output.file.write_all(bytes).map(|()| true),
        None if to_terminal => {
            let lines = String::from_utf8_lossy(bytes);
            terminal::write(
                String::from_iter(lines.split_terminator('\n').map(|line| printable(line) + "\n")).as_bytes(),
            )
        }
        None => terminal::write(bytes),
    };

    let mut pending =
        Pending { lines: Lines::default(), bytes: if json { Vec::new() } else { Lines::header(&columns) } };
    let (mut count, mut written) = (0, Ok(true));
    leftovers::rejected(db, job.id, |row| {
        count += 1;
        pending.add(&row, &columns, json);
        if pending.bytes.len() + pending.lines.bytes_so_far() >= FLUSH_BYTES {
            written = write(&pending.take());
        }
        if matches!(written, Ok(true)) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })
    .await?;
    written?;
    write(&pending.take())?;
    if let Some(output) = file {
        output.finish()?;
        note!("Wrote {}.", rows(count));
    }
    Ok(Exit::Clean)
}

/// Output that is not yet written: plain bytes, then lines of CSV.
struct Pending {
    bytes: Vec<u8>,
    lines: Lines,
}

impl Pending {
    fn add(&mut self, row: &RejectedRow, columns: &Columns, json: bool) {
        let (read, reasons) = (columns.read(row.row_data).ok(), String::from_utf8_lossy(row.reasons));
        let cells = (0..columns.names().len()).map(|slot| read.as_ref()?.get(slot));
        if json {
            let cells: Map<_, _> = columns.names().iter().cloned().zip(cells.map(Value::from)).collect();
            self.bytes.extend(
                format!("{}\n", json!({ "row": row.number, "cells": cells, "reasons": reasons })).bytes(),
            );
        } else {
            self.lines.add(cells.map(Option::unwrap_or_default), row.number.into(), None, &reasons);
        }
    }

    fn take(&mut self) -> Vec<u8> {
        [std::mem::take(&mut self.bytes), std::mem::take(&mut self.lines).into_bytes()].concat()
    }
}
