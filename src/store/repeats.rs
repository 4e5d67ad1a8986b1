//! Finds the rows of a bulk job that a later row about the same case must wait for.
//!
//! The first row about each case has rank 1, the second rank 2, and so on. The last is not listed:
//! once the listed rows are done, no case repeats and any order will do.

use std::io::{self, Write};
use std::ops::ControlFlow;

use tokio::task::coop::consume_budget;
use uuid::Uuid;

use super::job_rows::RowKey;
use crate::db::heap::Tid;
use crate::db::{Connection, query};
use crate::error::Result;
use crate::sorter::{RUN_RECORDS, Record, Sorted, Sorter, take};
use crate::validation::{CASE_ID, java};

const LISTED_IN_MEMORY: usize = 8_000;

/// Rows and their cases, by rank and then by position. A long list is in a temporary file, so that
/// it holds neither memory nor a connection while a topic is stalled.
pub struct Ranked(Sorted<InTurn>);

impl Ranked {
    pub fn pop(&mut self) -> io::Result<Option<(RowKey, Uuid)>> {
        let row = |InTurn { tid, id, case, .. }| (RowKey { id, tid }, case);
        Ok(self.0.pop()?.map(row))
    }
}

/// The query unpacks every row, so the table's size does not tell how long it takes. It gets twice
/// as long after each of the job's `failures`.
pub async fn rank(db: &mut Connection, job: Uuid, failures: u32) -> Result<Ranked> {
    db.plan_for_scans("job_row", 1 << failures.min(8)).await?;
    // Passing every row through a leader would cost more than workers save.
    db.set(&[("max_parallel_workers_per_gather", "0")]).await?;
    let mut by_case = read(db, job).await?;

    let mut listed = Sorter::new(RUN_RECORDS);
    let (mut before, mut rank) = (None, 0);
    while let Some(row) = by_case.pop()? {
        match before.replace(row) {
            Some(InFile { case, id, tid, .. }) if case == row.case => {
                rank += 1;
                let case = Uuid::from_u128(case);
                listed.push(InTurn {
                    rank,
                    tid,
                    id,
                    case,
                })?;
            }
            _ => rank = 0,
        }
        consume_budget().await;
    }
    Ok(Ranked(listed.finish(LISTED_IN_MEMORY)?))
}

/// In one statement, which sees each row once even if the table is being rewritten.
async fn read(db: &mut Connection, job: Uuid) -> Result<Sorted<InFile>> {
    let sql = "select row_data ->> $2, original_row_line_number, id, ctid from job_row
               where job_id = $1 and job_row_status = 'VALIDATED_OK'";
    let mut rows = Sorter::new(RUN_RECORDS);
    db.for_each(query(sql).bind(job).bind(CASE_ID), |row| {
        // A row that names no case is never sent, so nothing waits for it.
        if let Some(case) = (row.try_get::<_, Option<&str>>(0)?).and_then(java::parse_uuid) {
            rows.push(InFile {
                case: case.as_u128(),
                line: row.try_get(1)?,
                id: row.try_get(2)?,
                tid: row.try_get(3)?,
            })?;
        }
        Ok(ControlFlow::Continue(()))
    })
    .await?;
    Ok(rows.finish(RUN_RECORDS)?)
}

/// Sorts a case's rows together, in the order of the file. Line numbers can repeat.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct InFile {
    case: u128,
    line: i32,
    id: Uuid,
    tid: Tid,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct InTurn {
    rank: u32,
    tid: Tid,
    id: Uuid,
    case: Uuid,
}

impl Record for InFile {
    const BYTES: usize = 42;

    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        out.write_all(&self.case.to_be_bytes())?;
        out.write_all(&self.line.to_be_bytes())?;
        out.write_all(self.id.as_bytes())?;
        out.write_all(&self.tid.to_bytes())
    }

    fn read(mut bytes: &[u8]) -> Self {
        Self {
            case: u128::from_be_bytes(take(&mut bytes)),
            line: i32::from_be_bytes(take(&mut bytes)),
            id: Uuid::from_bytes(take(&mut bytes)),
            tid: Tid::from_bytes(take(&mut bytes)),
        }
    }
}

impl Record for InTurn {
    const BYTES: usize = 42;

    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        out.write_all(&self.rank.to_be_bytes())?;
        out.write_all(&self.tid.to_bytes())?;
        out.write_all(self.id.as_bytes())?;
        out.write_all(self.case.as_bytes())
    }

    fn read(mut bytes: &[u8]) -> Self {
        Self {
            rank: u32::from_be_bytes(take(&mut bytes)),
            tid: Tid::from_bytes(take(&mut bytes)),
            id: Uuid::from_bytes(take(&mut bytes)),
            case: Uuid::from_bytes(take(&mut bytes)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn survives_the_file<R: Record>(record: R) -> bool {
        let mut bytes = Vec::new();
        record.write(&mut bytes).unwrap();
        bytes.len() == R::BYTES && R::read(&bytes) == record
    }

    #[test]
    fn records_read_as_they_were_written() {
        let (case, id) = (
            Uuid::from_u128(u128::MAX / 7),
            Uuid::from_u128(u128::MAX / 11),
        );
        let tid = Tid::from_bytes([1, 2, 3, 4, 5, 6]);
        assert!(survives_the_file(InFile {
            case: case.as_u128(),
            line: -70_000,
            id,
            tid
        }));
        assert!(survives_the_file(InTurn {
            rank: 70_000,
            tid,
            id,
            case
        }));
    }
}
