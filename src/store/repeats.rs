//! Finds the rows of a bulk job that a later row about the same case must wait for.
//!
//! The first row about each case has rank 1, the second rank 2, and so on. The last is not listed:
//! once the listed rows are gone, no case repeats and any order will do.

use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::ops::ControlFlow;

use sqlx::Row;
use tempfile::SpooledTempFile;
use uuid::Uuid;

use super::{Connection, composed};
use crate::error::Result;
use crate::validation::{CASE_ID, java};

const IN_MEMORY_BYTES: usize = 256 << 10;

/// Row IDs in order of rank. A long list goes to a temporary file, 24 bytes a row, so that it holds
/// neither memory nor a connection while a topic is stalled.
pub struct Ranked {
    spool: BufReader<SpooledTempFile>,
    next: Option<(i64, Uuid)>,
}

/// The query unpacks every row, so the table's size does not tell how long it takes. It gets twice
/// as long after each of the job's `failures`.
pub async fn rank(
    db: &mut Connection,
    job: Uuid,
    within_column: Option<&str>,
    failures: u32,
) -> Result<Ranked> {
    // The key is the case ID as Java reads it, so that every spelling of one ID has one key.
    let groups = [8, 4, 4, 4, 12].iter().zip(1..).map(|(width, group)| {
        format!(
            "right('000000000000' || split_part(translate(case_id, $4, $5), '-', {group}), {width})"
        )
    });
    let respelled = groups.collect::<Vec<_>>().join(" || '-' || ");
    let sql = format!(
        r#"with cells as (
               select id, original_row_line_number as line, (row_data ->> $2) collate "C" as case_id, row_data ->> $3 as within
               from job_row where job_id = $1 and job_row_status = 'VALIDATED_OK'
               offset 0),
           keyed as (
               select id, line, hashtextextended(
                   lower(case when octet_length(case_id) = 36 and case_id like '________-____-____-____-____________'
                                  and strpos(case_id, '+') = 0
                              then case_id else {respelled} end),
                   coalesce(hashtext(within), 0)) as key
               from cells),
           ranked as (
               select id, row_number() over by_case as rank, lead(true) over by_case as is_followed
               from keyed where key is not null
               window by_case as (partition by key order by line, id))
           select rank, id from ranked where is_followed order by rank"#
    );
    let digits = java::exotic_hex_digits()
        .filter_map(|(exotic, value)| Some((exotic, char::from_digit(value, 16)?)));
    let (exotic, plain): (String, String) = digits.chain([('+', '0')]).unzip();

    db.plan_for_slow_scans(1 << failures.min(8)).await?;
    let mut spool = BufWriter::new(SpooledTempFile::new(IN_MEMORY_BYTES));
    let query = composed(sql)
        .bind(job)
        .bind(CASE_ID)
        .bind(within_column)
        .bind(exotic)
        .bind(plain);
    db.for_each(query, |row| {
        spool.write_all(&row.try_get::<i64, _>(0)?.to_le_bytes())?;
        spool.write_all(row.try_get::<Uuid, _>(1)?.as_bytes())?;
        Ok(ControlFlow::Continue(()))
    })
    .await?;

    let mut spool = spool.into_inner().map_err(io::IntoInnerError::into_error)?;
    spool.rewind()?;
    let mut ranked = Ranked {
        spool: BufReader::new(spool),
        next: None,
    };
    ranked.advance()?;
    Ok(ranked)
}

impl Ranked {
    /// The next rows, at most `limit` and all of one rank. Empty at the end.
    pub fn take(&mut self, limit: usize) -> io::Result<Vec<Uuid>> {
        let (mut ids, first) = (Vec::new(), self.next.map(|(rank, _)| rank));
        while let Some((_, id)) = self
            .next
            .filter(|&(rank, _)| Some(rank) == first && ids.len() < limit)
        {
            ids.push(id);
            self.advance()?;
        }
        Ok(ids)
    }

    fn advance(&mut self) -> io::Result<()> {
        let (mut rank, mut id) = ([0; 8], [0; 16]);
        self.next = match self
            .spool
            .read_exact(&mut rank)
            .and_then(|()| self.spool.read_exact(&mut id))
        {
            Ok(()) => Some((i64::from_le_bytes(rank), Uuid::from_bytes(id))),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => None,
            Err(error) => return Err(error),
        };
        Ok(())
    }
}
