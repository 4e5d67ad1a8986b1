//! Takes a file's rows through the daemon's own verdicts, and through the comparison, on all cores.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::runtime::Handle;
use tokio::task::block_in_place;
use uuid::Uuid;

use super::comparison::{Comparison, Known};
use crate::db::{Connector, Pool};
use crate::domain::Row;
use crate::files::{Block, FileError, FileRow, Reader};
use crate::job_types::{Judge, ReadRow};
use crate::store::cases;
use crate::validation::Failure;

/// Reasons can be far larger than the block that they are about, and cells may not spill to disk.
const PART_BYTES: usize = 4 << 20;
const LOOK_UPS_AT_ONCE: usize = 4;

#[derive(Default)]
pub struct Examiner {
    pub judge: Option<Judge>,
    /// Without it, any case may exist.
    pub cases: Option<CaseLookup>,
    pub comparison: Option<Arc<Comparison>>,
}

pub struct CaseLookup {
    pool: Pool,
    exercise: Uuid,
}

pub struct Examined<'a> {
    pub row: &'a FileRow<'a>,
    pub failures: Vec<Failure<'a>>,
    pub known: Option<Known>,
}

/// What a command keeps of some consecutive rows.
pub trait Part: Send + 'static {
    fn add(&mut self, row: Result<Examined, FileError>) -> anyhow::Result<()>;

    fn bytes(&self) -> usize;
}

impl Examiner {
    /// The file's parts, in order.
    pub fn parts<P: Part>(
        self,
        reader: Reader,
        new_part: impl Fn() -> P + Send + Sync + 'static,
    ) -> impl Stream<Item = anyhow::Result<P>> + Unpin {
        let examine = Arc::new(move |block: Block| {
            let mut part = new_part();
            let stopped_at = self.examine(&block, &mut part)?;
            anyhow::Ok((part, stopped_at.map(|index| block.skip(index))))
        });
        let in_parallel = examine.clone();
        let firsts = reader.map(move |block| Ok(in_parallel(block)));
        // The rest of a block that did not fit is examined only once its first part has been taken.
        let with_rest = move |first: anyhow::Result<(P, Option<Block>)>| {
            let (examine, mut first, mut rest) = (examine.clone(), Some(first), None);
            stream::iter(std::iter::from_fn(move || {
                let again = || rest.take().map(|rest| block_in_place(|| examine(rest)));
                let examined = first.take().or_else(again)?;
                Some(examined.map(|(part, left)| {
                    rest = left;
                    part
                }))
            }))
        };
        (firsts.err_into().map(Result::flatten)).flat_map(with_rest)
    }

    /// Returns the index of the first row that did not fit in the part.
    fn examine(&self, block: &Block, part: &mut impl Part) -> anyhow::Result<Option<usize>> {
        let (mut rows, mut faults) = (Vec::new(), Vec::new());
        for row in block.rows() {
            faults.push(row.map(|row| rows.push(row)).err());
        }
        let needs_cells = self.judge.is_some() || self.comparison.is_some();
        let cells = rows.iter().map(|row| match needs_cells {
            true => Ok(Row::from_iter(row.cells())),
            false => Ok(Row::default()),
        });
        let cells: Vec<ReadRow> = cells.collect();
        let existing = self.existing_cases(&cells)?;

        let mut readable = rows.iter().zip(&cells);
        for (index, fault) in faults.into_iter().enumerate() {
            if part.bytes() > PART_BYTES {
                return Ok(Some(index));
            }
            if let Some(fault) = fault {
                part.add(Err(fault))?;
            } else if let Some((row, cells)) = readable.next() {
                let judge = |judge| Judge::failures(judge, cells, existing.as_ref());
                let known = match (&self.comparison, cells) {
                    (Some(comparison), Ok(cells)) => comparison.claim(cells, row.line)?,
                    _ => None,
                };
                part.add(Ok(Examined {
                    row,
                    failures: self.judge.as_ref().map(judge).unwrap_or_default(),
                    known,
                }))?;
            }
        }
        Ok(None)
    }

    fn existing_cases(&self, rows: &[ReadRow]) -> anyhow::Result<Option<HashSet<Uuid>>> {
        let (Some(judge), Some(CaseLookup { pool, exercise })) = (&self.judge, &self.cases) else {
            return Ok(None);
        };
        let ids = judge.cases_named(rows);
        let look_up = async { cases::existing(&mut *pool.acquire().await?, *exercise, &ids).await };
        Ok(Some(match ids.is_empty() {
            true => HashSet::new(),
            false => Handle::current().block_on(look_up)?,
        }))
    }
}

impl CaseLookup {
    pub fn new(connector: &Connector, exercise: Uuid) -> Self {
        let pool = Pool::new(connector.clone(), LOOK_UPS_AT_ONCE);
        Self { pool, exercise }
    }
}
