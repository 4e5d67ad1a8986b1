//! Finds the rows of a bulk job that a later row about the same case must wait for.
//!
//! The first row about each case has rank 1, the second rank 2, and so on. The last is not listed:
//! once the listed rows are done, no case repeats and any order will do.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::ops::ControlFlow;

use tempfile::SpooledTempFile;
use uuid::Uuid;

use super::job_rows::RowKey;
use crate::db::heap::Tid;
use crate::db::{Connection, query};
use crate::error::Result;
use crate::validation::{CASE_ID, java};

const IN_MEMORY_BYTES: usize = 256 << 10;

/// Rows and their cases, by rank and then by position. A long list goes to a temporary file, 38
/// bytes a row, so that it holds neither memory nor a connection while a topic is stalled.
pub struct Ranked(BufReader<SpooledTempFile>);

/// The query unpacks every row, so the table's size does not tell how long it takes. It gets twice
/// as long after each of the job's `failures`.
pub async fn rank(db: &mut Connection, job: Uuid, failures: u32) -> Result<Ranked> {
    // The key is the case ID as Java reads it, so that every spelling of one ID has one key.
    let sql = r#"
        with cells as (
            select ctid, id, original_row_line_number as line, (row_data ->> $2) collate "C" as case_id
            from job_row where job_id = $1 and job_row_status = 'VALIDATED_OK'
            offset 0),
        keyed as (
            select *, hashtextextended(lower(
                case when octet_length(case_id) = 36 and strpos(case_id, '+') = 0
                         and case_id like '________-____-____-____-____________'
                     then case_id
                     else (select string_agg(
                               right('000000000000' || split_part(translate(case_id, $3, $4), '-', part::int), width),
                               '-' order by part)
                           from unnest(array[8, 4, 4, 4, 12]) with ordinality groups (width, part))
                end), 0) as key
            from cells),
        ranked as (
            select ctid, id, case_id, row_number() over by_case as rank, lead(true) over by_case as is_followed
            from keyed
            window by_case as (partition by key order by line, id))
        select ctid, id, case_id from ranked where is_followed order by rank, ctid"#;
    let digits = java::exotic_hex_digits()
        .filter_map(|(exotic, value)| Some((exotic, char::from_digit(value, 16)?)));
    let (exotic, plain): (String, String) = digits.chain([('+', '0')]).unzip();

    db.plan_for_scans("job_row", 1 << failures.min(8)).await?;
    let mut spool = BufWriter::new(SpooledTempFile::new(IN_MEMORY_BYTES));
    let select = query(sql).bind(job).bind(CASE_ID).bind(exotic).bind(plain);
    db.for_each(select, |row| {
        // A row that names no case is never sent, so nothing waits for it.
        if let Some(case) = row
            .try_get::<_, Option<&str>>(2)?
            .and_then(java::parse_uuid)
        {
            spool.write_all(&row.try_get::<_, Tid>(0)?.to_bytes())?;
            spool.write_all(row.try_get::<_, Uuid>(1)?.as_bytes())?;
            spool.write_all(case.as_bytes())?;
        }
        Ok(ControlFlow::Continue(()))
    })
    .await?;

    let mut spool = spool.into_inner().map_err(io::IntoInnerError::into_error)?;
    spool.rewind()?;
    Ok(Ranked(BufReader::new(spool)))
}

impl Ranked {
    fn read(&mut self) -> io::Result<Option<(RowKey, Uuid)>> {
        if self.0.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let key = RowKey {
            tid: Tid::from_bytes(self.bytes()?),
            id: Uuid::from_bytes(self.bytes()?),
        };
        Ok(Some((key, Uuid::from_bytes(self.bytes()?))))
    }

    fn bytes<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes).map(|()| bytes)
    }
}

impl Iterator for Ranked {
    type Item = io::Result<(RowKey, Uuid)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}
