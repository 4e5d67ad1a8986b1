//! Validates a file with the daemon's own rules, and no database.

use std::io::{self, Seek, Write};

use futures_util::TryStreamExt;
use tempfile::SpooledTempFile;

use super::error_file::{BYTE_ORDER_MARK, Lines};
use super::reader::Block;
use super::{FileError, Reader};
use crate::domain::Row;
use crate::job_types::RowValidator;
use crate::validation::{Cases, Tally, describe};

const LINES_KEPT: usize = 5;
/// Reasons can be far larger than the block that they are about.
const LINES_IN_MEMORY_BYTES: usize = 4 << 20;

#[derive(Debug, Default)]
pub struct Summary {
    pub rows: u64,
    pub rejected: u64,
    pub failures: Tally<Occurrences>,
}

#[derive(Debug, Default)]
pub struct Occurrences {
    pub count: u64,
    pub first_lines: Vec<u64>,
}

impl Occurrences {
    fn add(&mut self, count: u64, lines: &[u64]) {
        self.count += count;
        self.first_lines
            .extend(lines.iter().take(LINES_KEPT - self.first_lines.len()));
        self.first_lines.dedup();
    }
}

/// Writes an error file to `errors`, if given.
pub async fn check(
    reader: Reader,
    validator: Box<dyn RowValidator>,
    mut errors: Option<&mut impl Write>,
    on_progress: impl Fn(u64),
) -> Result<Summary, FileError> {
    let with_errors = errors.is_some();
    if let Some(out) = &mut errors {
        out.write_all(BYTE_ORDER_MARK)?;
        Lines::with_header(out, reader.columns())?.finish()?;
    }

    let mut summary = Summary::default();
    let mut blocks = reader.map(move |block| check_block(block, &*validator, with_errors));
    while let Some((part, mut lines)) = blocks.try_next().await? {
        summary.rows += part.rows;
        summary.rejected += part.rejected;
        for (column, rule, found) in part.failures.iter() {
            summary
                .failures
                .entry(column, rule)
                .add(found.count, &found.first_lines);
        }
        if let Some(out) = &mut errors {
            lines.rewind()?;
            io::copy(&mut lines, out)?;
        }
        on_progress(summary.rows);
    }
    Ok(summary)
}

fn check_block(
    block: Block,
    validator: &dyn RowValidator,
    with_errors: bool,
) -> Result<(Summary, SpooledTempFile), FileError> {
    let (mut summary, mut written) = (Summary::default(), Ok(()));
    let mut lines = Lines::new(SpooledTempFile::new(LINES_IN_MEMORY_BYTES));
    block.for_each(|found| {
        let (row, mut failures) = (Row::from_iter(found.cells()), Vec::new());
        validator.validate(&row, &Cases::NotLookedUp, &mut failures);
        summary.rows += 1;
        summary.rejected += u64::from(!failures.is_empty());
        for failure in &failures {
            summary
                .failures
                .entry(failure.column, failure.rule)
                .add(1, &[found.line]);
        }
        if with_errors && !failures.is_empty() && written.is_ok() {
            written = lines.add(
                found.cells(),
                found.number as i64,
                Some(found.line),
                &describe(&failures),
            );
        }
    })?;
    Ok((summary, written.and_then(|()| lines.finish())?))
}
