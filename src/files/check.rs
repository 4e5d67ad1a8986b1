//! Validates a file with the daemon's own rules, and no database.

use std::io::Write;
use std::sync::Arc;

use futures_util::TryStreamExt;

use super::error_file::{BYTE_ORDER_MARK, Lines};
use super::{Block, FileError, FileRow, Reader};
use crate::domain::Row;
use crate::job_types::RowValidator;
use crate::validation::{Cases, Tally, describe};

const LINES_KEPT: usize = 5;
/// Reasons can be far larger than the block that they are about, and cells may not spill to disk.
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

impl Summary {
    fn add(&mut self, other: &Self) {
        self.rows += other.rows;
        self.rejected += other.rejected;
        for (column, rule, found) in other.failures.iter() {
            let all = self.failures.entry(column, rule);
            all.add(found.count, &found.first_lines);
        }
    }
}

/// Writes an error file to `errors`, if given. Every row that is too short or too long goes to
/// `on_wrong_width`, and then the file is refused.
pub async fn check(
    reader: Reader,
    validator: Box<dyn RowValidator>,
    mut errors: Option<&mut impl Write>,
    on_progress: impl Fn(u64),
    on_wrong_width: impl Fn(FileError),
) -> Result<Summary, FileError> {
    if let Some(out) = &mut errors {
        out.write_all(BYTE_ORDER_MARK)?;
        Lines::with_header(out, reader.columns())?.finish()?;
    }
    let checker = Arc::new(Checker {
        validator,
        with_errors: errors.is_some(),
    });
    let mut parts = reader.map({
        let checker = checker.clone();
        move |block| checker.check(block)
    });

    let (mut summary, mut wrong_widths) = (Summary::default(), 0u64);
    let mut next = parts.try_next().await?;
    while let Some(part) = next {
        for fault in part.faults {
            match fault {
                FileError::WrongWidth { .. } => on_wrong_width(fault),
                _ => return Err(fault),
            }
            wrong_widths += 1;
        }
        if let Some(out) = &mut errors {
            out.write_all(&part.lines)?;
        }
        summary.add(&part.summary);
        on_progress(summary.rows);
        next = match part.unchecked {
            Some(rest) => Some(checker.check(rest)?),
            None => parts.try_next().await?,
        };
    }
    match wrong_widths {
        0 => Ok(summary),
        count => Err(FileError::Whole(format!(
            "rows that are too short or too long: {count}"
        ))),
    }
}

struct Checker {
    validator: Box<dyn RowValidator>,
    with_errors: bool,
}

/// What was found in a block.
#[derive(Default)]
struct Part {
    summary: Summary,
    /// For the error file.
    lines: Vec<u8>,
    /// The rows that could not be read.
    faults: Vec<FileError>,
    /// The rest of the block, if its lines would not fit in memory.
    unchecked: Option<Block>,
}

impl Checker {
    fn check(&self, block: Block) -> Result<Part, FileError> {
        let (mut part, mut lines, mut stopped_at) = (Part::default(), Lines::new(Vec::new()), None);
        for (index, row) in block.rows().enumerate() {
            if lines.out().len() > LINES_IN_MEMORY_BYTES {
                stopped_at = Some(index);
                break;
            }
            match row {
                Ok(row) => self.check_row(&row, &mut part.summary, &mut lines)?,
                Err(fault) => part.faults.push(fault),
            }
        }
        part.lines = lines.finish()?;
        part.unchecked = stopped_at.map(|index| block.skip(index));
        Ok(part)
    }

    fn check_row(
        &self,
        found: &FileRow,
        summary: &mut Summary,
        lines: &mut Lines<Vec<u8>>,
    ) -> std::io::Result<()> {
        let (row, mut failures) = (Row::from_iter(found.cells()), Vec::new());
        self.validator
            .validate(&row, &Cases::NotLookedUp, &mut failures);
        summary.rows += 1;
        summary.rejected += u64::from(!failures.is_empty());
        for failure in &failures {
            let all = summary.failures.entry(failure.column, failure.rule);
            all.add(1, &[found.line]);
        }
        if self.with_errors && !failures.is_empty() {
            let (number, line) = (found.number as i64, Some(found.line));
            lines.add(found.cells(), number, line, &describe(&failures))?;
        }
        Ok(())
    }
}
